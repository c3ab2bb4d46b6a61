import warnings

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from matplotlib.patches import FancyBboxPatch, PathPatch
from scipy import stats

import pgmbayes as pb
from pgmbayes.report.pictures import chart
from tests.report.legibility import drawn_texts, faults
from tests.report.names import CLASS, DOLLARS, QUESTION, SCRIPT, renamed_penguins
from tests.tables import generated

pytestmark = pytest.mark.filterwarnings("error:Glyph", "ignore:No installed font")

GIVEN = {SCRIPT: "Dream", QUESTION: 195}
PICTURES = {
    "network": lambda model, _: model.plot(),
    "arcs": lambda model, _: model.plot("arcs"),
    "arc-probabilities": lambda model, _: model.plot("arc-probabilities"),
    "marginals": lambda _, sampled: sampled.plot(given=GIVEN),
    "findings": lambda _, sampled: sampled.plot("findings"),
    "parameters": lambda _, sampled: sampled.plot("parameters"),
    "trace": lambda _, sampled: sampled.plot("trace"),
    "weights": lambda _, s: s.plot("weight-of-evidence", row=renamed_penguins().iloc[40]),
    "states": lambda _, sampled: sampled.query(CLASS, GIVEN).plot(),
    "density": lambda _, sampled: sampled.query(DOLLARS, GIVEN).plot(),
    "table": lambda model, _: model.mle().cpd(SCRIPT).plot(),
    "regression": lambda model, _: model.mle().cpd(DOLLARS).plot(),
    "tree": lambda model, _: model.mle().junction_tree().plot(),
    "fit": lambda _, sampled: pb.check_fit(sampled).plot(),
    "scores": lambda _, sampled: pb.check(sampled).plot(),
    "convergence": lambda _, sampled: pb.check(sampled).plot("convergence"),
    "predictive": lambda _, sampled: pb.predictive_check(sampled, replicates=100).plot(),
}


def figure_of(axes):
    return np.ravel(axes)[0].figure


def words(axes):
    return [text for text, _ in drawn_texts(figure_of(axes))]


def coloured(ax, kind, side, color):
    get = f"get_{side}color"
    return [p for p in ax.findobj(kind) if to_hex(getattr(p, get)()) == color]


@pytest.mark.parametrize("name", PICTURES)
def test_awkward_names_overlap_nothing_and_are_not_cut_off(name, odd_model, odd):
    assert faults(figure_of(PICTURES[name](odd_model, odd))) == []


def test_the_test_of_legibility_can_fail():
    figure = plt.figure()
    for x, text in ((0.5, "first"), (0.51, "second"), (0.99, "third")):
        figure.text(x, 0.5, text)
    assert faults(figure) == ["cut off: 'third'", "'first' lies on 'second'"]


@pytest.mark.parametrize("kind", ["network", "arcs", "arc-probabilities"])
def test_sixty_attributes_stay_legible(kind):
    model = pb.learn(generated(0, [3] * 60), "c", method="tan")
    figure = figure_of(model.plot(kind))
    assert faults(figure) == []
    assert figure.get_size_inches().max() < 30


def test_dollars_stay_dollars(odd_model):
    (text,) = [t for t in odd_model.plot().texts if t.get_text().startswith("cost in $ per $")]
    assert not text.get_parse_math()


def test_characters_without_a_font_give_one_warning_and_stay_distinct(penguins):
    names = {"island": "\U0010fffc", "sex": "\U0010fffd"}
    model = pb.learn(penguins.rename(columns=names), "species")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        shown = words(model.plot())
    assert [(w.category, w.filename) for w in caught] == [(pb.PgmBayesWarning, __file__)]
    assert {"<U+10FFFC>", "<U+10FFFD>"} <= set(shown)


def test_class_arcs_are_muted_and_the_others_widen_with_their_gain(model):
    ax = model.plot()
    assert len(coloured(ax, PathPatch, "edge", chart.RULE)) == 7
    widths = sorted(arc.get_linewidth() for arc in coloured(ax, PathPatch, "edge", chart.BLUE))
    assert np.corrcoef(widths, sorted(model.arcs["gain"]))[0, 1] == pytest.approx(1)


