"""A network as a compact PyMC model: priors, and potentials for the likelihood.

Tables and Gaussians are stacked, and the compiled circuit sums out their empty cells. Under any
other family, states and counts are summed out and numbers are sampled: each row is written out once
for every completion of its hidden states. All the completions that a CPD enters are joined, so the
PyMC graph grows with the nodes and not with the patterns of gaps.
"""

import math
import pickle
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from hashlib import sha256
from typing import Any

import numba
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad
from pytensor.graph.op import Op
from pytensor.link.numba.dispatch.basic import register_funcify_and_cache_key

from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Continuous, Discrete, Label
from pgmbayes.data.statistics.sufficient import LifeTable
from pgmbayes.data.weights import at_own_sizes
from pgmbayes.errors import Advice, PgmBayesError, TooLarge, listing
from pgmbayes.families.counting import as_counted, complete_rows
from pgmbayes.families.protocol import Values
from pgmbayes.fitting.gaps import Gap, Observed, observed_data
from pgmbayes.fitting.packed.circuit import Circuit, layout_of, observe
from pgmbayes.fitting.stacking import Stack, stackable
from pgmbayes.fitting.variables import Tensors, add_priors, is_whole, log_density
from pgmbayes.posterior.inference_data import COMPACT, WITHOUT, Names, pymc_names
from pgmbayes.posterior.record import Record

MAX_COMPLETIONS = 2_000_000
"""The most completed rows. A gradient then takes a good part of a second."""

COUNT_REACH = 3
"""A hidden count is summed from zero to this many times the column's greatest value, plus 20."""


def to_pymc(record: Record, *, missing: str, without: Collection[Label], stacked: bool) -> pm.Model:
    """Return prior times likelihood. A node's likelihood is the potential ``likelihood_<node>``."""
    observed, nodes = observed_data(record, missing).without(without), record.families
    with compact_model(record, observed, nodes, missing, by_node=True, stacked=stacked)[0] as model:
        pm.Data(COMPACT, 1)
        mark_left_out(record, without)
    return model


def require_separable(record: Record, without: Collection[Label]) -> None:
    """Refuse to leave out a likelihood that the other nodes' cannot do without."""
    if without and record.schema.hidden and record.schema.timeline:
        raise PgmBayesError("No node can be taken out of a hidden Markov model's likelihood.")
    for name in (own.name for own in record.schema.hidden if own.name in without):
        if kept := [child for child in record.dag.succ[name] if child not in without]:
            raise PgmBayesError(
                f"The likelihood of {listing(kept)} is a sum over the hidden {name!r}, so it "
                "cannot be kept without that node's. Name them in without= too, and write the sum."
            )


def compact_model(
    record: Record,
    observed: Observed,
    nodes: Collection[Label],
    missing: str,
    *,
    by_node: bool = False,
    stacked: bool = True,
) -> tuple[pm.Model, Stack]:
    """Return the model of some nodes, among which are all those of the gaps, and its stack.

    ``by_node`` gives the user's form, in which each node has a potential of its own.
    Without ``stacked``, each node's parameters are free variables.
    """
    labels, stack = pymc_names(record), Stack(record, guarded=by_node)
    counted = {name: observed.statistics[name] for name in nodes if name in observed.statistics}
    with pm.Model(coords=labels.coords) as model:
        stack.add_priors({name: counted[name] for name in stackable(record, counted) if stacked})
        tensors = stack.named(labels)
        own = add_priors(record, labels, [name for name in nodes if name not in tensors])
        stack.add_tensors(own)
        tensors |= own
        if by_node:
            summed = {name: own for name, own in counted.items() if name in stack.places}
            terms, owners = stack.likelihood(summed)
            totals = pt.inc_subtensor(pt.zeros(len(summed))[owners], terms)
            found = {name: totals[number] for number, name in enumerate(summed)}
            for name in counted:
                if (term := found.get(name)) is None:
                    term = node_likelihood(record, observed, tensors, name, missing)
                pm.Potential(labels.of(name, "likelihood"), term)
        elif terms := likelihoods(record, observed, tensors, stack, missing):
            pm.Potential("likelihood", pt.add(0, *terms))
        if terms := gap_likelihoods(record, observed, tensors, stack, labels):
            pm.Potential("incomplete_rows", pt.add(0, *terms))
    return model, stack


