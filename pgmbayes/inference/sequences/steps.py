"""The CPDs of each slice of a sequence, what is known and asked there, and the answers."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from pgmbayes.data.schema import Array, Continuous, Label, Variable
from pgmbayes.data.timeline import FIRST, Timeline
from pgmbayes.families.distributions import Student
from pgmbayes.inference.density import mean_of
from pgmbayes.inference.engines.row_intervals import mixture_ends, sorted_ends
from pgmbayes.inference.engines.simulation import is_known
from pgmbayes.inference.factors.parameters import Parameters
from pgmbayes.inference.summaries import FEWEST_EFFECTIVE_DRAWS, kish_size, quantiles
from pgmbayes.inference.unrolling import Unrolling
from pgmbayes.logs import normalised


class Cell(NamedTuple):
    """A variable in a slice, which is counted from the sequence's start. A constant has None."""

    name: Label
    t: int | None

    @property
    def place(self) -> int:
        """The slice that has the cell's value."""
        return self.t or 0

    def moved(self, slices: int) -> "Cell":
        return self if self.t is None else Cell(self.name, self.t + slices)


Family: TypeAlias = dict[Label, Cell]
"""A node of the template and then its parents, each with the cell that it stands for."""


class NotExact(Exception):
    """The slices cannot be summed and integrated exactly, or not at a cost worth paying."""


@dataclass(frozen=True, eq=False)
class Steps:
    """A template: the network unrolled as far as the first slice that all later ones repeat."""

    timeline: Timeline
    parameters: Parameters
    steady: int

    @classmethod
    def of(cls, window: Parameters) -> "Steps":
        timeline = Unrolling(window.graph, 1).timeline
        steady = max(
            timeline.lags, 1, -timeline.origin, *(own.span for own in timeline.summaries.values())
        )
        template = Unrolling(window.graph, timeline.origin + steady + 1)
        return cls(timeline, template.parameters(window), steady)

    def is_constant(self, name: Label) -> bool:
        return name in self.timeline.constant or name == FIRST

    def cell(self, name: Label, t: int) -> Cell:
        return Cell(name, None if self.is_constant(name) else t)

    @cached_property
    def _phases(self) -> list[list[Family]]:
        graph, phases = self.parameters.graph, [list[Family]() for _ in range(self.steady + 1)]
        cells = {
            node: Cell(node, None)
            if self.is_constant(node)
            else Cell(node[0], node[1] - self.timeline.origin)  # type: ignore[index]
            for node in graph.rank
        }
        for node, cell in cells.items():
            family = {member: cells[member] for member in (node, *graph.parents[node])}
            # A constant that depends on the last slice is no part of any slice.
            if node != FIRST and (cell.t is not None or all(c.t is None for c in family.values())):
                phases[cell.place].append(family)
        return phases

    def families(self, t: int) -> list[Family]:
        """Return the CPDs of a slice, parents first. The constants come with the first slice."""
        if (shift := t - self.steady) <= 0:
            return self._phases[t]
        return [{node: cell.moved(shift) for node, cell in own.items()} for own in self._phases[-1]]

    @cached_property
    def reach(self) -> Mapping[Label, int]:
        """By variable, for how many later slices its value is a parent."""
        found = defaultdict[Label, int](int)
        for t, families in enumerate(self._phases):
            for cell in (cell for own in families for cell in own.values() if cell.t is not None):
                found[cell.name] = max(found[cell.name], t - cell.place)
        return found

    def outlasts(self, cell: Cell, t: int) -> bool:
        """Say whether a slice after ``t`` may depend on a cell."""
        return cell.t is None or cell.t + self.reach[cell.name] > t


