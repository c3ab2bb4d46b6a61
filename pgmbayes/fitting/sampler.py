"""A run of NUTS: its settings, under PyMC's keywords, and its independent parts in turn.

A long run tells its user on standard error how long it will take, and names the quicker way.
"""

import os
import secrets
import sys
import threading
import time
import timeit
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import import_module
from importlib.metadata import version
from typing import Any

import numpy as np

from pgmbayes.budget import require_memory
from pgmbayes.data.schema import Array, Label
from pgmbayes.errors import (
    WORDING,
    Advice,
    PgmBayesError,
    require_choice,
    require_share,
    require_whole,
    seed_of,
    warn,
)
from pgmbayes.families.abilities import Approximable, Conjugate, Packable
from pgmbayes.families.protocol import Values
from pgmbayes.fitting.gaps import Observed, observed_data
from pgmbayes.fitting.modes import across_modes, centred_on, relabelled, with_modes
from pgmbayes.fitting.packed.packing import BLOCK_SIZE, Packed, in_blocks, unpacked
from pgmbayes.libraries import prepare
from pgmbayes.logs import log
from pgmbayes.posterior.classes import HiddenClasses
from pgmbayes.posterior.record import Record
from pgmbayes.posterior.sampled import SampledPosterior
from pgmbayes.progress import progress as bar

STATISTICS = ("diverging", "energy", "lp", "n_steps", "tree_depth", "step_size", "acceptance_rate")
"""What is kept of the sampler's own record of each draw."""

RENAMED = {"lp": "logp", "tree_depth": "depth", "acceptance_rate": "mean_tree_accept"}
"""nutpie's names for statistics, where they are not ArviZ's."""

COMPILERS = ("numba", "c", "jax")
"""What ``backend`` means to PyMC 6, to which these values are passed on."""

FEW_PARAMETERS = 500
"""Up to this size PyMC's own NUTS ends before nutpie would have been loaded and compiled."""

LONG = 20.0
"""The seconds from which a run is long."""

STEPS = 20
"""About how many gradients a draw costs, with the tuning and the sampler's own work."""

MOST_SECONDS_PER_BYTE = 3e-9
"""A gradient reads a block's buffer once. A run that is short even at this pace is not timed."""


@dataclass(frozen=True)
class Run:
    """``more`` holds keywords that only ``pymc.sample`` understands.

    A run that the user has not ``asked`` for serves the quick route, so its messages do not advise
    that route, and say where its options can be given.
    """

    draws: int
    chains: int
    seed: int
    tune: int = 400
    target_accept: float = 0.85
    max_treedepth: int = 10
    cores: int | None = None
    progressbar: bool = False
    quiet: bool = False
    nuts_sampler: str = "nutpie"
    backend: str = "packed"
    compute_convergence_checks: bool = True
    asked: bool = True
    more: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for option in ("draws", "chains", "tune", "max_treedepth"):
            require_whole(option, getattr(self, option), 1)
        require_whole("cores", 1 if self.cores is None else self.cores, 1)
        require_whole("seed", self.seed, 0)
        if self.seed >= 2**63:
            raise PgmBayesError(f"seed must be below 2**63, not {self.seed}.")
        require_share("target_accept", self.target_accept)
        require_choice("nuts_sampler", self.nuts_sampler, ["nutpie", "pymc"])
        require_choice("backend", self.backend, ["packed", "pymc"])

    @property
    def at_once(self) -> int:
        """The number of chains that run side by side."""
        return min(self.chains, self.cores or os.cpu_count() or 1)

    def of_part(self, number: int) -> "Run":
        """Return the run of one independent part. Equal seeds would correlate the parts' draws."""
        if number == 0:
            return self
        return replace(self, seed=int(np.random.default_rng([self.seed, number]).integers(2**63)))


