import signal
import subprocess
import sys
import threading
import warnings
from functools import partial

import arviz as az
import numpy as np
import pandas as pd
import pytest

import pgmbayes as pb
from pgmbayes.fitting import nuts, sampler
from tests.fitting.networks import ARCS, DISCRETE_ARCS, fitted, table

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(class|left out|function):pgmbayes.PgmBayesWarning"
)


def assert_healthy(sampled):
    report, r_hat = pb.check(sampled), sampled.diagnostics["r_hat"]
    assert report.passed, report
    assert sampled.divergences == 0
    assert r_hat.quantile(0.99) <= 1.01
    assert r_hat.max() <= 1.03


@pytest.mark.parametrize(
    ("name", "prior"),
    [
        ("vote", None),
        ("vote", pb.Prior(equivalent_sample_size=1)),
        ("titanic", None),
        ("heart_cleveland", None),
        ("glass", None),
        ("titanic", pb.Prior(pooling="hierarchical")),
    ],
)
def test_public_tables_sample_cleanly(shared_table, name, prior):
    assert_healthy(pb.learn(*shared_table(name), prior=prior).sample(seed=1))


@pytest.mark.parametrize(
    "prior",
    [
        pb.Prior(alpha=0.001),
        pb.Prior(pooling="backoff"),
        pb.Prior(pooling="hierarchical"),
        pb.Prior(continuous=pb.SemiConjugate(0, 10, 1, 0.1)),
    ],
    ids=repr,
)
def test_empty_groups_and_cells_sample_cleanly(prior):
    levels = {"a": ["on", "off", "never"], "b": ["p", "q", "r", "never"]}
    assert_healthy(pb.fit(table(25), ARCS, target="c", prior=prior, levels=levels).sample(seed=2))


def test_a_billion_rows_take_no_more_steps():
    model = pb.fit(table().assign(n=1e7), ARCS, target="c", weights="n", transform=None)
    sampled = model.sample(seed=1)
    assert pb.check(sampled).passed
    assert sampled.stats["n_steps"].mean() <= 16


def test_units_change_no_draw_of_a_probability():
    frame = table()
    moved = fitted(frame.assign(x=frame["x"] + 1e9, y=frame["y"] * 1e-9)).sample(seed=1)
    assert pb.check(moved).passed
    plain = fitted(frame).conjugate().query("c", {"x": 44.0, "y": 3100.0})["yes"]
    answer = moved.query("c", {"x": 44.0 + 1e9, "y": 3100e-9})
    assert answer["yes"] == pytest.approx(plain, abs=0.005)


def test_a_seed_repeats_the_draws_on_any_number_of_cores():
    model = fitted()
    first = model.sample(50)
    again, other = model.sample(50, seed=first.seed, cores=1), model.sample(50, seed=first.seed + 1)
    pd.testing.assert_frame_equal(first.summary(), again.summary())
    assert not np.allclose(first.summary()["mean"], other.summary()["mean"], rtol=1e-9)
    zero, alias = model.sample(20, seed=0), model.sample(20, random_seed=0)
    np.testing.assert_array_equal(zero.values["y"]["coef"], alias.values["y"]["coef"])


def test_options_reach_the_sampler():
    model = fitted()
    usual = model.sample(100, chains=2, seed=1)
    careful = model.sample(100, chains=2, seed=1, tune=600, nuts={"target_accept": 0.99})
    assert careful._shape == (2, 100)
    assert careful.stats["step_size"].mean() < 0.7 * usual.stats["step_size"].mean()
    assert model.sample(20, seed=1, max_treedepth=1).stats["tree_depth"].max() == 1


def diverge_easily(monkeypatch):
    usual = nuts._settings
    monkeypatch.setattr(nuts, "_settings", lambda run: usual(run) | {"max_energy_error": 0.5})


