"""The time of random questions about subgroups, and of ``expected_information``.

Run as ``python -m tests.benchmarks.questions [TABLE ...]``. Each model is fitted to 3,000 rows.
"""

import sys
import warnings
from functools import partial

import numpy as np

import pgmbayes as pb
from tests.benchmarks.peers import heading, row
from tests.benchmarks.subgroups import column_types, populations, questions
from tests.benchmarks.timing import own_time


def main(names):
    heading("Table", "Model", "A question, mean s", "Slowest", "expected_information")
    for name, population, target in populations(names or ["NMES1988", "diamonds"]):
        rows, types = population.sample(3000, random_state=0), column_types(population)
        asked = [own for own, _ in questions(population, np.random.default_rng(0), 24)]
        models = {
            "ABN": pb.learn(rows, target, transform="auto", **types).conjugate(),
            "analysis": pb.analyze(rows, target, **types),
        }
        for label, posterior in models.items():
            asked[0].by_model(posterior)
            times = [own_time(partial(own.by_model, posterior))[0] for own in asked]
            information = own_time(partial(posterior.expected_information, target))[0]
            row(name, label, *(f"{s:.2f}" for s in (np.mean(times), max(times), information)))


if __name__ == "__main__":
    warnings.simplefilter("ignore", pb.PgmBayesWarning)
    main(sys.argv[1:])
