"""Particles: each node drawn given its parents, and weighted by what is known of it.

This is likelihood weighting, and it serves questions, rows with empty cells and plain simulation
alike. Columns are flat, with an entry for each particle. Where the parameters have several draws,
``draw`` says which one each particle follows, in rising order.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from pgmbayes.budget import CHUNK_CELLS
from pgmbayes.data.censoring import followed
from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.rows import Rows, code_type
from pgmbayes.data.schema import EMPTY, Array, Label
from pgmbayes.errors import TooLarge
from pgmbayes.families.abilities import Moderated
from pgmbayes.families.distributions import Student
from pgmbayes.inference.evidence import BESIDE, Evidence
from pgmbayes.inference.factors.factor import mass_between
from pgmbayes.inference.factors.parameters import Parameters
from pgmbayes.inference.planning.graph import Graph
from pgmbayes.inference.summaries import kish_size, resampled
from pgmbayes.logs import log, normalised

Levels: TypeAlias = Callable[[Label, Any], Array]
"""Gives a node's uniform numbers at some particles, which a slice or positions select."""

MAX_SIMULATED = 2**31
ROWS_AT_ONCE = 2**15
LONG_RUN = 512
"""With this many particles for each draw, a call for each draw is quicker than one for all."""
MANY_STATES = 32
"""From this number of states on, a state is drawn by bisection of the cumulative table."""
EDGE = 1e-15
"""A level stays this far from 0 and 1, where a quantile is infinite."""
EVEN_ENOUGH = 0.3
"""Particles are thinned without resampling if more than this share of them is effective."""


def simulate(
    parameters: Parameters, rows: int, rng: np.random.Generator, forced: Evidence | None = None
) -> Rows:
    """Return ``rows`` rows from each draw of the parameters in turn, with ``forced`` nodes set."""
    graph, forced = parameters.graph, forced or Evidence()
    if (cells := int(rows) * parameters.size * len(graph.parent_sets)) > MAX_SIMULATED:
        raise TooLarge(
            f"That is {cells:,} cells to simulate, and the limit is {MAX_SIMULATED:,}. "
            "Simulate fewer rows at a time."
        )
    draw = np.repeat(np.arange(parameters.size), rows)
    names = [name for name in graph.rank if name not in forced.values]
    particles = Particles.of_evidence(graph, Evidence(forced.values), names, len(draw))
    columns = particles.fill(parameters, names, rng, draw).columns
    numbers = {name: np.full(len(draw), bounds.low) for name, bounds in forced.grouped.items()}
    return Rows(graph.schema, {name: columns[name] for name in graph.schema}, numbers=numbers)


@dataclass(frozen=True, eq=False)
class Cells:
    """What is known of each node in some rows. A cell is exact, or a range, or empty.

    ``columns`` holds the exact cells, with ``EMPTY`` or NaN elsewhere. ``ranges`` bounds a number's
    other cells by ``low < value <= high`` in standard units. Each end is one number or has the
    shape ``(rows, 1)``, and both are infinite for an empty cell. The range of a discrete node is a
    weight for each state, ``(states, 1)``, which ``likelihoods`` holds for all the rows.
    """

    columns: dict[Label, Array]
    ranges: Mapping[Label, tuple[Any, Any]] = field(default_factory=dict)
    likelihoods: Mapping[Label, Array] = field(default_factory=dict)

    @staticmethod
    def of_rows(rows: Rows) -> "Cells":
        """Return a table's cells, without a copy. A censored time is a range."""
        columns, ranges = dict(rows.columns), {}
        for name in rows.schema.durations:
            x, censored = followed(rows, name)
            if censored.any():
                columns[name] = np.where(censored, np.nan, x)
                ranges[name] = np.where(censored, x + BESIDE, -np.inf)[:, None], np.inf
        return Cells(columns, ranges)

    @staticmethod
    def of_evidence(graph: Graph, evidence: Evidence, names: Iterable[Label], rows: int) -> "Cells":
        """Return equal rows that hold the evidence, with a column for each of ``names`` too."""
        values, sizes = evidence.values, graph.sizes
        columns = {
            name: np.full(rows, values.get(name, EMPTY), code_type(sizes[name]))
            if name in sizes
            else np.full(rows, values.get(name, np.nan), float)
            for name in dict.fromkeys([*values, *names])
        }
        ranges = {name: graph.ends(evidence, name) for name in evidence.ranges}
        return Cells(columns, ranges, evidence.likelihoods)

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def exact(self, name: Label) -> Array:
        """Say which rows have a value for a node."""
        return is_known(self.columns[name])

    def known(self, name: Label) -> Array:
        """Say which rows have a value or a range for a node."""
        known = self.exact(name) | (name in self.likelihoods)
        for end in self.ranges.get(name, ()):
            known |= np.isfinite(end).ravel()
        return known

    def ends(self, name: Label, which: Any) -> tuple[Any, Any]:
        """Return the ends of a number's range in some rows."""
        low, high = self.ranges[name]
        return _at(low, which), _at(high, which)

    def take(self, which: Any) -> "Cells":
        """Return some of the rows, which may repeat."""
        columns = {name: column[which] for name, column in self.columns.items()}
        return Cells(columns, {n: self.ends(n, which) for n in self.ranges}, self.likelihoods)


