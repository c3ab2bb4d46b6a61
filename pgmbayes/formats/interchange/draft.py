"""A network as a file states it, checked step by step so that an error can name its line."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import networkx as nx
import numpy as np

from pgmbayes.data.parent_set import MAX_CELLS, require_acyclic
from pgmbayes.data.schema import Array
from pgmbayes.data.timeline import Timeline
from pgmbayes.errors import Advice, DataError, StructureError, TooLarge, listing, suggestion, warn
from pgmbayes.formats.interchange.node import Look, Node, at
from pgmbayes.inference.diagram import ROUNDING

MAX_PARENTS = 50
"""NumPy allows 64 axes, and inference adds some of its own."""

SLIGHT = 1.0001e-3
"""A row's sum may be this far from 1 without remark, and as far as ``ROUNDING`` if its entries
have so few digits that rounding explains the gap."""


def numbers(words: Sequence[str], line: int, name: str) -> Array:
    """Return words as floats."""
    try:
        return np.array(words, dtype=float)
    except ValueError as error:
        word = str(error).partition(": ")[2][:40]
        raise DataError(at(line, name, f"Its table holds {word}, which is no number.")) from None


@dataclass
class Draft:
    """Readers ``declare`` every node first, and then define each of them.

    ``normalize`` and ``parent_order`` are the options of ``read_network``. A reader sets
    ``limited_memory`` if, to the file's maker, a decision knows its parents and nothing else, and
    ``timeline`` if the network is dynamic.
    """

    normalize: bool = False
    parent_order: str | None = None
    states: dict[str, tuple[str, ...]] = field(default_factory=dict)
    kinds: dict[str, str] = field(default_factory=dict)
    looks: dict[str, Look] = field(default_factory=dict)
    lines: dict[str, int] = field(default_factory=dict)
    nodes: dict[str, Node] = field(default_factory=dict)
    rounded: dict[str, float] = field(default_factory=dict)
    uniform: list[str] = field(default_factory=list)
    cells: int = 0
    limited_memory: bool = False
    timeline: Timeline | None = None

    def declare(self, name: str, states: Sequence[str], line: int, kind: str = "chance") -> None:
        if not name:
            raise DataError(at(line, None, "A variable has no name."))
        if name in self.states:
            raise DataError(at(line, name, f"It was already declared on line {self.lines[name]}."))
        if kind in ("utility", "continuous"):
            states = ()
        elif not states:
            raise DataError(at(line, name, "It has no states."))
        if repeated := _repeated(states):
            raise DataError(at(line, name, f"It has the state {listing(repeated)} twice."))
        self.states[name], self.kinds[name], self.lines[name] = tuple(states), kind, line

    def sizes(self, name: str, parents: Sequence[str], line: int) -> list[int]:
        """Return the number of states of each discrete parent, refusing parents it cannot have."""
        for each in (name, *parents):
            if each not in self.states:
                problem = f"No variable {each!r} is declared. {suggestion(each, self.states)}"
                raise DataError(at(line, name, problem))
        if repeated := _repeated(parents):
            raise DataError(at(line, name, f"It has the parent {listing(repeated)} twice."))
        for parent in parents:
            kind = self.kinds[parent]
            if not self.states[parent] and not kind == self.kinds[name] == "continuous":
                problem = f"A {self.kinds[name]} node cannot have the {kind} parent {parent!r}."
                raise DataError(at(line, name, f"{problem} Remove that arc."))
        return [len(self.states[parent]) for parent in parents if self.states[parent]]

    def shape(self, name: str, parents: Sequence[str], line: int) -> tuple[int, ...]:
        """Return the shape that a node's table must have."""
        shape = self.sizes(name, parents, line)
        if self.kinds[name] != "utility":
            shape.append(len(self.states[name]) or 2 + len(parents) - len(shape))
        if len(parents) > MAX_PARENTS or self.cells + math.prod(shape) > MAX_CELLS:
            limits = f"{MAX_PARENTS} parents, and {MAX_CELLS:,} cells in all tables together"
            problem = f"With {len(parents)} parents it passes the limits, which are {limits}."
            raise TooLarge(at(line, name, problem))
        return tuple(shape)

    def require_size(
        self, name: str, values: Sequence[object] | Array, size: int, line: int
    ) -> None:
        if len(values) != size:
            problem = f"Its states and parents call for {size} entries here, not {len(values)}."
            raise DataError(at(line, name, problem))

    def define(
        self, name: str, parents: Sequence[str], values: Array, line: int, lines: Any = None
    ) -> None:
        """Give a node its table. ``values`` is flat, with the last axis changing fastest.

        ``lines`` gives the line of each row, where the format tells. A row of zeros says that the
        parents are never in those states together. It is made uniform, and marked as impossible.
        """
        shape = self.shape(name, parents, line)
        self.require_size(name, values, math.prod(shape), line)
        impossible: Any = np.False_
        if self.states[name]:
            rows = values.reshape(-1, shape[-1])
            if parents:
                impossible = ~rows.any(axis=1).reshape(shape[:-1])
                rows = np.where(impossible.reshape(-1, 1), 1 / shape[-1], rows)
            lines = np.broadcast_to(line if lines is None else lines, len(rows))
            values = self._rescaled(name, rows, lines, lambda row: self.configuration(parents, row))
        elif not np.isfinite(values).all():
            raise DataError(at(line, name, "Not all of its numbers are finite."))
        self._add(name, parents, values.reshape(shape), line, self.kinds[name])
        if impossible.any():
            self.amend(name, impossible=impossible)

    def amend(self, name: str, **fields: Any) -> None:
        """Change some fields of a node that is defined."""
        self.nodes[name] = replace(self.nodes[name], **fields)

    def set_levels(self, name: str, levels: Array, line: int) -> None:
        """Give a defined node a number for each state, or the ends of the states' intervals."""
        node, steps = self.nodes[name], levels[1:] > levels[:-1]
        if len(levels) == len(node.states) + 1:
            if np.isnan(levels).any() or (steps.any() and (levels[1:] < levels[:-1]).any()):
                raise DataError(at(line, name, "The ends of its intervals are out of order."))
            self.amend(name, bounds=tuple(levels.tolist()))
        elif len(set(levels)) == len(levels) == len(node.states):
            pairs = zip(node.aliases or [()] * len(levels), levels.tolist(), strict=True)
            self.amend(name, aliases=tuple((*own, x, f"{x:.15g}") for own, x in pairs))

    def require_order(self, line: int, maker: str, usual: str, affected: Sequence[str]) -> None:
        """Refuse tables with several parents, if their order of rows cannot be known."""
        if affected and self.parent_order is None:
            raise DataError(
                at(
                    line,
                    None,
                    f"{maker}, so the order of the rows of {listing(affected, 3)} cannot be known.",
                ),
                Advice(
                    "If the network was built in pyAgrum, pass {parent_order}.",
                    parent_order="pyagrum",
                ),
                Advice(
                    "If it came from another program's file of this type, pass {parent_order}.",
                    parent_order=usual,
                ),
            )

    def define_decision(self, name: str, parents: Sequence[str], line: int) -> None:
        self.sizes(name, parents, line)
        size = len(self.states[name])
        self._add(name, parents, np.full(size, 1 / size), line, "decision")

    def define_noisy(
        self, name: str, parents: Sequence[str], values: Array, absent: Sequence[int], line: int
    ) -> None:
        """Give a node the rows of a noisy-MAX, as ``Node`` describes them."""
        count, width = sum(self.sizes(name, parents, line)) + 1, len(self.states[name])
        self.require_size(name, values, count * width, line)
        causes = [f"the row for {p}={state}" for p in parents for state in self.states[p]]
        describe = [*causes, "the leak"].__getitem__
        rows = self._rescaled(name, values.reshape(count, width), np.full(count, line), describe)
        self._add(name, parents, rows, line, "noisy" if parents else "chance")
        self.amend(name, **({"absent": tuple(absent)} if parents else {"table": rows[0]}))

    def define_uniform(self, name: str, parents: Sequence[str], line: int, lack: str) -> None:
        """Deal with a node that has no table. ``lack`` says so in the format's own words."""
        able = self.kinds[name] != "continuous"
        if not (self.normalize and able):
            uniform = Advice("Or pass {normalize} to make it uniform.", normalize=True)
            raise DataError(at(line, name, f"{lack} Give it a table."), uniform if able else "")
        self.uniform.append(name)
        size = math.prod(self.shape(name, parents, line))
        self.define(name, parents, np.full(size, float(self.kinds[name] != "utility")), line)

    def set_experience(self, name: str, counts: Array, line: int) -> None:
        """Record the cases behind each row of a node that is defined. One number stands for all."""
        node = self.nodes[name]
        if node.kind not in ("chance", "continuous"):
            return
        shape = node.table.shape[:-1]
        if len(counts) != 1:
            self.require_size(name, counts, math.prod(shape), line)
        self.amend(name, experience=np.resize(np.nan_to_num(counts), shape))

    def configuration(self, parents: Sequence[str], row: int) -> str:
        """Return a row of a table in words."""
        if not parents:
            return "its row"
        codes = np.unravel_index(row, [len(self.states[parent]) for parent in parents])
        pairs = (f"{p}={self.states[p][code]}" for p, code in zip(parents, codes, strict=True))
        return f"the row for {', '.join(pairs)}"

    def finished(self) -> list[Node]:
        """Return the nodes in the order of their declaration."""
        if not set(self.kinds.values()) - {"utility"}:
            raise DataError(at(1, None, "The file declares no variable. It may be cut short."))
        for name, kind in self.kinds.items():
            if name not in self.nodes and kind == "decision":
                self.define_decision(name, (), self.lines[name])
            elif name not in self.nodes:
                problem = "It has no table. The file may be cut short."
                raise DataError(at(self.lines[name], name, problem))
        graph = nx.DiGraph([(p, node.name) for node in self.nodes.values() for p in node.parents])
        try:
            require_acyclic(graph)
        except StructureError as error:
            name = nx.find_cycle(graph)[0][0]
            raise StructureError(at(self.lines[name], name, str(error))) from None
        if self.rounded:
            gap = max(self.rounded.values())
            warn(
                f"A row of {listing(self.rounded)} misses a sum of 1 by {gap:.3g}. "
                "It is rescaled, as rounding."
            )
        if self.uniform:
            warn(f"The file has no table for {listing(self.uniform)}. Each is taken as uniform.")
        looks = self.looks
        return [replace(self.nodes[name], look=looks.get(name, Look())) for name in self.states]

    def _add(self, name: str, parents: Sequence[str], table: Array, line: int, kind: str) -> None:
        if old := self.nodes.get(name):
            if old.parents == tuple(parents) and np.array_equal(old.table, table):
                return
            raise DataError(at(line, name, f"It already has a table, on line {self.lines[name]}."))
        self.nodes[name] = Node(name, self.states[name], tuple(parents), table, kind)
        self.lines[name] = line
        self.cells += table.size

    def _rescaled(
        self, name: str, rows: Array, lines: Array, describe: Callable[[int], str]
    ) -> Array:
        with np.errstate(all="ignore"):
            sums = rows.sum(axis=1)
        fine = (sums > 0) & np.isfinite(sums) if self.normalize else np.abs(sums - 1) <= SLIGHT
        for row in map(int, np.flatnonzero(~fine | (rows < 0).any(axis=1))):
            _require_distribution(rows[row], describe(row), lines[row], name)
            self.rounded[name] = max(self.rounded.get(name, 0.0), abs(sums[row] - 1))
        # A row that is right to the last digit stays untouched, so that a round trip is exact.
        sums[np.abs(sums - 1) < 1e-14] = 1
        return rows / sums[:, None]


def _repeated(labels: Sequence[str]) -> list[str]:
    if len(set(labels)) == len(labels):
        return []
    return [label for label, count in Counter(labels).items() if count > 1]


def _require_distribution(row: Array, given: str, line: int, name: str) -> None:
    """Refuse a row unless rounding explains its sum.

    Rounding to ``d`` decimals moves each entry by less than half of ``10^-d``.
    """
    if not ((row >= 0) & (row < 1e300)).all():
        problem = f"In {given}, not all of {listing(row.tolist())} are between 0 and 1."
        raise DataError(at(line, name, problem))
    if not row.any():
        problem = f"All entries of {given} are 0. If it cannot occur, any distribution will do."
        raise DataError(at(line, name, problem))
    step = next((10.0**-d for d in (2, 3, 4) if (row.round(d) == row).all()), 0)
    if not abs(row.sum() - 1) < min(0.999 * np.count_nonzero(row) * step / 2, ROUNDING):
        problem = f"The sum of {given} is {row.sum():.6g}, and must be 1."
        advice = "Correct it, or pass {normalize} to divide each row by its sum."
        raise DataError(at(line, name, problem), Advice(advice, normalize=True))