@dataclass(frozen=True, eq=False)
class Batch:
    """Sequences of one length. Every array has the shape ``(sequences, slices)``.

    ``slices`` numbers them among all the table's, and ``asked`` marks those in which the
    ``variable`` is wanted. ``active`` marks, by variable, where its CPD takes part.
    """

    steps: Steps
    variable: Label
    slices: Array
    asked: Array
    columns: Mapping[Label, Array]
    active: Mapping[Label, Array]

    @classmethod
    def of(
        cls,
        steps: Steps,
        variable: Label,
        slices: Array,
        asked: Array,
        columns: Mapping[Label, Array],
        whole: bool,
    ) -> "Batch":
        """Take some of a table's slices, and find the CPDs that matter in them.

        An empty cell matters if it leads to one that is asked or recorded. A recorded cell with
        recorded parents only scales the answer, and matters if the ``whole`` likelihood is wanted.
        """
        asked, columns = asked[slices], {name: own[slices] for name, own in columns.items()}
        known = {name: is_known(own) for name, own in columns.items()}
        active = {name: np.zeros(slices.shape, bool) for name in columns}
        if asked.any():
            active[variable] = asked | (steps.is_constant(variable) and asked.any(axis=1)[:, None])
        for t in reversed(range(slices.shape[1])):
            for family in reversed(steps.families(t)):
                (name, _), *parents = family.values()
                empty = [~known[parent.name][:, parent.place] for parent in parents]
                if name not in steps.timeline.summaries:
                    active[name][:, t] |= known[name][:, t] & (whole or np.any(empty, axis=0))
                for parent, own in zip(parents, empty, strict=True):
                    active[parent.name][:, parent.place] |= active[name][:, t] & own
        return cls(steps, variable, slices, asked, columns, active)

    def __len__(self) -> int:
        return len(self.slices)

    @property
    def length(self) -> int:
        return self.slices.shape[1]

    def take(self, which: Array | slice) -> "Batch":
        """Return some of the sequences."""
        columns, active = ({n: a[which] for n, a in d.items()} for d in (self.columns, self.active))
        slices, asked = self.slices[which], self.asked[which]
        return Batch(self.steps, self.variable, slices, asked, columns, active)

    def values(self, cell: Cell) -> Array:
        return self.columns[cell.name][:, cell.place]

    def families(self, t: int) -> Iterator[Family]:
        """Yield the CPDs of a slice that take part in some sequence."""
        for family in self.steps.families(t):
            if self.active[next(iter(family.values())).name][:, t].any():
                yield family


@dataclass(eq=False)
class Answers:
    """``found`` is ``(3, outputs, slices)``: an estimate, and the two ends of its interval.

    A number has one output, whose interval is of its value. The outputs of a discrete variable are
    its states' probabilities, which have credible intervals only if ``credible`` is set. An answer
    about impossible evidence is NaN.
    """

    variable: Variable
    slices: int
    prob: float
    credible: bool
    found: Array = field(init=False)
    totals: list[tuple[Array, Array]] = field(init=False, default_factory=list)
    """If nothing is asked: some sequences' last slices, and their log likelihoods by draw."""

    def __post_init__(self) -> None:
        outputs = 1 if isinstance(self.variable, Continuous) else len(self.variable)
        self.found = np.zeros((3, outputs, self.slices))

    @property
    def levels(self) -> Array:
        return np.array([1 - self.prob, 1 + self.prob]) / 2

    def states(self, slices: Array | slice, probabilities: Array, weights: Array) -> None:
        """Take probabilities ``(states, slices, draws)``, and weights that sum to 1 over draws."""
        self.found[0][:, slices] = np.einsum("ksd,sd->ks", probabilities, weights)
        if self.credible:
            self.found[1:, :, slices] = sorted_ends(np.array(probabilities), self.prob)

    def mixture(self, slices: Array, weights: Array, parts: Student) -> None:
        """Take Gaussians in standard units, with weights. All are ``(slices, components)``."""
        assert isinstance(self.variable, Continuous)
        self.found[0, 0, slices] = (weights * mean_of(self.variable, parts)).sum(axis=-1)
        stacked = np.stack(np.broadcast_arrays(weights, parts.location, parts.scale, parts.dof))
        self.found[1:, 0, slices] = self.variable.decode(mixture_ends(stacked, self.levels))

    def sample(self, slices: Array, values: Array, weights: Array) -> None:
        """Take values in standard units, with weights. Both are ``(slices, particles)``."""
        assert isinstance(self.variable, Continuous)
        self.found[0, 0, slices] = (weights * self.variable.for_mean(values)).sum(axis=-1)
        self.found[1:, 0, slices] = self.variable.decode(quantiles(values, weights, self.levels))


def weights_of_draws(log_likelihood: Array, weighted: bool) -> Array:
    """Return each draw's weight in a sequence's predictive, from ``(sequences, draws)``.

    It is how well the draw explains the sequence, as in the unrolled posterior. A long sequence
    can leave too few draws with any weight to stand for the posterior, and they then count
    equally, as they do unless ``weighted``.
    """
    draws = log_likelihood.shape[-1]
    logs = log_likelihood if weighted else np.where(log_likelihood > -np.inf, 0, log_likelihood)
    weights = normalised(logs, -1)
    size = kish_size(weights)[:, None]
    weights = np.where(size < min(FEWEST_EFFECTIVE_DRAWS, draws / 20), 1 / draws, weights)
    return np.where(size > 0, weights, np.nan)
