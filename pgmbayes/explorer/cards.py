"""The page's card for each variable, decision and utility: what it shows, and where it stands.

Positions and the routes of arcs are in pixels. The overview has a card for each finding.
"""

import itertools
import math
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from pgmbayes.data.rounding import round_range
from pgmbayes.data.schema import Array, Continuous, Label, Variable
from pgmbayes.data.transforms import normal_rule
from pgmbayes.decisions.strategy import Problem
from pgmbayes.explorer.forms import Json, finite
from pgmbayes.explorer.formulas import recorded
from pgmbayes.inference.engines.importance import has_long_tail
from pgmbayes.inference.estimate import Estimate
from pgmbayes.inference.events import Range
from pgmbayes.inference.evidence import Evidence
from pgmbayes.inference.survival import end_of
from pgmbayes.network import Network
from pgmbayes.posterior.posterior import Posterior
from pgmbayes.report.findings import Finding, associations, findings, subject
from pgmbayes.report.pictures.chart import bulk_edges, round_edges
from pgmbayes.report.pictures.graphs import add_diagram, layout_of, notable_arcs
from pgmbayes.report.pictures.sheet import Box, Layout, Route, Sizes
from pgmbayes.report.words import plain_name

BINS, TAIL = 48, 0.004

WIDTH, TITLE, TITLE_LINE, ROW, NUMBER, FOOT = 212, 28, 15, 20, 112, 6
"""The sizes that ``templates/explorer.css`` gives to the parts of a card."""

LETTERS, MOST_ROWS = 26, 10.5
"""A longer title takes two lines, and a card with more states scrolls."""

GAP, MARGIN, SCREEN = 26, 16, 1.7
STRETCHES = np.geomspace(0.8, 6, 14)
MOST_ROUTED = 450
"""More arcs than this are drawn straight, since routing them between the cards takes too long."""


def _distinct_texts(labels: Any) -> list[str]:
    """Return labels as text. Those that would read alike, as 1 and "1" do, keep their quotes."""
    texts = [str(label) for label in labels]
    return texts if len(set(texts)) == len(texts) else [repr(label) for label in labels]


def describe_cards(network: Network, sample: pd.DataFrame) -> Json:
    """Describe the variables, the utilities, and the decisions in the order of their making."""
    schema, diagram = network.schema, network.diagram
    labels, places = [*schema, *diagram.utilities], schema.positions
    names = dict(zip(labels, _distinct_texts(labels), strict=True))
    recalled = Problem(network._source, diagram, Evidence()).known if diagram.decisions else {}

    def named(name: Label) -> Json:
        plain, about = plain_name(schema, name), diagram.descriptions.get(name, "")
        title = diagram.titles.get(name) or (names[name] if plain == str(name) else plain)
        return {"name": names[name], "title": title, "description": about}

    variables = [
        named(name) | _values(own, sample.iloc[:, places[name]]) | {"decision": name in recalled}
        for name, own in schema.items()
    ]
    utilities = [
        named(name) | {"parents": [places[p] for p in own.parents], "table": finite(own.table)}
        for name, own in diagram.utilities.items()
    ]
    decisions = [
        {"index": places[name], "recalled": [places[other] for other in known]}
        for name, known in recalled.items()
    ]
    return {"variables": variables, "utilities": utilities, "decisions": decisions}


def describe_overview(source: Network | Posterior, prob: float) -> Json:
    """Describe the report's findings, if the model has a target or is an analysis."""
    if isinstance(source, Network):
        return {"subject": None, "drivers": []}
    diagram, target = source.record.diagram, subject(source)
    wanted = source is source._fitted and (target is not None or not diagram.causal)
    found = findings(source, prob) if wanted and not diagram.utilities else ()
    drivers = [_driver(source, one) for one in found]
    return {"subject": source.schema.positions.get(target), "drivers": drivers}


