"""Where the nodes of a graph stand, and the routes of its arcs.

A forest goes on a grid: trees grow sideways, and a long branch winds back and forth. A class that
is a parent of every node stands at the left, and its arcs share a rail above each row, so that they
cross no box. Any other DAG goes in layers, by Sugiyama's method: every arc points one way and
passes between the boxes.
"""

import math
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from itertools import accumulate, combinations, count, pairwise
from operator import add
from typing import TypeAlias

import networkx as nx
import numpy as np

from pgmbayes.data.schema import Array
from pgmbayes.report.pictures.sheet import Box, Layout, Point, Route, Sizes, elbows

Cells: TypeAlias = dict[Hashable, tuple[int, int]]
"""Each node's row and column."""

GRID_WIDTH = 500.0
GUTTER, GAP, RAIL = 32.0, 24.0, 13.0
"""The space between columns and between rows, and how far above a row its rail runs."""

Layers: TypeAlias = list[list[Hashable]]

SWEEPS, PAGE = 12, 1.1
BESIDE, LANE, BETWEEN, STRAIGHT = 14.0, 7.0, 36.0, 9.0
"""Space beside a box and beside a passing arc, between layers, and for an arrow's head."""


def grid_layout(
    forest: nx.DiGraph, sizes: Sizes, hub: Hashable | None = None, gutter: float = GUTTER
) -> Layout:
    """Lay out a forest. ``hub`` is the class, which ``sizes`` has and ``forest`` lacks."""
    pitch = sum(sizes[node][0] for node in forest) / len(forest) + gutter
    area = sum(pitch * (sizes[node][1] + GAP) for node in forest)
    columns = max(3, int(max(GRID_WIDTH, math.sqrt(1.4 * area)) // pitch))
    boxes = _boxes(_packed(forest, columns), sizes, gutter, GAP if hub is not None else 0.7 * GAP)
    port = min(16.0, *(sizes[node][1] / 2 for node in forest))
    routes = {(a, b): _branch(boxes[a], boxes[b], port) for a, b in forest.edges}
    if hub is None:
        return Layout(boxes, routes)
    (across, height), last = sizes[hub], max(box.top for box in boxes.values())
    level = min(last / 2, 130.0) - RAIL
    nearest = min((box.top - RAIL for box in boxes.values()), key=lambda y: abs(y - level))
    level = nearest if abs(nearest - level) < 14 else level
    for node, box in boxes.items():
        x, y = box.left + box.width / 2, box.top - RAIL
        corners = [(-gutter, level), (-gutter / 2, level), (-gutter / 2, y), (x, y), (x, box.top)]
        routes[hub, node] = elbows(corners, 5)
    return Layout({hub: Box(-gutter - across, level - height / 2, across, height), **boxes}, routes)


def _packed(forest: nx.DiGraph, columns: int) -> Cells:
    """Each tree in the first place that has room for it, the largest first."""
    depths: dict[Hashable, int] = {}
    for node in reversed(list(nx.topological_sort(forest))):
        depths[node] = 1 + max((depths[child] for child in forest[node]), default=0)
    trees = [_tree(forest, n, depths, columns) for n in forest if not forest.in_degree(n)]
    columns = max(columns, *(column + 1 for tree in trees for _, column in tree.values()))
    cells: Cells = {}
    taken: set[tuple[int, int]] = set()
    for tree in sorted(trees, key=len, reverse=True):
        covered = _covered(forest, tree)
        spare = columns - max(column for _, column in covered)
        for down, right in (divmod(place, spare) for place in count()):
            moved = {(row + down, column + right) for row, column in covered}
            if not moved & taken:
                break
        taken |= moved
        cells |= {node: (row + down, column + right) for node, (row, column) in tree.items()}
    return cells


def _tree(forest: nx.DiGraph, root: Hashable, depths: dict[Hashable, int], columns: int) -> Cells:
    """Children go shallowest first. Only the trunk, which then has nothing below it, may turn."""
    cells: Cells = {}
    waiting, last = [(root, 0, 1, True, False)], 0
    while waiting:
        node, column, step, trunk, below = waiting.pop()
        last += below
        cells[node] = (last, column)
        children = sorted(forest[node], key=depths.__getitem__)
        for place, child in reversed(list(enumerate(children))):
            onward = trunk and place == len(children) - 1
            side = sorted(depths[n] for n in forest[child])[:-1]
            blocked = not 0 <= column + step * (1 + max(side, default=0)) < columns
            if onward and blocked and (step > 0) == (column >= columns / 2):
                waiting.append((child, column, -step, True, True))
            else:
                waiting.append((child, column + step, step, onward, place > 0))
    first = min(column for _, column in cells.values())
    return {node: (row, column - first) for node, (row, column) in cells.items()}


def _covered(forest: nx.DiGraph, tree: Cells) -> set[tuple[int, int]]:
    """The cells of the nodes, and those that their arcs pass."""
    return set(tree.values()) | {
        (row, tree[end][1])
        for parent in tree
        for child in forest[parent]
        for row in range(tree[parent][0], tree[child][0] + 1)
        for end in (parent, child)
    }


def _boxes(cells: Cells, sizes: Sizes, gutter: float, gap: float) -> dict[Hashable, Box]:
    heights, widths = ([0.0] * (1 + max(cell[i] for cell in cells.values())) for i in (0, 1))
    for node, (row, column) in cells.items():
        widths[column] = max(widths[column], sizes[node][0])
        heights[row] = max(heights[row], sizes[node][1])
    lefts = list(accumulate((across + gutter for across in widths), initial=0.0))
    tops = list(accumulate((height + gap for height in heights), initial=0.0))
    return {n: Box(lefts[c], tops[r], widths[c], sizes[n][1]) for n, (r, c) in cells.items()}


def _branch(parent: Box, child: Box, port: float) -> Route:
    if parent.left == child.left:
        # Off the middle, which is where the arc from the class comes in.
        x = parent.left + parent.width * 0.8
        return elbows([(x, parent.bottom), (x, child.top)])
    start, end = (parent.right, child.left)
    if child.left < parent.left:
        start, end = parent.left, child.right
    bend, first, second = start + (end - start) * 0.36, parent.top + port, child.top + port
    return elbows([(start, first), (bend, first), (bend, second), (end, second)])


@dataclass(frozen=True)
class Passing:
    """The place of a long arc in a layer that it only passes through."""

    arc: tuple[Hashable, Hashable]
    layer: int


def layered_layout(dag: nx.DiGraph, sizes: Sizes, shape: float = PAGE) -> Layout:
    """Downward or to the right, whichever fits better in a frame of this width over height."""
    levels = _levels(dag)
    chains = {
        (a, b): [a, *(Passing((a, b), n) for n in range(levels[a] + 1, levels[b])), b]
        for a, b in dag.edges
    }
    steps = nx.DiGraph()
    steps.add_nodes_from(dag)
    steps.add_edges_from(step for chain in chains.values() for step in pairwise(chain))
    layers: Layers = [[] for _ in range(max(levels.values()) + 1)]
    for node in nx.dfs_preorder_nodes(steps):
        layers[node.layer if isinstance(node, Passing) else levels[node]].append(node)
    layers = _untangled(steps, layers)
    downward = _placed(steps, layers, chains, sizes)
    turned = _placed(steps, layers, chains, {node: (h, w) for node, (w, h) in sizes.items()})
    sideways = Layout(
        {node: Box(b.top, b.left, b.height, b.width) for node, b in turned.boxes.items()},
        {arc: Route(np.fliplr(path.vertices), path.steps) for arc, path in turned.routes.items()},
    )
    return min(downward, sideways, key=lambda one: max(one.extent.width, shape * one.extent.height))


def _levels(dag: nx.DiGraph) -> dict[Hashable, int]:
    """The layers that make the arcs shortest in total, from the dual problem, which is a flow."""
    flow = nx.DiGraph()
    flow.add_nodes_from((n, {"demand": dag.in_degree(n) - dag.out_degree(n)}) for n in dag)
    flow.add_edges_from(dag.edges, weight=-1)
    used = nx.min_cost_flow(flow)
    flow.add_edges_from(((b, a) for a, b in dag.edges if used[a][b]), weight=1)
    flow.add_edges_from(((dag, node) for node in dag), weight=0)  # The graph stands for a root.
    distances = nx.single_source_bellman_ford_path_length(flow, dag)
    levels = {node: -distances[node] for node in dag}
    crowds = Counter(level for node, level in levels.items() if dag.degree(node))
    for node in nx.isolates(dag):
        levels[node] = min(crowds, key=crowds.__getitem__, default=0)
        crowds[levels[node]] += 1
    return levels


def _untangled(steps: nx.DiGraph, layers: Layers) -> Layers:
    """The order with the fewest crossings among sweeps that sort by the neighbours' mean place."""
    places = {node: (n + 0.5) / len(layer) for layer in layers for n, node in enumerate(layer)}
    tried = []
    for sweep in range(SWEEPS):
        near = steps.succ if sweep % 2 else steps.pred
        for layer in reversed(layers) if sweep % 2 else layers:
            pulls = {n: [places[other] for other in near[n]] or [places[n]] for n in layer}
            layer.sort(key=lambda node: sum(pulls[node]) / len(pulls[node]))
            places |= {node: (n + 0.5) / len(layer) for n, node in enumerate(layer)}
        arcs = [[(places[a], places[b]) for a in layer for b in steps[a]] for layer in layers]
        pairs = (pair for some in arcs for pair in combinations(some, 2))
        crossings = sum(a < c and b > d for (a, b), (c, d) in pairs)
        tried.append((crossings, [list(layer) for layer in layers]))
    return min(tried, key=lambda attempt: attempt[0])[1]


def _centres(steps: nx.DiGraph, layers: Layers, sizes: Sizes) -> dict[Hashable, float]:
    """Each node as near its neighbours as its layer's order and spacing allow."""
    spans = {n: sizes[n][0] + BESIDE if n in sizes else LANE for n in steps}
    packed = [np.cumsum([spans[n] for n in one]) - [spans[n] / 2 for n in one] for one in layers]
    centres = {
        node: float(x)
        for layer, least in zip(layers, packed, strict=True)
        for node, x in zip(layer, least - least.mean(), strict=True)
    }
    # Two places of one long arc pull hardest on each other, which keeps it straight.
    near = {n: list(nx.all_neighbors(steps, n)) for n in steps}
    for node in set(steps).difference(sizes):
        near[node] += 5 * [other for other in near[node] if other not in sizes]
    for sweep in range(3 * SWEEPS):
        for layer, least in list(zip(layers, packed, strict=True))[:: -1 if sweep % 2 else 1]:
            wanted = [sum(centres[m] for m in near[n]) / max(len(near[n]), 1) for n in layer]
            weights = [len(near[node]) + 0.01 for node in layer]
            centres |= zip(layer, least + _isotonic(wanted - least, weights), strict=True)
    return centres


def _isotonic(values: Array, weights: list[float]) -> list[float]:
    """Pool adjacent violators. SciPy's would cost a small report a fifth of its time to import."""
    pools: list[tuple[float, float, int]] = []
    for value, weight in zip(values.tolist(), weights, strict=True):
        total, mass, size = value * weight, weight, 1
        while pools and pools[-1][0] / pools[-1][1] > total / mass:
            total, mass, size = map(add, pools.pop(), (total, mass, size))
        pools.append((total, mass, size))
    return [total / mass for total, mass, size in pools for _ in range(size)]


def _placed(steps: nx.DiGraph, layers: Layers, chains: dict, sizes: Sizes) -> Layout:
    centres = _centres(steps, layers, sizes)
    heights = [max(sizes[node][1] for node in layer if node in sizes) for layer in layers]
    leaps = [[abs(centres[a] - centres[b]) for a in layer for b in steps[a]] for layer in layers]
    gaps = [BETWEEN + 0.15 * max(leap, default=0) for leap in leaps]
    tops = accumulate(np.add(heights, gaps), initial=0.0)
    bands: dict[Hashable, Point] = {}
    boxes: dict[Hashable, Box] = {}
    for layer, top, height in zip(layers, tops, heights, strict=False):
        bands |= dict.fromkeys(layer, (top, top + height))
        for node in filter(sizes.__contains__, layer):
            across, own = sizes[node]
            boxes[node] = Box(centres[node] - across / 2, top + (height - own) / 2, across, own)

    def port(node: Hashable, other: Hashable, side: dict) -> float:
        """Arcs meet a box side by side, in the order in which they come."""
        if node not in boxes:
            return centres[node]
        order = sorted(side[node], key=centres.__getitem__)
        pitch = min(10.0, 0.8 * boxes[node].width / len(order))
        return centres[node] + pitch * (order.index(other) - (len(order) - 1) / 2)

    routes = {}
    for (parent, child), chain in chains.items():
        points = [(port(parent, chain[1], steps.succ), boxes[parent].bottom)]
        for a, b in pairwise(chain):
            x0, x1 = port(a, b, steps.succ), port(b, a, steps.pred)
            y0, y1 = bands[a][1], bands[b][0] - STRAIGHT * (b in boxes)
            points += [(x0, y0), (x0, (y0 + y1) / 2), (x1, (y0 + y1) / 2), (x1, y1)]
        points.append((x1, boxes[child].top))
        routes[parent, child] = Route(points, f"M{'LC' * (len(chain) - 1)}L")
    return Layout(boxes, routes)