def test_a_packed_run_imports_neither_arviz_nor_pymc():
    program = (
        "import sys, pandas as pd, pgmbayes as pb\n"
        "pb.fit(pd.DataFrame({'a': list('uvv')}), {'a': []}).sample(20, progressbar=True)\n"
        "assert not {'arviz', 'pymc', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_divergences_warn_and_fail_the_check(monkeypatch):
    diverge_easily(monkeypatch)
    with pytest.warns(pb.PgmBayesWarning, match="Raise target_accept"):
        sampled = fitted().sample(seed=1)
    assert "divergences" in set(pb.check(sampled).table.query("not passed")["test"])
    with warnings.catch_warnings(action="error"):
        assert fitted().sample(seed=1, compute_convergence_checks=False).divergences


def test_divergences_within_posterior_name_the_call_that_takes_the_option(monkeypatch):
    diverge_easily(monkeypatch)
    frame = pd.DataFrame({"seen": ["a", "b", "a"] * 10, "cause": None})
    model = pb.fit(frame, [("cause", "seen")], levels={"cause": ["no", "yes"]})
    with pytest.warns(pb.PgmBayesWarning, match=r"target_accept=.*in model\.sample\(\)"):
        model.posterior()


def test_chains_in_different_modes_warn_and_so_do_their_answers(monkeypatch):
    """The class is never seen, so its two states trade places unless the draws are aligned."""
    monkeypatch.setattr(sampler, "relabelled", lambda record, observed, values, seed: (values, []))
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"c": None, "x": rng.normal(np.resize([0, 8], 60))})
    with warnings.catch_warnings(action="ignore"):
        model = pb.fit(frame, [("c", "x")], levels={"c": ["u", "v"]})
    with pytest.warns(pb.PgmBayesWarning, match="chains disagree about 'x'"):
        sampled = model.sample(200, chains=8, seed=1, missing="marginalize")
    with warnings.catch_warnings(action="ignore"):
        assert "chains disagree" in repr(sampled.query("c", {"x": 8.0}))


def test_pymcs_own_nuts_samples_the_same_posterior():
    model = fitted(arcs=DISCRETE_ARCS)
    uncompiled = {"cores": 1, "compile_kwargs": {"mode": "FAST_COMPILE"}}
    sampled = model.sample(400, chains=2, seed=1, tune=200, nuts_sampler="pymc", **uncompiled)
    assert "pymc" in repr(sampled)
    assert pb.check(sampled).passed


def test_the_pymc_backend_samples_the_pymc_model(monkeypatch):
    monkeypatch.setattr(sampler, "_explore", None)
    uncompiled = {"cores": 1, "compile_kwargs": {"mode": "FAST_COMPILE"}}
    model = pb.fit(table()[["c"]], {"c": []})
    sampled = model.sample(300, chains=2, seed=1, tune=100, backend="pymc", **uncompiled)
    assert "on the PyMC model" in repr(sampled)
    assert pb.check(sampled).passed


@pytest.mark.parametrize("change", ["series", "fields"])
def test_a_changed_nutpie_gives_the_same_draws_by_its_public_route(monkeypatch, change):
    model = fitted()
    fast = model.sample(50, chains=2, seed=1)
    if change == "series":
        monkeypatch.setattr(nuts, "version", lambda _: "0.17.0")
    else:
        monkeypatch.setattr(nuts, "_core", object)
    monkeypatch.setattr(nuts, "_column", None)
    pd.testing.assert_frame_equal(model.sample(50, chains=2, seed=1).summary(), fast.summary())


@pytest.mark.parametrize(
    ("prior", "missing"),
    [(None, "available"), (pb.Prior(pooling="hierarchical"), "available"), (None, "marginalize")],
)
def test_blocks_sample_the_same_posterior(monkeypatch, prior, missing):
    frame, sizes, explore = table(), [], sampler._explore
    frame.loc[:40, "b"] = np.nan
    monkeypatch.setattr(sampler, "BLOCK_SIZE", 6)
    monkeypatch.setattr(sampler, "_explore", lambda p, run: sizes.append(p.size) or explore(p, run))
    sampled = fitted(frame, [*ARCS, ("b", "d")], prior).sample(400, seed=1, missing=missing)
    assert len(sizes) >= 4
    assert pb.check(sampled).passed


def test_equal_blocks_have_independent_draws(monkeypatch):
    monkeypatch.setattr(sampler, "BLOCK_SIZE", 1)
    frame = pd.DataFrame({"a": list("uuvv") * 10, "b": list("uvuv") * 10})
    sampled = pb.fit(frame, [("a", "b")]).sample(300, seed=1)
    first, second = sampled._draws_of("b")["log_p"][..., 0].T
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.15


