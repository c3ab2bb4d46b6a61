import pytest

from pgmbayes.atomic import replacing
from pgmbayes.errors import DataError


def write_and_fail(path, error):
    with replacing(path) as draft:
        draft.write_text("half")
        raise error


def test_a_finished_write_replaces_the_file_and_keeps_its_permissions(tmp_path):
    path = tmp_path / "out.txt"
    path.write_text("old")
    path.chmod(0o600)
    with replacing(path) as draft:
        draft.write_text("new")
        assert path.read_text() == "old"
    assert path.read_text() == "new"
    assert path.stat().st_mode & 0o777 == 0o600
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("error", "raised"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(28, "No space left"), DataError)],
)
def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, error, raised):
    path = tmp_path / "out.txt"
    path.write_text("old")
    with pytest.raises(raised):
        write_and_fail(path, error)
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(("name", "cause"), [("no/out.txt", "no folder"), (".", "is a folder")])
def test_a_path_that_cannot_be_a_file_is_refused(tmp_path, name, cause):
    with pytest.raises(DataError, match=cause):
        write_and_fail(tmp_path / name, AssertionError())