def _driver(posterior: Posterior, finding: Finding) -> Json:
    """Describe a finding's groups, and the report's own figures for them and for all cases."""
    schema, name = posterior.schema, finding.variable

    def group(event: Any) -> Json:
        if isinstance(event, Range):
            ends = {key: x for key in ("low", "high") if math.isfinite(x := getattr(event, key))}
            label = associations(posterior).group_name(name, event)
            return {"label": label, "finding": {"range": ends | {"lowOpen": True}}}
        states: Any = getattr(schema[name], "states", ())
        code = states.index(event)
        return {"label": _distinct_texts(states)[code], "finding": {"states": [code]}}

    def figures(own: Estimate) -> Json:
        return {"value": own.mean, "lower": own.lower, "upper": own.upper, "error": own.mcse}

    pairs = zip(finding.events, finding.estimates, strict=True)
    return {
        "variable": schema.positions[name],
        "outcome": schema.positions[finding.outcome],
        "state": None if finding.state is None else str(finding.state),
        "choices": list(map(group, finding.choices)),
        "compared": [group(event) | figures(own) for event, own in pairs][::-1],
        "overall": finding.overall and figures(finding.overall),
    }


def _values(variable: Variable, sample: pd.Series) -> Json:
    """Return a variable's states, and a number's axis and the formulas of its scale."""
    if isinstance(variable, Continuous):
        own = _scale(variable) | _axis(sample, end_of(variable))
        return own | {"range": _range(variable.range, sample)}
    states: Json = {"states": _distinct_texts(variable.states)}
    if (groups := variable.groups) is None:
        return states
    formulas: dict[str, Callable[[Any], Any]] = {
        "allows": groups.allows,
        "upTo": groups.cdf,
        "below": partial(groups.cdf, included=False),
        "quantile": partial(groups.quantile, np.arange(len(variable))[:, None]),
    }
    own = {"cuts": variable.cuts, "groups": groups.means, "range": _range(groups.range, sample)}
    return states | own | _axis(sample) | {name: recorded(f) for name, f in formulas.items()}


def _scale(variable: Continuous) -> Json:
    """Return the ways between the reader's units and standard units."""
    formulas: dict[str, Callable[[Any], Any]] = {
        "allows": lambda x: np.isfinite(variable.encode(x)),
        "encode": variable.encode,
        "decode": variable.decode,
        "upTo": variable.boundary,
        "below": partial(variable.boundary, included=False),
        "forMean": lambda z: np.minimum(variable.for_mean(z), end_of(variable)),
        "unrounded": lambda z: np.minimum(variable.for_mean(z, rounded=False), end_of(variable)),
    }
    own = {name: recorded(formula) for name, formula in formulas.items()}
    return own if variable.affine else own | {"hermite": normal_rule()}


def _range(seen: tuple[float, float] | None, sample: pd.Series) -> tuple[float, float] | None:
    """Return round bounds on the bulk of the rows, which show neither an extreme nor an outlier."""
    return seen and round_range(*np.clip([sample.min(), sample.max()], *seen).tolist())


def _axis(sample: pd.Series, last: float = math.inf) -> Json:
    """Return the edges of a number's histogram. That of a duration covers its follow-up."""
    if math.isfinite(last):
        return {"edges": (edges := round_edges(0, last, BINS))[edges < last], "last": last}
    values: Array = sample[np.isfinite(sample)].to_numpy(float)
    whole = np.ptp(values) > 0.5 and np.abs(values - values.round()).max() < 1e-6
    edges = bulk_edges(values.round() if whole else values, BINS, TAIL)
    return {"edges": edges, "whole": whole, "longTail": has_long_tail(values)}


