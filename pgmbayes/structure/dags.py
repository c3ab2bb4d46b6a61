"""The forms in which a caller may give a DAG: graphs, lists, tables, model strings and DOT.

DOT is also read in the dialect that DAGitty uses. NetworkX and Lark load on first use.
"""

import re
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import TYPE_CHECKING, Any, TypeAlias

import pandas as pd

from pgmbayes.data.parent_set import require_acyclic
from pgmbayes.data.schema import Label
from pgmbayes.errors import PgmBayesError, StructureError, listing

if TYPE_CHECKING:
    import networkx as nx

Arc: TypeAlias = tuple[Label, Label]

_NODE = re.compile(r"\[([^\[\]|]+)(?:\|([^\[\]|]+))?\]")

_GRAMMAR = r"""
start: HEADER? _statement*
_statement: chain | setting | ";"
chain: _end (LINK _end)* attributes*
_end: node | group
node: NAME (":" NAME)*
group: _SUBGRAPH? "{" _statement* "}"
setting: NAME "=" _value
attributes: "[" (attribute | "," | ";")* "]"
attribute: NAME ("=" _value)?
_value: NAME | OTHER

HEADER.2: /(?i:(strict\s+)?(digraph|graph|dag|pdag|mag|pag)\b)\s*([\w.]+|"[^"]*")?(?=\s*\{)/
_SUBGRAPH.2: /(?i:subgraph)\b\s*([\w.]+|"[^"]*")?(?=\s*\{)/
LINK: /[<@]-[>@]?|-[->@]|,/
NAME: /(lag\d*|past)\([^()]+\)|[\w.]+|"(\\.|[^"\\])*"/s
OTHER: /-[\d.]+|<([^<>]|<[^<>]*>)*>/
%ignore /\s+|(\/\/|#)[^\n]*|\/\*(?s:.*?)\*\//
"""

_DIRECTIONS = {"forward": "->", "back": "<-", "both": "<->", "none": "--"}


def as_dag(option: str, value: Any) -> "nx.DiGraph":
    """Return the caller's DAG as a new graph, with its isolated nodes and its order of parents.

    ``value`` is a model, a network, a ``networkx.DiGraph``, a list of (parent, child) pairs, a
    dict from each node to its parents, a model string such as ``"[a][b|a][c|a:b]"``, text from
    DAGitty or in DOT, or a DataFrame with a 1 for each arc from a row to a column. ``option`` names
    it in messages.
    """
    dag = _graph(option, value)
    require_acyclic(dag)
    return dag


def arcs_from(option: str, value: Any) -> tuple[Arc, ...]:
    """Return each (parent, child) pair once, from any form of ``as_dag``. Cycles are allowed."""
    graph = _graph(option, value)
    return tuple((parent, child) for child in graph for parent in graph.predecessors(child))


def is_graph_text(text: str) -> bool:
    """Say whether text spells out a graph, and is not the name of a column or a file."""
    return text.lstrip().startswith("[") or any(sign in text for sign in ("{", "->", "<-"))


def unobserved_in(dag: "nx.DiGraph") -> list[Label]:
    """Return the nodes that a graph from ``as_dag`` itself says were not measured."""
    return list(dag.graph.get("unobserved", ()))


def _graph(option: str, value: Any) -> "nx.DiGraph":
    import networkx as nx

    if isinstance(value, pd.DataFrame):
        return _of_parents(_parents_in_table(option, value))
    value = getattr(value, "dag", value)
    if isinstance(value, nx.Graph):
        if not value.is_directed():
            raise StructureError(f"{option} is an undirected graph. Pass a networkx.DiGraph.")
        return _of_parents({child: value.predecessors(child) for child in value})
    if isinstance(value, str) and value.lstrip().startswith("["):
        return _of_parents(_parents_in_string(option, value))
    if isinstance(value, str) and is_graph_text(value):
        return _graph_in_dot(option, value)
    if isinstance(value, Mapping):
        return _of_parents({child: _listed(own, value) for child, own in value.items()})
    pairs = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    for pair in pairs:
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise PgmBayesError(
                f"{option} must be a list of (parent, child) pairs such as [('a', 'b')], a dict of "
                f"parents such as {{'b': ['a']}}, or a string such as '[a][b|a]' or 'a -> b', but "
                f"it holds {pair!r}."
            )
    return nx.from_edgelist(pairs, nx.DiGraph)


def _of_parents(parents: Mapping[Label, Iterable[Label]]) -> "nx.DiGraph":
    import networkx as nx

    graph = nx.DiGraph()
    graph.add_nodes_from(parents)
    graph.add_edges_from((parent, child) for child, own in parents.items() for parent in own)
    return graph


def _listed(parents: Any, nodes: Mapping) -> list[Label]:
    """Return one node's parents. A tuple that is itself a node's label is a single parent."""
    if parents is None:
        return []
    is_label = isinstance(parents, str) or (isinstance(parents, tuple) and parents in nodes)
    if is_label or not isinstance(parents, Iterable):
        return [parents]
    return sorted(parents, key=str) if isinstance(parents, Set) else list(parents)


def _parents_in_string(option: str, text: str) -> dict[Label, list[Label]]:
    if rest := _NODE.sub("", text).strip():
        raise StructureError(
            f"{option} is not a model string, because of {rest[:30]!r}. Put each node in brackets "
            "with its parents after a bar, as in '[a][b|a][c|a:b]'."
        )
    parents: dict[Label, list[Label]] = {}
    for node, own in _NODE.findall(text):
        if node.strip() in parents:
            raise StructureError(
                f"{option} lists {node!r} twice. List it once, with colons between its parents."
            )
        parents[node.strip()] = [parent.strip() for parent in own.split(":") if own]
    return parents


