"""The packed density, ``to_pymc()`` and a row-by-row density differ only by constants."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from pytensor.compile.mode import Mode
from scipy import special, stats

import pgmbayes as pb
from pgmbayes.fitting.gaps import observed_data
from pgmbayes.fitting.packed import circuit, tables
from pgmbayes.fitting.packed.kernels import records, warp
from pgmbayes.fitting.packed.packing import HEADER, SECTIONS, in_blocks, unpacked
from tests.fitting import networks
from tests.fitting.networks import ARCS, DISCRETE_ARCS, fitted, table

OWN = {
    "b": pb.Dirichlet([0.3, 2, 0.6]),
    "x": pb.NormalInverseGamma(30, 0.5, 0.7, 4),
    "y": pb.SemiConjugate([900, 40], [300, 10], 2, 1e4),
}
POOLED = pb.Prior(pooling="hierarchical")
DIAMOND = [("c", "a"), ("c", "b"), ("a", "d"), ("b", "d")]
CASES = {
    "default": (ARCS, None, "available"),
    "sparse": (DISCRETE_ARCS, pb.Prior(alpha=0.3), "available"),
    "own priors": (ARCS, pb.Prior(nodes=OWN), "available"),
    "semi-conjugate": (ARCS, pb.Prior(continuous=pb.SemiConjugate(0, 2, 2, 1)), "available"),
    "hierarchical": (ARCS, POOLED, "available"),
    "discrete gaps": (DISCRETE_ARCS, None, "marginalize"),
    "gaps in a loop": (DIAMOND, None, "marginalize"),
    "mixed gaps": (ARCS, pb.Prior(nodes=OWN), "marginalize"),
}
PRIORS = {
    "conjugate": pb.Prior(nodes={"b": OWN["b"], "x": OWN["x"]}),
    "backoff and semi-conjugate": pb.Prior(pooling="backoff", nodes={"y": OWN["y"]}),
    "hierarchical": POOLED,
}
FRAME = table(40, empty=0.2)

pytestmark = pytest.mark.filterwarnings("ignore::pgmbayes.PgmBayesWarning")


def pack(record, observed):
    (packed,), places = in_blocks(record, observed, [list(record.families)], None)
    return packed, places


class Case:
    def __init__(self, arcs, prior, missing, frame=FRAME):
        self.model, self.missing, self.frame = fitted(frame, arcs, prior), missing, frame
        self.observed = observed_data(self.model.record, missing)
        self.packed, self.places = pack(self.model.record, self.observed)
        self.points = np.random.default_rng(0).normal(0, 0.7, (3, self.packed.size))

    def values(self, z):
        record, theta = self.model.record, self.packed.evaluate(z)[2][None, None]
        found = unpacked(record, self.observed, self.places, theta, np.random.default_rng(1))
        return {
            name: {p.name: p.in_user_units(own[p.key])[0, 0] for p in record.parameters(name)}
            for name, own in found.items()
        }

    def by_rows(self, values):
        likelihood = (
            networks.log_available if self.missing == "available" else networks.log_observed
        )
        return networks.log_prior(self.model, values) + likelihood(self.model, values, self.frame)

    def free(self, z):
        """Log ratios, coefficients and log scales, and the log Jacobian from them to the values."""
        theta, numbers, jacobian = self.packed.evaluate(z)[2], [], 0.0
        for own in self.places.values():
            for kind, places in own.items():
                part = theta[places]
                jacobian += part.sum() if kind.startswith("log_") else 0
                simplex = kind in ("log_p", "log_shared")
                numbers.append(np.ravel(part[..., :-1] - part[..., -1:] if simplex else part))
        return np.concatenate(numbers), jacobian

    def log_volume(self, z):
        """The log Jacobian from ``z`` to the values.

        A kept row of a pooled table is Gamma variates over their sum. That sum is one more
        coordinate, which is Gamma too, and whose density therefore counts here.
        """
        layout = _sections(self.packed.buffer)

        def log_sums(v):
            x, theta = np.empty(len(v)), self.packed.evaluate(v)[2]
            warp(layout["warps"], v, x, np.empty(len(v)), np.empty(len(v)))
            found = np.empty((2, len(layout["rows"])))
            for i, row in enumerate(layout["rows"]):
                k = np.arange(row["states"])
                shapes = np.exp(theta[row["concentration"]] + theta[row["shared"] + k])
                shapes += layout["counts"][row["cell"] + k]
                pairs = zip(x[row["source"] + k], shapes, strict=True)
                logs = [tables.log_gamma_variate(*pair)[0] for pair in pairs]
                found[:, i] = special.logsumexp(logs), shapes.sum()
            return found

        slopes = derivative(lambda v: np.r_[self.free(v)[0], log_sums(v)[0]], z)
        extra = stats.loggamma.logpdf(*log_sums(z)).sum()
        return self.free(z)[1] + np.linalg.slogdet(slopes).logabsdet + extra

    def integrated_out(self, values):
        """The conditional density of the rows that the packed form leaves out."""
        return sum(
            networks.log_dirichlet(
                own["p"],
                own["concentration"] * own["shared"] + self.observed.statistics[name].table,
            )
            for name, own in values.items()
            if "log_p" not in self.places[name] and "p" in own
        )


def _sections(buffer):
    bounds = buffer[: 8 * HEADER].view(np.int64)[2:]
    return {
        name: buffer[bounds[i] : bounds[i + 1]].view(dtype)
        for i, (name, dtype) in enumerate(SECTIONS.items())
    }


def derivative(function, z, step=1e-5):
    return np.array([function(z + e) - function(z - e) for e in step * np.eye(len(z))]) / (2 * step)


@pytest.mark.parametrize("name", CASES)
def test_packed_density_is_prior_times_row_by_row_likelihood(name):
    case, gaps = Case(*CASES[name]), []
    for z in case.points:
        values = case.values(z)
        volume = np.linalg.slogdet(derivative(lambda v: case.free(v)[0], z)).logabsdet
        slow = case.by_rows(values) - case.integrated_out(values) + case.free(z)[1] + volume
        gaps.append(case.packed.evaluate(z)[0] - slow)
    assert np.ptp(gaps) < 1e-5


@pytest.mark.parametrize("case", [*CASES.values(), (ARCS, POOLED, "marginalize")])
def test_gradient_matches_finite_differences(case):
    case = Case(*case)
    numeric = derivative(lambda v: case.packed.evaluate(v)[0], case.points[0])
    np.testing.assert_allclose(
        case.packed.evaluate(case.points[0])[1], numeric, atol=1e-5, rtol=1e-6
    )


@pytest.mark.parametrize(
    "case", [CASES["default"], CASES["own priors"], (ARCS, POOLED, "marginalize")]
)
def test_pymc_density_is_prior_times_row_by_row_likelihood(case):
    case = Case(*case)
    plain = pm.model.transform.conditioning.remove_value_transforms(
        networks.unstacked(case.model, case.missing)
    )
    logp, gaps = plain.compile_logp(mode="FAST_COMPILE"), []
    for values in map(case.values, case.points):
        point = {f"{kind}_{name}": a for name, own in values.items() for kind, a in own.items()}
        gaps.append(logp(point) - case.by_rows(values))
    assert np.ptp(gaps) < 1e-6


@pytest.mark.parametrize("missing", ["available", "marginalize"])
@pytest.mark.parametrize("prior", PRIORS)
def test_packed_density_is_the_pymc_density(prior, missing):
    case = Case([("c", "b"), ("c", "x"), ("x", "y"), ("c", "y")], PRIORS[prior], missing)
    plain = pm.model.transform.conditioning.remove_value_transforms(
        networks.unstacked(case.model, missing)
    )
    logp, gaps = plain.compile_logp(mode=Mode("py", None)), []
    for z in case.points:
        values = case.values(z)
        point = {f"{kind}_{name}": a for name, own in values.items() for kind, a in own.items()}
        theirs = logp(point) - case.integrated_out(values) + case.log_volume(z)
        gaps.append(case.packed.evaluate(z)[0] - theirs)
    assert np.ptp(gaps) < 1e-5


def test_prior_times_likelihood_is_the_closed_form_posterior():
    case = Case(*CASES["default"])
    exact = case.model.conjugate(missing="available")
    as_prior = fitted(FRAME, prior=pb.Prior(nodes={n: exact.parameters(n) for n in exact.schema}))
    points = map(case.values, case.points)
    assert np.ptp([case.by_rows(v) - networks.log_prior(as_prior, v) for v in points]) < 1e-6


def test_kept_rows_of_a_pooled_table_are_normalised_gamma_variates():
    row = records(
        tables.POOLED_ROW, states=[3], source=0, place=4, concentration=0, shared=1, cell=0
    )
    counts, x = np.array([0.0, 2, 40]), np.array([0.4, -1.2, 0.8])
    theta = np.log([0.5, 0.1, 0.3, 0.6, 1, 1, 1])
    shapes = 0.5 * np.array([0.1, 0.3, 0.6]) + counts

    def logs(x):
        return np.array(
            [tables.log_gamma_variate(*pair)[0] for pair in zip(x, shapes, strict=True)]
        )

    expected = (
        stats.loggamma.logpdf(logs(x), shapes).sum() + np.log(derivative(logs, x).diagonal()).sum()
    )
    assert tables.place_rows(row, counts, x, theta) == pytest.approx(expected)
    np.testing.assert_allclose(theta[4:], special.log_softmax(logs(x)))


def test_digamma():
    points = np.geomspace(1e-6, 1e9, 50)
    np.testing.assert_allclose(
        [tables.digamma(a) for a in points], special.digamma(points), atol=1e-10
    )


def test_many_incomplete_rows_are_merged_without_changing_the_density():
    frame = table(400)
    frame.loc[:250, "x"] = np.nan
    frame.loc[200:330, "b"] = np.nan
    case = Case([*ARCS, ("b", "d")], None, "marginalize", frame)
    assert sum(len(gap.rows) for gap in case.observed.gaps) <= 24
    gaps = []
    for z in case.points[:2]:
        volume = np.linalg.slogdet(derivative(lambda v: case.free(v)[0], z)).logabsdet
        slow = case.by_rows(case.values(z)) + case.free(z)[1] + volume
        gaps.append(case.packed.evaluate(z)[0] - slow)
    assert np.ptp(gaps) < 1e-5


def test_the_packed_model_does_not_grow_with_the_rows():
    few, many = (Case(*CASES["default"], table(rows)).packed for rows in (300, 30_000))
    assert few.buffer.shape == many.buffer.shape


def test_weights_count_as_repeated_rows():
    weights = np.arange(len(FRAME)) % 3
    repeated = Case(ARCS, None, "marginalize", FRAME.loc[FRAME.index.repeat(weights)])
    record = pb.fit(pd.DataFrame(FRAME).assign(n=weights), ARCS, target="c", weights="n").record
    weighted, _ = pack(record, observed_data(record, "marginalize"))
    for z in repeated.points:
        assert weighted.evaluate(z)[0] == pytest.approx(repeated.packed.evaluate(z)[0])


def test_too_many_empty_cells_are_refused(monkeypatch):
    monkeypatch.setattr(circuit, "MAX_TERMS", 50)
    with pytest.raises(pb.TooLarge, match="empty_as_state"):
        fitted(FRAME).sample(missing="marginalize")


@pytest.mark.parametrize("missing", ["available", "marginalize"])
def test_rounding_makes_no_mode_at_a_huge_concentration(missing):
    packed = Case(DISCRETE_ARCS, POOLED, missing, table(3000, empty=0.2)).packed
    central = packed.evaluate(np.zeros(packed.size))[0]
    far = [packed.evaluate(z)[0] for t in range(20, 200, 5) for z in t * np.eye(packed.size)]
    assert np.nanmax(far) < central
