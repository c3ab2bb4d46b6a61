"""A calibrated junction tree laid open: its cliques, their potentials, and every absorption.

The cliques of a mixed network hold conditional Gaussian potentials (Lauritzen, 1992).
"""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, combinations_with_replacement
from typing import TYPE_CHECKING, Any, Self, TypeAlias, cast

import numpy as np
import pandas as pd

from pgmbayes.budget import require_room
from pgmbayes.data.schema import Array, Label
from pgmbayes.display import Displayed
from pgmbayes.errors import Advice, PgmBayesError, TooLarge, listing
from pgmbayes.families.cpd import state_index
from pgmbayes.families.distributions import LOG_2PI
from pgmbayes.inference.evidence import Evidence
from pgmbayes.inference.factors.factor import Equation, equation_of, factor_of
from pgmbayes.inference.factors.parameters import Parameters
from pgmbayes.inference.planning.graph import clusters_for, cutset_for, reachable
from pgmbayes.inference.planning.plan import Scope, working_cells
from pgmbayes.inference.planning.triangulation import Tree, join_cliques, triangulate
from pgmbayes.inference.queries import names_in
from pgmbayes.inference.question import impossible, sentence
from pgmbayes.logs import LOWEST, log_sum, normalised


@dataclass(frozen=True, eq=False)
class Potential:
    """The function ``exp(g + h'x - x'Kx / 2)`` of some ``numbers``, for each cell of ``states``.

    ``g`` has an axis for each of the discrete variables ``states``. ``h`` adds one over the
    numbers, and ``K`` two. Without numbers it is a table, held as logs.
    """

    states: tuple[Label, ...]
    numbers: tuple[Label, ...]
    g: Array
    h: Array
    K: Array

    @classmethod
    def table(cls, states: tuple[Label, ...], logs: Array, numbers: tuple[Label, ...] = ()) -> Self:
        """Return a potential that is flat in its numbers."""
        shape, size = np.shape(logs), len(numbers)
        return cls(states, numbers, logs, np.zeros((*shape, size)), np.zeros((*shape, size, size)))

    @classmethod
    def of_equation(cls, states: tuple[Label, ...], equation: Equation) -> Self:
        """Return a Gaussian CPD, from its equation for one row and one draw."""
        arrays = np.broadcast_arrays(
            equation.log_value, equation.constant, *equation.terms.values()
        )
        g, constant, *terms = (array[..., 0, 0] for array in arrays)
        row = np.stack(terms, axis=-1)
        square = row[..., :, None] * row[..., None, :]
        return cls(states, tuple(equation.terms), g, constant[..., None] * row, square)

    @classmethod
    def of_moments(
        cls, states: tuple[Label, ...], numbers: tuple[Label, ...], *moments: Array
    ) -> Self:
        """The inverse of ``moments``."""
        logs, mean, covariance = moments
        precision = np.linalg.inv(covariance)
        h = np.einsum("...ij,...j->...i", precision, mean)
        return cls(states, numbers, logs - _log_volume(h, mean, precision), h, precision)

    def moments(self) -> tuple[Array, Array, Array]:
        """Return each cell's log integral, and the numbers' mean and covariance there."""
        covariance = np.linalg.inv(self.K)
        mean = np.einsum("...ij,...j->...i", covariance, self.h)
        return self.g + _log_volume(self.h, mean, self.K), mean, covariance

    def times(self, other: "Potential") -> "Potential":
        """Multiply by a potential over some of the same variables."""
        axes = [other.states.index(name) for name in self.states if name in other.states]
        spread = tuple(slice(None) if name in other.states else None for name in self.states)
        g, h, square = (
            np.transpose(a, (*axes, *range(len(axes), np.ndim(a))))[spread]
            for a in (other.g, other.h, other.K)
        )
        place = np.eye(len(self.numbers))[[self.numbers.index(name) for name in other.numbers]]
        sums = self.g + g, self.h + h @ place, self.K + place.T @ square @ place
        return Potential(self.states, self.numbers, *sums)

    def reciprocal(self) -> "Potential":
        """Return 1 over it. That of 0 is finite, which makes 0 / 0 = 0."""
        return Potential(self.states, self.numbers, -np.maximum(self.g, LOWEST), -self.h, -self.K)

    def onto(self, kept: Collection[Label]) -> "Potential":
        """Integrate out the other numbers, and then sum out the other discrete variables.

        Where numbers remain, that sum is a mixture. It is then replaced by the Gaussian with its
        exact mean and covariance, the weak marginal, so the potential must have moments.
        """
        found = self._integrated([i for i, name in enumerate(self.numbers) if name in kept])
        states = tuple(name for name in self.states if name in kept)
        axes = tuple(i for i, name in enumerate(self.states) if name not in kept)
        if not axes:
            return found
        if not found.numbers:
            return Potential.table(states, log_sum(found.g, axes))
        logs, mean, covariance = found.moments()
        shares = normalised(np.maximum(logs, LOWEST), axes)
        shares = (shares / shares.sum(axes, keepdims=True))[..., None]
        centre = (shares * mean).sum(axes, keepdims=True)
        spread = covariance + (mean - centre)[..., :, None] * (mean - centre)[..., None, :]
        mixed = log_sum(logs, axes), centre.squeeze(axes), (shares[..., None] * spread).sum(axes)
        return Potential.of_moments(states, found.numbers, *mixed)

    def _integrated(self, kept: list[int]) -> "Potential":
        if not (out := [i for i in range(len(self.numbers)) if i not in kept]):
            return self
        inner, cross = self.K[..., out, :][..., out], self.K[..., kept, :][..., out]
        mean = np.linalg.solve(inner, self.h[..., out, None])
        return Potential(
            self.states,
            tuple(self.numbers[i] for i in kept),
            self.g + _log_volume(self.h[..., out], mean[..., 0], inner),
            self.h[..., kept] - (cross @ mean)[..., 0],
            self.K[..., kept, :][..., kept] - cross @ np.linalg.solve(inner, cross.mT),
        )


