"""Random intercepts, clusters and offsets in the regression families."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logsumexp

import pgmbayes as pb
from pgmbayes.families.regression.choice import choose_family
from pgmbayes.families.regression.laplace import laplace
from pgmbayes.families.regression.likelihood import Sample
from pgmbayes.fitting.gaps import observed_data
from pgmbayes.fitting.sampler import with_cluster_errors
from tests.families.regression.cases import CASES, coded, fitted, table

pytestmark = pytest.mark.filterwarnings("error::pgmbayes.PgmBayesWarning")


def pupils(schools=30, size=12, sd=1.0, seed=0, slopes=0.0):
    """Pupils in schools. ``wealth`` is a school's, and ``hours`` a pupil's."""
    rng, school = np.random.default_rng(seed), np.repeat(np.arange(schools), size)
    hours, wealth = rng.normal(size=len(school)), rng.normal(size=schools)[school]
    slope = 0.5 + slopes * rng.normal(size=schools)[school]
    signal = slope * hours + 0.5 * wealth + sd * rng.normal(size=schools)[school]
    years = rng.gamma(1.5, 400, len(school))
    return pd.DataFrame(
        {
            "school": 1000 + 7 * school,
            "hours": hours,
            "wealth": wealth,
            "years": years,
            "score": 50 + 10 * (signal + rng.normal(size=len(school))),
            "passed": (signal + rng.logistic(size=len(school)) > 0).astype(int),
            "events": rng.poisson(years / 200 * np.exp(hours / 2)),
        }
    )


def fit(frame, node, parents, family, **options):
    options = {"clusters": False, "misfit": False} | options
    return pb.fit(frame, {node: parents}, families={node: family}, **options)


def drawn(posterior, node):
    block = posterior._labelled(node)
    return pd.DataFrame(block.draws.reshape(len(block.labels), -1).T, columns=block.labels)


@pytest.fixture(scope="module")
def scores():
    model = fit(pupils(), "score", ["school", "hours"], pb.Linear(), clusters="school")
    return model.posterior(draws=1000, seed=0)


def test_pairs_with_a_large_variance_match_quadrature():
    """Laplace's method alone puts this standard deviation far too low."""
    frame = pupils(150, 2, sd=3.0)
    posterior = fit(frame, "passed", ["school"], pb.Logistic(groups="school")).posterior(seed=0)
    assert posterior.approximations["passed"].method == "Laplace with Metropolis steps"
    level, sd = np.meshgrid(np.linspace(-2, 2, 81), np.linspace(0.5, 8, 151), indexing="ij")
    points, weights = np.polynomial.hermite_e.hermegauss(120)
    chance = expit(level[..., None] + sd[..., None] * points)
    passes = frame.groupby("school")["passed"].sum()
    logs = -(level**2) / 50 - sd**2 / 12.5
    for k in range(3):
        logs += (passes == k).sum() * np.log(chance**k * (1 - chance) ** (2 - k) @ weights)
    mass, draws = np.exp(logs - logsumexp(logs)), drawn(posterior, "passed")
    for exact, found in (level, draws.iloc[:, 0]), (sd, draws["group_sd(passed | school)"]):
        mean = (mass * exact).sum()
        spread = np.sqrt((mass * (exact - mean) ** 2).sum())
        assert abs(found.mean() - mean) < 0.12 * spread
        assert found.std() == pytest.approx(spread, rel=0.1)


def test_crossed_intercepts_match_the_gaussian_posterior():
    frame, rng = pupils(12, 10), np.random.default_rng(1)
    frame["marker"] = rng.integers(6, size=len(frame))
    frame["score"] += 8 * rng.normal(size=6)[frame["marker"]]
    family = pb.Linear(groups=["school", "marker"])
    draws = drawn(fit(frame, "score", ["school", "marker"], family).posterior(seed=0), "score")
    unit, y = frame["score"].std(ddof=0), frame["score"] - frame["score"].mean()
    same = [frame[[name]].to_numpy() == frame[name].to_numpy() for name in family.groups]
    # Given the three scales, all else can be summed out. The draws' own normal is the proposal.
    logs = np.log(draws.iloc[:, 1:4].to_numpy() / unit)
    white = rng.standard_normal((1500, 3))
    scales = np.exp(logs.mean(axis=0) + 1.3 * logs.std(axis=0) * white)
    weights = (white**2).sum(axis=1) / 2 - (np.log(scales[:, 0]) + 0.7) ** 2 / 4.5
    weights += (np.log(scales[:, 1:]) - scales[:, 1:] ** 2 / 12.5).sum(axis=1)
    for place, (error, school, marker) in enumerate(scales**2):
        root = np.linalg.cholesky(25 + error * np.eye(len(y)) + school * same[0] + marker * same[1])
        weights[place] -= np.log(np.diag(root)).sum()
        weights[place] -= np.sum(np.linalg.solve(root, y / unit) ** 2) / 2
    exact = np.exp(weights - logsumexp(weights)) @ np.log(scales)
    assert (np.abs(logs.mean(axis=0) - exact) < 0.15 * logs.std(axis=0)).all()