def test_a_long_run_says_so_once_and_names_the_closed_form(monkeypatch, capsys):
    monkeypatch.setattr(sampler, "BLOCK_SIZE", 20)
    monkeypatch.setattr(sampler, "STEPS", 10**7)
    fitted().sample(50, seed=1)
    assert capsys.readouterr().err.count("minutes more. model.conjugate()") == 1
    fitted().sample(50, seed=1, progressbar=False)
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    "options",
    [{}, {"compile_kwargs": {"mode": "FAST_COMPILE"}, "cores": 1}],
    ids=["nutpie", "pymc"],
)
def test_ctrl_c_ends_a_run(monkeypatch, request, options):
    # A test run in the background inherits a SIGINT that is ignored.
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(partial(signal.signal, signal.SIGINT, usual))
    model, explore = fitted(arcs=DISCRETE_ARCS), sampler._explore
    model.sample(10, chains=1, tune=10, **options)
    timer = threading.Timer(0.5, signal.raise_signal, [signal.SIGINT])
    monkeypatch.setattr(sampler, "_explore", lambda *given: timer.start() or explore(*given))
    with pytest.raises(KeyboardInterrupt):
        model.sample(10, tune=200_000, progressbar=False, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"draws": 0}, "draws must be a whole number"),
        ({"chains": 1.5}, "chains must be a whole number"),
        ({"seed": -1}, "seed must be a whole number"),
        ({"seed": 2**64}, "below 2"),
        ({"seed": 1, "random_seed": 2}, "Give one of them"),
        ({"target_accept": 1.2}, "between 0 and 1"),
        ({"missing": "impute"}, "marginalize"),
        ({"nuts_sampler": "stan"}, "nutpie"),
        ({"nuts_sampler": "nutpie", "init": "adapt_diag"}, 'nuts_sampler="pymc"'),
        ({"tunes": 5}, "Did you mean 'tune'"),
        ({"initvals": {}}, "posterior_from"),
        ({"discard_tuned_samples": False}, "posterior_from"),
        ({"backend": "stan"}, "packed"),
        ({"target_accept": 0.9, "nuts": {"target_accept": 0.8}}, "twice"),
    ],
)
def test_bad_options_name_the_way_out(options, message):
    with pytest.raises(pb.PgmBayesError, match=message):
        fitted().sample(**options)


def test_a_run_too_large_for_memory_is_refused():
    with pytest.raises(pb.TooLarge, match=r"GiB.*fewer draws"):
        fitted().sample(10**11)


def test_a_prior_whose_variances_overflow_is_refused():
    prior = pb.Prior(nodes={"x": pb.SemiConjugate(0, 100, 0.001, 0.001)})
    with pytest.raises(pb.PgmBayesError, match="group with no rows"):
        pb.fit(table(), ARCS, prior=prior, levels={"a": ["on", "off", "never"]}).sample()


@pytest.mark.parametrize("prior", [None, pb.Prior(pooling="hierarchical")], ids=repr)
def test_awkward_names_sample_and_stay(prior):
    names = {"a": "a/b", "b": "chain", "x": "draw", "y": 0, "z": "키", "d": "p_chain"}
    model = pb.learn(table().rename(columns=names), "c", method="tan", prior=prior)
    sampled = model.sample(300, seed=1)
    assert pb.check(sampled).passed
    for name in names.values():
        assert any(f"({name}" in label for label in sampled.summary().index)
    assert az.rhat(sampled.idata)["sigma2_키"].max() < 1.05
    assert len(model.to_pymc().free_RVs) == len(sampled.idata.posterior.data_vars)


def test_a_column_with_one_state_is_skipped_and_said_to_be():
    model = pb.fit(table().assign(k="same"), [("c", "k"), ("k", "a")])
    report = pb.check(model.sample(seed=1))
    assert report.passed
    assert "'k': constant" in repr(report)


def test_sampling_and_checking_leave_pymc_unloaded_and_print_nothing():
    code = (
        "import sys, pgmbayes as pb\n"
        "pb.check(pb.learn(pb.load_example('penguins'), 'species').sample(100))\n"
        "assert 'pymc' not in sys.modules"
    )
    done = subprocess.run([sys.executable, "-W", "ignore", "-c", code], capture_output=True)
    assert (done.returncode, done.stdout) == (0, b""), done.stderr
    assert b"Draws" not in done.stderr