def _log_volume(h: Array, mean: Array, precision: Array) -> Array:
    """Return the log integral of ``exp(h'x - x'Kx / 2)``, whose peak is at ``mean``."""
    determinant = np.linalg.slogdet(precision).logabsdet
    return np.asarray((h.shape[-1] * LOG_2PI - determinant + (h * mean).sum(axis=-1)) / 2)


if TYPE_CHECKING:
    import networkx as nx

LINES_SHOWN = 20

Shown: TypeAlias = pd.Series | pd.DataFrame


@dataclass(frozen=True, eq=False, repr=False)
class Absorption:
    """One step: ``receiver`` is multiplied by ``after / before``, and becomes ``potential``.

    A table is a Series. A potential with numbers is a DataFrame with a row per cell. Once it is a
    distribution, that has each cell's ``weight`` and the numbers' moments. Until then it has the
    terms of ``exp(g + h'x - x'Kx / 2)``, for the numbers centred and scaled.
    """

    phase: str
    sender: Scope
    receiver: Scope
    separator: Scope
    before: Shown
    after: Shown
    potential: Shown

    def __repr__(self) -> str:
        summed = [name for name in self.sender if name not in self.separator]
        message, result = self.after, self.potential
        if isinstance(message, pd.Series):
            ratio = (self.after / self.before).fillna(0.0)
            message = pd.DataFrame({"phi": self.before, "phi*": self.after, "phi*/phi": ratio})
        return "\n".join([
            f"{self.phase}: {braces(self.receiver)} absorbs from {braces(self.sender)} "
            f"through {braces(self.separator)}",
            f"phi* is the sender's potential summed over {braces(summed)}:",
            _printed(message),
            "The receiver's potential, times phi*/phi:",
            _printed(result.to_frame("psi") if isinstance(result, pd.Series) else result),
        ])  # fmt: skip


