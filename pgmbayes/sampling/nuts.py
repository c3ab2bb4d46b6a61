"""NUTS on the packed density, run by nutpie, PyMC's fast sampler."""

from dataclasses import dataclass

import numpy as np
import nutpie
from nutpie.compiled_pyfunc import from_pyfunc

from pgmbayes.data.schema import Array
from pgmbayes.posterior.inference_data import groups_of
from pgmbayes.sampling.options import Run
from pgmbayes.sampling.packed.packing import Packed

STATISTICS = {
    "diverging": "diverging",
    "energy": "energy",
    "logp": "lp",
    "n_steps": "n_steps",
    "depth": "tree_depth",
    "step_size": "step_size",
    "mean_tree_accept": "acceptance_rate",
}
"""nutpie's names for the statistics that are kept, and ArviZ's."""

THREADS_PAY = 400
"""With fewer numbers in ``theta``, chains spend longer waiting for the interpreter than they save."""


@dataclass(frozen=True, eq=False)
class Chains:
    """``theta`` is ``(chains, draws, parameters)``, and each of ``stats`` is ``(chains, draws)``."""

    theta: Array
    stats: dict[str, Array]


def run_nutpie(packed: Packed, run: Run) -> Chains:
    """Chains run in threads, and each has its own random stream, so ``cores`` changes no draw."""
    evaluate, size, parameters = packed.evaluate, packed.size, packed.parameters
    work = len(evaluate(np.zeros(size))[2])
    model = from_pyfunc(
        size,
        lambda: lambda z: evaluate(z)[:2],
        lambda *_: lambda z: {"theta": evaluate(z)[2][:parameters]},
        [np.dtype(float)],
        [(parameters,)],
        ["theta"],
        make_initial_point_fn=lambda seed: np.random.default_rng(seed).uniform(-2, 2, size),
    )
    trace = nutpie.sample(
        model,
        draws=run.draws,
        tune=run.tune,
        chains=run.chains,
        cores=run.cores or (None if work >= THREADS_PAY else 1),
        seed=run.seed + 1,
        save_warmup=False,
        progress_bar=run.progressbar,
        target_accept=run.target_accept,
        maxdepth=run.max_treedepth,
    )
    groups = groups_of(trace)
    theta = groups["posterior"]["theta"].values
    # nutpie answers Ctrl-C by returning what it has, with the unfinished chains padded.
    if theta.shape[:2] != (run.chains, run.draws) or np.isnan(theta[:, -1]).any():
        raise KeyboardInterrupt
    return Chains(
        theta, {new: groups["sample_stats"][old].values for old, new in STATISTICS.items()}
    )
