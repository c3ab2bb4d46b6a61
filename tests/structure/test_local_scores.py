from itertools import combinations

import networkx as nx
import numpy as np
import pytest

import pgmbayes as pb
from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.statistics.sufficient import summarise
from pgmbayes.structure.local_scores import REFUSED, LocalScores, prepared
from pgmbayes.structure.scores import gain
from pgmbayes.structure.search import Search
from tests.tables import generated


def one_at_a_time(scores, parent_set):
    alone = ParentSet(parent_set.node)
    smaller = alone if scores.score == "bayes" else parent_set.baseline(scores.target)
    return sum(
        gain(scores.score, scores.prior, scores.target, summarise(scores.rows, more), more, fewer)
        for more, fewer in [(parent_set, smaller), (smaller, alone)]
    )


@pytest.mark.parametrize(
    ("score", "prior", "empty", "target"),
    [
        ("mdl", pb.Prior(), 0, None),
        ("mdl", pb.Prior(), 0.05, "c"),
        ("aic", pb.Prior(), 0.05, None),
        ("bayes", pb.Prior(alpha=0.3), 0, "c"),
        (
            "bayes",
            pb.Prior(equivalent_sample_size=4, continuous=pb.NormalInverseGamma(0.5, 2, 3, 1)),
            0.05,
            None,
        ),
    ],
)
def test_scores_in_batches_equal_scores_one_at_a_time(score, prior, empty, target):
    frame = generated(1, (4, 0, 3, 0, 5, 0), rows=90, empty=empty)
    frame["weight"] = np.random.default_rng(0).integers(1, 4, len(frame))
    rows = pb.learn(frame, "c", method="naive", weights="weight").record.rows.with_class("c")
    scores, variables = LocalScores(rows, score, prior, target), rows.schema.variables
    for child, node in enumerate(variables):
        pool = variables if node in rows.schema.continuous else rows.schema.discrete
        others = [variables.index(v) for v in pool if v != node]
        sets = [own for size in range(len(others) + 1) for own in combinations(others, size)]
        found = scores.of(child, sets)
        expected = np.array([one_at_a_time(scores, scores.parent_set(child, s)) for s in sets])
        scored = found > REFUSED
        assert scored.mean() > 0.9
        np.testing.assert_allclose(found[scored], expected[scored], rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize(("score", "empty"), [("mdl", 0), ("bayes", 0), ("aic", 0.05)])
def test_a_climb_that_tests_parents_first_ends_where_no_fit_improves_it(score, empty):
    frame = generated(2, (4, 0, 3, 0, 2, 0), rows=300, empty=empty)
    model = pb.learn(frame, method="hill-climb", families="auto", score=score)
    scores, _ = prepared(
        model.record.rows, None, Search("hill-climb", score, families="auto"), pb.Prior()
    )
    places, dag = scores.rows.schema.positions, model.dag
    assert dag.number_of_edges() > 2
    for child in dag:
        own = {places[parent] for parent in dag.pred[child]}
        others = [places[n] for n in dag if not nx.has_path(dag, child, n)]
        present, *near = scores.of(places[child], [tuple(own), *(tuple(own ^ {p}) for p in others)])
        assert max(near, default=present) < present + 0.05
