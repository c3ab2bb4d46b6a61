import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pgmbayes as pb
from pgmbayes.structure.local_scores import Batches
from pgmbayes.structure.pc import p_values
from tests.structure.test_any_dag import LINEAR_ARCS, linear_table


def p_value(frame, x, y, *given):
    rows = pb.fit(frame, dict.fromkeys(frame)).record.rows
    x, y, *given = map(rows.schema.positions.get, (x, y, *given))
    return p_values(Batches(rows), x, y, [tuple(given)])[0]


def mixed_table(seed, rows):
    rng = np.random.default_rng(seed)
    a, b = rng.random((2, rows)) < 0.5
    c = rng.random(rows) < 0.1 + 0.4 * a + 0.4 * b
    d = rng.normal(size=rows)
    e = 1.5 * c + d + rng.normal(size=rows)
    return pd.DataFrame({"f": e + rng.normal(size=rows), "e": e, "d": d, "c": c, "b": b, "a": a})


def test_discrete_pairs_get_the_g_test():
    frame = mixed_table(0, 200)
    tables = [pd.crosstab(part["a"], part["b"]) for _, part in frame.groupby("c")]
    g = sum(stats.chi2_contingency(t, False, "log-likelihood").statistic for t in tables)
    assert p_value(frame, "a", "b", "c") == pytest.approx(stats.chi2.sf(g, 2))


def sparse_table(seed, rows, strength):
    """Skewed states that share a cause, beside two other columns that thin their table out."""
    rng = np.random.default_rng(seed)
    z, u, v = rng.integers(6, size=(3, rows))
    x = np.minimum(rng.poisson(0.3 + z / 4), 6)
    y = np.minimum(rng.poisson(0.3 + z / 4 + strength * x), 6)
    return pd.DataFrame({"x": x, "y": y, "z": z, "u": u, "v": v}).astype("category")


@pytest.mark.parametrize("given", ["z", "zu", "zuv"])
def test_sparse_tables_keep_the_level_and_find_a_strong_link(given):
    rows = pb.fit(sparse_table(0, 200 * 1000, 0), dict.fromkeys("xyzuv")).record.rows
    x, y, *others = map(rows.schema.positions.get, "xy" + given)
    samples = (Batches(rows.take(slice(i, None, 200))) for i in range(200))
    found = np.array([p_values(sample, x, y, [tuple(others)])[0] for sample in samples])
    assert (found < 0.05).mean() < 0.08
    assert 0.35 < (found < 0.5).mean() < 0.65
    assert p_value(sparse_table(1, 1000, 1), "x", "y", *given) < 0.05


def test_numbers_get_the_test_of_partial_correlation():
    frame = mixed_table(0, 60)
    x, y = (frame[n] - np.polyval(np.polyfit(frame["e"], frame[n], 1), frame["e"]) for n in "df")
    r = np.corrcoef(x, y)[0, 1]
    expected = 2 * stats.t.sf(abs(r) * np.sqrt(57 / (1 - r**2)), 57)
    assert p_value(frame, "d", "f", "e") == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("question", [("a", "f", "c", "b", "d"), ("d", "f", "e", "a", "c")])
def test_mixed_tests_keep_their_level_in_small_cells(question):
    frame = mixed_table(1, 300 * 50)
    rows = pb.fit(frame, dict.fromkeys(frame)).record.rows
    x, y, *given = map(rows.schema.positions.get, question)
    samples = (Batches(rows.take(slice(i, None, 300))) for i in range(300))
    found = [p_values(sample, x, y, [tuple(given)])[0] for sample in samples]
    assert stats.kstest(found, "uniform").pvalue > 0.01


@pytest.mark.parametrize(
    ("frame", "truth"),
    [
        (linear_table(0), LINEAR_ARCS),
        (mixed_table(0, 2000)[["c", "b", "a"]], "[c|a:b]"),
        (mixed_table(0, 2000), "[c|a:b][e|c:d][f|e]"),
    ],
)
def test_pc_finds_the_true_class(frame, truth):
    model = pb.learn(frame, method="pc", significance=0.01)
    assert pb.compare_structures(model, truth).distance == 0


def test_a_hub_keeps_its_weak_children_and_is_no_collider_of_them(monkeypatch):
    rng = np.random.default_rng(0)
    hub = rng.integers(8, size=600)
    children = {
        i: np.where(rng.random(600) < 0.25, hub, rng.integers(8, size=600)) for i in range(12)
    }
    frame, sizes = pd.DataFrame({"hub": hub, **children}).astype("category"), set()

    def counted(batches, x, y, given):
        sizes.add(len(given[0]))
        return p_values(batches, x, y, given)

    monkeypatch.setattr("pgmbayes.structure.pc.p_values", counted)
    dag = pb.learn(frame, method="pc", significance=0.001).dag
    assert dag.degree("hub") == dag.size() == 12
    assert dag.in_degree("hub") <= 1
    assert max(sizes) == 1


def test_a_class_that_many_columns_depend_on_keeps_its_links_and_a_small_table(shared_table):
    frame, target = shared_table("splice")
    dag = pb.learn(frame.iloc[::3], method="pc").dag
    assert dag.degree(target) > 10
    assert max(degree for _, degree in dag.in_degree) < 7


def test_pc_keeps_to_its_constraints():
    dag = pb.learn(
        linear_table(0),
        method="pc",
        require=[("e", "a")],
        forbid=[("c", "d"), ("d", "c")],
        root="b",
    ).dag
    assert dag.has_edge("e", "a")
    assert not dag.to_undirected().has_edge("c", "d")
    assert dag.in_degree("b") == 0


def test_the_significance_is_used_and_checked():
    frame = linear_table(0, rows=100)
    few, many = (pb.learn(frame, method="pc", significance=s).dag.size() for s in (1e-30, 0.9))
    assert few < many
    with pytest.raises(pb.PgmBayesError, match="significance is an option of method='pc'"):
        pb.learn(frame, method="exact", significance=0.1)


@pytest.mark.parametrize("discrete", [False, True])
def test_copies_of_a_column_hide_neither_each_other_nor_its_links(discrete):
    rng = np.random.default_rng(0)
    x = rng.normal(size=400)
    frame = pd.DataFrame({"a": x, "y": x + rng.normal(size=400)})
    frame = (frame > 0).astype(int) if discrete else frame
    frame = frame.assign(b=-2 * frame["a"], c=3 * frame["a"])
    with pytest.warns(pb.PgmBayesWarning, match="say the same thing: 'a' and 'b'; 'a' and 'c'"):
        dag = pb.learn(frame, method="pc").dag
    assert sorted("".join(sorted(arc)) for arc in dag.edges) == ["ab", "ac", "ay"]
    with pytest.warns(pb.PgmBayesWarning, match="say the same thing"):
        dag = pb.learn(frame[["a", "b", "y"]], method="pc", root="b").dag
    assert set(dag.edges) == {("b", "a"), ("b", "y")}
