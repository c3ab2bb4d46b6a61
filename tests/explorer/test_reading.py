"""What a reader does: compare, intervene, decide, share, search, and go wrong."""

import numpy as np
import pandas as pd
import pytest

import pgmbayes as pb
from pgmbayes.report.findings import associations, findings
from tests.disclosure import planted
from tests.explorer.agreement import assert_close, assert_equal

pytestmark = pytest.mark.filterwarnings("ignore::pgmbayes.PgmBayesWarning")


def test_a_pinned_scenario_an_intervention_and_their_link(explore, clinic):
    posterior = clinic.as_prior(40).conjugate(draws=300)
    reader = explore(posterior, prob=0.8)
    reader.click("cancer", "yes")
    reader.press("Pin")
    reader.press("Intervene")
    reader.click("cancer", "yes")
    made = posterior.probability({"cough": "yes"}, do={"cancer": "yes"})
    seen = posterior.probability({"cough": "yes"}, {"cancer": "yes"})
    change = reader.estimates()["cough"][1]["change"]
    expected = [made.mean - seen.mean, *np.quantile(made.draws - seen.draws, [0.1, 0.9])]
    assert [change[key] for key in ("value", "lower", "upper")] == pytest.approx(expected, abs=1e-6)
    assert f"−{100 * -expected[0]:.1f}" in reader.card("cough").inner_text()
    assert reader.page.locator("#arcs .cut").count() == 1

    reader.press("Link")
    link, shown = reader.page.input_value("#link"), reader.estimates()
    assert explore(link).estimates() == shown
    other = explore(link.partition("#")[0])
    other.press("Link")
    other.page.fill("#pasted", f'elsewhere.html#{link.partition("#")[2]}&given=["age","3"]')
    other.press("Open")
    assert other.estimates() == shown
    assert 'left out: ["age","3"]' in other.text("#cautions")
    other.press("Link")
    for text in ("", "no link", "elsewhere.html#chapter-2"):
        other.page.fill("#pasted", text)
        other.press("Open")
        assert other.estimates() == shown


def test_an_analysis_opens_on_the_reports_findings_and_its_link_shows_the_same(explore, penguins):
    posterior = pb.analyze(penguins[["island", "bill_depth_mm", "body_mass_g"]], "body_mass_g")
    reader, found = explore(posterior, view="", small_cells=True), findings(posterior)
    assert reader.text("#answer").startswith("Among all cases\n\nThe average of body_mass_g")
    assert not reader.card("island").is_visible()
    for panel, own in zip(reader.page.locator(".driver").all(), found, strict=True):
        assert panel.locator("h3").inner_text() == own.variable
        low, high = (f"{estimate.mean:,.0f}" for estimate in own.estimates)
        assert panel.locator(".value").all_inner_texts() == [high, low]

    whole = found[0].overall
    figures = f"{whole.mean:,.0f}", f"likely {whole.lower:,.0f} to {whole.upper:,.0f}"
    assert (reader.text(".figure b"), reader.text(".figure span").strip()) == figures

    # The second choice comes while the page is still working on the first.
    (middle,) = (own.choices[1] for own in found if own.variable == "bill_depth_mm")
    reader.press("Dream")
    reader.press(associations(posterior).group_name("bill_depth_mm", middle))
    assert_close(reader, posterior, {"island": "Dream", "bill_depth_mm": middle})
    assert " lower than among all cases" in reader.text("#answer")
    reader.press("Network")
    reader.card("bill_depth_mm").locator(".name").click()
    seen = reader.estimates(), reader.text("main")
    other = explore(reader.page.url)
    assert (other.estimates(), other.text("main")) == seen


@pytest.mark.parametrize("confidence", [None, 20])
def test_impossible_evidence_is_explained_and_undone(explore, clinic, confidence):
    source = clinic.as_prior(confidence).conjugate(draws=100) if confidence else clinic
    reader = explore(source)
    for name, state in [("smoker", "yes"), ("flu", "yes"), ("either", "no")]:
        reader.click(name, state)
    assert "model: flu is yes and either is no cannot occur together." in reader.text("#problem")
    assert "%" not in reader.card("cough").inner_text()
    reader.page.locator("#problem").get_by_text("Undo").click()
    assert_equal(reader, source, {"smoker": "yes", "flu": "yes"})
    reader.click("flu", "yes")
    assert_equal(reader, source, {"smoker": "yes"})


def test_expected_utilities_and_the_policy(explore):
    states = {"test": ["yes", "no"], "oil": ["dry", "wet"], "seen": ["bad", "good", "nothing"]}
    network = pb.Network.from_tables(
        {**states, "drill": ["yes", "no"]},
        {"seen": ["test", "oil"], "drill": ["seen"], "fee": ["test"], "gain": ["drill", "oil"]},
        {"oil": [0.6, 0.4], "seen": [[[0.8, 0.2, 0], [0.1, 0.9, 0]], [[0, 0, 1], [0, 0, 1]]]},
        decisions=["test", "drill"],
        utilities={"fee": [-10, 0], "gain": [[-70, 120], [0, 0]]},
    )
    posterior = network.as_prior(30).conjugate(draws=200)
    reader = explore(posterior)
    for name in ("test", "drill"):
        for action, own in zip(["yes", "no"], reader.estimates()[name], strict=True):
            true = posterior.decide({name: action}).expected_utility
            expected = pytest.approx([true.mean, true.lower, true.upper], abs=1e-4)
            assert [own["value"], own["lower"], own["upper"]] == expected
    reader.card("drill").locator(".name").click()
    assert "yes\tbad\tno\nyes\tgood\tyes" in reader.text("#focus")
    assert f"{posterior.decide().expected_utility.mean:.1f}" in reader.text("#focus")

    reader.click("seen", "good")
    assert "seen is good cannot be known before the decision test" in reader.text("#problem")
    reader.click("test", "yes")
    true = posterior.decide({"test": "yes", "seen": "good"}).expected_utility
    assert reader.estimates()["drill"][0]["value"] == pytest.approx(true.mean)
    reader.click("drill", "no")
    advice = f"The best action for drill is yes, with an expected utility of {true.mean:.1f}."
    assert reader.text("#focus").startswith("With your choice")
    assert advice in reader.text("#focus")


