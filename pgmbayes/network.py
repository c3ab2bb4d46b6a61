"""A Bayesian network with numbers in every CPD."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pgmbayes.data.coding import code_table
from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.possible import simulated_table
from pgmbayes.data.schema import Array, Label, Schema
from pgmbayes.data.sequences import holds_sequences
from pgmbayes.decisions import sensitivity
from pgmbayes.display import Displayed
from pgmbayes.errors import DataError, listing, require_whole, seed_of
from pgmbayes.families.cpd import CPD, Cpd, Parametric, cpd_of
from pgmbayes.inference import likelihood
from pgmbayes.inference.diagram import Diagram
from pgmbayes.inference.engines import simulation
from pgmbayes.inference.ensemble import Ensemble
from pgmbayes.inference.evidence import Evidence
from pgmbayes.inference.factors.parameters import Parameters
from pgmbayes.inference.junction_tree import JunctionTree
from pgmbayes.inference.planning.graph import Graph
from pgmbayes.inference.queries import names_in
from pgmbayes.inference.sequences import tables as sequences
from pgmbayes.inference.source import Source
from pgmbayes.inference.unrolling import Unrolling, timeline_of
from pgmbayes.questions import Questions

if TYPE_CHECKING:
    import networkx as nx

NODES_SHOWN = 30


@dataclass(frozen=True, eq=False, repr=False)
class Network(Questions, Displayed):
    """A DAG with a CPD for each node. ``cpds`` are in standard units; ``cpd(node)`` is for people.

    ``unseen`` marks, by node, the configurations of its parents that no row had. Wherever a method
    takes evidence, ``given`` observes values, ``soft`` gives a likelihood for each state, and
    ``do`` sets values and cuts the arcs into them. Get one from `from_tables`, `read_network`,
    ``model.mle()`` or ``posterior.mean()``.

    Examples
    --------
    >>> states = {"rain": ["yes", "no"], "wet": ["yes", "no"]}
    >>> tables = {"rain": [0.2, 0.8], "wet": [[0.9, 0.1], [0.1, 0.9]]}
    >>> network = pb.Network.from_tables(states, {"wet": ["rain"]}, tables)
    >>> list(network.dag.edges)
    [('rain', 'wet')]
    """

    schema: Schema
    parent_sets: Mapping[Label, ParentSet]
    cpds: Mapping[Label, Cpd]
    unseen: Mapping[Label, Array] = field(default_factory=dict)
    diagram: Diagram = field(default_factory=Diagram)

    def __post_init__(self) -> None:
        for name in ("parent_sets", "cpds", "unseen"):
            object.__setattr__(self, name, MappingProxyType(dict(getattr(self, name))))
        for cpd in self.cpds.values():
            for array in map(np.asarray, cpd.arrays.values()):
                array.flags.writeable = False

    def __reduce__(self) -> tuple[Any, ...]:
        dicts = map(dict, (self.parent_sets, self.cpds, self.unseen))
        return Network, (self.schema, *dicts, self.diagram)

    @staticmethod
    def from_tables(
        states: Mapping[Label, Any],
        parents: Mapping[Label, Any],
        tables: Mapping[Label, Any],
        *,
        decisions: Any = None,
        utilities: Mapping[Label, Any] | None = None,
        constant: Any = None,
    ) -> "Network":
        """Build a network, or an influence diagram, from dicts by node.

        Parameters
        ----------
        states
            The states of each discrete variable, and the actions of each decision.
        parents
            Each node's parents. Those of a decision are what is known when it is made.
        tables
            Each chance variable's probabilities, with an axis for each parent in order and then
            one for the variable. A Series, a DataFrame or a dict is matched by label. A row that
            sums to within 0.01 of 1 is rescaled. In place of a table, a discrete variable may have
            a ``NoisyMax``, and a continuous one has a ``LinearGaussian``. A probability may be a
            `guess`; a dict by state in such a table may leave out one state, which gets the rest.
        decisions
            The names of the decisions.
        utilities
            Each utility node's table, with an axis for each of its parents. Their values add.
        constant
            In a dynamic network, the nodes that do not change in time. A network is dynamic if it
            has nodes such as ``pb.lag("rain")``, whose tables are those of the first slice.

        Returns
        -------
        Network

        Examples
        --------
        >>> wet = {"yes": {"yes": 0.9, "no": 0.1}, "no": {"yes": 0.1, "no": 0.9}}
        >>> states = {"rain": ["yes", "no"], "wet": ["no", "yes"]}
        >>> tables = {"rain": [0.2, 0.8], "wet": wet}
        >>> round(pb.Network.from_tables(states, {"wet": ["rain"]}, tables).query("wet")["yes"], 2)
        0.26
        """
        from pgmbayes.inference.diagram import checked_diagram

        return Network(*checked_diagram(states, parents, tables, decisions, utilities, constant))

    @property
    def dag(self) -> "nx.DiGraph":
        """The arcs, as a frozen ``networkx.DiGraph``."""
        return self._source.graph.dag

    def cpd(self, node: Label) -> CPD:
        """Return a node's CPD under the user's labels and in the user's units.

        Parameters
        ----------
        node : name
            The variable whose distribution given its parents is wanted.

        Returns
        -------
        CPD
            Its ``table``, and its ``probabilities`` or its ``coefficients`` and ``variance``.

        Examples
        --------
        >>> states = {"rain": ["yes", "no"], "wet": ["yes", "no"]}
        >>> tables = {"rain": [0.2, 0.8], "wet": [[0.9, 0.1], [0.1, 0.9]]}
        >>> network = pb.Network.from_tables(states, {"wet": ["rain"]}, tables)
        >>> network.cpd("wet").table.shape
        (2, 2)
        """
        name = self.schema[node].name
        return CPD(self.parent_sets[name], self._exact_form(name), self.unseen.get(name))

    def unroll(self, slices: int | None = None) -> "Network":
        """Return a dynamic network's first slices as an ordinary network.

        Parameters
        ----------
        slices : int
            How many slices. A network from a file may bring its own number.

        Returns
        -------
        Network
            Its nodes are ``(name, t)``, from ``t = 0``. A constant keeps its name.

        Examples
        --------
        >>> tables = {pb.lag("rain"): [0.5, 0.5], "rain": [[0.7, 0.3], [0.2, 0.8]]}
        >>> states, parents = {"rain": ["yes", "no"]}, {"rain": [pb.lag("rain")]}
        >>> weather = pb.Network.from_tables(states, parents, tables)
        >>> round(weather.unroll(3).query(("rain", 2), {("rain", 0): "yes"})["yes"], 2)
        0.55
        """
        count: Any = timeline_of(self.schema, "Unrolling").slices if slices is None else slices
        unrolling = Unrolling(self._source.graph, count)
        graph, drawn = unrolling.graph, unrolling.parameters(self._source.main).drawn
        owned = {node: drawn(node).take(0) for node in graph.schema if node not in graph.owners}
        cpds = {node: owned[graph.owner(node)] for node in graph.schema}
        return Network(graph.schema, graph.parent_sets, cpds, {}, unrolling.diagram(self.diagram))

    def predict(
        self, data: Any, variable: Label, *, past_only: bool = False, prob: float = 0.94
    ) -> pd.DataFrame:
        """Smooth or filter a variable of a dynamic network, as `Posterior.predict` does.

        Parameters
        ----------
        data, variable, past_only, prob
            As there. Unless the network comes from a fit, the rows are one sequence, in order.

        Returns
        -------
        DataFrame
            A number's ``mean``, ``lower`` and ``upper``, or a ``state`` and its ``probability``.

        Examples
        --------
        >>> tables = {pb.lag("x"): pb.LinearGaussian(0, 1), "x": pb.LinearGaussian([0, 1], 1)}
        >>> walk = pb.Network.from_tables({}, {"x": [pb.lag("x")]}, tables)
        >>> float(walk.predict({"x": [1.0, None, 3.0]}, "x")["mean"][1].round(2))
        2.0
        """
        found = sequences.predict(self._ensemble, data, variable, past_only, prob, False).summary()
        return found[["state", "probability"]] if "state" in found else found

    def predict_proba(self, data: Any, *, variable: Label, past_only: bool = False) -> pd.DataFrame:
        """Smooth or filter the states of a dynamic network, as `Posterior.predict_proba` does.

        Parameters
        ----------
        data, variable, past_only
            As for `predict`.

        Returns
        -------
        DataFrame
            A column for each state, on the caller's index.

        Examples
        --------
        >>> tables = {pb.lag("rain"): [0.5, 0.5], "rain": [[0.7, 0.3], [0.2, 0.8]]}
        >>> states, parents = {"rain": ["yes", "no"]}, {"rain": [pb.lag("rain")]}
        >>> weather = pb.Network.from_tables(states, parents, tables)
        >>> weather.predict_proba({"rain": ["yes", None]}, variable="rain")["yes"].round(2).tolist()
        [0.5, 0.7]
        """
        found = sequences.predict(self._ensemble, data, variable, past_only, 0.94, False)
        return found.probabilities()

    def log_likelihood(self, data: Any, *, weights: Label | None = None) -> float:
        """Return the log probability of a table's rows, with empty cells summed out.

        Parameters
        ----------
        data : DataFrame, path or dict
            The rows. For a dynamic network they are sequences, in long form.
        weights : name, optional
            A column that says how many times each row counts.

        Returns
        -------
        float
            The sum over the rows. It is minus infinity if a row is impossible.

        Examples
        --------
        >>> states = {"rain": ["yes", "no"], "wet": ["yes", "no"]}
        >>> tables = {"rain": [0.2, 0.8], "wet": [[0.9, 0.1], [0.1, 0.9]]}
        >>> network = pb.Network.from_tables(states, {"wet": ["rain"]}, tables)
        >>> round(network.log_likelihood({"rain": ["yes", None], "wet": ["yes", "yes"]}), 3)
        -3.062
        """
        if holds_sequences(self.schema, data):
            if weights is not None:
                raise DataError("The rows of a sequence take no weights. Leave them out.")
            return sequences.table_log_likelihood(self._source.main, data)
        rows = code_table(data, self.schema, weights=weights)
        if weights is not None and rows.weights is None:
            raise DataError(f"The table has no column {weights!r} to take the weights from.")
        logs = likelihood.log_likelihood(self._source.main, rows)[:, 0]
        counted = rows.frequencies > 0
        return float((rows.frequencies[counted] * logs[counted]).sum())

    def junction_tree(self, given: Any = None, *, soft: Any = None, do: Any = None) -> JunctionTree:
        """Return the junction tree of the unobserved variables, to be inspected.

        Parameters
        ----------
        given, soft, do
            As for `query`. A variable in ``given`` or ``do`` is in no clique.

        Returns
        -------
        JunctionTree
            Its cliques, their calibrated potentials, and every step of the calibration.

        Examples
        --------
        >>> states = {"rain": ["yes", "no"], "wet": ["yes", "no"]}
        >>> tables = {"rain": [0.2, 0.8], "wet": [[0.9, 0.1], [0.1, 0.9]]}
        >>> network = pb.Network.from_tables(states, {"wet": ["rain"]}, tables)
        >>> network.junction_tree().cliques
        (('rain', 'wet'),)
        """
        return JunctionTree(self._source.main, self._evidence(given, soft, do))

    def d_separated(self, x: Any, y: Any, given: Any = ()) -> bool:
        """Say whether some variables block every path between two others.

        Parameters
        ----------
        x, y : name or list of names
            The variables whose independence is in question.
        given : name or list of names, optional
            The variables that are known.

        Returns
        -------
        bool
            True if the graph alone makes ``x`` and ``y`` independent given them.

        Examples
        --------
        >>> chain = pb.Network.from_tables(
        ...     dict.fromkeys("abc", [0, 1]),
        ...     {"b": ["a"], "c": ["b"]},
        ...     {"a": [0.5, 0.5]} | dict.fromkeys("bc", [[0.9, 0.1], [0.2, 0.8]]),
        ... )
        >>> chain.d_separated("a", "c"), chain.d_separated("a", "c", given="b")
        (False, True)
        """
        import networkx as nx

        sets = [
            set(names_in(self.schema, names)) for names in (x, y, () if given is None else given)
        ]
        if shared := (sets[0] & sets[1]) | (sets[2] & (sets[0] | sets[1])):
            raise DataError(f"x, y and given must not overlap, and they share {listing(shared)}.")
        return bool(nx.is_d_separator(self.dag, *sets))

    def markov_blanket(self, node: Label) -> list[Label]:
        """Return the variables that, once known, make all others irrelevant to a node.

        Parameters
        ----------
        node : name
            The variable.

        Returns
        -------
        list
            Its parents, its children and their other parents, in column order.

        Examples
        --------
        >>> states = {"rain": ["yes", "no"], "wet": ["yes", "no"]}
        >>> tables = {"rain": [0.2, 0.8], "wet": [[0.9, 0.1], [0.1, 0.9]]}
        >>> network = pb.Network.from_tables(states, {"wet": ["rain"]}, tables)
        >>> network.markov_blanket("rain")
        ['wet']
        """
        dag, name = self.dag, self.schema[node].name
        near = {other for child in (name, *dag.succ[name]) for other in (child, *dag.pred[child])}
        return [other for other in self.schema if other in near and other != name]

    def simulate(self, rows: int, seed: Any = None, *, do: Any = None) -> pd.DataFrame:
        """Return a table of independent rows, drawn parents first.

        Parameters
        ----------
        rows : int
            How many rows. The table may have at most 2**31 cells.
        seed : int or Generator, optional
            The same seed gives the same rows.
        do : dict, optional
            Values that are set by intervention in every row.

        Returns
        -------
        DataFrame
            A column for each variable, under the user's labels and in the user's units.

        Examples
        --------
        >>> states = {"rain": ["yes", "no"], "wet": ["yes", "no"]}
        >>> tables = {"rain": [0.2, 0.8], "wet": [[0.9, 0.1], [0.1, 0.9]]}
        >>> network = pb.Network.from_tables(states, {"wet": ["rain"]}, tables)
        >>> network.simulate(100, seed=0, do={"rain": "yes"}).shape
        (100, 2)
        """
        require_whole("rows", rows, 0)
        rng = np.random.default_rng(None if seed is None else seed_of(seed))
        forced = self._evidence(do=do)
        return simulated_table(
            simulation.simulate(self._source.main, rows, rng, forced), rng, forced.cut
        )

    def write(self, path: str | os.PathLike, *, parent_order: str | None = None) -> None:
        """Write the network to a file that other programs can read.

        Parameters
        ----------
        path
            Its extension chooses the format: ``.bif``, ``.xmlbif``, ``.net`` or ``.xdsl``.
        parent_order
            For XDSL, ``"genie"`` or ``"pyagrum"``: whose order the rows of tables are written in.
            The default is GeNIe's, with a warning where the two differ.

        Examples
        --------
        >>> pb.Network.from_tables({"a": ["x", "y"]}, {}, {"a": [0.2, 0.8]}).write("a.bif")
        """
        from pgmbayes.formats.networks import write_network

        write_network(self, path, parent_order)

    def write_explorer(self, path: str | os.PathLike) -> None:
        """Write one HTML page on which a reader sets evidence and sees every node respond.

        Parameters
        ----------
        path : path
            The file. It needs no server and no connection.

        Examples
        --------
        >>> coin = pb.Network.from_tables({"a": ["x", "y"]}, {}, {"a": [0.2, 0.8]})
        >>> coin.write_explorer("explorer.html")
        """
        from pgmbayes.explorer.page import write_explorer

        write_explorer(self, path)

    def as_prior(self, confidence: Any = None, *, default: float | None = None) -> Any:
        """Turn the network into a `Model` with no rows, which `Model.update` teaches from cases.

        Parameters
        ----------
        confidence : float or dict, optional
            How many cases each row of each table is worth, for all nodes or by node. A node's may
            be a dict by the states of its parents. Where it is not given, a row is worth what the
            network says: the range of a `guess`, or the experience count of a file.
        default : float, optional
            The cases of every row for which neither ``confidence`` nor the network has a number.

        Returns
        -------
        Model
            Its prior has this network as its mean. A probability of zero stays zero.

        Examples
        --------
        >>> coin = pb.Network.from_tables({"a": ["x", "y"]}, {}, {"a": [0.2, 0.8]})
        >>> round(coin.as_prior(10).posterior().probability({"a": "x"}).mean, 3)
        0.2
        """
        from pgmbayes.model.experts import as_prior

        return as_prior(self, confidence, default)

    @cached_property
    def _source(self) -> Source:
        """The CPDs, as the engine takes them."""
        cpds = {name: self._exact_form(name) for name in self.cpds}
        point = Parameters.of(Graph(self.schema, self.parent_sets), cpds)
        return Source(point, unseen=dict(self.unseen).get if self.unseen else None)

    def _exact_form(self, name: Label) -> Cpd:
        """Return a node's CPD as a table or an equation, if its family has one."""
        cpd = self.cpds[name]
        if not isinstance(cpd, Parametric):
            return cpd
        return cpd_of(cpd.family, cpd.parent_set, cpd.take(None).values).take(0)

    @cached_property
    def _ensemble(self) -> Ensemble:
        return Ensemble([(self._source, 0.0)])

    @property
    def _diagram(self) -> Diagram:
        return self.diagram

    def _at_means(self) -> "Network":
        return self

    def _derivatives(
        self, target: Label, code: int, evidence: Evidence, prob: float
    ) -> pd.DataFrame:
        return sensitivity.derivatives(self._source, target, code, evidence, self.diagram.decisions)

    def __repr__(self) -> str:
        parent_sets = list(self.parent_sets.values())
        free = sum(parent_set.free_parameters for parent_set in parent_sets)
        counts = {
            "node": len(parent_sets),
            "arc": self.dag.number_of_edges(),
            "free parameter": free,
        }
        head = ", ".join(f"{n:,} {noun}{'' if n == 1 else 's'}" for noun, n in counts.items())
        width = min(48, max(len(str(parent_set)) for parent_set in parent_sets[:NODES_SHOWN]))
        lines = [
            f"  {parent_set!s:<{width}}  {parent_set.node}"
            for parent_set in parent_sets[:NODES_SHOWN]
        ]
        more = len(parent_sets) - NODES_SHOWN
        if more > 0:
            lines.append(f"  and {more:,} more")
        utilities = {name: utility.parents for name, utility in self.diagram.utilities.items()}
        for title, nodes in (("Decisions", self.diagram.decisions), ("Utilities", utilities)):
            shown = list(nodes.items())[:NODES_SHOWN]
            named = [f"{n} | {', '.join(map(str, p))}" if p else str(n) for n, p in shown]
            if named:
                lines.append(f"{title}: {'; '.join(named)}")
        return "\n".join([f"Network: {head}", *lines])