@dataclass(frozen=True, eq=False)
class Particles:
    """Weighted rows, whose cells are simulated where they are not exact.

    Each node has masks over the particles. ``active`` marks those in which its CPD takes part, and
    ``hidden`` those of them in which its cell is simulated. A node with a range may also be
    ``summed``: nothing uses its value there, so reweighting takes the mass of the whole range.
    """

    cells: Cells
    active: Mapping[Label, Any]
    hidden: Mapping[Label, Any]
    log_weights: Array
    summed: Mapping[Label, Any] = field(default_factory=dict)

    @staticmethod
    def of_evidence(
        graph: Graph, evidence: Evidence, names: Sequence[Label], count: int
    ) -> "Particles":
        """Return particles that hold the evidence, and in which ``names`` are yet to be filled."""
        cells = Cells.of_evidence(graph, evidence, names, count)
        hidden = {name: name not in evidence.values for name in names}
        return Particles(cells, dict.fromkeys(names, True), hidden, np.zeros(count))

    @staticmethod
    def joined(parts: Sequence["Particles"]) -> "Particles":
        """Return several sets of particles for the same evidence as one."""
        first, log_weights = parts[0], np.concatenate([part.log_weights for part in parts])
        columns = {n: np.concatenate([part.columns[n] for part in parts]) for n in first.columns}
        return replace(first, cells=replace(first.cells, columns=columns), log_weights=log_weights)

    def __len__(self) -> int:
        return len(self.log_weights)

    @property
    def columns(self) -> dict[Label, Array]:
        return self.cells.columns

    @cached_property
    def weights(self) -> Array:
        """The weights, scaled to sum to 1."""
        return normalised(self.log_weights, 0)

    @cached_property
    def ess(self) -> float:
        """The effective sample size."""
        return float(kish_size(self.weights))

    def take(self, which: Any) -> "Particles":
        """Return some of the particles, which may repeat."""
        active, hidden, summed = (
            {name: _at(mask, which) for name, mask in masks.items()}
            for masks in (self.active, self.hidden, self.summed)
        )
        return Particles(self.cells.take(which), active, hidden, self.log_weights[which], summed)

    def thinned(self, count: int) -> "Particles":
        """Return about ``count`` particles that stand for all, none of them with weight zero."""
        if self.ess > EVEN_ENOUGH * len(self) and self.weights[:count].any():
            # A run of Sobol' points is evenly spread itself, which resampling would spoil.
            return self.take(np.flatnonzero(self.weights[:count]))
        # Even steps through a Sobol' sequence would all land in one corner, so it is shuffled.
        order = np.random.default_rng(0).permutation(len(self))
        kept, times = np.unique(order[resampled(self.weights[order], count)], return_counts=True)
        return replace(self.take(kept), log_weights=np.log(times))

    def family(self, graph: Graph, name: Label, which: Any) -> dict[Label, Array]:
        """Return the columns of a node and its parents at some particles."""
        columns = self.cells.columns
        return {member: columns[member][which] for member in (name, *graph.parents[name])}

    def fill(
        self,
        parameters: Parameters,
        names: Iterable[Label],
        levels: Levels | np.random.Generator,
        draw: Array | None = None,
    ) -> "Particles":
        """Simulate some nodes' hidden cells in place, and return the particles with new weights.

        An exact cell multiplies the weight by its density. A cell with a range is drawn inside it,
        and multiplies the weight by the range's mass. Where no node has a range, a generator may
        stand for ``levels``.
        """
        graph, total, count = parameters.graph, self.log_weights.copy(), len(self)
        for name in names:
            hidden = self.hidden[name]
            for simulated, mask in ((True, hidden), (False, self.active[name] ^ hidden)):
                for which in _marked(mask, count, ROWS_AT_ONCE):
                    columns = self.family(graph, name, which)
                    found = conditional(parameters, name, columns, _at(draw, which))
                    if not simulated:
                        total[which] += found.logpdf(columns[name][:, None])[:, 0]
                        continue
                    if isinstance(levels, np.random.Generator):
                        values, mass = _random(found, levels, len(columns[name])), None
                    else:
                        values, mass = self._quantiles(found, name, which, levels(name, which))
                    self.columns[name][which] = values[:, 0]
                    if mass is not None:
                        total[which] += log(mass[:, 0])
        return replace(self, log_weights=total)

    def _quantiles(
        self, found: Any, name: Label, which: Any, levels: Array
    ) -> tuple[Array, Array | None]:
        """Return a node's quantiles inside its range, and the range's mass if it has one."""
        cells, levels = self.cells, levels[:, None]
        if name in cells.likelihoods:
            weighted = found.probabilities * cells.likelihoods[name][..., None]
            return chosen_states(weighted, levels), weighted.sum(axis=0)
        if name in cells.ranges:
            return _inside(found, *cells.ends(name, which), levels)
        return found.ppf(levels), None

    def log_probability(self, parameters: Parameters, names: Sequence[Label]) -> Array:
        """Return the log of the product of some nodes' active CPDs, as ``(particles, draws)``."""
        total = np.zeros((len(self), parameters.width if names else 1))
        step = CHUNK_CELLS // parameters.size
        for name in names:
            for which in _marked(self.active[name], len(self), max(1, step)):
                total[which] += self._log_factor(parameters, name, which)
        return total

    def _log_factor(self, parameters: Parameters, name: Label, which: Any) -> Array:
        cells, columns = self.cells, self.family(parameters.graph, name, which)
        found = conditional(parameters, name, columns)
        if name not in self.summed:
            return found.logpdf(columns[name][:, None])
        if name in cells.likelihoods:
            mass = np.tensordot(cells.likelihoods[name][:, 0], found.probabilities, 1)
        else:
            mass = mass_between(found, *cells.ends(name, which))
        if np.all(summed := _at(self.summed[name], which)):
            return log(mass)
        return np.where(summed[:, None], log(mass), found.logpdf(columns[name][:, None]))

    def reweighting(
        self, mean: Parameters, names: Sequence[Label]
    ) -> Callable[[Parameters], Array]:
        """Return a function of draws that gives the particles' log ratios ``(particles, draws)``.

        A ratio is the product of some nodes' CPDs under a draw, over that under the ``mean``
        network, from which the particles came.
        """
        centre = self.log_probability(mean, names)
        # A particle whose factor underflows in a far tail has no ratio to be reweighted by.
        centre[centre == -np.inf] = np.inf
        return lambda draws: self.log_probability(draws, names) - centre