def test_chains_that_cannot_mix_are_not_trusted():
    """With one row in each group, nothing tells the two standard deviations apart."""
    frame = pupils(200, 1).astype({"school": "category"})
    parent_set, rows = coded(frame, "score", ["school"])
    family = pb.Linear().resolved(parent_set, rows)
    assert not family.approximate(parent_set, rows, 2000, np.random.default_rng(0)).reliable


def test_a_school_is_pooled_and_a_new_one_is_uncertain(scores):
    frame = pupils()
    own = (frame["score"] - 5 * frame["hours"]).groupby(frame["school"]).mean()
    best = scores.expectation("score", {"school": own.idxmax(), "hours": 0})
    new = scores.expectation("score", {"school": "(new)", "hours": 0})
    assert own.mean() + 10 < best.mean < own.max()
    assert new.mean == pytest.approx(own.mean(), abs=1.5)
    assert new.upper - new.lower > 3 * (best.upper - best.lower)
    with pytest.warns(pb.PgmBayesWarning, match="taken as a new group"):
        assert scores.expectation("score", {"school": 5, "hours": 0}).mean == new.mean
    rows = pd.DataFrame({"school": [own.idxmax(), 5], "hours": 0.0})
    assert list(scores.predict(rows, "score")["mean"]) == pytest.approx(
        [best.mean, new.mean], abs=0.5
    )
    between = scores.summary().loc["group_sd(score | school)"]
    assert between["lower"] < own.std() < between["upper"]


def test_which_parents_have_a_random_intercept():
    def groups(frame, family, **options):
        model = fit(frame, "score", ["school", "hours"], family, discrete=["school"], **options)
        found = model.record.families["score"].groups
        assert ("a random intercept for 'school'" in str(model)) == bool(found)
        return found

    few, many = pupils(), pupils(100, 3)
    assert groups(few, pb.Linear()) == ()
    assert groups(few, pb.Linear(), clusters="school") == ("school",)
    assert groups(many, pb.Linear(interactions=True, smooth=True)) == ("school",)
    assert groups(many, "auto") == ("school",)
    assert groups(many, pb.Linear(exempt="school")) == ()
    assert groups(many, pb.Linear(interactions=[("school", "hours")])) == ()


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        (pb.Count(groups="scool"), {}, "groups names 'scool', no parent"),
        (pb.Count(groups="hours"), {"continuous": ["hours"]}, "groups is for states"),
        (pb.Count(groups="school", interactions=[("school", "hours")]), {}, "no other terms"),
        (pb.Count(offset="yeras"), {}, "Did you mean 'years'"),
        (pb.Count(offset="years", smooth=["years"]), {}, "is the offset"),
        (pb.Count(offset="years"), {"bins": {"years": 3}}, "must be a plain number"),
        (pb.Count(offset="hours"), {}, "must be above 0"),
    ],
)
@pytest.mark.filterwarnings("ignore::pgmbayes.PgmBayesWarning")
def test_bad_groups_and_offsets_are_refused(family, options, message):
    with pytest.raises(pb.PgmBayesError, match=message):
        fit(pupils(), "events", ["school", "hours", "years"], family, **options)


def test_an_update_brings_new_groups():
    frame, family = pupils(), pb.Linear(groups="school")
    first, later = frame[frame["school"] < 1100], frame[frame["school"] >= 1100]
    updated = fit(first, "score", ["school"], family).update(later)
    whole = fit(frame, "score", ["school"], family)
    assert updated.schema["school"].states == whole.schema["school"].states
    ours, theirs = (
        own.posterior(draws=1000, seed=0).expectation("score", {"school": 1203})
        for own in (updated, whole)
    )
    assert (ours.lower, ours.upper) == pytest.approx((theirs.lower, theirs.upper), abs=1)


def test_a_file_keeps_the_answers(scores, tmp_path):
    scores.save(tmp_path / "scores.pgmb")
    loaded = pb.load(tmp_path / "scores.pgmb")
    for school in (1007, "(new)"):
        ours, theirs = (own.expectation("score", {"school": school}) for own in (scores, loaded))
        assert (ours.mean, ours.upper) == pytest.approx((theirs.mean, theirs.upper), rel=1e-3)


