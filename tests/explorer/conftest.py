import pytest
from playwright.sync_api import sync_playwright

import pgmbayes as pb
from tests.explorer.browsing import Reader, launched


@pytest.fixture(scope="module")
def tab():
    """One tab serves a whole module, since a new one costs more than most tests."""
    with sync_playwright() as playwright:
        yield Reader(launched(playwright).new_page())


@pytest.fixture
def explore(tab, tmp_path):
    """A function that writes a model's page and opens it, or opens a link."""

    def opened(source, size=(1100, 600), view="network", **options):
        if isinstance(source, str):
            tab.page.goto("about:blank")
            return tab.open(source, size)
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.html"
        source.write_explorer(path, **options)
        return tab.open(f"{path.as_uri()}#view={view}", size)

    tab.faults.clear()
    yield opened
    assert not tab.faults


@pytest.fixture(scope="session")
def penguins():
    return pb.load_example("penguins")


@pytest.fixture(scope="session")
def clinic():
    """A network in which ``either`` is a logical or, so that some evidence is impossible."""
    states = {name: ["no", "yes"] for name in ("smoker", "cancer", "flu", "either", "cough")}
    states["x-ray"] = ["clear", "unsure", "shadow"]
    parents = {
        "cancer": ["smoker"],
        "either": ["cancer", "flu"],
        "cough": ["either", "smoker"],
        "x-ray": ["cancer"],
    }
    tables = {
        "smoker": [0.7, 0.3],
        "cancer": [[0.98, 0.02], [0.8, 0.2]],
        "flu": [0.9, 0.1],
        "either": [[[1, 0], [0, 1]], [[0, 1], [0, 1]]],
        "cough": [[[0.9, 0.1], [0.6, 0.4]], [[0.3, 0.7], [0.1, 0.9]]],
        "x-ray": [[0.8, 0.15, 0.05], [0.1, 0.2, 0.7]],
    }
    return pb.Network.from_tables(states, parents, tables)
