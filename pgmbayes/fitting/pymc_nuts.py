"""NUTS run by ``pymc.sample``: on the packed density, or on the PyMC form of some nodes.

The PyMC form serves the families that have no packed kernel, or the whole network on request.
"""

import inspect
import signal
import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import pymc as pm
from pymc.step_methods.hmc.base_hmc import BaseHMC

from pgmbayes.data.schema import Array, Label
from pgmbayes.errors import PgmBayesError, suggestion
from pgmbayes.families.abilities import Conjugate, Scored
from pgmbayes.families.protocol import Values
from pgmbayes.fitting.compiler import LogDensity, compact_model, stackable
from pgmbayes.fitting.gaps import Observed
from pgmbayes.fitting.imported import node_values
from pgmbayes.fitting.packed.packing import Packed
from pgmbayes.fitting.sampler import Run, statistics_in
from pgmbayes.posterior.inference_data import STACKED, groups_of, pymc_names
from pgmbayes.posterior.record import Record

NOT_PASSED = {
    "discard_tuned_samples",
    "idata_kwargs",
    "initvals",
    "keep_warning_stat",
    "model",
    "nuts_sampler_kwargs",
    "return_inferencedata",
    "step",
    "trace",
    "var_names",
    "vars",
}
"""Keywords that name a model's variables, replace the sampler or change what is returned."""

VECTOR = f"{STACKED}vector"

JITTER = 0.1
"""How far a chain starts from a coefficient's mode, in standard units. The samplers' usual 1 would
put a row that lies far out in a parent beyond what an exponential link can hold."""


def run_pymc(packed: Packed, run: Run) -> tuple[Array, dict[str, Array]]:
    """Sample one flat variable, with the packed density as its potential."""
    with pm.Model() as model:
        pm.Potential("density", LogDensity(packed.evaluate).of(pm.Flat("z", shape=packed.size)))
    posterior, stats = run_model(model, run, {}, ["z"])
    return np.apply_along_axis(lambda z: packed.evaluate(z)[2], -1, posterior["z"].values), stats


def run_model(
    model: pm.Model, run: Run, starts: Mapping[str, Any], kept: list[str]
) -> tuple[Any, dict[str, Array]]:
    """Return the draws of a model's ``kept`` variables, and the sampler's statistics."""
    options: dict[str, Any] = {"max_treedepth": run.max_treedepth, "initvals": starts or None}
    if run.nuts_sampler == "nutpie" and pm.__version__.startswith("5."):
        options = {"nuts_sampler_kwargs": {"maxdepth": run.max_treedepth, "cores": run.cores}}
    elif run.nuts_sampler == "nutpie":
        options["nuts"] = {"max_treedepth": options.pop("max_treedepth")}
    with model, _interruptible(at_once=run.nuts_sampler == "pymc"):
        trace = pm.sample(
            run.draws,
            tune=run.tune,
            chains=run.chains,
            cores=run.cores,
            random_seed=run.seed,
            progressbar=run.progressbar,
            quiet=not run.progressbar,
            nuts_sampler=run.nuts_sampler,
            target_accept=run.target_accept,
            var_names=kept,
            compute_convergence_checks=False,
            **options | dict(run.more),
        )
    groups = groups_of(trace)
    stats = statistics_in(groups["sample_stats"])
    if stats["lp"].shape != (run.chains, run.draws):
        raise KeyboardInterrupt
    return groups["posterior"], stats


class _Interrupt(BaseException):
    """A Ctrl-C that PyMC does not catch. On one core it would go on to the next chain."""


@contextmanager
def _interruptible(at_once: bool) -> Iterator[None]:
    """Raise a Ctrl-C that PyMC answered with unfinished chains, or with an error about them."""
    usual, interrupted = signal.getsignal(signal.SIGINT), False
    if threading.current_thread() is not threading.main_thread() or not callable(usual):
        yield
        return

    def notice(number: int, frame: Any) -> None:
        nonlocal interrupted
        try:
            usual(number, frame)
        except KeyboardInterrupt:
            interrupted = True
            if at_once:
                raise _Interrupt from None
            raise

    signal.signal(signal.SIGINT, notice)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
        if interrupted:
            raise KeyboardInterrupt from None


def require_known(run: Run) -> None:
    """Refuse the keywords that ``pymc.sample`` would not use."""
    takers = (pm.sample, pm.NUTS.__init__, BaseHMC.__init__)
    known = {name for taker in takers for name in inspect.signature(taker).parameters}
    known -= {"self", "kwargs"}
    for option in run.more:
        if option in NOT_PASSED:
            raise PgmBayesError(
                f"sample() sets up the run and gathers its draws, so it cannot take {option!r}. "
                "Pass it to pymc.sample on model.to_pymc(), and bring the draws to "
                "model.posterior_from."
            )
        if option not in known:
            advice = suggestion(option, sorted(known - NOT_PASSED))
            raise PgmBayesError(f"sample() has no option {option!r}. {advice}")


def run_nodes(
    record: Record, observed: Observed, nodes: Collection[Label], run: Run, missing: str
) -> tuple[dict[Label, Values], dict[str, Array]]:
    """Return the nodes' draws, and the sampler's statistics."""
    (model, stack), labels = compact_model(record, observed, nodes, missing), pymc_names(record)
    starts, jittered = _starts(record, nodes, model)
    starts |= stack.starts
    # The stacked nodes are read from one vector, so that their own names need not be compiled.
    stacked = stackable(record, nodes)
    kept = [labels.of(n, p.name) for n in nodes if n not in stacked for p in record.parameters(n)]
    if stacked:
        kept.append(pm.Deterministic(VECTOR, stack.vector, model).name)
    if run.nuts_sampler == "nutpie" and run.backend != "pymc":
        import nutpie

        from pgmbayes.fitting.nuts import run_compiled

        compiled = nutpie.compile_pymc_model(
            model,
            initial_points={**starts, **jittered},
            jitter_rvs={rv for rv in model.free_RVs if rv.name not in jittered},
            var_names=kept,
        )
        posterior, stats = run_compiled(compiled, run)
    else:
        posterior, stats = run_model(model, run, starts, kept)
    values = {n: node_values(record, labels, posterior, n) for n in nodes if n not in stacked}
    return values | {n: stack.values(n, posterior[VECTOR].values) for n in stacked}, stats


def _starts(
    record: Record, nodes: Collection[Label], model: pm.Model
) -> tuple[dict[Any, Any], dict[Any, Any]]:
    """Return a central value for each variable that has one, and a random start near some."""
    labels, free = pymc_names(record), {rv.name for rv in model.free_RVs}
    starts, jittered = {}, {}
    for node in nodes:
        central = _central(record, node)
        for parameter in record.parameters(node):
            label = labels.of(node, parameter.name)
            if label not in free or parameter.key not in central:
                continue
            value = parameter.in_user_units(central[parameter.key])[0]
            if np.isfinite(value).all():
                starts[label] = value
            if label in starts and parameter.support == "real":
                noise = pm.Uniform.dist(-JITTER, JITTER, size=parameter.shape)
                jittered[label] = parameter.shown(central[parameter.key][0] + noise)
    return starts, jittered


def _central(record: Record, node: Label) -> Values:
    family = record.families[node]
    if isinstance(family, Conjugate):
        return family.updated(record.effective[node]).mean_values()
    if isinstance(family, Scored) and record.statistics[node].rows:
        return family.maximum(record.parent_sets[node], record.rows_of(node, "Sampling"))[0]
    return {}
