"""Why a structure was chosen, how sure its arcs are, and the network that most DAGs agree on."""

from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from pgmbayes.errors import PgmBayesError, TooLarge, require_choice, require_share
from pgmbayes.inference.queries import names_in
from pgmbayes.model import Model
from pgmbayes.report.pictures import chart
from pgmbayes.report.pictures.answers import matrix
from pgmbayes.report.pictures.chart import AMBER, BLUE, INK, Axis, Dots, Line, Mark, Panel
from pgmbayes.report.pictures.graphs import chosen_dag, graph_sheet, is_augmented
from pgmbayes.report.pictures.lettering import SMALL, shortened
from pgmbayes.report.pictures.sheet import Sheet
from pgmbayes.report.words import counted, number
from pgmbayes.structure import comparison
from pgmbayes.structure.search import Parents

MOST_ROWS, MOST_ATTRIBUTES = 30, 120

DRAWN_DAGS = 1000
SURE, LOOKS = 0.9, ((BLUE, 1.8), (chart.SKY, 1.1))
"""A link in this proportion of the DAGs has the first look, and any other the second."""

DIRECTED = 0.8
"""A link has an arrow if this proportion of its DAGs point one way. A uniform prior gives many
denser DAGs some weight, so even a plain collider in 1,000 rows reaches only about 0.85."""


def arcs(model: Model, *, data: Any = None) -> Panel:
    """Draw every pair of attributes against its threshold or, beyond a forest, the DAG's arcs."""
    if "strength" in model.arcs:
        raise PgmBayesError("An analysis has strengths for its arcs, and no gains. Use plot().")
    if model.record.additive and is_augmented(model.dag, model.target):
        table, noun = model.candidate_arcs(data=data), "pair of attributes"
    else:
        table, noun = model.arcs.assign(chosen=True), "arc"
    if table.empty:
        raise PgmBayesError(f"This model has no {noun} to draw. Its structure is in plot().")
    groups = {
        ("in the network", BLUE): table["chosen"],
        ("pays, but not chosen", AMBER): ~table["chosen"] & (table["gain"] > 0),
        ("does not pay", chart.GREY): ~table["chosen"] & (table["gain"] <= 0),
    }
    title = f"Why this structure: each {noun}, by gain"
    note = "An arc pays for its parameters when the information passes a threshold."
    if groups["pays, but not chosen", AMBER].any():
        note += " Not all that pay can be chosen, as the arcs must form a forest."

    def dots(x: Any, y: Any) -> list[Mark]:
        return [
            Dots(x[rows], y[rows], color, size=4.5, label=f"{name} ({rows.sum():,})")
            for (name, color), rows in groups.items()
            if rows.any()
        ]

    cmi, threshold, gain, rank = table["cmi"], table["threshold"], table["gain"], table.index + 1
    if len(table) <= MOST_ROWS:
        marks = [chart.whiskers(threshold, cmi, color=chart.RULE), *dots(cmi, table.index)]
        marks.append(Dots(threshold, table.index, INK, marker="|", size=8, label="threshold"))
        x = Axis("conditional mutual information (nats)")
        return Panel(title, note, marks, x, rows=_names(table, 105))
    # Thresholds differ from pair to pair, so each pair's own is subtracted.
    best = zip(rank, gain, _names(table.head(chart.NAMED), 130), cmi, threshold, strict=False)
    named = [
        (place, own, f"{name}: information {number(found, 3)}, threshold {number(least, 3)}")
        for place, own, name, found, least in best
    ]
    marks = [*dots(rank, gain), chart.Rule((), 0, INK, label="threshold")]
    x = Axis("rank by gain", (0.8, 1.2 * len(table)), "log")
    limits = min(2 * gain.min(), -12), max(3 * gain.max(), 12)
    y = Axis("rows × (information − threshold), in nats", limits, "asinh")
    return Panel(title, note, marks, x, y, named=named, height=210)


