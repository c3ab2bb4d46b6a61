"""The explorer in Firefox. The other tests use Chromium."""

import pytest
from marionette_driver import By

from tests.explorer.firefox import estimates, firefox


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with firefox(tmp_path_factory.mktemp("firefox")) as session:
        yield session


def test_a_click_gives_pythons_exact_answer(browser, clinic, tmp_path):
    posterior = clinic.as_prior(40).conjugate(draws=200)
    posterior.write_explorer(tmp_path / "page.html")
    browser.navigate((tmp_path / "page.html").as_uri())
    browser.find_element(By.CSS_SELECTOR, "[data-name=cough] .row:last-child").click()
    own = estimates(browser)["cancer"][1]
    true = posterior.probability({"cancer": "yes"}, {"cough": "yes"})
    expected = pytest.approx([true.mean, true.lower, true.upper], rel=1e-4)
    assert [own["value"], own["lower"], own["upper"]] == expected