@dataclass(frozen=True, eq=False, repr=False)
class Trace(Sequence[Absorption]):
    """The absorptions in the order in which they happen."""

    steps: tuple[Absorption, ...]

    def __getitem__(self, which: Any) -> Any:
        return self.steps[which]

    def __len__(self) -> int:
        return len(self.steps)

    def __repr__(self) -> str:
        steps = [f"Step {number}, {step}" for number, step in enumerate(self.steps, 1)]
        return "\n\n".join(steps) or "No clique has a neighbour, so nothing is absorbed."


@dataclass(frozen=True, eq=False, repr=False)
class JunctionTree(Displayed):
    """The tree over all unobserved variables; a forest if they fall into several parts.

    Observed variables are in no clique, and a grouped number's states are its groups. Continuous
    variables lie further from the root than discrete ones, which makes every probability, mean and
    variance exact (Lauritzen, 1992). A transformed number is on its scale, such as the log.

    Examples
    --------
    >>> chain = pb.Network.from_tables(
    ...     dict.fromkeys("abc", [0, 1]),
    ...     {"b": ["a"], "c": ["b"]},
    ...     {"a": [0.5, 0.5]} | dict.fromkeys("bc", [[0.9, 0.1], [0.2, 0.8]]),
    ... )
    >>> tree = chain.junction_tree()
    >>> len(tree.cliques), list(tree.separators.values()), tree.cost
    (2, [('b',)], 8)
    """

    _parameters: Parameters
    _evidence: Evidence

    def __post_init__(self) -> None:
        graph = self._parameters.graph
        if needed := cutset_for(graph, self._evidence, self._discrete):
            raise PgmBayesError(
                f"No junction tree is exact while the number {listing(needed, 5)} has no value.",
                Advice("Put it in given, or show the tree of a network from learn."),
            )
        self.cliques  # noqa: B018  What is too large is refused here, and not later.

    @cached_property
    def cliques(self) -> tuple[Scope, ...]:
        """Each clique's variables in column order. Cliques come in the order of collection."""
        return tuple(self._ordered(clique.variables) for clique in self._tree.cliques)

    @property
    def left_out(self) -> tuple[Label, ...]:
        """The unobserved numbers that are integrated out of the factors, and are in no clique.

        They are those that are not Gaussian given the discrete variables: a regression family's,
        one that is given a range, and those that depend on either. All numbers are left out where
        their cliques would be too large.
        """
        held = {*self._evidence.values, *(name for clique in self.cliques for name in clique)}
        return tuple(name for name in self._parameters.graph.schema if name not in held)

    @property
    def beliefs(self) -> pd.DataFrame:
        """Each marginal: a ``probability`` per state, or a number's ``mean`` and ``sd``."""
        rows: dict[tuple[Any, Any], list[float]] = {}
        for name in self._ordered({name for clique in self.cliques for name in clique}):
            own, variable = self.potential([name]), self._parameters.graph.schema[name]
            if isinstance(own, pd.Series):
                rows |= {(name, state): [p, np.nan, np.nan] for state, p in own.items()}
            else:
                rows[getattr(variable, "formula", name), ""] = [np.nan, *own.iloc[0, 1:]]
        index = pd.MultiIndex.from_frame(pd.DataFrame(list(rows), columns=["variable", "state"]))
        table = pd.DataFrame(list(rows.values()), index, ["probability", "mean", "sd"])
        return table.dropna(axis="columns", how="all")

    @property
    def separators(self) -> dict[tuple[Scope, Scope], Scope]:
        """For each clique and its neighbour toward the root, the variables that they share."""
        return {
            (self.cliques[c], self.cliques[clique.parent.clique]): self._ordered(clique.separator)
            for c, clique in enumerate(self._tree.cliques)
            if clique.parent
        }

    @property
    def graph(self) -> "nx.Graph":
        """The cliques as nodes with their ``cells``, joined by edges with their ``separator``."""
        import networkx as nx

        graph = nx.Graph()
        for names, clique in zip(self.cliques, self._tree.cliques, strict=True):
            graph.add_node(names, cells=clique.cells)
        graph.add_edges_from((*ends, {"separator": s}) for ends, s in self.separators.items())
        return nx.freeze(graph)

    @property
    def cost(self) -> int:
        """The cells of all cliques together, counting the states of their discrete variables."""
        return sum(clique.cells for clique in self._tree.cliques)

    def potential(self, variables: Any) -> Shown:
        """Return the calibrated potential of a clique or a separator.

        Parameters
        ----------
        variables : name or list of names
            The variables of one clique or separator, or some of them, in any order.

        Returns
        -------
        Series or DataFrame
            Their joint probabilities given the evidence, indexed by their states. With numbers it
            is a DataFrame: each cell's ``probability``, and there the numbers' means, standard
            deviations and correlations.

        Examples
        --------
        >>> chain = pb.Network.from_tables(
        ...     dict.fromkeys("abc", [0, 1]),
        ...     {"b": ["a"], "c": ["b"]},
        ...     {"a": [0.5, 0.5]} | dict.fromkeys("bc", [[0.9, 0.1], [0.2, 0.8]]),
        ... )
        >>> chain.junction_tree().potential("b").round(2).tolist()
        [0.55, 0.45]
        """
        names = names_in(self._parameters.graph.schema, variables)
        for scope, held in zip(self.cliques, self._calibration[0], strict=True):
            if set(scope) >= set(names):
                share = Potential.table((), held.onto(()).g).reciprocal()
                return self._shown(held.onto(names).times(share), names, "probability")
        raise PgmBayesError(
            f"No clique or separator holds {listing(names)}. See .cliques and .separators, or ask "
            "the network for their joint."
        )

    def is_consistent(self, tolerance: float = 1e-9) -> bool:
        """Say whether both cliques of every separator sum to its potential.

        Parameters
        ----------
        tolerance : float, default 1e-9
            The largest relative difference that counts as agreement.

        Returns
        -------
        bool
            True if the calibration is locally consistent.

        Examples
        --------
        >>> chain = pb.Network.from_tables(
        ...     dict.fromkeys("abc", [0, 1]),
        ...     {"b": ["a"], "c": ["b"]},
        ...     {"a": [0.5, 0.5]} | dict.fromkeys("bc", [[0.9, 0.1], [0.2, 0.8]]),
        ... )
        >>> chain.junction_tree().is_consistent()
        True
        """
        return all(
            _agree(
                self._calibration[0][side].onto(clique.separator),
                self._calibration[1][c],
                tolerance,
            )
            for c, clique in enumerate(self._tree.cliques)
            if clique.parent
            for side in (c, clique.parent.clique)
        )

    def trace(self) -> Trace:
        """Return every absorption of the calibration, with the potentials unscaled.

        Returns
        -------
        Trace
            A sequence of steps. Each has its ``phase``, ``sender``, ``receiver`` and ``separator``,
            the separator's potential ``before`` and ``after``, and the receiver's ``potential``.

        Examples
        --------
        >>> chain = pb.Network.from_tables(
        ...     dict.fromkeys("abc", [0, 1]),
        ...     {"b": ["a"], "c": ["b"]},
        ...     {"a": [0.5, 0.5]} | dict.fromkeys("bc", [[0.9, 0.1], [0.2, 0.8]]),
        ... )
        >>> [step.phase for step in chain.junction_tree().trace()]
        ['collect', 'distribute']
        """
        steps = []
        for sender, receiver, *held in self._absorptions(*self._initial()):
            separator = self._ordered(self._tree.cliques[min(sender, receiver)].separator)
            phase, weight = ("collect", None) if sender < receiver else ("distribute", "weight")
            ends = self.cliques[sender], self.cliques[receiver], separator
            shown = map(self._shown, held, (separator, separator, ends[1]), (None, weight, weight))
            steps.append(Absorption(phase, *ends, *shown))
        return Trace(tuple(steps))

    def __repr__(self) -> str:
        condition = sentence(self._evidence.phrases(self._parameters.graph.schema))
        count = f"{len(self.cliques):,} clique{'' if len(self.cliques) == 1 else 's'}"
        lines = [f"Junction tree{condition and ' given '}{condition}: {count}, {self.cost:,} cells"]
        links = {a: f" --{braces(s)}--> {braces(b)}" for (a, b), s in self.separators.items()}
        lines += [f"  {braces(c)}{links.get(c, ', a root')}" for c in self.cliques[:LINES_SHOWN]]
        if (more := len(self.cliques) - LINES_SHOWN) > 0:
            lines.append(f"  and {more:,} more")
        if self.left_out:
            lines.append(f"Integrated out, and in no clique: {listing(self.left_out)}")
        if self.cliques and more <= 0:
            lines += ["", _printed(self.beliefs, 3 * LINES_SHOWN)]
        return "\n".join(lines)

    @cached_property
    def _discrete(self) -> list[Label]:
        return [name for name in self._parameters.graph.sizes if name not in self._evidence.values]

    @cached_property
    def _parts(self) -> tuple[Tree, list[Potential]]:
        """The tree and its factors. The Gaussians are in it unless that makes it too large."""
        graph, evidence = self._parameters.graph, self._evidence
        numbers = [n for n in graph.rank if n not in graph.sizes and n not in evidence.values]

        def joined(name: Label) -> list[Label]:
            return [n for n in (*graph.parents[name], *graph.children[name]) if n in numbers]

        below = reachable(graph.general.intersection(numbers), graph.children.__getitem__)
        others = below | reachable(evidence.ranges, joined)
        try:
            return self._built([name for name in numbers if name not in others])
        except TooLarge:
            return self._built([])

    def _built(self, numbers: list[Label]) -> tuple[Tree, list[Potential]]:
        parameters, evidence = self._parameters, self._evidence
        graph, values = parameters.graph, evidence.values
        factors = []
        for cluster in clusters_for(graph, evidence, [*self._discrete, *numbers]):
            if cluster.hidden and cluster.hidden[0] in numbers:
                for name in cluster.members:
                    states = tuple(axis for axis in graph.axes[name] if axis not in values)
                    equation = equation_of(name, parameters, values, states)
                    factors.append(Potential.of_equation(states, equation))
                continue
            if cluster.continuous:
                working_cells(cluster, parameters)  # It refuses a factor that is too large.
            logs = factor_of(cluster, parameters, evidence).logs
            factors.append(Potential.table(cluster.scope, logs[..., 0, 0]))
        scopes = [(*own.states, *own.numbers) for own in factors]
        sizes = {**graph.sizes, **dict.fromkeys(numbers, 1)}
        order = ("min-fill", self._discrete) if numbers else (None, ())
        tree = join_cliques(triangulate(scopes, sizes, *order), sizes, scopes, ())
        terms = (
            c.cells * (1 + len({*c.variables} - graph.sizes.keys())) ** 2 for c in tree.cliques
        )
        if numbers:  # A weak marginal holds about four copies of its clique's terms at once.
            require_room(4 * sum(terms), "The cliques hold", tuple(numbers))
        return tree, factors

    @property
    def _tree(self) -> Tree:
        return self._parts[0]

    def _flat(self, names: Scope) -> Potential:
        sizes = self._parameters.graph.sizes
        states = tuple(name for name in names if name in sizes)
        numbers = tuple(name for name in names if name not in sizes)
        return Potential.table(states, np.zeros([sizes[name] for name in states]), numbers)

    def _initial(self) -> tuple[list[Potential], list[Potential]]:
        """Return the product of each clique's factors, and a 1 for each clique's separator."""
        (tree, factors), potentials = self._parts, []
        for clique in tree.cliques:
            potentials.append(self._flat(clique.variables))
            for f, _ in clique.factors:
                potentials[-1] = potentials[-1].times(factors[f])
        return potentials, [self._flat(clique.separator) for clique in tree.cliques]

    def _absorptions(
        self, potentials: list[Potential], separators: list[Potential]
    ) -> Iterator[tuple[int, int, Potential, Potential, Potential]]:
        """Collect and distribute, in place. Yield each step's ends, separator and result."""
        tree, factors = self._parts

        def absorb(sender: int, receiver: int) -> tuple[int, int, Potential, Potential, Potential]:
            link = min(sender, receiver)
            before, names = separators[link], tree.cliques[link].separator
            after = separators[link] = self._flat(names).times(potentials[sender].onto(names))
            potentials[receiver] = potentials[receiver].times(after.times(before.reciprocal()))
            return sender, receiver, before, after, potentials[receiver]

        links = [
            (c, clique.parent.clique) for c, clique in enumerate(tree.cliques) if clique.parent
        ]
        yield from (absorb(child, parent) for child, parent in links)
        roots = [own for own, c in zip(potentials, tree.cliques, strict=True) if not c.parent]
        totals = [*(factors[f] for f in tree.constants), *(root.onto(()) for root in roots)]
        if not math.isfinite(sum(own.g for own in totals)):
            raise impossible(self._parameters, self._evidence)
        yield from (absorb(parent, child) for child, parent in reversed(links))

    @cached_property
    def _calibration(self) -> tuple[list[Potential], list[Potential]]:
        held = self._initial()
        for _ in self._absorptions(*held):
            pass
        return held

    def _ordered(self, names: Any) -> Scope:
        return tuple(sorted(names, key=self._parameters.graph.schema.positions.__getitem__))

    def _shown(self, potential: Potential, names: Scope, weight: str | None) -> Shown:
        """Label a potential. With a name for the cells' ``weight``, numbers show their moments."""
        own, schema = self._flat(names).times(potential), self._parameters.graph.schema
        states, numbers = ([schema[name] for name in part] for part in (own.states, own.numbers))
        levels = [state_index(variable) for variable in cast(Any, states)] or [pd.Index([""])]
        index = pd.MultiIndex.from_product(levels) if len(levels) > 1 else levels[0]
        if not numbers:
            return pd.Series(np.exp(own.g).flatten(), index)
        columns = _moments(own, numbers, weight) if weight else _terms(own, numbers)
        return pd.DataFrame({name: np.ravel(array) for name, array in columns.items()}, index)