def test_cards_show_the_answers_and_highlight_the_evidence(model):
    posterior, given = model.conjugate(), {"island": "Dream", "bill_length_mm": 45.0}
    ax = posterior.plot(given=given, variables=["species", *given])
    table = posterior.query("species", given).table
    assert len(coloured(ax, FancyBboxPatch, "face", chart.CREAM)) == 2
    tracks, bars = (coloured(ax, FancyBboxPatch, "face", c) for c in (chart.FAINT, chart.SKY))
    left, full = tracks[0].get_x(), tracks[0].get_width()
    np.testing.assert_allclose([bar.get_width() / full for bar in bars], table["probability"])
    whiskers = [p.get_path().vertices[2:4, 0] for p in coloured(ax, PathPatch, "edge", chart.INK)]
    np.testing.assert_allclose((np.array(whiskers) - left) / full, table[["lower", "upper"]])
    assert {"Dream", "45", f"{table['probability'].max():.2f}"} <= set(words(ax))


def test_do_cuts_the_arcs_into_a_card(penguins):
    network = pb.fit(penguins, [("species", "island"), ("island", "sex")]).mle()
    arcs = [
        len(coloured(network.plot(**{how: {"island": "Dream"}}), PathPatch, "edge", chart.GREY))
        for how in ("given", "do")
    ]
    assert arcs == [2, 1]


def test_a_number_with_rounded_values_is_a_histogram_and_no_row_of_spikes(analysis):
    heights = analysis.query("body_mass_g").plot().lines[0].get_ydata()[::2]
    assert len(heights) > 10
    assert heights.max() < 3 * np.median(heights)


def test_a_parameter_shows_its_exact_density_its_prior_and_its_mle(sampled):
    ax = sampled.plot("parameters", of="P(island=Dream | species=Adelie)")
    lines = {line.get_label(): line.get_xydata().T for line in ax.lines}
    for name, beta in (("exact", stats.beta(57, 98)), ("prior", stats.beta(1, 2))):
        np.testing.assert_allclose(lines[name][1], beta.pdf(lines[name][0]), rtol=1e-3)
    assert lines["maximum likelihood"][0] == pytest.approx(56 / 152)


def test_a_variable_gives_a_panel_per_parameter(model):
    panels = model.conjugate().plot("parameters", of="flipper_length_mm")
    labels = model.conjugate().summary().filter(like="(flipper_length_mm", axis="index").index
    assert [ax.get_title("left").replace("\n", " ") for ax in panels] == list(labels)


def test_parameters_without_a_closed_form_show_what_they_have(penguins):
    own = {"body_mass_g": pb.SemiConjugate(4000, 500, 2, 1e5)}
    arcs = [("species", "body_mass_g"), ("species", "island")]
    sampled = pb.fit(penguins, arcs, prior=pb.Prior(nodes=own, pooling="hierarchical")).sample(
        200, seed=1
    )
    labels = ["variance(body_mass_g | species=Gentoo)", "concentration(island)"]
    variance, concentration = sampled.plot("parameters", of=labels)
    x, density = variance.lines[0].get_xydata().T
    assert np.trapezoid(density, x) == pytest.approx(1, abs=0.01)
    assert not concentration.lines


def test_a_failed_check_names_its_outliers(failed):
    shown = words(failed.plot())
    key = [text for text in shown if text.startswith(tuple(f"{n}   " for n in "12345"))]
    assert len(key) == 5
    assert all("island" in text for text in key)
    assert failed.table["quantity"][0] in key[0]
    assert faults(figure_of(failed.plot())) == []


def test_a_run_that_has_not_converged_shows_that_first(model):
    ax = pb.check(model.sample(30, seed=1)).plot()
    assert ax.get_title("left").startswith("Convergence")
    assert ax.get_title("left").endswith("of 72 parameters fail")


def test_arc_probabilities_lie_in_their_cells_with_the_chosen_arcs_framed(model):
    ax, table = model.plot("arc-probabilities"), model.arc_probabilities()
    rows, columns = ([t.get_text() for t in axis.get_ticklabels()] for axis in (ax.yaxis, ax.xaxis))
    cells = ax.collections[0].get_array()
    assert np.ma.allclose(cells, table.loc[rows, columns].to_numpy())
    assert cells.count() == 21
    frames = [frame.get_xydata()[:4].mean(axis=0) for frame in ax.lines]
    framed = {frozenset([columns[round(x)], rows[round(y)]]) for x, y in frames}
    assert framed == set(map(frozenset, model.arcs[["parent", "child"]].to_numpy()))


