"""``ABNClassifier()`` on the public tables and their folds, beside the peers' reference figures.

Name some tables on the command line to run only those.
"""

import json
import resource
import sys
import time
import warnings

import numpy as np

import pgmbayes as pb
from tests.benchmarks.peers import heading, public_data, public_tables, row

PEERS = {
    "naive_bayes": "Naive Bayes",
    "tan": "TAN",
    "logistic": "Logistic",
    "boosting": "Boosting",
}


def scored(classifier, attributes, classes):
    """Accuracy and log loss. A class that training lacked has probability 0, clipped to 1e-15."""
    probabilities = classifier.predict_proba(attributes)
    right = classifier.classes_ == np.asarray(classes)[:, None]
    accuracy = right[np.arange(len(right)), probabilities.argmax(axis=1)].mean()
    return accuracy, -np.log(np.maximum((probabilities * right).sum(axis=1), 1e-15)).mean()


def cross_validated(classifier, frame, target, folds):
    """The mean accuracy and log loss over the folds."""
    attributes, classes = frame.drop(columns=target), frame[target]
    results = []
    for fold in np.unique(folds):
        test = folds == fold
        classifier.fit(attributes[~test], classes[~test])
        results.append(scored(classifier, attributes[test], classes[test]))
    return np.mean(results, axis=0)


def cell(accuracy, log_loss):
    return f"{100 * accuracy:.1f} / {log_loss:.3f}"


def main(names):
    warnings.simplefilter("ignore", pb.PgmBayesWarning)
    reference = json.loads((public_data() / "reference" / "classification.json").read_text())
    heading("Table", "Rows", "ABNClassifier", "ensemble=False", *PEERS.values(), "Seconds")
    results, seconds = [], 0.0
    for name, frame, target, folds in public_tables():
        if names and name not in names:
            continue
        start = time.perf_counter()
        pooled = cross_validated(pb.ABNClassifier(), frame, target, folds)
        spent = time.perf_counter() - start
        single = cross_validated(pb.ABNClassifier(ensemble=False), frame, target, folds)
        peers = [reference["tables"][name][peer] for peer in PEERS]
        results.append([pooled, single, *((p["accuracy"], p["log_loss"]) for p in peers)])
        seconds += spent
        row(name, f"{len(frame):,}", *(cell(*r) for r in results[-1]), f"{spent:.1f}")
    row("**Mean**", "", *(cell(*r) for r in np.mean(results, axis=0)), "")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"\nABNClassifier() took {seconds:.0f} s in all. Peak memory: {peak:.2f} GiB.")


if __name__ == "__main__":
    main(sys.argv[1:])
