"""An adaptive CPD's draws, rounded to steps that are small beside their uncertainty.

An analysis has thousands of coefficients, and nearly all the digits of their draws are noise. A
posterior holds the rounded draws, so a file needs only whole numbers of steps to give the same
answers, and no random numbers are made when it is opened. The steps follow from the draws and from
rough counts of rows, and from no row's values.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
from scipy.special import expit, logit

from pgmbayes.budget import MAX_CELLS, require_memory
from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.rounding import FEWEST_ROWS
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Label
from pgmbayes.families.abilities import Approximation
from pgmbayes.families.adaptive.form import Form
from pgmbayes.families.protocol import Values
from pgmbayes.stored import Stored

STEP = 0.5
"""A step is this part of what a parameter's standard deviation would be if the others were known.
That could add ``STEP ** 2 / 12``, or 2%, to a variance. The rows seldom tell as much as the steps
allow for, so it adds less."""

MANY, MANY_BLOCKS = 100, 4
"""Fewer parameters, or blocks of random intercepts, get finer steps. An answer may rest on one of
them alone, and the ends of its interval would then fall on steps."""

FINE = 1 / 32
"""Draws that were changed for a file get steps this much finer, so that other answers stay."""

LOG_PRECISION = 100
"""Log odds and logs are rounded as if they had this much more precision, since they are skewed."""

SCALES: dict[str, tuple[Any, Any]] = {
    "plain": (np.asarray, np.asarray),
    "logit": (logit, expit),
    "log": (np.log, np.exp),
}


def runs(draws: int, imputations: int) -> Iterator[tuple[slice, slice, slice]]:
    """Yield each imputation's draws: all of them, the first of each pair, and the opposites."""
    for start, stop in pairwise([0, *np.bincount(np.arange(draws) % imputations).cumsum()]):
        pairs = (stop - start) // 2
        yield slice(start, stop), slice(start, start + pairs), slice(stop - pairs, stop)


@dataclass(frozen=True, eq=False)
class Steps(Stored, kind="steps"):
    """Draws that are ``origin`` and a whole number of each parameter's ``step``, on some scale.

    ``digits`` is (bytes, draws + imputations, parameters), with the lowest byte first, and counts
    0, -1, 1, -2 and so on. Its last rows lead to each imputation's centre, and the others from
    there to a draw. The second draw of a pair has the first added to it, which mostly leaves 0.
    """

    scale: str
    origin: Array
    step: Array
    imputations: int
    digits: Array

    @classmethod
    def of(
        cls,
        draws: Array,
        scale: str,
        precision: Any,
        imputations: int,
        finer: float = 1.0,
        again: bool = False,
    ) -> Self:
        """Round draws, keeping their mean. ``precision`` is the most that the rows can give.

        The steps are multiplied by ``finer``. When it is done ``again``, a parameter whose draws
        are still in whole steps keeps them.
        """
        draws = SCALES[scale][0](draws)
        mean = draws.mean(axis=0)
        exact = draws - mean
        variance = np.einsum("ij,ij->j", exact, exact) / len(draws)
        sds = np.sqrt(variance / (1 + precision * variance))
        step, kept = finer * STEP * min(1, len(mean) / MANY) * sds, np.zeros(len(mean), bool)
        if again:
            gaps = np.diff(np.sort(draws, axis=0), axis=0)
            gap = gaps.min(axis=0, where=gaps > 1e-3 * step, initial=1e9)
            counts = (draws - draws[0]) / gap
            kept = np.abs(counts - np.rint(counts)).max(axis=0) * gap < 1e-3 * np.minimum(step, gap)
            step, exact = np.where(kept, gap, step), np.where(kept, draws - draws[0], exact)
        step = np.maximum(step, 1e-12).astype(np.float32)
        exact /= step
        largest = 8 * max(exact.max(), -exact.min()) + 8
        whole: Array = np.empty((len(draws) + imputations, len(mean)), _whole_type(largest))
        total = np.zeros(len(mean))
        for centre, (run, first, second) in zip(
            whole[len(draws) :], runs(len(draws), imputations), strict=True
        ):
            paired = exact[first], exact[second]
            middle = (
                sum(own.mean(axis=0) for own in paired) / 2 if len(paired[0]) else exact[run][0]
            )
            centre[:] = np.rint(middle)
            exact[run] -= np.where(kept, centre, middle)
            np.rint(exact[run], out=whole[run], casting="unsafe")
            total += whole[run].sum(axis=0) + float(run.stop - run.start) * centre
            whole[second] += whole[first]
        codes = (whole << 1) ^ (whole >> 8 * whole.itemsize - 1)
        places = range(0, max(1, int(codes.max()).bit_length()), 8)
        digits = np.array([(codes >> place).astype(np.uint8) for place in places])
        origin = (mean - step * total / len(draws)).astype(np.float32)
        return cls(scale, origin, step, imputations, digits)

    @property
    def sources(self) -> Array:
        """Three rows of ``digits`` for each draw: its own, its pair's first, and its centre's."""
        size = self.digits.shape[1] - self.imputations
        found = np.tile(np.arange(size), (3, 1))
        for place, (run, first, second) in enumerate(runs(size, self.imputations)):
            found[1, second], found[2, run] = found[0, first], size + place
        return found

    def draws(self) -> Array:
        """Return the rounded draws, (draws, parameters)."""
        if (needed := 16 * self.digits[0].size) > MAX_CELLS:
            require_memory(needed, "Unpacking a column's draws", "Take fewer draws.")
        dtype = _whole_type(2.0 ** (8 * len(self.digits) + 1))
        codes: Any = sum(own.astype(dtype) << 8 * k for k, own in enumerate(self.digits))
        whole, size = (codes >> 1) ^ -(codes & 1), len(codes) - self.imputations
        for centre, (run, first, second) in zip(
            whole[size:], runs(size, self.imputations), strict=True
        ):
            whole[second] -= whole[first]
            whole[run] += centre
        found = whole[:size] * self.step.astype(float)
        found += self.origin
        return SCALES[self.scale][1](found)


