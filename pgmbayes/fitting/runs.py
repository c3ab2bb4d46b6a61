"""A run of NUTS: its settings, from the keywords that PyMC users know, and its progress.

A long run tells its user on standard error how long it will take, and names the quicker way.
"""

import os
import secrets
import sys
import threading
import time
import timeit
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.metadata import version
from typing import Any

import numpy as np

from pgmbayes.data.schema import Array
from pgmbayes.errors import (
    WORDING,
    Advice,
    PgmBayesError,
    require_choice,
    require_share,
    require_whole,
    seed_of,
)
from pgmbayes.families.abilities import Approximable, Conjugate
from pgmbayes.fitting.packed.packing import Packed
from pgmbayes.posterior.record import Record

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
        waiting = threading.Timer(3 * LONG, self._say, self._still_running)
        if not (run.progressbar or packed):
            waiting.start()
        try:
            yield run
        finally:
            waiting.cancel()
        self._done += 1
        left = (self._blocks if packed else self._parts) - self._done
        self._forecast((time.monotonic() - started) * left)

    @property
    def _still_running(self) -> tuple[str, Advice]:
        return (
            f"Sampling is still in part {self._done + 1} of {self._parts}.",
            Advice("progressbar=True shows the time that is left."),
        )

    def _forecast(self, seconds: float) -> None:
        if seconds >= LONG:
            length = (
                f"{round(seconds, -1):.0f} seconds"
                if seconds < 100
                else f"{seconds / 60:,.0f} minutes"
            )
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