def test_weights_of_evidence_add_up_even_when_some_are_lumped():
    table = generated(1, [2] * 25)
    posterior, row = pb.learn(table, "c").conjugate(200), table.iloc[[3]]
    ax = posterior.plot("weight-of-evidence", row=row, state="class 1")
    odds = np.log(posterior.predict_proba(row).iloc[0])
    total = sum(bar.get_width() for bar in ax.patches)
    assert total == pytest.approx(odds["class 1"] - odds["class 0"])
    assert ax.get_yticklabels()[-1].get_text() == "(5 others)"


def test_calibration_ranks(penguins):
    calibration = pb.calibrate(pb.fit(penguins, [("species", "sex")]), 8, draws=50, tune=50)
    panels = calibration.plot()
    assert [ax.patches[-1].get_data().values.sum() for ax in panels] == [8] * 6
    assert faults(figure_of(panels)) == []
    assert "Calibration" in calibration._repr_html_()


def test_pictures_go_on_the_callers_axes_and_shrink_to_fit(model, sampled):
    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
    assert model.plot(ax=left) is left
    assert sampled.query("species").plot(ax=right) is right
    assert faults(figure) == []
    assert plt.get_fignums() == [figure.number]


def test_pictures_leave_matplotlibs_settings_alone(odd_model):
    before = dict(plt.rcParams)
    odd_model.plot("arcs")
    assert dict(plt.rcParams) == before


def test_degenerate_columns_can_be_drawn():
    table = pd.DataFrame(
        {"c": list("aabbb"), "one": "x", "flat": 2.5, "n": np.arange(5) * 0.3 + 1e9}
    )
    with warnings.catch_warnings(action="ignore", category=pb.PgmBayesWarning):
        model = pb.fit(table, [("c", name) for name in table.columns[1:]], target="c")
    for posterior in (model.conjugate(100), model.sample(100, seed=1)):
        assert faults(figure_of(posterior.plot())) == []
        assert len(posterior.plot("parameters")) == 4


def test_a_posterior_that_is_a_spike_can_be_drawn(penguins):
    model = pb.fit(penguins, [("species", "island")], prior=pb.Prior(alpha=1e-5))
    panels = model.conjugate().plot("parameters", of="island")
    assert all(np.isfinite(ax.lines[0].get_ydata()).all() for ax in panels)


def test_a_large_table_shows_its_first_cells_and_says_so():
    cells = np.arange(70 * 65)
    table = pd.DataFrame({"a": [f"a{n}" for n in cells % 70], "b": [f"b{n}" for n in cells // 70]})
    ax = pb.fit(table, [("a", "b")]).mle().cpd("b").plot()
    assert "These are the first 60 by 60 cells of 70 by 65." in [
        text.get_text() for text in ax.texts
    ]


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda m: m.plot("trace"), "no picture 'trace'. Choose from 'network', 'arcs'"),
        (lambda m: m.plot(given={}), "unexpected keyword argument 'given'. It takes 'variables'"),
        (lambda m: m.conjugate().plot("weight-of-evidence"), "missing a required.*'row'"),
        (lambda m: m.plot(variables=["sexx"]), "Did you mean 'sex'"),
        (lambda m: m.plot(variables=[]), "variables is empty"),
        (lambda m: m.plot(ax="left"), "1 panel, so ax must be"),
        (lambda m: m.conjugate().plot("parameters", of="iland"), "Did you mean 'island'"),
        (lambda m: m.conjugate().plot("parameters", of=list(m.schema)), "1 to 36 parameters"),
        (lambda m: m.conjugate().plot(given={"sex": "mail"}), "Did you mean 'male'"),
        (
            lambda m: m.mle().junction_tree(m.mle().simulate(1, 0).iloc[0]).plot(),
            "no clique",
        ),
    ],
)
def test_a_wrong_request_names_the_way_out_and_leaves_no_figure(model, draw, message):
    with pytest.raises(pb.PgmBayesError, match=message):
        draw(model)
    assert plt.get_fignums() == []


def test_a_huge_network_is_refused_until_variables_are_chosen():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 251)))
    model = pb.fit(table, nx.path_graph(251, nx.DiGraph))
    with pytest.raises(pb.TooLarge, match="variables="):
        model.plot()
    assert (
        model.plot(variables=[0, 1, 2]).get_title("left")
        == "Network of 3 of 251 variables and 2 arrows"
    )


@pytest.mark.parametrize("name", ["trace", "rank", "forest", "energy"])
def test_arviz_draws_the_idata(name, sampled):
    import arviz as az

    options = {} if name == "energy" else {"var_names": ["p_species"]}
    getattr(az, f"plot_{name}")(sampled.idata, **options)
    assert any(ax.has_data() for ax in plt.gcf().axes)