def arrange_cards(source: Network | Posterior, cards: list[Json]) -> Json:
    """Lay out the variables and then the utilities, where their file put them if it did."""
    diagram = (source if isinstance(source, Network) else source.record).diagram
    dag = notable_arcs(source, source.schema)
    add_diagram(dag, diagram)
    names = [*source.schema, *diagram.utilities]
    dag.add_nodes_from(names)
    sizes = {name: (WIDTH, _height(card)) for name, card in zip(names, cards, strict=True)}
    boxes = _stretched(diagram.positions, sizes)
    if boxes is None and dag.number_of_edges() <= MOST_ROUTED:
        layout = layout_of(dag, sizes, getattr(source, "target", None), SCREEN)
    else:
        boxes = boxes or _in_rows(dag, sizes)
        layout = Layout(boxes, {(a, b): _straight(boxes[a], boxes[b]) for a, b in dag.edges})
    left, top, width, height = layout.extent
    corner, places = np.array([left, top]) - MARGIN, {name: i for i, name in enumerate(names)}
    return {
        "size": [round(width + 2 * MARGIN), round(height + 2 * MARGIN)],
        "boxes": [
            [*map(round, layout.boxes[name] - np.r_[corner, 0, 0]), _title_lines(card)]
            for name, card in zip(names, cards, strict=True)
        ],
        "arcs": [
            {"parent": places[a], "child": places[b], "path": route.svg(corner)}
            for (a, b), route in layout.routes.items()
        ],
        "hiddenArcs": sum(not dag.has_edge(*arc) for arc in source.dag.edges),
    }


def _title_lines(card: Json) -> int:
    return 1 + (len(card["title"].encode()) + sum(map(str.isupper, card["title"])) / 3 > LETTERS)


def _height(card: Json) -> float:
    body = NUMBER if "edges" in card else ROW * min(len(card.get("states", "u")), MOST_ROWS)
    return TITLE + TITLE_LINE * (_title_lines(card) - 1) + body + FOOT


def _stretched(positions: Mapping, sizes: Sizes) -> dict[Hashable, Box] | None:
    """Enlarge an editor's drawing for the cards, so that it stays small and few cards must move."""
    if not sizes.keys() <= positions.keys() or len(set(map(tuple, positions.values()))) < 2:
        return None
    points, heights = np.array([positions[n] for n in sizes]), np.array([*sizes.values()])[:, 1]
    options = []
    for stretch in itertools.product(STRETCHES, STRETCHES):
        centres = _pushed_apart(points * stretch, heights)
        moved = np.sqrt(np.mean((centres - points * stretch) ** 2))
        area = np.prod(np.ptp(centres, axis=0) + WIDTH)
        options.append((area * (1 + moved / ROW), centres))
    pairs = zip(sizes.items(), min(options, key=lambda option: option[0])[1], strict=True)
    return {name: Box(x - w / 2, y - h / 2, w, h) for (name, (w, h)), (x, y) in pairs}


def _pushed_apart(centres: Array, heights: Array) -> Array:
    """Move each card down, from the top one on, until it is clear of those above it."""
    bottoms = np.full(len(centres), -np.inf)
    for card in np.argsort(centres[:, 1], kind="stable"):
        above = bottoms[np.abs(centres[:, 0] - centres[card, 0]) < WIDTH + GAP].max()
        centres[card, 1] = max(centres[card, 1], above + GAP + heights[card] / 2)
        bottoms[card] = centres[card, 1] + heights[card] / 2
    return centres


def _in_rows(dag: nx.DiGraph, sizes: Sizes) -> dict[Hashable, Box]:
    """Put the generations in rows, parents first, with each node near its parents."""
    columns, boxes, top = math.ceil(math.sqrt(len(dag))), dict[Hashable, Box](), 0.0
    for nodes in nx.topological_generations(dag):
        nodes.sort(key=lambda n: np.mean([boxes[parent].left for parent in dag.pred[n]] or [0]))
        count = math.ceil(len(nodes) / columns)
        for row in (nodes[start::count] for start in range(count)):
            for place, name in enumerate(row):
                boxes[name] = Box((place - len(row) / 2) * (WIDTH + GAP), top, *sizes[name])
            top += max(sizes[name][1] for name in row) + 2 * GAP
    return boxes


def _straight(start: Box, end: Box) -> Route:
    halves = np.array([start[2:], end[2:]]) / 2
    centres = np.array([start[:2], end[:2]]) + halves
    step = centres[1] - centres[0]
    inside = (halves / np.maximum(np.abs(step), 1e-9)).min(axis=1)
    return Route(centres + np.outer(inside * [1, -1], step))
