"""Sampling a network's posterior, one independent part after another."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from importlib import import_module
from importlib.metadata import version
from typing import Any

import numpy as np

from pgmbayes.budget import require_memory
from pgmbayes.data.schema import Array, Label
from pgmbayes.errors import Advice, warn
from pgmbayes.families.abilities import Packable
from pgmbayes.families.protocol import Values
from pgmbayes.fitting.gaps import Observed, observed_data
from pgmbayes.fitting.modes import across_modes, centred_on, relabelled, with_modes
from pgmbayes.fitting.packed.packing import BLOCK_SIZE, Packed, in_blocks, unpacked
from pgmbayes.fitting.runs import Progress, Run, plan_run
from pgmbayes.libraries import prepare
from pgmbayes.logs import log
from pgmbayes.posterior.classes import HiddenClasses
from pgmbayes.posterior.record import Record
from pgmbayes.posterior.sampled import SampledPosterior
from pgmbayes.progress import progress as bar

_MERGED = {"diverging": np.any, "energy": np.sum, "lp": np.sum, "n_steps": np.max}
_MERGED |= {"tree_depth": np.max, "step_size": np.min, "acceptance_rate": np.min}
"""How the statistics of independent runs become those of one: as a sum, or as the worst."""

STATISTICS_SIZE = 20
"""About how many numbers the sampler keeps with each draw."""


def sample(record: Record, draws: int = 1000, **options: Any) -> SampledPosterior:
    """Run NUTS on prior times likelihood. ``options`` are those of ``Model.sample``."""
    return sample_nodes(record, None, draws, **options)


def sample_nodes(
    record: Record,
    some: Collection[Label] | None,
    draws: int = 1000,
    /,
    *,
    chains: int = 4,
    seed: int | None = None,
    missing: str = "available",
    **options: Any,
) -> SampledPosterior:
    """Sample the CPDs of ``some`` nodes, which must be independent of the others.

    ``None`` is the whole model, for a user who asked for NUTS and can pass its options.
    """
    nodes = record.families if some is None else some
    run = replace(plan_run(record, draws, chains, seed, options), asked=some is None)
    _require_room(record, list(nodes), run)
    record, missing = with_modes(record), "marginalize" if record.schema.hidden else missing
    observed = observed_data(record, missing)
    if run.more:
        _with_pymc().require_known(run)

    def around(mode: Any, share: float) -> Any:
        return _run_parts(record, centred_on(record, observed, mode), nodes, run, missing)

    if record.attached(HiddenClasses) and run.backend == "packed":
        values, stats = across_modes(record, around, np.random.default_rng([run.seed, 2]))
    else:
        values, stats = _run_parts(record, observed, nodes, run, missing)
    values, remarks = relabelled(record, observed, values, run.seed)
    for sentence in remarks:
        warn(sentence)
    sampler = f"NUTS ({run.nuts_sampler} {version(run.nuts_sampler)})"
    settings: dict[str, Any] = {
        "sampler": f"{sampler} on the PyMC model" if run.backend == "pymc" else sampler,
        "backend": run.backend,
        "seed": int(run.seed),
        "tune": int(run.tune),
        "target_accept": float(run.target_accept),
        "missing": missing,
        "coupled": observed.coupled(record),
    } | ({"hidden states": " ".join(remarks)} if remarks else {})
    drawn = {n: with_cluster_errors(record, observed, n, values[n], run.seed) for n in nodes}
    posterior = SampledPosterior(record, drawn, stats, settings)
    if run.compute_convergence_checks:
        _warn_of_trouble(posterior, run)
    return posterior


def with_cluster_errors(
    record: Record, observed: Observed, node: Label, chains: Values, seed: int
) -> Values:
    """Return a node's chains with the errors that its likelihood of single rows leaves out."""
    if record.design is None:
        return chains
    flat = {key: np.concatenate(list(array)) for key, array in chains.items()}
    if (effect := observed.widenings.get(node, 1.0)) > 1:
        found = _spread_out(flat, effect**0.5)
    else:
        found = record.with_cluster_errors(node, flat, int(seed), observed.scales.get(node, 1.0))
    return {key: found[key].reshape(array.shape) for key, array in chains.items()}


