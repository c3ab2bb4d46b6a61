"""Structure and closed-form parameters from a table in memory, beside bnlearn and pgmpy.

python -m tests.benchmarks.scale [peers] [shapes]
"""

import sys
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd

import pgmbayes as pb
from tests.benchmarks.peers import best_time, bnlearn, heading, row


def table(rows, attributes, states=4, classes=3, numbers=0, empty=0.0, seed=0):
    """A chain of attributes, each following the one before it and the class half of the time."""
    rng = np.random.default_rng(seed)
    c = rng.integers(classes, size=rows, dtype=np.int8)
    columns, codes = {"c": pd.Categorical.from_codes(c, [f"k{k}" for k in range(classes)])}, c
    for i in range(attributes):
        noise = rng.integers(states, size=rows, dtype=np.int8)
        codes = np.where(rng.random(rows, np.float32) < 0.5, (codes + c) % states, noise)
        hidden = rng.random(rows, np.float32) < empty
        if i < numbers:
            columns[f"x{i}"] = np.where(hidden, np.nan, codes + rng.normal(size=rows))
        else:
            labels = [f"s{k}" for k in range(states)]
            columns[f"x{i}"] = pd.Categorical.from_codes(np.where(hidden, -1, codes), labels)
    return pd.DataFrame(columns)


def ours(frame):
    return pb.learn(frame, "c").conjugate().mean()


def pgmpy(frame):
    from pgmpy.estimators import TreeSearch
    from pgmpy.models import DiscreteBayesianNetwork

    search = TreeSearch(frame, root_node="x0")
    dag = search.estimate(estimator_type="tan", class_node="c", show_progress=False)
    return DiscreteBayesianNetwork(dag.edges()).fit(frame)


def extra_megabytes(frame):
    tracemalloc.start()
    ours(frame)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def peers():
    heading("Rows x attributes", "pgmbayes", "bnlearn", "pgmpy", "Extra memory", "Coded table")
    for rows, attributes in [(100_000, 50), (1_000_000, 100)]:
        frame = table(rows, attributes)
        seconds = best_time(partial(ours, frame), 5)[0]
        (r,) = bnlearn(frame, 'cat(best(bn.fit(tree.bayes(data, "c"), data, method = "bayes"), 2))')
        python = best_time(partial(pgmpy, frame), 1)[0] if rows < 1e6 else None
        row(
            f"{rows:,} x {attributes}",
            f"{seconds:.3f} s",
            f"{r:.2f} s ({r / seconds:.1f}x)",
            f"{python:.0f} s ({python / seconds:.0f}x)" if python else "not run",
            f"{extra_megabytes(frame):.0f} MB",
            f"{rows * (attributes + 1) / 1e6:.0f} MB",
        )


def shapes():
    heading("Table", "Rows x attributes", "Seconds", "Nanoseconds per row and pair")
    for name, rows, attributes, options in [
        ("4 states, 3 classes", 100_000, 100, {}),
        ("4 states, 3 classes", 1_000_000, 100, {}),
        ("4 states, 3 classes", 10_000_000, 100, {}),
        ("a tenth of cells empty", 1_000_000, 100, {"empty": 0.1}),
        ("26 classes", 1_000_000, 100, {"classes": 26}),
        ("50 states", 1_000_000, 100, {"states": 50}),
        ("half of the columns numbers", 1_000_000, 100, {"numbers": 50}),
        ("the same, a tenth empty", 1_000_000, 100, {"numbers": 50, "empty": 0.1}),
        ("2,000 attributes", 100_000, 2000, {}),
    ]:
        frame = table(rows, attributes, **options)
        seconds = best_time(partial(ours, frame), 1 if options or rows * attributes > 1e8 else 3)[0]
        each = seconds * 1e9 / (rows * attributes * (attributes - 1) / 2)
        row(name, f"{rows:,} x {attributes:,}", f"{seconds:.2f}", f"{each:.2f}")


if __name__ == "__main__":
    ours(table(100_000, 50)), ours(table(100_000, 50, states=50))
    for part in sys.argv[1:] or ["peers", "shapes"]:
        {"peers": peers, "shapes": shapes}[part]()
