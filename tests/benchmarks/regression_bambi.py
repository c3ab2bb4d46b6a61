"""The regression families against Bambi: their posteriors on real tables, and their speed.

python -m tests.benchmarks.regression_bambi [agreement] [speed] [nodes]

Both libraries use their default priors. For speed, each runs twice in a new process, and the second
run counts, so that its caches are filled.
"""

import json
import os
import subprocess
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import pgmbayes as pb
from tests.benchmarks.peers import heading, row
from tests.benchmarks.timing import own_time

PARENTS = ["chronic", "age", "school", "gender", "insurance"]
CASES = {
    "adl": (pb.Logistic(), "bernoulli"),
    "health": (pb.Ordinal(), "cumulative"),
    "visits": (pb.Count(), "negativebinomial"),
    "income": (pb.Linear(errors="student"), "t"),
}
PROGRAM = """
import json, os, time, numpy as np, pandas as pd
rng = np.random.default_rng(0)
frame = pd.DataFrame(rng.normal(size=(5000, 10)), columns=[f"x{{i}}" for i in range(10)])
parents = list(frame)
frame["y"] = (frame @ rng.normal(0, 0.5, 10) + rng.logistic(size=5000) > 0).astype(int)
{build}
now = lambda: np.array([time.perf_counter(), sum(os.times()[2:4]) + time.process_time()])
start = now()
{call}
print(json.dumps(list(now() - start)))
"""
PROGRAMS = {
    "pgmbayes": PROGRAM.format(
        build="import pgmbayes as pb\n"
        "model = pb.fit(frame, [(p, 'y') for p in parents], families={'y': pb.Logistic()})",
        call="model.posterior()",
    ),
    "Bambi": PROGRAM.format(
        build="import bambi\n"
        "model = bambi.Model('y ~ ' + ' + '.join(parents), frame, family='bernoulli')",
        call="model.fit()",
    ),
}


def agreement():
    import bambi

    folder = Path(os.environ["PGMBAYES_TEST_DATA"])
    frame = pd.read_csv(folder / "populations" / "NMES1988.csv.gz").iloc[::3]
    frame["health"] = pd.Categorical(frame.health, ["poor", "average", "excellent"], ordered=True)
    frame["adl"] = (frame.adl == "limited").astype(int)
    heading("node", "family", "largest gap of means, in sds", "ratios of sds")
    for node, (family, name) in CASES.items():
        columns = frame[[*PARENTS, node]]
        model = pb.fit(
            columns,
            [(p, node) for p in PARENTS],
            families={node: family},
            continuous=["chronic", "school"],
        )
        ours = model.posterior().summary()
        ours = ours[ours.index.str.match(rf"coefficient\({node}.* \| \w")]
        peer = bambi.Model(f"{node} ~ {' + '.join(PARENTS)}", columns, family=name)
        draws = peer.fit(chains=2, cores=1, random_seed=0, progressbar=False).posterior
        theirs = np.array([draws[parent].to_numpy().ravel() for parent in PARENTS])
        gaps = np.abs(ours["mean"] - theirs.mean(axis=1)) / theirs.std(axis=1)
        ratios = ours["sd"] / theirs.std(axis=1)
        row(node, name, f"{gaps.max():.2f}", f"{ratios.min():.2f} to {ratios.max():.2f}")


def timed(program):
    """Return wall-clock and CPU seconds of the call, and then of the whole process."""
    start = np.array([time.perf_counter(), sum(os.times()[2:4])])
    output = subprocess.check_output([sys.executable, "-c", program], stderr=subprocess.DEVNULL)
    whole = np.array([time.perf_counter(), sum(os.times()[2:4])]) - start
    return np.r_[json.loads(output.splitlines()[-1]), whole]


def speed():
    heading("", "call, wall", "call, CPU", "process, wall", "process, CPU")
    seconds = {}
    for name, program in PROGRAMS.items():
        timed(program)
        seconds[name] = timed(program)
        row(name, *(f"{value:.2f} s" for value in seconds[name]))
    row("ratio", *(f"{value:.0f}" for value in seconds["Bambi"] / seconds["pgmbayes"]))


def nodes():
    """Time networks of 3,000 rows, in which two nodes in three are logistic in three others."""
    heading("nodes", "fit and posterior, s")
    for count in (165, 1654):
        rng, columns, dag = np.random.default_rng(0), {}, {}
        for node in range(count):
            dag[node] = rng.choice(node, min(node, 3), replace=False).tolist() if node % 3 else []
            odds = sum(rng.normal() * columns[parent] for parent in dag[node])
            columns[node] = odds > rng.logistic(size=3000) if node % 3 else rng.normal(size=3000)
        families = {node: pb.Logistic() for node in dag if dag[node]}
        model = partial(pb.fit, pd.DataFrame(columns), dag, families=families)
        row(count, f"{own_time(lambda fit=model: fit().posterior(), 2)[0]:.2f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", pb.PgmBayesWarning)
    for part in sys.argv[1:] or ("agreement", "speed", "nodes"):
        {"agreement": agreement, "speed": speed, "nodes": nodes}[part]()
