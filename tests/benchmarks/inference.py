"""Exact inference beside pyAgrum's LazyPropagation and pgmpy's VariableElimination.

Run as ``python -m tests.benchmarks.inference [--no-pgmpy] [NETWORK ...]``.
"""

import sys
import time
from functools import partial

import numpy as np
import pyagrum as gum

import pgmbayes as pb
from tests.benchmarks.peers import heading, public_data, row
from tests.benchmarks.timing import own_time

NETWORKS = "alarm insurance hailfinder hepar2 win95pts andes pigs water pathfinder mildew diabetes"
CASES = 6
PGMPY_SECONDS = 2


def read(name):
    return pb.read_network(next((public_data() / "networks").glob(f"{name}.bif*")))


def to_agrum(network):
    """The same float64 numbers, so that answers can be compared closely."""
    net = gum.BayesNet()
    for variable in network.schema.discrete:
        net.add(gum.LabelizedVariable(variable.name, "", list(variable.states)))
    for name, parent_set in network.parent_sets.items():
        for parent in reversed(parent_set.parents):
            net.addArc(parent.name, name)
        net.cpt(name).fillWith(np.ravel(network.cpd(name)).tolist())
    return net


def to_pgmpy(network):
    from pgmpy.factors.discrete import TabularCPD
    from pgmpy.inference import VariableElimination
    from pgmpy.models import DiscreteBayesianNetwork

    model = DiscreteBayesianNetwork(network.dag.edges)
    model.add_nodes_from(network.schema)
    for name, parent_set in network.parent_sets.items():
        table = np.asarray(network.cpd(name)).reshape(-1, len(parent_set.node)).T
        states = {v.name: list(v.states) for v in (parent_set.node, *parent_set.parents)}
        parents = [parent.name for parent in parent_set.parents]
        model.add_cpds(
            TabularCPD(name, len(table), table, parents, parent_set.configurations, states)
        )
    return VariableElimination(model)


def evidence_sets(network):
    """Simulated observations, each of another tenth of the nodes."""
    rng, rows = np.random.default_rng(0), network.simulate(CASES, seed=0).astype(object)
    for case in range(CASES):
        names = list(rng.choice(rows.columns, round(rows.shape[1] / 10), replace=False))
        yield rows.loc[case, names].to_dict()


def ours(network, given):
    return {name: a[a.states[0]] for name, a in network.marginals(given).items()}


def agrum(engine, names, given):
    engine.setEvidence(given)
    engine.makeInference()
    return {name: engine.posterior(name) for name in names if name not in given}


def pgmpy_seconds(network, given):
    engine, start = to_pgmpy(network), time.process_time()
    for name in set(network.schema) - set(given):
        engine.query([name], given, show_progress=False)
        if time.process_time() - start > PGMPY_SECONDS:
            return f"> {1000 * PGMPY_SECONDS:,}"
    return milliseconds(time.process_time() - start)


def all_marginals(network):
    """Seconds, as ours and theirs: a row for each question in turn.

    Every question observes other nodes. pyAgrum counts with one thread or all, whichever is faster.
    """
    net, names, cases = to_agrum(network), list(network.schema), list(evidence_sets(network))
    engines, times = [gum.LazyPropagation(net) for _ in range(2)], []
    engines[0].setNumberOfThreads(1)
    for given in cases:
        mine, answers = own_time(partial(ours, network, given))
        theirs = [own_time(partial(agrum, engine, names, given)) for engine in engines]
        assert all(abs(p - theirs[0][1][name][0]) < 1e-9 for name, p in answers.items())
        times.append([mine, *(seconds for seconds, _ in theirs)])
    times = np.array(times)
    return np.column_stack([times[:, 0], times[:, 1:].min(axis=1)])


def over_draws():
    """One query with its interval, against pyAgrum refilled with each draw of the tables."""
    network = read("alarm")
    posterior = pb.fit(network.simulate(2000, seed=0), network.dag).conjugate(4000)
    given, target = {"HRBP": "HIGH", "BP": "LOW", "SAO2": "LOW", "EXPCO2": "LOW"}, "LVFAILURE"
    net = to_agrum(posterior.mean())
    needed = posterior._batch.graph.ancestral([target, *given])
    tables = {
        name: posterior._drawn(name).probabilities.reshape(4000, -1).tolist() for name in needed
    }

    def loop():
        found = []
        for draw in range(4000):
            for name, table in tables.items():
                net.cpt(name).fillWith(table[draw])
            engine = gum.LazyPropagation(net)
            engine.addTarget(target)
            engine.setEvidence(given)
            found.append(engine.posterior(target).tolist())
        return found

    def query():
        answer = posterior.query(target, given)
        return answer.table, answer.draws

    mine, (theirs, found) = own_time(query, 5)[0], own_time(loop)
    np.testing.assert_allclose(query()[1], found, atol=1e-9)
    heading("Draws on alarm", "pgmbayes, ms", "pyAgrum, ms", "Times as fast")
    row("4,000", milliseconds(mine), milliseconds(theirs), f"{theirs / mine:.0f}")


def milliseconds(seconds):
    return f"{1000 * seconds:.2f}" if seconds < 0.01 else f"{1000 * seconds:,.0f}"


def main(arguments):
    names = [word for word in arguments if not word.startswith("--")] or NETWORKS.split()
    heading("Network", "First", "Second", "Sixth", "Times as fast", "In the worst call", "pgmpy")
    ratios = []
    for name in names:
        network = read(name)
        times, given = all_marginals(network), next(evidence_sets(network))
        slowest = "" if "--no-pgmpy" in arguments else pgmpy_seconds(network, given)
        each = times[:, 1] / times[:, 0]
        ratios.append([np.exp(np.log(each[1:]).mean()), each.min()])
        pairs = (" / ".join(map(milliseconds, pair)) for pair in times[[0, 1, -1]])
        row(name, *pairs, *np.round(ratios[-1], 1), slowest)
    row("Geometric mean", "", "", "", *np.exp(np.log(ratios).mean(axis=0)).round(1), "")
    over_draws()


if __name__ == "__main__":
    main(sys.argv[1:])