def _spread_out(values: Values, factor: float) -> Values:
    """Move the draws of a table or a Gaussian away from their mean, by a factor."""

    def moved(draws: Array) -> Array:
        return draws.mean(axis=0) + factor * (draws - draws.mean(axis=0))

    if "log_p" in values:
        squares = moved(np.exp(values["log_p"] / 2)) ** 2
        return {**values, "log_p": log(squares / squares.sum(axis=-1, keepdims=True))}
    variances = np.exp(moved(np.log(values["sigma2"])))
    return {**values, "coef": moved(values["coef"]), "sigma2": variances}


def _run_parts(
    record: Record, observed: Observed, nodes: Collection[Label], run: Run, missing: str
) -> tuple[dict[Label, Values], dict[str, Array]]:
    """Sample the packed blocks, and then each component that needs PyMC."""
    others, components = set(record.lacking(Packable)), observed.components(nodes)
    others.update(name for gap in observed.general_gaps for name in gap.nodes)
    fast = [own for own in components if others.isdisjoint(own)]
    slow = [own for own in components if others.intersection(own)]
    if run.backend == "pymc" and record.free_parameters:
        fast, slow = [], [list(nodes)]
    # PyMC's own NUTS would compile a model for every block.
    size = BLOCK_SIZE if run.nuts_sampler == "nutpie" else None
    blocks, places = in_blocks(record, observed, fast, size)
    progress, runs, end = Progress(record, run, blocks, len(slow)), [], 0
    theta = np.empty((run.chains, run.draws, sum(block.parameters for block in blocks)))
    # Many blocks have one bar, and not a bar each.
    with bar("Sampling blocks", len(blocks), run.progressbar and len(blocks) > 1) as advance:
        for block in blocks:
            with progress.part() as own:
                theta[..., end : end + block.parameters], stats = _explore(block, own)
            end += block.parameters
            runs.append(stats)
            advance(1)
    values = unpacked(record, observed, places, theta, np.random.default_rng(run.seed))
    for component in slow:
        with progress.part() as own:
            found, stats = _with_pymc().run_nodes(
                record, observed.of(component), component, own, missing
            )
        values |= found
        runs.append(stats)
    return values, _merged(runs)


def _warn_of_trouble(posterior: SampledPosterior, run: Run) -> None:
    for sentence in posterior.caveats:
        warn(sentence)
    if posterior.divergences:
        where = "" if run.asked else ", in model.sample()"
        warn(
            f"{posterior.divergences:,} of {posterior.size:,} draws followed a divergence, so they "
            f"may be biased.",
            Advice(
                f"Raise {{target_accept}} from {run.target_accept:g}{where}.", target_accept=...
            ),
            Advice("Then run pb.check."),
        )


def _require_room(record: Record, nodes: Sequence[Label], run: Run) -> None:
    """Refuse a run whose draws would not fit. Gathering or checking them takes two more copies."""
    sizes = {name: sum(p.size for p in record.parameters(name)) for name in nodes}
    parameters, largest = sum(sizes.values()), max(sizes, key=sizes.__getitem__)
    require_memory(
        3 * 8 * (parameters + STATISTICS_SIZE) * int(run.chains) * int(run.draws + run.tune),
        f"Keeping {run.chains} chains of {run.tune:,} tuning steps and {run.draws:,} draws of "
        f"{parameters:,} parameters",
        f"Take fewer draws or chains, or shrink the largest CPD ({record.parent_sets[largest]}: "
        f"{sizes[largest]:,} cells).",
        Advice("Or use model.conjugate().", shell="Or pass --closed-form to the fit command."),
    )


def _merged(runs: Sequence[dict[str, Array]]) -> dict[str, Array]:
    runs = [stats for stats in runs if stats]
    merged: Any = _MERGED
    return {name: merged[name]([own[name] for own in runs], axis=0) for name in _MERGED if runs}


def _explore(packed: Packed, run: Run) -> tuple[Array, dict[str, Array]]:
    """Draws of ``theta``, and the sampler's statistics. A sampler loads only when it is to run."""
    if packed.size == 0:
        return np.zeros((run.chains, run.draws, packed.parameters)), {}
    if run.nuts_sampler == "nutpie":
        from pgmbayes.fitting.nuts import run_nutpie

        return run_nutpie(packed, run)
    return _with_pymc().run_pymc(packed, run)


def _with_pymc() -> Any:
    """Import the samplers that need PyMC, which takes seconds."""
    prepare()
    return import_module("pgmbayes.fitting.pymc_nuts")