def _moments(potential: Potential, numbers: list[Any], weight: str) -> dict[str, Any]:
    """Return the cells' weights, and the numbers' moments in the user's units on their scales."""
    logs, mean, covariance = potential.moments()
    sd, columns = np.sqrt(np.einsum("...ii->...i", covariance)), {weight: np.exp(logs)}
    for i, own in enumerate(numbers):
        columns[f"mean({own.formula})"] = own.center + own.scale * mean[..., i]
        columns[f"sd({own.formula})"] = own.scale * sd[..., i]
    for (i, one), (j, other) in combinations(enumerate(numbers), 2):
        correlation = covariance[..., i, j] / (sd[..., i] * sd[..., j])
        columns[f"corr({one.formula}, {other.formula})"] = correlation
    return columns


def _terms(potential: Potential, numbers: list[Any]) -> dict[str, Any]:
    """Return ``g``, ``h`` and ``K``, without the rounding error that is left in a flat one."""
    columns = {"g": potential.g}
    columns |= {f"h({own.formula})": potential.h[..., i] for i, own in enumerate(numbers)}
    for (i, one), (j, other) in combinations_with_replacement(enumerate(numbers), 2):
        columns[f"K({one.formula}, {other.formula})"] = potential.K[..., i, j]
    return {name: np.round(array, 10) + 0.0 for name, array in columns.items()}


def _agree(found: Potential, held: Potential, tolerance: float) -> bool:
    """Say whether two potentials over the same variables have the same weights and moments."""
    flat = Potential.table(held.states, np.zeros(held.g.shape), held.numbers)
    ours, theirs = flat.times(found).moments(), held.moments()
    possible = np.isfinite(theirs[0])
    pairs = [(a[possible], b[possible]) for a, b in zip(ours[1:], theirs[1:], strict=True)]
    return all(np.allclose(a, b, rtol=0, atol=tolerance) for a, b in [(ours[0], theirs[0]), *pairs])


def _printed(table: pd.DataFrame, lines: int = LINES_SHOWN) -> str:
    return table.to_string(max_rows=lines, float_format="{:.4g}".format, na_rep="", line_width=100)


def braces(names: Sequence[Label]) -> str:
    return "{" + ", ".join(map(str, names)) + "}"
