"""A network's structure, and a junction tree."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import networkx as nx
import pandas as pd

from pgmbayes.data.schema import Label, is_number
from pgmbayes.errors import PgmBayesError, TooLarge
from pgmbayes.inference.diagram import Diagram
from pgmbayes.inference.junction_tree import JunctionTree
from pgmbayes.inference.queries import names_in
from pgmbayes.model import Model
from pgmbayes.report.pictures.chart import BLUE, CREAM, FAINT, GREY, INK, MIST, RULE
from pgmbayes.report.pictures.layouts import PAGE, grid_layout, layered_layout
from pgmbayes.report.pictures.lettering import SMALL, width, wrapped
from pgmbayes.report.pictures.sheet import Box, Frame, Layout, Shape, Sheet, Sizes, Words
from pgmbayes.report.words import counted, number, state_name

MOST_NODES, MOST_ARCS = 250, 600
NAME_ROOM = 118.0

FAINTEST, ARCS_PER_NODE, TARGET_ARCS = 0.03, 2, 4
"""Of an analysis: the least strength that is drawn, the most arcs, and the target's fewest."""

CLIQUE_ROOM, LINE, MOST_BELIEFS = 150.0, 10, 4


def network(result: Any, *, variables: Any = None) -> Sheet:
    """Draw the DAG. Arcs from the class are muted, and the others are as wide as their gain."""
    return measured_network(result, chosen_dag(result, variables), *measured_arcs(result))


def measured_network(result: Any, dag: nx.DiGraph, measure: str, sizes: Mapping) -> Sheet:
    """Draw part of a network, with each arc as wide as its size under the named measure."""
    target, notes = getattr(result, "target", None), []
    coloured = [arc for arc in dag.edges if arc[0] != target]
    sizes = {arc: max(sizes[arc], 0) for arc in coloured if arc in sizes}
    most = max([*sizes.values(), 1e-9])
    for arc in coloured:
        dag.edges[arc].update(color=BLUE, weight=0.6 + 2.8 * sizes.get(arc, most / 5) / most)
    if target in dag:
        grey = ", and its arrows are grey" if dag.out_degree(target) else ""
        notes.append(f"The dark box is the target{grey}.")
    if sizes:
        unit, extremes = (
            " nats" if measure == "gain" else "",
            (f(sizes.values()) for f in (min, max)),
        )
        ends = " to ".join(dict.fromkeys(number(x, 2) if unit else f"{x:.2f}" for x in extremes))
        notes.append(f"Blue arrows widen with their {measure}, here {ends}{unit}.")
    if any(is_number(result.schema[node]) for node in dag):
        notes.append("Rounded boxes are numbers.")
    diagram, title = getattr(result, "record", result).diagram, _title(result, dag)
    if diagram.decisions:
        notes.append("Blue boxes are decisions, and amber ones utilities.")
    add_diagram(dag, diagram)
    fills = dict.fromkeys(diagram.decisions, MIST) | dict.fromkeys(diagram.utilities, CREAM)
    return graph_sheet(result, dag, title, " ".join(notes), fills)


def graph_sheet(result: Any, dag: nx.DiGraph, title: str, note: str, fills: Mapping) -> Sheet:
    """Lay out a graph over a result's variables, and draw it."""
    target = getattr(result, "target", None)
    names, sizes = node_boxes(dag, target)
    layout = layout_of(dag, sizes, target)
    sheet = Sheet(title, note, layout.extent)
    draw_arcs(sheet, layout, dag)
    for node, box in layout.boxes.items():
        fill = INK if node == target else fills.get(node, "white")
        draw_node(sheet, box, names[node], result.schema.get(node), fill)
    return sheet


def measured_arcs(result: Any) -> tuple[str, dict[tuple[Label, Label], float]]:
    """Return the name of a model's measure of its arcs, and each arc's, from the largest down.

    There are none where that would need rows that it lacks, or where an expert chose the arcs.
    """
    with suppress(PgmBayesError):
        if hasattr(result, "record") and not result.record.elicited:
            table = Model(result.record).arcs
            measure = "strength" if "strength" in table else "gain"
            listed = table[["parent", "child", measure]].itertuples(index=False)
            return measure, {(parent, child): value for parent, child, value in listed}
    return "gain", {}