def mark_left_out(record: Record, without: Collection[Label]) -> None:
    """Note in the open model, and so in its draws, which columns have no likelihood there."""
    if without:
        pm.Data(WITHOUT, np.array([record.schema.positions[name] for name in without]))


def likelihoods(
    record: Record, observed: Observed, tensors: Tensors, stack: Stack, missing: str
) -> list[Any]:
    """Return terms that sum to the log likelihood of the rows that each parent set has in full."""
    counted = {n: own for n, own in observed.statistics.items() if n in tensors and own.rows > 0}
    others = [name for name in counted if name not in stack.places]
    terms = [node_likelihood(record, observed, tensors, name, missing) for name in others]
    if statistics := {name: own for name, own in counted.items() if name in stack.places}:
        terms.append(stack.likelihood(statistics)[0].sum())
    return terms


def node_likelihood(
    record: Record, observed: Observed, tensors: Tensors, node: Label, missing: str
) -> Any:
    """Return the log likelihood, row by row, of the rows that have a node and all its parents."""
    family, parent_set = record.families[node], record.parent_sets[node]
    if isinstance(table := observed.statistics[node], LifeTable):
        return (table.counts.table * pt.log(tensors[node]["p"])).sum()
    rows = record.rows_for(f"The likelihood of {node!r}")
    rows = rows if missing == "marginalize" else rows.with_class(record.target)
    rows = complete_rows(rows.take(rows.frequencies > 0), parent_set)
    if not len(rows):
        return pt.zeros(())
    logs = log_density(family, parent_set, tensors[node], rows.columns, rows.is_censored(node))
    if node in observed.scales:
        return observed.scales[node] * (rows.frequencies * logs).sum()
    rows = as_counted(family, parent_set, rows)
    return (at_own_sizes(rows, parent_set.discrete).frequencies * logs).sum()


def gap_likelihoods(
    record: Record, observed: Observed, tensors: Tensors, stack: Stack, labels: Names
) -> list[Any]:
    """Return the terms in which empty cells are summed out. Hidden numbers become variables."""
    terms = [_circuit(observed.gaps, stack)] if observed.gaps else []
    if observed.general_gaps:
        terms.append(log_likelihood_of_gaps(record, observed.general_gaps, tensors, labels))
    return terms


def _circuit(gaps: Sequence[Gap], stack: Stack) -> Any:
    """Return the gaps' log likelihood as one compiled term, less the constant of the units."""
    layout, places = layout_of(gaps)
    order = [
        stack.places[name][kind.removeprefix("log_")].ravel()
        for name, own in places.items()
        for kind in own
    ]
    return LogDensity(Circuit(layout)).of(stack.theta[np.concatenate(order)])


