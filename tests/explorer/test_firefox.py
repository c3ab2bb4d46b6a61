"""The explorer in Firefox. The other tests use Chromium."""

import pytest
from marionette_driver import By

import pgmbayes as pb
from tests.explorer.firefox import estimates, firefox
from tests.report.pages import MEASURES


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


def test_the_overview_of_an_analysis_simulates_and_reopens(browser, penguins, tmp_path):
    posterior = pb.analyze(penguins[["island", "bill_depth_mm", "body_mass_g"]], "body_mass_g")
    posterior.write_explorer(tmp_path / "page.html")
    browser.navigate((tmp_path / "page.html").as_uri())
    browser.find_element(By.XPATH, "//*[@id='drivers']//button[.='Dream']").click()
    shown, true = estimates(browser), posterior.expectation("body_mass_g", {"island": "Dream"})
    (own,) = shown["body_mass_g"]
    assert own["value"] == pytest.approx(true.mean, abs=4 * (own["error"] + true.mcse))
    assert "lower than among all cases" in browser.find_element(By.ID, "answer").text
    browser.refresh()
    assert estimates(browser) == shown


def test_a_report_fits_a_narrow_window(browser, penguins, tmp_path):
    pb.learn(penguins, "species").posterior(draws=100).write_report(tmp_path / "report.html")
    browser.set_window_rect(width=500, height=800)
    browser.navigate((tmp_path / "report.html").as_uri())
    page = browser.execute_script(MEASURES)
    assert (page["overflow"], page["scrolled"], page["cut"]) == (0, 0, 0)
    assert page["narrowest"] > 60
    assert "species goes most with" in page["text"]