def junction_tree(tree: JunctionTree) -> Sheet:
    """Draw the cliques with their beliefs, and each separator between the two that share it."""
    if not tree.cliques:
        raise PgmBayesError("This tree has no clique to draw: no variable is unobserved.")
    if len(tree.cliques) > MOST_NODES:
        raise TooLarge(
            f"The tree has {len(tree.cliques):,} cliques, and a picture holds {MOST_NODES}. "
            "Read its .cliques and .separators instead."
        )
    forest, names, details = nx.DiGraph(), dict[Any, str](), dict[Any, list[str]]()
    separators = tree.separators
    onward = {clique: shared for (clique, _), shared in separators.items()}
    for clique in reversed(tree.cliques):
        forest.add_node((clique,))
        names[clique,] = wrapped(", ".join(map(str, clique)), CLIQUE_ROOM, 5, SMALL)
        own = [name for name in clique if name not in onward.get(clique, ())]
        details[clique,] = [_belief(tree, name) for name in own[:MOST_BELIEFS]]
    for step, ((clique, parent), shared) in enumerate(separators.items(), 1):
        nx.add_path(forest, [(parent,), (clique, parent), (clique,)])
        names[clique, parent] = wrapped(", ".join(map(str, shared)), 0.8 * CLIQUE_ROOM, 5, SMALL)
        details[clique, parent] = [f"steps {step} and {2 * len(separators) + 1 - step}"]
    texts = {node: "\n".join([names[node], *details[node]]) for node in forest}
    sizes = {n: (width(t, SMALL) + 16, 25 + LINE * t.count("\n")) for n, t in texts.items()}
    layout = grid_layout(forest, sizes, gutter=18)
    note = (
        "Blue boxes are cliques, with each variable's likeliest state, or its mean ± sd. Grey ones "
        "are separators, which a message crosses toward the root and then back."
    )
    sheet = Sheet(repr(tree).partition("\n")[0], note, layout.extent)
    sheet.add(*(Shape(route, GREY, 1) for route in layout.routes.values()))
    for node, box in layout.boxes.items():
        if node in separators:
            frame, ink, tint = Frame(box, FAINT, FAINT, 1), GREY, GREY
        else:
            frame, ink, tint = Frame(box, MIST, BLUE, 6), INK, BLUE
        # The names and the details are centred as one block of lines.
        x, y = box.centre
        above, below = LINE * len(details[node]) / 2, LINE * (names[node].count("\n") + 1) / 2
        sheet.add(frame, Words(x, y - above - 1, names[node], SMALL, ink, "center"))
        sheet.add(Words(x, y + below + 1, "\n".join(details[node]), SMALL, tint, "center"))
    return sheet


def _belief(tree: JunctionTree, name: Label) -> str:
    own = tree.potential([name])
    if isinstance(own, pd.Series):
        text = f"{name} = {state_name(own.idxmax())}: {own.max():.0%}"
    else:
        mean, sd = own.iloc[0, 1:]
        text = f"{own.columns[1].removeprefix('mean(')[:-1]}: {number(mean)} ± {number(sd)}"
    return wrapped(text, CLIQUE_ROOM, 1, SMALL)


def chosen_dag(result: Any, variables: Any) -> nx.DiGraph:
    """Some of the variables, or all, with their notable arcs, if a picture can hold them."""
    kept = set(result.schema if variables is None else names_in(result.schema, variables))
    if not kept:
        raise PgmBayesError("variables is empty. Name at least one, or leave it out.")
    dag = notable_arcs(result, kept)
    if len(dag) > MOST_NODES or dag.number_of_edges() > MOST_ARCS:
        raise TooLarge(
            f"A picture holds {MOST_NODES} variables and {MOST_ARCS} arcs, and this one would have "
            f"{len(dag):,} and {dag.number_of_edges():,}. Choose some with variables=[...]."
        )
    return dag


