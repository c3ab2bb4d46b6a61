"""Answers within several common subgroups, all from one set of particles.

A subgroup's answer is a ratio of two means over the particles. To first order it is the mean of
``m + inside * (value - m) / share``, where ``m`` is the answer and ``share`` the subgroup's part of
the particles. That gives each draw's deviation and the Monte Carlo error as for any other mean.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from pgmbayes.data.schema import Array
from pgmbayes.inference.engines.importance import FEWEST_HITS, converged_run, has_long_tail
from pgmbayes.inference.engines.sampler import Sampler
from pgmbayes.inference.engines.simulation import Particles
from pgmbayes.inference.evidence import Evidence
from pgmbayes.inference.factors.parameters import Parameters
from pgmbayes.inference.source import Ask, Found, Source

SMALLEST_SHARE = 0.08
"""A smaller subgroup has too few of the shared particles, and needs its own."""


@dataclass(frozen=True, eq=False)
class _Within(Sampler):
    """Each question is about the particles in which its own event of ``groups`` holds."""

    groups: Sequence[Evidence] = field(default=(), kw_only=True)
    effort: ClassVar[int] = 4
    subgroups: ClassVar[int] = 4

    def inside(self, particles: Particles) -> Iterator[Array]:
        """Yield which particles are in each subgroup, as ``(particles, 1)``."""
        for group in self.groups:
            parts = (self._chance(group, name, None, particles.columns) for name in group.names)
            yield math.prod(parts, start=np.ones((len(particles), 1)))

    def values(
        self,
        parameters: Parameters,
        particles: Particles,
        draw: Array | None = None,
        linear: bool = False,
    ) -> Iterator[Array]:
        """An event's two outputs need no linear form where a run divides them by their sum."""
        found = super().values(parameters, particles, draw)
        for ask, values, inside in zip(self.asks, found, self.inside(particles), strict=True):
            # The answer of an empty subgroup is dropped.
            weights = inside / inside.mean() if inside.any() else np.ones_like(inside)
            if ask.event and not linear:
                yield weights * values
            else:
                mean = weights.T @ values / len(weights)
                yield weights * values + (1 - weights) @ mean

    def stacked(
        self, parameters: Parameters, particles: Particles, draw: Array | None = None
    ) -> Array:
        return np.vstack([own[..., 0] for own in self.values(parameters, particles, draw, True)])


def answers_within(
    source: Source, asks: Sequence[Ask], groups: Sequence[Evidence]
) -> Iterator[Found | None]:
    """Yield the chance of an event, or a number's mean, given each of some events.

    None stands for an answer that needs particles of its own: its subgroup or its event is rare,
    or it is the mean of a long tail.
    """
    kept = {name for group in groups for name in group.names}
    sampler = _Within(source.main.mean, Evidence(), asks, source.seed, kept=kept, groups=groups)
    run = converged_run(source, sampler)
    for ask, rows, inside in zip(asks, run.rows, sampler.inside(run.particles), strict=True):
        found, name = run.found(ask, rows), ask.names[0]
        enough = inside.mean() >= SMALLEST_SHARE
        if name not in sampler.summed and ask.event:
            enough &= run.point[0][rows].min() * inside.sum() >= FEWEST_HITS
        elif name not in sampler.summed:
            enough &= not has_long_tail(run.particles.columns[name])
        yield found if enough else None
