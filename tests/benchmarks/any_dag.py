"""Hill climbing beside bnlearn's hc, and NOTEARS beside hill climbing.

python -m tests.benchmarks.any_dag [climb] [notears]
"""

import sys
from functools import partial

import numpy as np
import pandas as pd

import pgmbayes as pb
from tests.benchmarks.peers import best_time, bnlearn, heading, public_data, row


def climb():
    heading("Network", "Seed", "BIC", "bnlearn's BIC", "Seconds", "bnlearn's", "Ratio")
    for name in ["alarm", "child", "insurance"]:
        network = pb.read_network(public_data() / "networks" / f"{name}.bif")
        for seed in range(3):
            frame = network.simulate(20_000, seed=seed).astype("category")
            seconds, model = best_time(partial(pb.learn, frame, method="hill-climb"))
            theirs, bic = bnlearn(
                frame, 'cat(best(dag <- hc(data)), score(dag, data, type = "bic"))'
            )
            figures = f"{-model.description_length:,.1f}", f"{bic:,.1f}", f"{seconds:.2f}"
            row(name, seed, *figures, f"{theirs:.2f}", f"{seconds / theirs:.2f}")


def linear_network(seed, nodes=20, arcs=40, rows=1000):
    """A random DAG with weights of size 0.5 to 2 and unit noise, and rows in shuffled columns."""
    rng = np.random.default_rng(seed)
    weights = np.zeros((nodes, nodes))
    chosen = rng.permutation(np.transpose(np.triu_indices(nodes, 1)))[:arcs]
    weights[tuple(chosen.T)] = rng.uniform(0.5, 2, arcs) * rng.choice([-1, 1], arcs)
    values = rng.normal(size=(rows, nodes)) @ np.linalg.inv(np.eye(nodes) - weights)
    return pd.DataFrame(values)[rng.permutation(nodes)], list(map(tuple, chosen.tolist()))


def notears():
    heading("Arcs", "Columns", "Method", "Mean distance", "Range", "Seconds")
    for arcs, standardised in [(20, False), (40, False), (40, True)]:
        for method in ["notears", "hill-climb"]:
            distances, times = [], []
            for seed in range(10):
                frame, truth = linear_network(seed, arcs=arcs)
                frame = frame / frame.std() if standardised else frame
                seconds, model = best_time(partial(pb.learn, frame, method=method), 1)
                distances.append(pb.compare_structures(model, truth).distance)
                times.append(seconds)
            columns = "scaled to variance 1" if standardised else "as simulated"
            spread = f"{min(distances)} to {max(distances)}"
            row(arcs, columns, method, f"{np.mean(distances):.1f}", spread, f"{np.mean(times):.1f}")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["climb", "notears"]:
        {"climb": climb, "notears": notears}[part]()