def test_a_file_forgets_a_pair_and_keeps_what_all_pairs_say(tmp_path):
    frame = pupils(100, 2, sd=3.0)
    posterior = fit(frame, "score", ["school", "hours"], pb.Linear(groups="school")).posterior(
        draws=500
    )
    with pytest.warns(pb.PgmBayesWarning, match="one or two rows"):
        posterior.save(tmp_path / "pairs.pgmb")
    with pytest.warns(pb.PgmBayesWarning, match="one or two rows"):
        loaded = pb.load(tmp_path / "pairs.pgmb")
    before, after = (drawn(own, "score").mean() for own in (posterior, loaded))
    assert list(after[:4]) == pytest.approx(list(before[:4]), rel=1e-4)
    means = frame.groupby("school")["score"].mean()
    assert np.corrcoef(before[4:-1], means)[0, 1] > 0.95
    assert after[4:-1].std() < 0.1 * before[4:-1].std()


def test_a_report_names_no_group(tmp_path):
    frame = pupils().assign(school=lambda own: "Academy " + own["school"].astype(str))
    posterior = fit(frame, "score", ["school", "hours"], pb.Linear(groups="school")).posterior(
        draws=200
    )
    posterior.write_report(tmp_path / "report.html")
    text = (tmp_path / "report.html").read_text()
    assert "group_sd(score | school)" in text
    assert "Academy" not in text


@pytest.mark.parametrize("case", CASES)
def test_the_rows_scores_add_up_to_the_gradient_at_the_mode(case):
    family, parent_set, rows = fitted(case, groups="region")
    found = laplace(family.log_posterior(parent_set, Sample.of(parent_set, rows)))
    slope = found.target.derivatives(found.mode, found.derivatives)[0]
    assert np.abs(slope @ found.root).max() < 0.5
    assert family.approximate(parent_set, rows, 500, np.random.default_rng(0)).reliable


def sandwich(frame, columns, weights=1.0):
    """Return the cluster-robust standard errors of least squares."""
    design = np.c_[np.ones(len(frame)), frame[columns]]
    weighted = design.T * np.asarray(weights)
    bread = np.linalg.inv(weighted @ design)
    residuals = frame["score"] - design @ bread @ weighted @ frame["score"]
    totals = pd.DataFrame(weighted.T * residuals.to_numpy()[:, None]).groupby(frame["school"]).sum()
    return np.sqrt(np.diag(bread @ (totals.T @ totals).to_numpy() @ bread))


def test_clusters_give_the_sandwichs_errors_and_rows_do_not():
    frame, columns = pupils(120, 20, slopes=0.5), ["hours", "wealth"]
    frame["weight"] = np.exp(frame["wealth"] / 3)
    for options in {}, {"sampling_weights": "weight"}:
        counted, plain = (
            drawn(
                fit(frame, "score", columns, pb.Linear(), clusters=own, **options).posterior(),
                "score",
            )
            for own in ("school", False)
        )
        expected = sandwich(frame, columns, frame["weight"] if options else 1.0)
        assert list(counted.std()[:3]) == pytest.approx(1.03 * expected, rel=0.07)
        assert (plain.std()[:3] < 0.7 * expected).all()


def test_slopes_that_vary_widen_a_random_intercepts_coefficients():
    frame = pupils(120, 20, slopes=0.7)
    model = fit(frame, "score", ["school", "hours"], pb.Linear(), clusters="school")
    slope = drawn(model.posterior(draws=2000), "score")["coefficient(score | hours)"]
    assert slope.std() == pytest.approx(7 / np.sqrt(120), rel=0.25)


def test_nodes_share_the_clusters_multipliers():
    frame, families = pupils(60, 30, sd=2.0), {"score": pb.Linear(), "passed": pb.Logistic()}
    dag = {name: ["hours"] for name in families}
    posterior = pb.fit(frame, dag, families=families, clusters="school").posterior(draws=1000)
    assert np.corrcoef([drawn(posterior, name).iloc[:, 0] for name in families])[0, 1] > 0.7


def test_a_state_of_one_cluster_keeps_its_uncertainty():
    frame = pupils().assign(special=lambda own: own["school"] == 1000)
    counted, plain = (
        drawn(fit(frame, "score", ["special"], pb.Linear(), clusters=own).posterior(), "score")
        for own in ("school", False)
    )
    assert (counted.std() > 0.95 * plain.std()).all()


def test_the_choice_of_terms_counts_clusters():
    """A curve in what a school has would follow single schools."""
    curves = {"school": 0, False: 0}
    for seed in range(6):
        for clusters in curves:
            frame = pupils(25, 60, seed=seed)
            model = fit(frame, "score", ["wealth"], pb.Linear(), clusters=clusters)
            record = model.record
            family = choose_family(record.parent_sets["score"], record.rows)
            curves[clusters] += bool(family and family.smooth)
    assert curves["school"] <= 1
    assert curves[False] >= 4