def _whole_type(largest: float) -> type:
    """Return the narrowest of three types of integer that holds numbers up to a size."""
    return np.int16 if largest < 2**15 else np.int32 if largest < 2**31 else np.int64


@dataclass(frozen=True, eq=False)
class RoundedDraws(Stored, Mapping[str, Array], kind="rounded-draws"):
    """The draws of a node's parameters, which are unpacked from their ``steps`` on first use."""

    steps: Mapping[str, Steps]

    def changed_to(self, values: Values, size: float, finer: float) -> Self:
        """Return other draws of a node with ``size`` rows. Their steps come from them alone."""
        steps = {
            key: Steps.of(values[key], own.scale, size / 4, own.imputations, finer, again=True)
            for key, own in self.steps.items()
        }
        return replace(self, steps=steps)

    def __getitem__(self, key: str) -> Array:
        if key not in (unpacked := vars(self).setdefault("_unpacked", {})):
            unpacked[key] = self.steps[key].draws()
        return unpacked[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.steps)

    def __len__(self) -> int:
        return len(self.steps)


def rounded(
    found: Approximation, form: Form, parent_set: ParentSet, size: float, rows: Rows | None
) -> Approximation:
    """Round the draws of a node that ``size`` rows record, and which may be given as ``rows``.

    Coefficients that are each uncertain may have a sum that is well known, so their own spread
    cannot set the steps. A row adds at most a quarter to the precision of a split's log odds, and
    informs the shared predictor at several splits. A random intercept has only its state's rows.
    """
    precisions: dict[str, Any] = {"own": size / 4, "shared": size}
    if effects := form.effects:
        counts = np.full(len(effects.states), float(size))
        for place in effects.parents if rows else ():
            own, parent = effects.owners[1] == place, parent_set.parents[place]
            counts[own] = _state_counts(rows, parent_set.name, parent)[effects.states[own]]
        precisions["state"] = 2 ** np.ceil(np.log2(np.maximum(counts, FEWEST_ROWS))) / 4
    imputations, steps = found.details.get("imputations", 1), {}
    for key, draws in found.values.items():
        scale = "plain" if key in precisions else "log" if key in ("tail", "group_sd") else "logit"
        finer = min(1, len(effects.starts) / MANY_BLOCKS) if effects and key == "state" else 1
        steps[key] = Steps.of(draws, scale, precisions.get(key, LOG_PRECISION), imputations, finer)
    return replace(found, values=RoundedDraws(steps))


def _state_counts(rows: Any, node: Label, parent: Any) -> Array:
    """Count the rows that record a node, by a parent's state. A survey's respondent is one row."""
    known = rows.complete([node, parent.name])
    weights = rows.frequencies if rows.sampling is None else np.sign(rows.frequencies)
    return np.bincount(rows.columns[parent.name][known], weights[known], len(parent) + 1)
