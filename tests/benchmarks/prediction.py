"""``predict_proba`` beside bnlearn's ``predict``, and what empty cells add to it.

Run as ``python -m tests.benchmarks.prediction [WORD ...]``, for the cases with one of those words.
bnlearn is timed if ``Rscript`` is on the PATH.
"""

import shutil
import sys
from functools import partial

import numpy as np
import pandas as pd

import pgmbayes as pb
from tests.benchmarks.peers import bnlearn, heading, public_data, row
from tests.benchmarks.timing import own_time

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

REAL = {
    "vehicle, ABN": ("tables/vehicle.csv", "Class", pb.learn),
    "wine, ABN": ("tables/wine.csv", "class", pb.learn),
    "gapminder, ABN": ("studies/gapminder.csv.gz", "continent", pb.learn),
    "letter, ABN": ("tables/letter.csv", "class", pb.learn),
    "NMES1988, analysis": ("populations/NMES1988.csv.gz", "insurance", pb.analyze),
    "wa_churn, analysis": ("populations/wa_churn.csv.gz", "churn", pb.analyze),
}
"""Each table's file and target, and what is fitted to at most 3,000 of its rows."""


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


def compare(label, posterior, complete, gapped, theirs=""):
    """Each table's best time of three, taken in turn."""
    calls = [partial(posterior.predict_proba, frame) for frame in (complete, gapped)]
    whole, partly = np.min([[own_time(call)[0] for call in calls] for _ in range(3)], axis=0)
    row(label, f"{1000 * whole:,.0f}", theirs, f"{1000 * partly:,.0f}", f"{partly / whole:.1f}")


def is_wanted(label):
    return not sys.argv[1:] or any(word in label for word in sys.argv[1:])


def main():
    heading("Rows x attributes", "Complete, ms", "bnlearn, ms", "With empty cells, ms", "Ratio")
    for label, (path, target, method) in REAL.items():
        if is_wanted(label):
            frame = pd.read_csv(public_data() / path)
            fitted = method(frame.sample(frac=1, random_state=0)[:3000], target)
            count = 5000 if method is pb.learn else 1000
            rows = frame.dropna().sample(count, replace=True, random_state=1)
            gapped = with_empty_cells(rows.reset_index(drop=True), np.random.default_rng(0))
            compare(label, fitted.conjugate() if method is pb.learn else fitted, rows, gapped)
    for label, (rows, sizes, classes, *fewer) in TABLES.items():
        if not is_wanted(label):
            continue
        rng = np.random.default_rng(0)
        network = tree_network(sizes, classes, rng)
        frame = network.simulate(rows, seed=0)
        posterior = pb.fit(
            frame[: min([rows, *fewer])], network.dag, target="c", clusters=False
        ).conjugate()
        timed = all(sizes) and len(sizes) <= 100 and shutil.which("Rscript")
        theirs = f"{1000 * bnlearn_seconds(frame):,.0f}" if timed else ""
        compare(label, posterior, frame, with_empty_cells(frame, rng), theirs)


if __name__ == "__main__":
    main()