def arc_probabilities(
    model: Model,
    *,
    over: str = "forests",
    max_parents: int | None = None,
    variables: Any = None,
    data: Any = None,
) -> Panel:
    """Draw the posterior probability of each link of a forest, or of each arc of a DAG."""
    chosen = model.schema if variables is None else names_in(model.schema, variables)
    names = [name for name in chosen if name != model.target or over == "dags"]
    if len(names) > MOST_ATTRIBUTES:
        raise TooLarge(
            f"This picture holds {MOST_ATTRIBUTES} attributes, not {len(names):,}. "
            "Choose some with variables=[...]."
        )
    if len(names) < 2:
        raise PgmBayesError("An arc joins two attributes, and there are not two to draw.")
    options = {} if max_parents is None else {"max_parents": max_parents}
    table = model.arc_probabilities(over=over, data=data, **options)
    places = [list(table.index).index(name) for name in names]
    table, chosen = table.iloc[places, places], model.dag.subgraph(names).edges
    cells = [[names.index(parent), names.index(child)] for parent, child in chosen]
    if over == "dags":
        error = f"Sampled, with standard errors up to {table.attrs['standard_error']:.2f}"
        how = "Exact" if table.attrs["exact"] else error
        title, shown = "Probability of an arc from the row to the column", "DAG"
        table = table.mask(np.eye(len(names), dtype=bool))
    else:
        title, how, shown = "Probability that two attributes are joined", "Exact", "forest"
        table = table.iloc[1:, :-1].where(np.tri(len(names) - 1, dtype=bool))
        cells = [[max(cell) - 1, min(cell)] for cell in cells]
    note = f"{how}, with every {shown} weighed by its marginal likelihood."
    around = np.array([[-0.5, 0.5, 0.5, -0.5, -0.5], [-0.5, -0.5, 0.5, 0.5, -0.5]])
    frames = (Line(column + around[0], row + around[1], AMBER, weight=1.8) for row, column in cells)
    return matrix(title, f"{note} Amber frames mark this model's arcs.", table, *frames)


def _names(table: pd.DataFrame, room: float) -> list[str]:
    return [
        f" {'→' if arc.chosen else '–'} ".join(shortened(n, room, SMALL) for n in arc[:2])
        for arc in table.itertuples(index=False)
    ]


def consensus(
    model: Model,
    *,
    over: str = "dags",
    threshold: float = 0.5,
    replicates: int | None = None,
    max_parents: int | None = None,
    variables: Any = None,
    seed: Any = 0,
    data: Any = None,
) -> Sheet:
    """Draw the links in more than ``threshold`` of the posterior's DAGs, or of bootstrap runs."""
    require_share("threshold", threshold)
    nodes = list(chosen_dag(model, variables))
    dags = _dags(model, over, replicates, max_parents, seed, data)
    joined, compelled = comparison.consensus(dags, model.schema)
    graph = _links(nodes, joined, compelled, threshold)
    arrows = sum(directed for *_, directed in graph.edges(data="directed"))
    title = f"Consensus network: {counted(graph.number_of_edges(), 'link')}, {arrows:,} directed"
    source = "DAGs drawn from the posterior" if over == "dags" else "bootstrap runs of the search"
    note = (
        f"Links in more than {threshold:.0%} of {len(dags):,} {source}. A link has an arrow only "
        f"if {DIRECTED:.0%} of its DAGs point that way, where an arc that an equivalent DAG "
        "reverses counts half each way. An arrow is no proof of cause."
    )
    sheet = graph_sheet(model, graph, title, note, {})
    labels = [f"in {SURE:.0%} or more", *([f"in under {SURE:.0%}"] if threshold < SURE else [])]
    pairs = zip(labels, LOOKS, strict=False)
    sheet.legend = [Line([], [], color, weight=own, label=label) for label, (color, own) in pairs]
    return sheet


def _dags(
    model: Model, over: str, replicates: int | None, max_parents: int | None, seed: Any, data: Any
) -> list[Parents]:
    require_choice("over", over, ["dags", "bootstrap"])
    if over == "dags":
        weighed = model._dag_posterior(data, max_parents=max_parents, seed=seed)
        return weighed.draw(DRAWN_DAGS if replicates is None else replicates)
    if max_parents is not None:
        raise PgmBayesError(
            "The bootstrap repeats the model's own search. Pass max_parents to learn instead."
        )
    record, runs = model.record, 200 if replicates is None else replicates
    rows = record.rows_for("The bootstrap", data)
    return comparison.bootstrap_dags(rows, record.target, record.search, record.prior, runs, seed)


def _links(nodes: list, joined: Any, compelled: Any, threshold: float) -> nx.DiGraph:
    """Return the links as a DAG to lay out. An arrow that would close a cycle becomes a line."""
    proportions = {(a, b): joined.at[a, b] for b in nodes for a in nodes}
    arrows = {arc: compelled.at[arc] for arc in proportions}
    graph = nx.empty_graph(nodes, nx.DiGraph)
    kept = [arc for arc, p in proportions.items() if p > threshold]
    for a, b in sorted(kept, key=lambda arc: (arrows[arc[::-1]] - arrows[arc]) / proportions[arc]):
        if not graph.has_edge(a, b) and not graph.has_edge(b, a):
            closes_cycle, proportion = nx.has_path(graph, b, a), proportions[a, b]
            forward = (1 + (arrows[a, b] - arrows[b, a]) / proportion) / 2
            directed = forward >= DIRECTED and not closes_cycle
            ends = (b, a) if closes_cycle else (a, b)
            color, weight = LOOKS[0 if proportion >= SURE else 1]
            graph.add_edge(*ends, color=color, weight=weight, directed=directed)
    return graph
