"""The time and memory of ``analyze``: beside Bambi, on larger tables, and with empty cells.

python -m tests.benchmarks.analyze_scale [bambi] [growth] [empty] [largest]

The first table is 3,000 rows of wa_churn, which has 20 columns. A wider one puts such samples side
by side. ``numbers`` are simulated from six factors, and a quarter of them are skewed. Each case
runs in a new process. Bambi's runs twice, and the second counts.
"""

import os
import resource
import subprocess
import sys
import time
import warnings

import numpy as np
import pandas as pd

import pgmbayes as pb
from tests.benchmarks.peers import heading, row
from tests.benchmarks.subgroups import column_types, populations, questions


def clocks():
    return np.array([time.perf_counter(), time.process_time() + sum(os.times()[2:4])])


def table_of(name, rows, columns, rng):
    """Return a table, its target, and any population of its first columns."""
    if name == "numbers":
        values = 0.4 * rng.normal(size=(rows, 6)) @ rng.normal(size=(6, columns))
        values += rng.normal(size=values.shape)
        values[:, ::4] = np.exp(values[:, ::4] / 2)
        table = pd.DataFrame(values).add_prefix("x")
        return table, None, None
    _, population, target = next(populations([name]))
    copies = range(columns // population.shape[1])
    samples = [
        population.sample(rows, replace=rows > len(population), random_state=k) for k in copies
    ]
    parts = [s.reset_index(drop=True).add_suffix("_" * k) for k, s in enumerate(samples)]
    return pd.concat(parts, axis="columns"), target, population


def measure(library, name, rows, columns, empty):
    """Print the fit's wall and CPU seconds, a question's mean CPU seconds, and the peak MB."""
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(0)
    (table, target, population), question = table_of(name, rows, columns, rng), np.nan
    types = column_types(table)
    table = table.mask(rng.random(table.shape) < empty) if empty else table
    if library == "Bambi":
        import bambi

        formula, start = f"{target} ~ {' + '.join(table.columns.drop(target))}", clocks()
        bambi.Model(formula, table, family="bernoulli").fit(progressbar=False, random_seed=0)
        seconds = clocks() - start
    else:
        analyze, start = pb.analyze, clocks()
        posterior = analyze(table, target, **types)
        seconds = clocks() - start
        if population is None:
            asked = [lambda posterior: posterior.expectation("x1", {"x2": 0.0})]
        else:
            asked = [one.by_model for one, _ in questions(population, rng, 4)]
        start = clocks()
        for ask in asked:
            ask(posterior)
        question = (clocks() - start)[1] / len(asked)
    print(*seconds, question, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)


def measured(*case):
    program = f"from tests.benchmarks.analyze_scale import measure; measure{case}"
    output = subprocess.check_output([sys.executable, "-c", program], stderr=subprocess.DEVNULL)
    return [f"{float(value):.1f}" for value in output.splitlines()[-1].split()]


CASES = {
    "bambi": [("Bambi", "wa_churn", 3000, 20, 0)],
    "growth": [
        ("analyze", "wa_churn", 30_000, 20, 0),
        ("analyze", "diamonds", 3000, 10, 0),
        ("analyze", "diamonds", 30_000, 10, 0),
        ("analyze", "wa_churn", 1000, 100, 0),
        ("analyze", "numbers", 1000, 100, 0),
    ],
    "empty": [("analyze", "wa_churn", 3000, 20, share) for share in (0.02, 0.1)],
    "largest": [("analyze", "numbers", 1000, 1000, 0)],
}

if __name__ == "__main__":
    parts = sys.argv[1:] or ["bambi", "growth", "empty"]
    if "bambi" in parts:
        measured(*CASES["bambi"][0])
    heading("", "table", "rows", "columns", "empty", "wall s", "CPU s", "question, s", "peak MB")
    for case in [("analyze", "wa_churn", 3000, 20, 0), *(c for part in parts for c in CASES[part])]:
        row(*map(str, case), *measured(*case))
