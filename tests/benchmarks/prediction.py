"""``predict_proba`` beside bnlearn's ``predict``, and what empty cells add to it.

Run as ``python -m tests.benchmarks.prediction``, with ``Rscript`` and bnlearn on the PATH.
"""

from functools import partial

import numpy as np
import pandas as pd

import pgmbayes as pb
from tests.benchmarks.peers import best_time, bnlearn, heading, row

TABLES = {
    "100,000 x 50": (100_000, [4] * 50, 3),
    "1,000,000 x 100": (1_000_000, [4] * 100, 3),
    "10,000 x 2,000": (10_000, [4] * 2000, 3),
    "100,000 x 50, 26 classes": (100_000, [4] * 50, 26),
    "100,000 x 50, 50 states": (100_000, [50] * 50, 3),
    "100,000 x 50, half continuous": (100_000, [4] * 25 + [0] * 25, 3),
    "100,000 x 50, continuous": (100_000, [0] * 50, 3),
    "10,000 x 2,000, continuous": (10_000, [0] * 2000, 3),
    "10,000 x 50, continuous, fitted to 3,000 rows": (10_000, [0] * 50, 3, 3000),
    "10,000 x 50, continuous, fitted to 300 rows": (10_000, [0] * 50, 3, 300),
}
"""Rows, each attribute's states, classes and, if they are fewer, the training rows."""


def tree_network(sizes, classes, rng):
    """A class and a random tree of attributes with so many states each; 0 is continuous."""
    states, parents = {"c": range(classes)}, {}
    tables = {"c": np.full(classes, 1 / classes)}
    for i, size in enumerate(sizes):
        name, above = f"x{i}", rng.integers(i, size=min(i, 1))
        parents[name] = ["c", *(f"x{j}" for j in above)]
        shape = (classes, *(sizes[j] for j in above if sizes[j]))
        if size:
            states[name], tables[name] = range(size), rng.dirichlet(np.ones(size), shape)
        else:
            width = 2 + len(above) - len(shape)
            tables[name] = pb.LinearGaussian(rng.uniform(-1, 1, (*shape, width)), 1.0)
    return pb.Network.from_tables(states, parents, tables)


def with_empty_cells(frame, rng):
    return pd.DataFrame({name: frame[name].mask(rng.random(len(frame)) < 0.1) for name in frame})


def bnlearn_seconds(frame):
    """Its own TAN, learned on some of the rows: the time does not depend on which tree it is."""
    return bnlearn(
        frame,
        """
        some <- data[1:5000, ]
        fitted <- bn.fit(tree.bayes(some, "c"), some, method = "bayes")
        cat(best(predict(fitted, data, prob = TRUE)))
        """,
    )[0]


def main():
    heading("Rows x attributes", "Complete, ms", "bnlearn, ms", "A tenth empty, ms", "Ratio")
    for label, (rows, sizes, classes, *fewer) in TABLES.items():
        rng = np.random.default_rng(0)
        network = tree_network(sizes, classes, rng)
        frame = network.simulate(rows, seed=0)
        posterior = pb.fit(frame[: min([rows, *fewer])], network.dag, target="c").conjugate()
        complete = best_time(partial(posterior.predict_proba, frame))[0]
        gapped = best_time(partial(posterior.predict_proba, with_empty_cells(frame, rng)), 2)[0]
        theirs = f"{1000 * bnlearn_seconds(frame):,.0f}" if all(sizes) and len(sizes) <= 100 else ""
        times = f"{1000 * complete:,.0f}", theirs, f"{1000 * gapped:,.0f}"
        row(label, *times, f"{gapped / complete:.1f}")


if __name__ == "__main__":
    main()
