"""``ABNClassifier()`` beside gradient boosting on long and on wide tables, and its intervals.

The tables are generated: two classes shift the first ten columns, and all share three causes.
"""

import time
import tracemalloc

import numpy as np
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier

import pgmbayes as pb
from tests.benchmarks.classification import cell, scored
from tests.benchmarks.peers import heading, row

TEST_ROWS = 2000


def generated(seed, rows, columns, step=0.5):
    """The attributes, the classes, and each row's true probability of class 1."""
    rng = np.random.default_rng(seed)
    loadings, shift = rng.normal(size=(3, columns)) / 2, step * (np.arange(columns) < 10)
    y = rng.integers(2, size=rows)
    X = rng.normal(size=(rows, 3)) @ loadings + rng.normal(size=(rows, columns))
    X += (y[:, None] - 0.5) * shift
    return X, y, expit(X @ np.linalg.solve(loadings.T @ loadings + np.eye(columns), shift))


def sizes():
    heading("Rows", "Columns", "ABNClassifier", "Seconds", "MiB", "Boosting", "Seconds", "MiB")
    for rows, columns in [(200_000, 20), (200, 500), (5000, 500)]:
        X, y, _ = generated(0, rows + TEST_ROWS, columns)
        cells = []
        for classifier in (pb.ABNClassifier(), HistGradientBoostingClassifier(random_state=0)):
            start = time.perf_counter()
            result = scored(classifier.fit(X[:rows], y[:rows]), X[rows:], y[rows:])
            seconds = time.perf_counter() - start
            tracemalloc.start()
            classifier.fit(X[:rows], y[:rows])
            cells += [cell(*result), f"{seconds:.1f}", tracemalloc.get_traced_memory()[1] >> 20]
            tracemalloc.stop()
        row(f"{rows:,}", columns, *cells)


def coverage():
    heading("Rows", "Columns", "94% intervals that hold the truth", "Mean width")
    for rows, columns in [(200, 3), (200, 12), (3000, 3), (3000, 12)]:
        results = []
        for seed in range(10):
            X, y, truth = generated(seed, rows + 300, columns)
            ends = pb.ABNClassifier().fit(X[:rows], y[:rows]).predict_interval(X[rows:])
            lower, upper = (end[:, 1] for end in ends)
            results.append([(lower <= truth[rows:]) & (truth[rows:] <= upper), upper - lower])
        covered, width = np.mean(results, axis=(0, 2))
        row(f"{rows:,}", columns, f"{covered:.0%}", f"{width:.2f}")


if __name__ == "__main__":
    coverage()
    sizes()