def plan_run(
    record: Record, draws: int, chains: int, seed: int | None, options: Mapping[str, Any]
) -> Run:
    """Fill in the defaults: a fresh seed, and a progress bar only on a terminal."""
    more = dict(options)
    nuts = more.pop("nuts", None) or {}
    if twice := [name for name in nuts if name in more]:
        raise PgmBayesError(f"{twice[0]} is given twice, by itself and in nuts=. Give it once.")
    more |= nuts
    seeds = [given for given in (seed, more.pop("random_seed", None)) if given is not None]
    if len(seeds) > 1:
        raise PgmBayesError("seed and random_seed mean the same. Give one of them.")
    own = ["tune", "target_accept", "max_treedepth", "cores", "nuts_sampler", "progressbar"]
    own += ["quiet", "compute_convergence_checks"]
    if more.get("backend") not in COMPILERS:
        own.append("backend")
    chosen = {name: value for name in own if (value := more.pop(name, None)) is not None}
    chosen.setdefault("quiet", not chosen.get("progressbar", True))
    shown = chosen.get("progressbar", sys.stderr is not None and sys.stderr.isatty())
    chosen["progressbar"] = bool(shown) and not chosen["quiet"]
    if chosen.get("backend") == "pymc":
        # These are PyMC's own defaults. Its coordinates need more tuning than the packed ones.
        chosen.setdefault("tune", 1000)
        small = record.free_parameters <= FEW_PARAMETERS and not record.lacking(Conjugate)
        if small or version("pymc").startswith("5."):
            chosen.setdefault("nuts_sampler", "pymc")
    chosen.setdefault("nuts_sampler", "pymc" if more else "nutpie")
    if more and chosen["nuts_sampler"] == "nutpie":
        raise PgmBayesError(
            f'nutpie does not take {next(iter(more))!r}. Leave it out, or pass nuts_sampler="pymc".'
        )
    seed = seed_of(seeds[0]) if seeds else secrets.randbits(32)
    return Run(draws, chains, seed, more=more, **chosen)


def statistics_in(group: Any) -> dict[str, Array]:
    """Return what is kept of a ``sample_stats`` group, from either sampler."""
    return {name: group[name if name in group else RENAMED[name]].values for name in STATISTICS}


class Progress:
    """Hands out the runs of the packed ``blocks``, and then of some ``others`` in PyMC."""

    def __init__(self, record: Record, run: Run, blocks: Sequence[Packed], others: int) -> None:
        self.run, self._record = run, record
        self._blocks, self._parts, self._done = len(blocks), len(blocks) + others, 0
        self._said, self._worded = run.quiet, WORDING.get()
        self._forecast(_seconds(blocks, run))

    @contextmanager
    def part(self) -> Iterator[Run]:
        """Give the next part its own seed, and forecast the rest from its time."""
        run, started = self.run.of_part(self._done), time.monotonic()
        packed = self._done < self._blocks
        # What PyMC's compiler will take cannot be foreseen.
        still = f"Sampling is still in part {self._done + 1} of {self._parts}."
        advice = Advice("progressbar=True shows the time that is left.")
        waiting = threading.Timer(3 * LONG, self._say, (still, advice))
        if not (run.progressbar or packed):
            waiting.start()
        try:
            yield run
        finally:
            waiting.cancel()
        self._done += 1
        left = (self._blocks if packed else self._parts) - self._done
        self._forecast((time.monotonic() - started) * left)

    def _forecast(self, seconds: float) -> None:
        if seconds >= LONG:
            minutes = f"{seconds / 60:,.0f} minutes"
            length = f"{round(seconds, -1):.0f} seconds" if seconds < 100 else minutes
            count = self._record.free_parameters
            self._say(f"Sampling {count:,} parameters will take about {length} more.")

    def _say(self, *sentences: str) -> None:
        if self._said or sys.stderr is None:
            return
        self._said, others, way = True, self._record.lacking(Conjugate), ""
        if self.run.asked and not others:
            way = Advice(
                "model.conjugate() is quicker wherever it has a closed form.",
                shell="--closed-form is quicker.",
            )
        elif self.run.asked and set(others).isdisjoint(self._record.lacking(Approximable)):
            way = Advice(
                "model.posterior() is quicker, and uses the closed form where there is one.",
                shell="--quick uses the closed form where there is one, and takes less time.",
            )
        print(self._worded([*sentences, way]), file=sys.stderr)


def _seconds(blocks: Sequence[Packed], run: Run) -> float:
    """Estimate the blocks' time from that of one gradient of each."""
    gradients = STEPS * (run.tune + run.draws) * run.chains / run.at_once
    if gradients * sum(block.buffer.nbytes for block in blocks) * MOST_SECONDS_PER_BYTE < LONG:
        return 0.0
    calls = [partial(block.evaluate, np.ones(block.size)) for block in blocks]
    return gradients * sum(min(timeit.repeat(call, number=1, repeat=3)) for call in calls)


_MERGED: Any = {"diverging": np.any, "energy": np.sum, "lp": np.sum, "n_steps": np.max}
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
    runs = list(filter(None, runs))
    return values, {k: how([own[k] for own in runs], axis=0) for k, how in _MERGED.items() if runs}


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