def log_likelihood_of_gaps(
    record: Record, gaps: Sequence[Gap], tensors: Tensors, labels: Names
) -> Any:
    """Add ``hidden_<column>`` for the hidden numbers, and return the rows' log density."""
    hidden = dict.fromkeys(name for gap in gaps for name in gap.hidden)
    choices = {name: own for name in hidden if (own := _choices(record, tensors, name)) is not None}
    stacks: dict[Label, dict[Label, list]] = defaultdict(lambda: defaultdict(list))
    targets, marks, by_size = defaultdict(list), defaultdict(list), defaultdict(list)
    cells, length = dict.fromkeys(hidden, 0), 0
    for gap in gaps:
        summed = [name for name in gap.hidden if name in choices]
        size = math.prod(len(choices[name]) for name in summed)
        rows = _rows(gap, len(summed) < len(gap.hidden), size, length)
        row, *picks = np.indices([len(rows), *(len(choices[name]) for name in summed)])
        # A column is a pair: the known values, and the positions of the sampled ones or -1.
        row, known = row.ravel(), np.full(row.size, -1)
        columns = {name: (column[row], known) for name, column in rows.columns.items()}
        columns |= {n: (choices[n][p.ravel()], known) for n, p in zip(summed, picks, strict=True)}
        for name in (name for name in gap.hidden if name not in choices):
            columns[name] = (np.zeros(row.size), cells[name] + row)
            cells[name] += len(rows)
        places = length + np.arange(row.size)
        for parent_set in gap.parent_sets:
            targets[parent_set.name].append(places)
            marks[parent_set.name].append(rows.is_censored(parent_set.name)[row])
            for member in (parent_set.node, *parent_set.parents):
                stacks[parent_set.name][member.name].append(columns[member.name])
        by_size[size].append((places.reshape(-1, size), rows.frequencies))
        length += row.size

    latent = {name: _latent(record, labels, name, count) for name, count in cells.items() if count}
    logs = pt.zeros(length)
    for node, stack in stacks.items():
        columns = {name: _column(parts, latent.get(name)) for name, parts in stack.items()}
        cpd = record.families[node], record.parent_sets[node], tensors[node]
        own = log_density(*cpd, columns, np.concatenate(marks[node]))
        logs = pt.inc_subtensor(logs[np.concatenate(targets[node])], own)
    total = pt.add(0, 0, *(correction for _, correction in latent.values()))
    for parts in by_size.values():
        places, weights = map(np.concatenate, zip(*parts, strict=True))
        total += (weights * _log_sum(logs[places])).sum()
    return total


def _log_sum(logs: Any) -> Any:
    """Sum over the last axis, in a form whose gradient cannot overflow."""
    peak = disconnected_grad(logs.max(axis=-1))
    return peak + pt.log(pt.exp(logs - peak[:, None]).sum(axis=-1))


def _choices(record: Record, tensors: Tensors, name: Label) -> Array | None:
    """Return the codes or standard units that a hidden cell is summed over, if it is."""
    variable, parent_set = record.schema[name], record.parent_sets[name]
    if isinstance(variable, Discrete):
        return np.arange(len(variable))
    parents = {parent: pt.as_tensor(code) for parent, code in _some_parents(record, name).items()}
    distribution, keywords = record.families[name].pymc_distribution(
        parent_set, tensors[name], parents
    )
    if not is_whole(distribution.dist(**keywords)):
        return None
    greatest = np.nanmax(record.rows_for("Summing counts out").values(name), initial=0)
    return variable.encode(np.arange(min(COUNT_REACH * round(greatest) + 21, MAX_COMPLETIONS + 1)))


def _some_parents(record: Record, name: Label) -> Mapping[Label, Array]:
    parents = record.parent_sets[name].parents
    return {p.name: np.zeros(1, int if isinstance(p, Discrete) else float) for p in parents}


def _rows(gap: Gap, sampled: bool, size: int, taken: int) -> Rows:
    """Return a gap's rows. Where a number is sampled, each repeat of a row needs its own."""
    weights = gap.rows.frequencies
    if sampled and not np.allclose(weights, weights.round(), rtol=0, atol=1e-9):
        raise PgmBayesError(
            f"The empty cells of {listing(gap.hidden)} are sampled row by row, which needs "
            "weights that are whole numbers.",
            Advice("Use {missing}.", missing="available"),
        )
    if taken + size * float(weights.sum() if sampled else len(weights)) > MAX_COMPLETIONS:
        raise TooLarge(
            f"Summing out the empty cells takes more than {MAX_COMPLETIONS:,} completed rows; the "
            f"limit was reached at rows that lack {listing(gap.hidden)}.",
            Advice(
                "Leave out mostly empty columns, name them in {empty_as_state}, or use {missing}.",
                empty_as_state=...,
                missing="available",
            ),
        )
    if not sampled:
        return gap.rows
    repeats = np.repeat(np.arange(len(weights)), weights.round().astype(int))
    return replace(gap.rows.take(repeats), weights=None)