def notable_arcs(
    result: Any, variables: Collection[Label], into: Collection[Label] | None = None
) -> nx.DiGraph:
    """Return some variables with the arcs between them, in column order.

    An analysis joins nearly every pair, so only its stronger arcs are kept. With ``into``, only
    the arcs into those variables count.
    """
    dag = nx.DiGraph(result.dag)
    dag.remove_nodes_from(set(dag).difference(variables))
    dag.remove_edges_from([arc for arc in dag.edges if into is not None and arc[1] not in into])
    if hasattr(result, "record") and result.record.strengths is not None:
        _keep_strongest(dag, measured_arcs(result)[1], result.target)
    return dag


def is_augmented(dag: nx.DiGraph, target: Label | None) -> bool:
    """Whether the class is a parent of every attribute, and none has more than one other."""
    attributes = [node for node in dag if node != target]
    return bool(attributes) and all(
        dag.has_edge(target, node) and dag.in_degree(node) <= 2 for node in attributes
    )


def layout_of(dag: nx.DiGraph, sizes: Sizes, target: Label | None, shape: float = PAGE) -> Layout:
    if is_augmented(dag, target):
        forest = nx.DiGraph(dag)
        forest.remove_node(target)
        return grid_layout(forest, sizes, target)
    return grid_layout(dag, sizes) if nx.is_branching(dag) else layered_layout(dag, sizes, shape)


def node_boxes(dag: nx.DiGraph, target: Label | None) -> tuple[dict[Label, str], Sizes]:
    """Return each node's wrapped name, and the size of its box."""
    names = {node: wrapped(node, NAME_ROOM, 4, bold=node == target) for node in dag}
    sizes = {
        node: (max(width(name, bold=node == target) + 20, 34), 22 + 11 * name.count("\n"))
        for node, name in names.items()
    }
    return names, sizes


def draw_node(sheet: Sheet, box: Box, name: str, variable: Any, fill: str) -> None:
    """Draw a named box, which is rounded for a number. The target's is filled with ``INK``."""
    edge, ink = (INK, "white") if fill == INK else (GREY, INK)
    sheet.add(Frame(box, fill, edge, 11 if is_number(variable) else 2.5))
    sheet.add(Words(*box.centre, name, color=ink, align="center", bold=fill == INK))


def draw_arcs(sheet: Sheet, layout: Layout, dag: nx.DiGraph) -> None:
    """Draw an arc by its ``color``, ``weight`` and ``directed``. By default it is a grey arrow."""
    for *arc, look in sorted(dag.edges(data=True), key=lambda edge: "color" in edge[2]):
        stroke = Shape(layout.routes[*arc], look.get("color", RULE), look.get("weight", 0.9))
        sheet.add(*(stroke.with_arrow() if look.get("directed", True) else [stroke]))


def _keep_strongest(dag: nx.DiGraph, strengths: Mapping[Any, float], target: Label | None) -> None:
    """Keep the strongest arcs of all, and the strongest into the target however weak they are."""
    drawn = [arc for arc in strengths if dag.has_edge(*arc)]
    strong = [arc for arc in drawn if strengths[arc] >= FAINTEST][: ARCS_PER_NODE * len(dag)]
    into_target = [arc for arc in drawn if arc[1] == target][:TARGET_ARCS]
    dag.remove_edges_from(set(dag.edges) - {*strong, *into_target})


def add_diagram(dag: nx.DiGraph, diagram: Diagram) -> None:
    """Add the arcs into decisions, and the utilities of the variables that are drawn."""
    shown = set(dag)
    for name, known in diagram.decisions.items():
        dag.add_edges_from((other, name) for other in known if {name, other} <= shown)
    for name, utility in diagram.utilities.items():
        dag.add_edges_from((parent, name) for parent in utility.parents if parent in shown)


def _title(result: Any, dag: nx.DiGraph) -> str:
    def part(drawn: int, total: int, noun: str) -> str:
        return counted(total, noun) if drawn == total else f"{drawn:,} of {counted(total, noun)}"

    arcs = part(dag.number_of_edges(), result.dag.subgraph(dag).number_of_edges(), "arrow")
    return f"Network of {part(len(dag), len(result.schema), 'variable')} and {arcs}"