def _parents_in_table(option: str, table: pd.DataFrame) -> dict[Label, list[Label]]:
    if odd := set(table.index) ^ set(table.columns):
        raise StructureError(
            f"As a table, {option} needs each node as both a row and a column, and these are not: "
            f"{listing(sorted(odd, key=str))}. Or pass a list of (parent, child) pairs."
        )
    if not table.isin([0, 1]).all(axis=None):
        raise StructureError(
            f"As a table, {option} holds 1 for an arc from the row to the column and 0 elsewhere. "
            "Compare other numbers with a threshold first, as in table > 0.5."
        )
    return {child: list(table.index[column == 1]) for child, column in table.items()}


def _graph_in_dot(option: str, text: str) -> "nx.DiGraph":
    """Return the graph. Its attribute ``unobserved`` lists the nodes that DAGitty marks as such.

    DAGitty's ``x <-> y`` stands for an unobserved cause of both, which becomes a node.
    """
    import networkx as nx
    from lark import UnexpectedInput

    try:
        statements: list[Any] = _parser().parse(text.removeprefix("\ufeff")).children
    except UnexpectedInput as error:
        ended = getattr(getattr(error, "token", None), "type", "") == "$END"
        place = "its end" if ended else repr(text[error.pos_in_stream :][:30].partition("\n")[0])
        raise StructureError(
            f"{option} is not in the syntax of DAGitty or DOT, at {place} on line {error.line}. "
            "Paste the whole of it, as in 'dag { a -> b; b -> c }'."
        ) from None
    header = statements.pop(0) if statements and isinstance(statements[0], str) else "dag"
    kind = header.lower().removeprefix("strict").lstrip()
    if not kind.startswith(("dag", "digraph")):
        raise StructureError(
            f"{option} is a {header.strip()!r}, whose edges are not those of a DAG. Give each edge "
            "a direction, and start it with 'dag' or 'digraph'."
        )
    builder = _DotReader(option, kind.startswith("digraph"), nx.DiGraph(unobserved=[]))
    builder.add_all(statements, {})
    return builder.graph


@cache
def _parser() -> Any:
    from lark import Lark

    return Lark(_GRAMMAR, parser="lalr")


def _unquoted(token: str) -> str:
    return token[1:-1].replace('\\"', '"') if token.startswith('"') else str(token)


@dataclass
class _DotReader:
    """``graphviz`` says that the text is DOT, in which attributes can turn or hide an edge."""

    option: str
    graphviz: bool
    graph: "nx.DiGraph"

    def add_all(self, statements: list[Any], defaults: dict[str, str]) -> list[str]:
        """Add a block, and return its nodes. ``defaults`` are the attributes of its edges."""
        names, defaults = [], dict(defaults)
        for chain in (statement for statement in statements if statement.data == "chain"):
            lists = [part for part in chain.children if getattr(part, "data", "") == "attributes"]
            pairs = [[*map(_unquoted, a.children), ""] for own in lists for a in own.children]
            attributes = {pair[0]: pair[1] for pair in pairs}
            parts = chain.children[: len(chain.children) - len(lists)]
            word = parts[0].children[0].lower() if parts[0].data == "node" else ""
            is_keyword = self.graphviz and word in ("node", "edge", "graph")
            if is_keyword and len(parts) == 1 and attributes:
                defaults |= attributes if word == "edge" else {}
            else:
                names += self._add_chain(parts, attributes, defaults)
        return names

    def _add_chain(
        self, parts: list[Any], attributes: dict[str, str], defaults: dict[str, str]
    ) -> list[str]:
        """In DOT a comma joins nodes into one end of an edge. In DAGitty it ends a statement."""
        ends, links = [self._nodes(parts[0], defaults)], []
        for link, end in zip(parts[1::2], parts[2::2], strict=True):
            if link == "," and self.graphviz:
                ends[-1] += self._nodes(end, defaults)
            else:
                links.append(str(link))
                ends.append(self._nodes(end, defaults))
        if not set(links) - {","}:
            self._mark(ends[-1], attributes)
        style = defaults | attributes if self.graphviz else {}
        for link, left, right in zip(links, ends, ends[1:], strict=False):
            if link != "," and "invis" not in style.get("style", ""):
                for one, other in product(left, right):
                    self._join(one, _DIRECTIONS.get(style.get("dir", ""), link), other)
        return [name for end in ends for name in end]

    def _nodes(self, end: Any, defaults: dict[str, str]) -> list[str]:
        if end.data == "group":
            return self.add_all(end.children, defaults)
        self.graph.add_node(name := _unquoted(end.children[0]))
        return [name]

    def _mark(self, names: list[str], attributes: dict[str, str]) -> None:
        if "selected" in attributes:
            raise StructureError(
                f"{self.option} marks {names[0]!r} as selected, and selection bias is not "
                "supported. Remove the mark if the rows were not selected by that variable."
            )
        if attributes.keys() & {"latent", "unobserved", "l", "u"}:
            self.graph.graph["unobserved"] += names

    def _join(self, one: str, link: str, other: str) -> None:
        if link in ("->", "<-"):
            self.graph.add_edge(*((one, other) if link == "->" else (other, one)))
        elif link == "<->":
            cause = "common cause of {} and {}".format(*sorted([one, other]))
            self.graph.add_edges_from([(cause, one), (cause, other)])
            self.graph.graph["unobserved"].append(cause)
        else:
            raise StructureError(
                f"In {self.option}, the edge between {one!r} and {other!r} has no direction. "
                "Give it one with '->'."
            )