def is_known(column: Array) -> Array:
    """Mark the cells that have a value."""
    return ~np.isnan(column) if column.dtype.kind == "f" else column != EMPTY


def _at(array: Any, which: Any) -> Any:
    """Return some entries of an array. Anything else holds for all entries."""
    return array[which] if isinstance(array, np.ndarray) else array


def _marked(mask: Array | bool, count: int, step: int) -> Iterable[Any]:
    """Return the particles that a mask marks, as slices or positions of at most ``step``."""
    if not isinstance(mask, np.ndarray):
        return [slice(start, start + step) for start in range(0, count, step)] if mask else ()
    positions = np.flatnonzero(mask)
    return (positions[start : start + step] for start in range(0, len(positions), step))


def _random(found: Any, rng: np.random.Generator, count: int) -> Array:
    """Return random values ``(count, 1)``. A Gaussian's need no quantiles, which are slow."""
    if isinstance(found, Student) and np.isinf(found.dof).all():
        return found.location + found.scale * rng.normal(size=(count, 1))
    return found.ppf(np.maximum(rng.random((count, 1)), EDGE))


def chosen_states(weights: Array, levels: Array) -> Array:
    """Return the states at some quantile levels, given weights with the states in front."""
    below, total = np.zeros(()), levels * weights.sum(axis=0)
    codes = np.zeros(total.shape, np.intp)
    for weight in weights[:-1]:
        codes += (below := below + weight) <= total
    return codes


def _inside(found: Any, low: Any, high: Any, levels: Array) -> tuple[Array, Array]:
    """Return quantiles of a distribution that is cut off at two ends, and the mass between them."""
    if isinstance(found, Student) and np.any(low > -np.inf):
        # An upper tail is mirrored, since a cdf near 1 has few digits.
        sign = np.where(found.location < low, -1.0, 1.0)
        mirrored = Student(sign * found.location, found.scale, found.dof)
        ends = np.minimum(sign * low, sign * high), np.maximum(sign * low, sign * high)
        under, upto = map(mirrored.cdf, ends)
        values = sign * mirrored.ppf(np.clip(under + (upto - under) * levels, 1e-300, 1 - EDGE))
    else:
        under, upto = found.cdf(low), found.cdf(high)
        values = found.ppf(np.clip(under + (upto - under) * levels, EDGE, 1 - EDGE))
    return np.clip(values, np.nextafter(low, np.inf), high), np.maximum(upto - under, 0.0)


