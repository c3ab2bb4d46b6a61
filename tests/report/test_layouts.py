from itertools import combinations

import networkx as nx
import numpy as np
import pytest

from pgmbayes.report.pictures.figures import as_path
from pgmbayes.report.pictures.graphs import layout_of


def forest(seed, nodes, reach):
    """Under the class ``"c"``. Each parent is at most ``reach`` back, so 1 gives long chains."""
    rng, dag = np.random.default_rng(seed), nx.DiGraph(("c", n) for n in range(nodes))
    for child in np.flatnonzero(rng.random(nodes - 1) < 0.93) + 1:
        dag.add_edge(max(0, child - rng.integers(1, reach + 1)), child)
    return dag


def any_dag(seed, nodes, density):
    graph = nx.gnp_random_graph(nodes, density, seed)
    dag = nx.empty_graph(nodes, nx.DiGraph)
    dag.add_edges_from(graph.edges)
    return dag


GRAPHS = {
    **{f"forest-{s}-{r}": forest(s, 45, r) for s in range(3) for r in (1, 2, 4, 30)},
    **{f"dag-{s}-{d}": any_dag(s, 22, d) for s in range(3) for d in (0.04, 0.1, 0.25)},
    "one node": nx.empty_graph(1, nx.DiGraph),
    "no arcs": nx.empty_graph(30, nx.DiGraph),
}


def laid_out(dag):
    rng = np.random.default_rng(0)
    sizes = {node: (rng.uniform(34, 140), rng.choice([22.0, 33.0, 70.0])) for node in dag}
    return layout_of(dag, sizes, "c"), sizes


def depth(box, points):
    """How far inside a box each point lies; negative outside."""
    x, y = np.atleast_2d(points).T
    return np.min([x - box.left, box.right - x, y - box.top, box.bottom - y], axis=0)


@pytest.mark.parametrize("name", GRAPHS)
def test_boxes_stand_apart_and_arcs_join_their_own_without_crossing_any(name):
    dag = GRAPHS[name]
    layout, sizes = laid_out(dag)
    assert set(layout.boxes) == set(dag)
    assert set(layout.routes) == set(dag.edges)
    assert all(
        box.width >= sizes[n][0] and box.height >= sizes[n][1] for n, box in layout.boxes.items()
    )
    for a, b in combinations(layout.boxes.values(), 2):
        assert a.right < b.left or b.right < a.left or a.bottom < b.top or b.bottom < a.top
    for (parent, child), route in layout.routes.items():
        assert depth(layout.boxes[parent], route.vertices[0]) == pytest.approx(0, abs=1e-6)
        assert depth(layout.boxes[child], route.vertices[-1]) == pytest.approx(0, abs=1e-6)
    steps = np.linspace(0, 1, 40)
    curves = [
        curve(steps)
        for route in layout.routes.values()
        for curve, _ in as_path(route).iter_bezier()
    ]
    points = np.vstack([np.empty((0, 2)), *curves])
    assert all((depth(box, points) < 1e-6).all() for box in layout.boxes.values())


def test_a_chain_of_sixty_fits_a_page():
    dag = nx.path_graph(60, nx.DiGraph)
    dag.add_edges_from(("c", n) for n in range(60))
    extent = layout_of(dag, dict.fromkeys(dag, (76, 22)), "c").extent
    assert extent.width < 760
    assert extent.height < 560
