"""The file itself: what it holds, where its cards stand, and what is refused."""

import base64
import itertools
import json
import re
import zlib
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import pgmbayes as pb
from pgmbayes.data import transforms
from pgmbayes.data.schema import Continuous
from pgmbayes.explorer import cards, members
from pgmbayes.explorer.page import contents
from pgmbayes.inference.diagram import Diagram


def test_rows_are_held_only_if_asked(tmp_path):
    values = np.sort(np.random.default_rng(0).normal(size=50).round(9))
    posterior = pb.fit(pd.DataFrame({"x": values}), {"x": []}).conjugate(draws=50)
    held = {}
    for rows in (False, True):
        posterior.write_explorer(tmp_path / "page.html", rows=rows)
        text = (tmp_path / "page.html").read_text("utf-8")
        packed = json.loads(re.search('id="packed">(.*?)</script>', text)[1])
        inside = b"".join(zlib.decompress(base64.b64decode(part)) for part in packed.values())
        held[rows] = [str(x) in text or str(x).encode() in inside for x in values[1:-1]]
    assert not any(held[False])
    assert all(held[True])

    posterior.save(tmp_path / "model.pgmb")
    with pytest.raises(pb.DataError, match="keeps none"):
        pb.load(tmp_path / "model.pgmb").write_explorer(tmp_path / "page.html", rows=True)


def test_a_model_that_is_too_large_is_refused_and_the_old_file_stays(tmp_path):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.integers(50, size=(3000, 3)), columns=list("abc"))
    posterior = pb.fit(rows, [("a", "c"), ("b", "c")], discrete=list("abc")).conjugate()
    path = tmp_path / "page.html"
    path.write_text("old")
    with pytest.raises(pb.TooLarge, match=r"50 MB of parameters.*mean\(\).write_explorer"):
        posterior.write_explorer(path)
    assert path.read_text() == "old"
    posterior.mean().write_explorer(path)
    assert path.stat().st_size < 1e6


def test_every_start_of_the_kept_draws_is_spread_over_the_chains(clinic):
    kept = members.kept_draws(clinic.as_prior(5).conjugate(draws=4000))
    assert sorted(kept) == list(range(4000))
    assert np.ptp(np.bincount(kept[:250] // 1000)) <= 6


@pytest.mark.parametrize("way", ["layers", "file", "rows"])
def test_no_cards_overlap(clinic, way, monkeypatch):
    if way == "file":
        positions = {name: (70 * (i % 3), 40 * (i // 3)) for i, name in enumerate(clinic.schema)}
        clinic = replace(clinic, diagram=Diagram(positions=positions, titles={"flu": "Influenza"}))
    monkeypatch.setattr(cards, "MOST_ROUTED", 0 if way == "rows" else 100)
    description = contents(clinic, 0.94)[0]
    boxes = np.array(description["layout"]["boxes"])[:, :4]
    for one, other in itertools.combinations(boxes, 2):
        assert ((one[:2] + one[2:] < other[:2]) | (other[:2] + other[2:] < one[:2])).any()
    assert len(description["layout"]["arcs"]) == 6
    if way == "file":
        assert np.unique(boxes[:, 0], return_inverse=True)[1].tolist() == [0, 1, 2, 0, 1, 2]
        assert description["variables"][2]["title"] == "Influenza"


@pytest.mark.parametrize("curve", transforms._CURVES)
def test_the_script_can_compute_every_scale(curve):
    variable = Continuous("x", 0.0, 1.0, transform=transforms.Transform(curve))
    assert "np." in cards._scale(variable)["encode"].source