def conditional(
    parameters: Parameters, name: Label, columns: Mapping[Label, Array], draw: Array | None = None
) -> Any:
    """Return a node's distribution given its parents' columns.

    Its arrays are ``(entries, draws)``; with ``draw`` they are ``(entries, 1)``.
    """
    graph = parameters.graph
    if name in graph.general:
        if draw is None or parameters.size == 1:
            return parameters.distribution(name, columns)
        return _by_draw(parameters.drawn(name), *parameters.inputs(name, columns), draw)
    parent_set = graph.parent_sets[name]
    cell = np.zeros(1, np.intp)
    for parent in parent_set.discrete:
        cell = cell * len(parent) + columns[parent.name]

    def entries(array: Array) -> _Entries:
        flat = array.reshape(len(array), -1, array.shape[-1])
        return _Entries(flat, cell, None if flat.shape[-1] == 1 else draw)

    if name in graph.sizes:
        return _Table(entries(np.moveaxis(parameters.table(name), -2, 0)))
    coefficients, variance = parameters.regression(name)
    mean, *slopes = entries(coefficients).gathered()
    for slope, number in zip(slopes, parent_set.continuous, strict=True):
        mean = mean + slope * columns[number.name][:, None]
    return Student(mean, entries(np.sqrt(variance)[None]).gathered()[0])


class _Entries(NamedTuple):
    """An array ``(k, configurations, draws)``, and each entry's configuration and its draw."""

    array: Array
    cell: Array
    draw: Array | None

    def gathered(self) -> Array:
        """Return ``(k, entries, draws)``; with ``draw`` it is ``(k, entries, 1)``."""
        if self.draw is None:
            return self.array.take(self.cell, axis=1)
        return self.array[:, self.cell, self.draw, None]

    def at(self, places: Array) -> Array:
        """Return each entry's value at its own place on the first axis, as ``(entries, draws)``."""
        if self.draw is None:
            return self.array[places, self.cell]
        return self.array[places, self.cell, self.draw, None]


def _by_draw(cpd: Any, parent_set: ParentSet, parents: Mapping[Label, Array], draw: Array) -> Any:
    """Return a general CPD's distribution, in which each entry follows its own draw."""
    if isinstance(cpd.family, Moderated) and len(draw) < LONG_RUN * (1 + draw[-1] - draw[0]):
        return cpd.family.distribution_by_row(parent_set, cpd.values, parents, draw % cpd.size)
    edges = np.flatnonzero(np.diff(draw, prepend=-1, append=-1))
    spans, parts = [slice(*ends) for ends in pairwise(edges)], []
    for span in spans:
        columns = {name: column[span] for name, column in parents.items()}
        parts.append(cpd.take([draw[span.start] % cpd.size]).distribution(parent_set, columns))
    return _DrawByDraw(spans, parts)


@dataclass(frozen=True, eq=False)
class _Table:
    """Rows of a table as a distribution. It copies them for each entry only if it must."""

    rows: _Entries

    @cached_property
    def probabilities(self) -> Array:
        return self.rows.gathered()

    def logpdf(self, codes: Array) -> Array:
        return log(self.rows.at(codes[:, 0]))

    def ppf(self, levels: Array) -> Array:
        table = self.rows.array
        single = table.shape[-1] == 1 or self.rows.draw is not None
        if len(table) < MANY_STATES or table[0].size > len(levels) or not single:
            return chosen_states(self.probabilities, levels)
        below, last = self.rows._replace(array=table.cumsum(axis=0)), len(table) - 1
        codes = np.zeros(len(levels), np.intp)
        wanted = levels * below.at(codes + last)
        for bit in reversed(range(last.bit_length())):
            further = np.minimum(codes + 2**bit, last)
            codes = np.where((below.at(further - 1) <= wanted)[:, 0], further, codes)
        return codes[:, None]


@dataclass(frozen=True, eq=False)
class _DrawByDraw:
    """A distribution for each run of entries, as one."""

    spans: list[slice]
    parts: list[Any]

    def _joined(self, method: Callable[[Any, Any], Array], argument: Any = None) -> Array:
        found = []
        for span, part in zip(self.spans, self.parts, strict=True):
            array = method(part, argument[span] if np.ndim(argument) else argument)
            found.append(np.broadcast_to(array, (*array.shape[:-2], span.stop - span.start, 1)))
        return np.concatenate(found, axis=-2)

    @property
    def probabilities(self) -> Array:
        return self._joined(lambda part, _: part.probabilities)

    def logpdf(self, x: Any) -> Array:
        return self._joined(lambda part, x: part.logpdf(x), x)

    def cdf(self, x: Any) -> Array:
        return self._joined(lambda part, x: part.cdf(x), x)

    def ppf(self, levels: Any) -> Array:
        return self._joined(lambda part, levels: part.ppf(levels), levels)

    def mean(self) -> Array:
        return self._joined(lambda part, _: part.mean())