def test_shrinkage_counts_clusters():
    frame, family = pupils(25, 60), pb.Linear(smooth=True)
    counted, plain = (
        fit(frame, "score", ["wealth"], family, clusters=own).record.families["score"].sds[-1]
        for own in ("school", False)
    )
    assert counted < plain / 2


def test_an_offset_gives_poissons_rates_in_any_unit():
    import statsmodels.api as sm

    frame, family = pupils(), pb.Count(offset="years")
    design = sm.add_constant(frame["hours"])
    theirs = sm.GLM(frame["events"], design, sm.families.Poisson(), exposure=frame["years"]).fit()
    for unit in (1, 1e6):
        scaled = frame.assign(years=unit * frame["years"])
        posterior = fit(scaled, "events", ["hours", "years"], family).posterior(seed=0)
        ours = drawn(posterior, "events").mean()[:2] + np.log([unit, 1])
        assert (np.abs(ours.to_numpy() - theirs.params) < 0.25 * theirs.bse).all()
    one, two = (posterior.expectation("events", {"hours": 1, "years": y}) for y in (1e8, 2e8))
    assert two.draws == pytest.approx(2 * one.draws)
    assert posterior.expectation("events").mean == pytest.approx(frame["events"].mean(), rel=0.05)
    assert posterior.mean().simulate(2000, seed=0)["years"].min() > 0


def test_an_offset_leaves_the_extra_zeros_alone():
    frame = table().assign(dose=lambda own: own["dose"] + 1)
    family, parent_set, rows = fitted("varying zeros", frame, offset="dose")
    values = family.draw_prior(parent_set, 3, np.random.default_rng(0))
    longer = {**rows.columns, "dose": parent_set.parents[1].encode(2 * frame["dose"].to_numpy())}
    ours, doubled = (family.predictors(parent_set, values, own) for own in (rows.columns, longer))
    assert doubled[0] - ours[0] == pytest.approx(np.log(2))
    assert (doubled[1] == ours[1]).all()


def test_nuts_agrees_with_the_chains_on_a_non_centred_prior():
    model = fit(pupils(12, 6), "passed", ["school", "hours"], pb.Logistic(groups="school"))
    assert "group_effect_passed_noncentred__" in map(str, model.to_pymc().value_vars)
    report = pb.check(model.sample(1000, chains=2, seed=0, target_accept=0.95))
    assert report.verdicts["approximation"] == "passed"
    compared = report.table.query("check == 'approximation'")
    assert {"location", "spread"} == set(compared["test"][compared["quantity"].str.contains("_sd")])


@pytest.mark.parametrize("size", [3, 15])
def test_groups_are_pooled_toward_the_weighted_mean(size):
    rng = np.random.default_rng(0)
    levels = rng.normal(0, 0.5, 12_000)
    chances = np.where(levels > 0, 0.1, 0.02)
    school = np.repeat(np.flatnonzero(rng.random(len(levels)) < chances), size)
    score = levels[school] + rng.normal(size=len(school))
    frame = pd.DataFrame({"school": school, "score": score, "weight": 1 / chances[school]})
    design = {"clusters": "school", "sampling_weights": "weight", "transform": None}
    posterior = fit(frame, "score", ["school"], pb.Linear(), **design).posterior(draws=400)
    found = drawn(posterior, "score")["coefficient(score | (intercept))"]
    (error,) = sandwich(frame, [], frame["weight"])
    expected = np.average(score, weights=frame["weight"])
    assert found.mean() == pytest.approx(expected, abs=error / 3)
    assert found.std() == pytest.approx(error, rel=0.2)
    assert score.mean() > expected + 4 * error


def test_empty_cells_neither_hide_the_groups_nor_count_the_clusters_twice():
    frame = pupils(30, 12)
    frame["hours"] += frame["wealth"]
    expected = frame.groupby("school")["hours"].mean().sem() / frame["hours"].sem()
    frame.loc[::15, "hours"] = np.nan
    design = {"clusters": "school", "transform": None}
    record = fit(frame, "score", ["school", "hours"], pb.Linear(), **design).record
    observed = observed_data(record, "marginalize")
    assert observed.scales == {"score": 1, "hours": 1}
    chains = {"coef": np.array([[[-1.0], [1.0]]]), "sigma2": np.ones((1, 2))}
    found = with_cluster_errors(record, observed, "hours", chains, 0)
    assert found["coef"].std() == pytest.approx(expected, rel=0.15)
