"""The compact PyMC model, whose tables and Gaussians are a few variables. Nothing is compiled."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from pytensor.compile.mode import Mode
from pytensor.graph.traversal import ancestors

import pgmbayes as pb
from pgmbayes.fitting.compiler import compact_model
from pgmbayes.fitting.gaps import observed_data
from tests.fitting import networks
from tests.fitting.networks import ARCS, fitted, log_density_gaps, table

pytestmark = pytest.mark.filterwarnings("ignore::pgmbayes.PgmBayesWarning")

KAPPA = [[2, 30, 0], [30, 900, 50], [0, 50, 1e5]]
STATED = {
    "b": pb.Dirichlet([[[1, 2, 3], [1, 1, 1]], [[2, 1, 1], [0.5, 4, 1]]]),
    "z": pb.NormalInverseGamma([0.1, 0, 0], KAPPA, 3, 0.01),
}


def at_random_points(model, outputs):
    rng, start = np.random.default_rng(0), model.initial_point()
    options = {"inputs": model.value_vars, "on_unused_input": "ignore", "mode": Mode("py", None)}
    function = model.compile_fn(model.replace_rvs_by_values(outputs), **options)
    return [
        function({k: v + rng.normal(0, 0.3, v.shape) for k, v in start.items()}) for _ in range(3)
    ]


def test_its_density_is_prior_times_row_by_row_likelihood():
    frame = table(60, empty=0.05)
    model = pb.fit(frame, ARCS, target="c", prior=pb.Prior(nodes=STATED), transform=None)
    compact, gaps = model.to_pymc(observed=False, missing="available"), []
    names = [variable.name for variable in compact.deterministics]
    assert {p.name for p in compact.potentials} == {f"likelihood_{n}" for n in model.schema}
    outputs = [compact.logp(jacobian=False), pm.math.sum(compact.potentials)]
    for density, likelihood, *shown in at_random_points(compact, outputs + compact.deterministics):
        values = {name: {} for name in model.schema}
        for name, value in zip(names, shown, strict=True):
            values[name[-1]][name[:-2]] = value
        assert likelihood == pytest.approx(networks.log_available(model, values, frame))
        gaps.append(density - likelihood - networks.log_prior(model, values))
    assert np.ptp(gaps) < 1e-6


def test_each_potential_is_the_likelihood_of_its_own_node():
    model = fitted(table(40), [("c", "b"), ("c", "x"), ("x", "y")])
    compact = model.to_pymc(observed=False)
    outputs = [compact[name] for name in ("likelihood_b", "p_b")]
    likelihood, p = at_random_points(compact, outputs)[0]
    assert likelihood == pytest.approx(np.vdot(model.record.statistics["b"].table, np.log(p)))


def test_the_stacked_priors_are_not_drawn_in_place_of_a_posterior():
    model = fitted(table(40), [("c", "b"), ("c", "x")])
    compact, idata = model.to_pymc(observed=False), model.conjugate(20).idata
    options = {"progressbar": False, "compile_kwargs": {"mode": "FAST_COMPILE"}}
    for name in ("p_b", "coef_x"):
        with pytest.raises(pb.PgmBayesError, match="leave observed out"):
            pm.sample_posterior_predictive(idata, compact, var_names=[name], **options)


def test_impossible_states_stay_at_zero_and_the_rest_of_a_row_is_a_dirichlet():
    frame = pd.DataFrame({"a": list("uuuvvw"), "b": list("pqrpqr")})
    prior = pb.Prior(nodes={"b": pb.Dirichlet([[1, 2, 3], [2, 1, 0], [0, 0, 1]])})
    model = pb.fit(frame, [("a", "b")], prior=prior)
    compact = model.to_pymc(observed=False)
    assert [rv.type.shape for rv in compact.free_RVs] == [(1, 2), (2, 3)]
    (p,) = at_random_points(compact, [compact["p_b"]])[0]
    assert [p[1, 2], *p[2]] == [0, 0, 0, 1]
    assert np.ptp(log_density_gaps(model.to_pymc(), compact)) < 1e-6


@pytest.mark.parametrize("missing", ["available", "marginalize"])
def test_the_sampled_graph_does_not_grow_with_the_nodes(missing):
    def size(copies):
        frame = pd.concat(
            [table(50, seed, 0.05).add_suffix(seed) for seed in range(copies)], axis=1
        )
        arcs = [(f"{a}{seed}", f"{b}{seed}") for a, b in ARCS for seed in range(copies)]
        record = pb.fit(frame, arcs, transform=None).record
        model = compact_model(record, observed_data(record, missing), record.families, missing)[0]
        kinds = [type(rv.owner.op) for rv in model.free_RVs]
        assert all(map(issubclass, kinds, [pm.Dirichlet, pm.Dirichlet, pm.InverseGamma, pm.Normal]))
        return len(list(ancestors([model.logp()])))

    assert size(5) == size(1)