def _latent(record: Record, labels: Names, name: Label, count: int) -> tuple[Any, Any]:
    """Add a column's hidden numbers. Return their standard units, and a term of the log density.

    The term cancels their Normal prior, which is there only because a flat one cannot be simulated.
    """
    variable, family, parent_set = (
        record.schema[name],
        record.families[name],
        record.parent_sets[name],
    )
    assert isinstance(variable, Continuous)
    free = pm.Normal(labels.of(name, "hidden"), shape=count)
    correction, zero = (free**2).sum() / 2, -variable.center / variable.scale
    drawn = family.draw_prior(parent_set, 1, np.random.default_rng(0))
    with np.errstate(all="ignore"):
        below = family.distribution(parent_set, drawn, _some_parents(record, name)).logpdf(
            np.full((1, 1), zero - 1)
        )
    if np.isfinite(below).all():
        return free, correction
    # The family allows only positive values, so the sampler moves their logs.
    return zero - zero * pt.exp(free), correction + free.sum()


def _column(parts: Sequence[tuple[Array, Array]], latent: tuple[Any, Any] | None) -> Any:
    values, positions = map(np.concatenate, zip(*parts, strict=True))
    if latent is None or (positions < 0).all():
        return values
    return values + (positions >= 0) * latent[0][np.maximum(positions, 0)]


class LogDensity(Op):
    """A vector to the value and the gradient that ``evaluate`` gives first for it."""

    itypes = (pt.dvector,)
    otypes = (pt.dscalar, pt.dvector)

    def __init__(self, evaluate: Callable[[Array], tuple]) -> None:
        self.evaluate = evaluate

    def evaluated(self, vector: Array) -> tuple[Array, Array]:
        value, gradient = self.evaluate(np.array(vector))[:2]
        return np.asarray(value), gradient

    def perform(self, node: Any, inputs: Sequence[Array], outputs: Any) -> None:
        outputs[0][0], outputs[1][0] = self.evaluated(inputs[0])

    def of(self, vector: Any) -> Any:
        """The value alone, as a tensor."""
        return self.make_node(vector).outputs[0]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        return [cotangents[0] * outputs[1]]

    L_op: Any = pullback
    """The same under its name in PyTensor 2."""


@register_funcify_and_cache_key(LogDensity)
def _in_numba(op: LogDensity, **_: Any) -> tuple[Callable, str | None]:
    """Return the Op's function, and the key under which it may be cached on disk."""
    return _compiled(op.evaluate) if isinstance(op.evaluate, Circuit) else (_calling(op), None)


def _compiled(circuit: Circuit) -> tuple[Callable, str]:
    """Call the circuit's kernel with no Python between. Its name changes with its source."""
    (integrals, slots, sums, inputs), places = circuit.arrays, circuit.places

    @numba.njit
    def log_density(vector: Array) -> tuple[Array, Array]:
        theta, by_theta = np.zeros(places), np.zeros(places)
        for place, value in enumerate(vector):
            theta[place] = value
        total = observe(integrals, slots, sums, inputs, theta, by_theta)
        return np.asarray(total), by_theta[: len(vector)].copy()

    known = (observe.__qualname__, places, [array.tobytes() for array in circuit.arrays])
    return log_density, sha256(pickle.dumps(known)).hexdigest()


def _calling(op: LogDensity) -> Callable:
    """Call back into Python. PyTensor's own fallback does too, but warns on every compilation."""
    evaluated = op.evaluated

    def call(vector: Array) -> tuple[Array, Array]:
        return evaluated(vector)

    @numba.njit
    def log_density(vector: Array) -> tuple[Array, Array]:
        with numba.objmode(value="Array(float64, 0, 'C')", gradient="float64[::1]"):
            value, gradient = call(vector)
        return value, gradient

    return log_density


def pymc_log_likelihood(record: Record, node: Label, values: Values) -> Array:
    """Return the log likelihood that PyMC gives a node under each of a few draws."""
    arrays = {
        p.name: np.exp(values[p.key]) if p.in_logs else np.asarray(values[p.key], float)
        for p in record.parameters(node, hyper=False)
    }
    tensors: Any = {name: pt.tensor(shape=array.shape[1:]) for name, array in arrays.items()}
    observed = observed_data(record, "available")
    total = node_likelihood(record, observed, {node: tensors}, node, "available")
    function = pytensor.function(
        list(tensors.values()), total, mode="FAST_COMPILE", on_unused_input="ignore"
    )
    return np.array([function(*draw) for draw in zip(*arrays.values(), strict=True)], float)
