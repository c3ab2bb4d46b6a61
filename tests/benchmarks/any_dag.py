"""The searches over all DAGs: hill climbing and PC beside bnlearn's, and NOTEARS.

python -m tests.benchmarks.any_dag [climb] [cells] [pc] [regressions] [counts] [notears]

Times are CPU seconds, after a first call has loaded the compiled loops.
"""

import sys
import time
import warnings
from functools import partial

import networkx as nx
import numpy as np
import pandas as pd

import pgmbayes as pb
from pgmbayes.structure.comparison import equivalence_class
from tests.benchmarks.peers import bnlearn, heading, public_data, row

R_CPU = "cpu <- function(code) sum(system.time(code)[1:2]); "


def cpu_time(function, repeats=1):
    times = []
    for _ in range(repeats):
        start = time.process_time()
        result = function()
        times.append(time.process_time() - start)
    return min(times), result


def simulated(name, rows, seed=0):
    network = pb.read_network(public_data() / "networks" / f"{name}.bif")
    frame = network.simulate(rows, seed=seed).astype("category")
    return frame.apply(lambda column: column.cat.remove_unused_categories()), network.dag


def real(path):
    frame = pd.read_csv(public_data() / f"{path}.csv.gz")
    return frame.astype({name: "category" for name in frame if frame[name].nunique() <= 10})


def square(numbers, frame):
    """A matrix that R printed by columns."""
    return pd.DataFrame(np.reshape(numbers, (frame.shape[1],) * 2).T, frame.columns, frame.columns)


def beside_hc(name, frame, repeats):
    """Each DAG is scored by both libraries, which estimate a variance slightly differently."""
    seconds, model = cpu_time(partial(pb.learn, frame, method="hill-climb"), 2)
    own = "".join(f"[{n}|{':'.join(model.dag.predecessors(n))}]" for n in frame).replace("|]", "]")
    theirs, lead, *arcs = bnlearn(
        frame,
        R_CPU + f"seconds <- min(replicate({repeats}, cpu(dag <<- hc(data)))); "
        f"cat(seconds, score(model2network('{own}'), data) - score(dag, data), amat(dag))",
    )
    own_lead = pb.fit(frame, square(arcs, frame)).description_length - model.description_length
    times = f"{seconds:.2f}", f"{theirs:.2f}", f"{seconds / theirs:.2f}"
    row(name, f"{own_lead:,.0f}", f"{lead:,.0f}", *times)


BESIDE_HC = "Table", "BIC above bnlearn's", "By its own score", "Seconds", "bnlearn's", "Ratio"


def climb():
    heading(*BESIDE_HC)
    for name in ["alarm", "child", "insurance"]:
        for seed in range(3):
            beside_hc(f"{name}, seed {seed}", simulated(name, 20_000, seed)[0], 3)


def cells():
    heading(*BESIDE_HC)
    frame = real("studies/cells")
    beside_hc("cells", frame, 1)
    beside_hc("its even rows", frame.iloc[::2], 1)
    beside_hc("its odd rows, columns reversed", frame.iloc[1::2, ::-1], 1)


def pc():
    heading(
        "Table",
        "Links",
        "Only ours",
        "Only bnlearn's",
        "Distance from the truth",
        "bnlearn's",
        "Seconds",
        "bnlearn's",
    )
    networks = ["asia", "child", "insurance", "alarm", "hailfinder"]
    tables = {name: simulated(name, 5000) for name in networks}
    for seed in range(2):
        frame, arcs = linear_network(seed, arcs=25)
        named = {node: f"x{node}" for node in frame}
        tables[f"linear {seed}"] = (
            frame.rename(columns=named),
            nx.relabel_nodes(nx.DiGraph(arcs), named),
        )
    tables["cells, 20 numbers"] = real("studies/cells").select_dtypes("number").iloc[:, :20], None
    tables["HealthInsurance, mixed"] = real("populations/HealthInsurance"), None
    for name in ["HealthInsurance", "k401ksubs"]:
        frame = real(f"populations/{name}")
        model = pb.learn(frame, method="hill-climb", max_parents=2)
        drawn = model.mle().simulate(5000, seed=0).astype(frame.select_dtypes("category").dtypes)
        tables[f"mixed, simulated like {name}"] = drawn, model.dag
    for name, (frame, truth) in tables.items():
        seconds, model = cpu_time(partial(pb.learn, frame, method="pc"), 2)
        theirs, *arcs = bnlearn(
            frame, R_CPU + "seconds <- cpu(g <- pc.stable(data)); cat(seconds, amat(g))"
        )
        other = square(arcs, frame) > 0
        links = {frozenset((a, b)) for a in frame for b in frame if other.loc[a, b]}
        own = set(map(frozenset, model.dag.edges))
        distances = ["", ""]
        if truth is not None:
            distances = pb.compare_structures(model, truth).distance, distance(other, truth)
        row(
            name,
            len(own),
            len(own - links),
            len(links - own),
            *distances,
            f"{seconds:.2f}",
            f"{theirs:.2f}",
        )


def distance(partly_directed, truth):
    """Count the pairs on which a table of arcs differs from the true equivalence class."""
    true = equivalence_class(truth)
    found = {(a, b) for a, b in partly_directed.stack().loc[lambda arc: arc].index}
    return len(set(map(frozenset, true ^ found)))


def regressions():
    heading(
        "3,000 rows of", "PC: arcs", "s", "With no transforms", "s", "Climbing on regressions", "s"
    )
    searches = [{"method": "pc"}, {"method": "pc", "transform": None}]
    for name in ["NMES1988", "HI"]:
        frame, found = real(f"populations/{name}").sample(3000, random_state=0), []
        for options in [*searches, {"method": "hill-climb", "families": "auto"}]:
            seconds, model = cpu_time(partial(pb.learn, frame, **options), 2)
            found += [model.dag.size(), f"{seconds:.2f}"]
        row(name, *found)


def counts():
    heading("CPDs", "Mean visits, poor less excellent health", "Seconds")
    frame = pd.read_csv(public_data() / "populations" / "NMES1988.csv.gz")
    means = frame.groupby("health")["visits"].mean()
    row("The rows themselves", f"{means['poor'] - means['excellent']:.2f}", "")
    for options in [{}, {"transform": None}, {"families": "auto"}]:
        seconds, model = cpu_time(partial(pb.learn, frame, method="hill-climb", **options))
        ask = partial(model.posterior().expectation, "visits")
        difference = ask({"health": "poor"}).draws - ask({"health": "excellent"}).draws
        ends = ", ".join(f"{end:.2f}" for end in np.quantile(difference, [0.03, 0.97]))
        row(options or "default", f"{difference.mean():.2f} ({ends})", f"{seconds:.1f}")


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
                seconds, model = cpu_time(partial(pb.learn, frame, method=method))
                distances.append(pb.compare_structures(model, truth).distance)
                times.append(seconds)
            columns = "scaled to variance 1" if standardised else "as simulated"
            spread = f"{min(distances)} to {max(distances)}"
            row(arcs, columns, method, f"{np.mean(distances):.1f}", spread, f"{np.mean(times):.1f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", pb.PgmBayesWarning)
    parts = {part.__name__: part for part in [climb, cells, pc, regressions, counts, notears]}
    for part in sys.argv[1:] or parts:
        parts[part]()