def test_the_keyboard_alone_searches_sets_and_undoes(explore, clinic):
    reader = explore(clinic)
    keyboard = reader.page.keyboard
    keyboard.press("/")
    keyboard.type("SHAD")
    assert reader.text("#found") == "1 found"
    for key in ("Enter", "Tab", "ArrowDown", "ArrowDown", "Space"):
        keyboard.press(key)
    assert_equal(reader, clinic, {"x-ray": "shadow"})
    keyboard.press("Control+z")
    assert_equal(reader, clinic)


def test_numbers_by_pointer_bad_text_and_extrapolation(explore, penguins):
    rows = penguins[["species", "sex", "body_mass_g"]]
    posterior = pb.learn(rows, "species").conjugate(draws=100)
    reader = explore(posterior, rows=True)
    mass, mouse = reader.card("body_mass_g"), reader.page.mouse
    box = mass.locator("svg").bounding_box()
    mouse.move(box["x"] + 0.3 * box["width"], box["y"] + 20)
    mouse.down()
    mouse.move(box["x"] + 0.6 * box["width"], box["y"] + 20)
    mouse.up()
    low, high = map(float, mass.locator("input").input_value().split(" to "))
    assert 3400 < low < 4100 < 4500 < high < 5200
    assert_equal(reader, posterior, {"body_mass_g": pb.between(low, high)})
    matching = rows["species"][rows["body_mass_g"].between(low, high)]
    figures = (
        f"{len(matching)} matching rows of the data: Adelie {(matching == 'Adelie').mean():.1%}"
    )
    assert figures in reader.text("#focus")

    reader.type("body_mass_g", "4,5")
    assert "Type a number" in mass.locator("input").evaluate("input => input.validationMessage")
    assert reader.text("#findings") == f"body_mass_g is from {low:g} to {high:g} ×"
    reader.press("Intervene")
    reader.type("body_mass_g", 9000)
    assert "outside the data, nearly all of which are between 2000 and 7000" in reader.text(
        "#cautions"
    )
    assert "may not be causes" in reader.text("#cautions")


def test_names_stay_text_and_fit_a_phone(explore):
    names = ["</script><img src=x onerror=alert(1)>", "<!--<script>", "長い名前" * 30, "שם {{ 1 }}"]
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({name: rng.choice(names, 60) for name in names})
    posterior = pb.learn(rows, names[0]).conjugate(draws=100)
    reader = explore(posterior, size=(360, 700))
    reader.click(names[1], names[0])
    assert_equal(reader, posterior, {names[1]: names[0]}, names=[names[0]])
    assert reader.text("#findings") == f"{names[1]} is {names[0]} ×"
    assert reader.page.title() == f"What goes with {names[0]}"
    assert reader.page.locator("img").count() == 0
    overflow = "all => all.map(one => one.scrollWidth - one.clientWidth)"
    assert reader.page.locator("html, #viewport, #scenarios").evaluate_all(overflow) == [0, 0, 0]
    assert explore(reader.page.url, (360, 700)).text("#findings") == f"{names[1]} is {names[0]} ×"

    reader.press("Pin")
    reader.card(names[2]).locator(".name").click()
    details = reader.page.locator("aside").bounding_box()
    assert details["y"] >= 0.6 * 700
    reader.card(names[1]).evaluate("card => card.scrollIntoView()")
    card = reader.card(names[1]).bounding_box()
    assert 0 <= card["y"] < card["y"] + card["height"] < details["y"]


def test_a_failed_fit_is_in_sight(explore):
    coins = np.random.default_rng(0).integers(2, size=(400, 1)).repeat(2, axis=1)
    reader = explore(
        pb.fit(pd.DataFrame(coins, columns=["a", "b"]), {"a": [], "b": []}).posterior()
    )
    assert "Computation: passed" in reader.text("header")
    reader.press("Fit to the data: failed")
    assert "does not suit" in reader.text(":popover-open")


@pytest.mark.filterwarnings("ignore::pgmbayes.PgmBayesWarning")
def test_a_group_of_one_gets_no_answer(explore):
    reader = explore(pb.fit(planted.staff(), planted.DAG, **planted.PLAIN).posterior(draws=200))
    reader.click("role", "director")
    assert "no answer for" in reader.text("#problem")
    reader.click("role", "clerk")
    assert not reader.text("#problem")
    assert "fewer than 5 rows" in reader.page.text_content("#withheld")
