"""A network as a compact PyMC model: priors, and potentials for the likelihood.

PyTensor's work grows with the size of the graph, and not with that of its arrays. So the rows of
all tables with the same number of states are one ``Dirichlet``, all variances are one
``InverseGamma`` and all coefficients one ``Normal``. The compiled circuit sums out their empty
cells. Under any other family, states and counts are summed out and numbers are sampled: each row is
written out once for every completion of its hidden states, and a CPD's completions are joined.
"""

import math
import operator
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
from pymc.distributions.distribution import support_point
from pymc.distributions.transforms import _default_transform
from pytensor.gradient import disconnected_grad
from pytensor.graph.op import Op
from pytensor.link.numba.dispatch.basic import register_funcify_and_cache_key

from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Continuous, Discrete, Label
from pgmbayes.data.statistics.sufficient import Counts, LifeTable, Moments, log_units
from pgmbayes.data.weights import at_own_sizes
from pgmbayes.errors import Advice, PgmBayesError, TooLarge, listing
from pgmbayes.families.abilities import Conjugate, HasTable
from pgmbayes.families.counting import as_counted, complete_rows
from pgmbayes.families.cpd import SMALLEST_DRAW
from pgmbayes.families.normal_inverse_gamma import covariance_root
from pgmbayes.families.protocol import Values
from pgmbayes.families.semi_conjugate import made_up_rows
from pgmbayes.fitting.gaps import Gap, Observed, observed_data
from pgmbayes.fitting.packed.circuit import Circuit, layout_of, observe
from pgmbayes.fitting.variables import Tensors, add_priors, is_whole, log_density
from pgmbayes.logs import log
from pgmbayes.posterior.inference_data import COMPACT, STACKED, WITHOUT, Names, pymc_names
from pgmbayes.posterior.record import Record

ZERO, ONE = 0, 1
"""The places of the two constants, for probabilities that the prior fixes."""


class Stack:
    """The parameters of some tables and Gaussians as one vector, in standard units.

    ``places`` has, by node and parameter, an array of places in the shape of that parameter.
    ``starts`` has a central value for each stacked variable. If the stack is ``guarded``, those
    refuse to be drawn from their priors.
    """

    def __init__(self, record: Record, guarded: bool = False) -> None:
        self.record, self._variable = record, _undrawable if guarded else operator.call
        self.places: dict[Label, dict[str, Array]] = defaultdict(dict)
        self.starts: dict[str, Array] = {}
        self._parts: list[Any] = [np.array([0.0, 1.0])]
        self._positive, self._part_of = np.ones(2, bool), np.zeros(2, int)

    def add_priors(self, statistics: Mapping[Label, Any]) -> None:
        """Add the stacked priors of some conjugate nodes to the PyMC model that is open."""
        families = self.record.families
        tables = {n: own for n, own in statistics.items() if isinstance(families[n], HasTable)}
        self._add_tables(tables)
        if gaussians := {n: own for n, own in statistics.items() if n not in tables}:
            self._add_gaussians(gaussians)

    def add_tensors(self, tensors: Mapping[Label, Mapping[str, Any]]) -> None:
        """Take in those tables and Gaussians whose priors are variables of their own."""
        for name, own in tensors.items():
            if name not in self.record.general:
                for p in self.record.parameters(name, hyper=False):
                    self.places[name][p.name] = self._add(own[p.name], p.shape, p.support != "real")

    @property
    def vector(self) -> Any:
        return pt.concatenate(self._parts)

    @property
    def theta(self) -> Any:
        """The vector with the logs of its probabilities and variances. A 0 has a finite log."""
        vector, positive = self.vector, self._positive
        logs = pt.log(vector * positive + np.where(positive, SMALLEST_DRAW, 1.0))
        return logs if positive.all() else logs + vector * ~positive

    def named(self, labels: Names) -> dict[Label, Mapping[str, Any]]:
        """Add a ``Deterministic`` for each parameter so far. Return them in standard units."""
        tensors = defaultdict[Label, dict[str, Any]](dict)
        for name in (name for name in self.record.schema if name in self.places):
            for p in self.record.parameters(name):
                own, label = self._at(self.places[name][p.name]), labels.of(name, p.name)
                shown = pm.Deterministic(label, p.shown(own), dims=labels.dims[label] or None)
                tensors[name][p.name] = shown if p.unitless else own
        return dict(tensors)

    def values(self, node: Label, vectors: Array) -> Values:
        """Return a node's parameters from draws of ``vector``."""
        own = {p: vectors[..., self.places[node][p.name]] for p in self.record.parameters(node)}
        return {p.key: log(draws) if p.in_logs else draws for p, draws in own.items()}

    def likelihood(self, statistics: Mapping[Label, Any]) -> tuple[Any, Array]:
        """Return terms that sum to the log likelihood, and the position of each term's node.

        A table has ``n ln p`` for each cell. A Gaussian has ``-(n ln v + |R b - z|^2 / v) / 2`` for
        each configuration, where ``[R z]`` is a square root of the products of ``[X y]``.
        """
        theta, constants = self.theta, np.zeros(len(statistics))
        weights, owners = np.zeros(len(self._positive)), np.zeros(len(self._positive), int)
        roots, coefficients, variances = [], [], []
        for number, (name, own) in enumerate(statistics.items()):
            constants[number] = log_units(own, self.record.parent_sets[name])
            if isinstance(own, Counts):
                places, counts = self.places[name]["p"], own.table
            else:
                places, counts = self.places[name]["sigma2"], -own.count / 2
                constants[number] -= own.rows * np.log(2 * np.pi) / 2
                roots.append(made_up_rows(own))
                coefficients.append(self.places[name]["coef"].reshape(places.size, -1))
                variances.append(places.ravel())
            weights[places], owners[places] = counts * (places > ONE), number
        terms, whose = [constants, weights * theta], [np.arange(len(statistics)), owners]
        if roots:
            design, places = _padded([root[..., :-1] for root in roots]), np.concatenate(variances)
            fitted = (design * _gather(theta, _padded(coefficients))[:, None, :]).sum(axis=-1)
            squares = ((fitted - _padded([root[..., -1] for root in roots])) ** 2).sum(axis=-1)
            terms.append(-squares * pt.exp(-theta[places]) / 2)
            whose.append(owners[places])
        return pt.concatenate(terms), np.concatenate(whose)

    def _at(self, places: Array) -> Any:
        """Return some entries of the vector, as a function of only the parts that hold them."""
        used = np.unique(self._part_of[places])
        entries = np.flatnonzero(np.isin(self._part_of, used))
        return _gather(pt.concatenate([self._parts[i] for i in used]), entries.searchsorted(places))

    def _add(self, tensor: Any, shape: tuple[int, ...], positive: bool) -> Array:
        """Append a tensor to the vector, and return its places."""
        places = len(self._positive) + np.arange(np.prod(shape, dtype=int))
        self._part_of = np.append(self._part_of, np.full(len(places), len(self._parts)))
        self._parts.append(pt.as_tensor(tensor).ravel())
        self._positive = np.append(self._positive, np.full(len(places), positive))
        return places.reshape(shape)

    def _add_tables(self, counts: Mapping[Label, Counts]) -> None:
        """Add a Dirichlet for each number of possible states that some row of a table has."""
        priors: dict[Label, Any] = {name: self.record.families[name] for name in counts}
        by_size = defaultdict[int, dict[Label, Array]](dict)
        for name, prior in priors.items():
            possible = prior.alpha > 0
            sizes = possible.sum(axis=-1, keepdims=True)
            self.places[name]["p"] = np.where(possible, ONE, ZERO)
            for size in np.unique(sizes[sizes > 1]):
                by_size[int(size)][name] = possible & (sizes == size)
        for size, cells in sorted(by_size.items()):
            label = f"{STACKED}p{size}"
            alpha = np.concatenate([priors[n].alpha[own] for n, own in cells.items()])
            seen = np.concatenate([counts[n].table[own] for n, own in cells.items()])
            rows = self._variable(pm.Dirichlet, label, alpha.reshape(-1, size))
            places = self._add(rows, alpha.shape, True)
            for name, own in cells.items():
                self.places[name]["p"][own], places = np.split(places, [own.sum()])
            totals = (alpha + seen).reshape(-1, size)
            self.starts[label] = totals / totals.sum(axis=-1, keepdims=True)

    def _add_gaussians(self, moments: Mapping[Label, Moments]) -> None:
        """Add the variances and, given them, the coefficients on the axes of ``_rotation``."""
        parts = defaultdict(list)
        for name, own in moments.items():
            prior: Any = self.record.families[name]
            (axes, spread), central = _rotation(prior.kappa, own), prior.updated(own).expected()
            for key, mean in (("mean", prior.mean), ("start", central.coefficients)):
                parts[key].append(np.linalg.solve(axes, mean[..., None]))
            parts["spread"].append(spread)
            parts["alpha"].append(prior.alpha)
            parts["beta"].append(prior.beta)
            parts["variance"].append(central.variance)
            parts["axes"].append(axes.reshape(-1, *axes.shape[-2:]))
        axes = _padded(parts.pop("axes"))
        flat = {key: np.concatenate([np.ravel(a) for a in own]) for key, own in parts.items()}
        # A configuration with fewer coefficients than the widest has rows of zeros.
        used = axes.any(axis=-1)
        variance = self._variable(pm.InverseGamma, f"{STACKED}sigma2", flat["alpha"], flat["beta"])
        sd = flat["spread"] * pt.sqrt(variance)[np.nonzero(used)[0]]
        rotated = self._variable(pm.Normal, f"{STACKED}coef", flat["mean"], sd)
        self.starts |= {variance.name: flat["variance"], rotated.name: flat["start"]}
        padded = _gather(rotated, used * (used.cumsum().reshape(used.shape) - 1))
        coefficients = self._add((axes * padded[:, None, :]).sum(axis=-1), used.shape, False)
        variances, first = self._add(variance, (len(used),), True), 0
        for name in moments:
            *cells, width = shape = self.record.parent_sets[name].shape
            rows = slice(first, first := first + np.prod(cells, dtype=int))
            self.places[name]["coef"] = coefficients[rows, :width].reshape(shape)
            self.places[name]["sigma2"] = variances[rows].reshape(cells)


def _undrawable(distribution: Any, label: str, *arguments: Any) -> Any:
    """Add a variable that has a density but, like ``pymc.Flat``, cannot be simulated.

    A posterior's ``idata`` lacks the stacked variables. Predictive sampling would silently draw
    them from their priors, and compute every parameter from those.
    """

    def refuse(*_: Any, **__: Any) -> None:
        raise PgmBayesError(
            "The stacked priors of to_pymc(observed=False) can be sampled but not simulated, and "
            "only this model's own pymc.sample has draws of them. For predictive sampling from a "
            "posterior's idata or from the prior, leave observed out."
        )

    example, core = distribution.dist(*arguments), "(k)" if distribution is pm.Dirichlet else "()"
    return pm.CustomDist(
        label,
        *arguments,
        random=refuse,
        logp=lambda value, *own: pm.logp(distribution.dist(*own), value),
        support_point=lambda _, __, *own: support_point(distribution.dist(*own)),
        signature=f"{','.join([core] * len(arguments))}->{core}",
        class_name=distribution.__name__,
        default_transform=_default_transform(example.owner.op, example),
    )


def stackable(record: Record, nodes: Collection[Label]) -> list[Label]:
    """Return those nodes whose prior is a Dirichlet or a Normal-Inverse-Gamma."""
    others = {*record.lacking(Conjugate), *record.general}
    return [name for name in nodes if name not in others]


def _rotation(kappa: Array, moments: Moments) -> tuple[Array, Array]:
    """Return ``A`` and ``s`` such that the prior of ``w = A^-1 coef`` has the sd ``s * sigma``.

    The entries of ``w`` are independent under the prior, so they are a plain ``Normal``. Of all
    such axes, these are the ones on which the parents are uncorrelated too, as in a regression on
    the QR decomposition. They do not depend on the node's own values.
    """
    root = covariance_root(kappa)
    information, axes = np.linalg.eigh(root.mT @ moments.products()[0] @ root)
    spread = np.sqrt(1 + np.maximum(information, 0))
    return root @ axes / spread[..., None, :], spread


def _padded(arrays: list[Array]) -> Array:
    """Join arrays along their first axis, with zeros where their other axes are short."""
    most: Any = np.max([array.shape for array in arrays], axis=0)
    ends = ([(0, 0), *((0, gap) for gap in (most - a.shape).tolist()[1:])] for a in arrays)
    return np.concatenate([np.pad(*pair) for pair in zip(arrays, ends, strict=True)])


def _gather(vector: Any, places: Array) -> Any:
    """Index with a flat array, for which PyTensor has compiled code on every backend."""
    return vector[places.ravel()].reshape(places.shape)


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
    family = record.families[name]
    distribution, keywords = family.pymc_distribution(parent_set, tensors[name], parents)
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
    family, parent_set = record.families[name], record.parent_sets[name]
    variable = parent_set.node
    assert isinstance(variable, Continuous)
    free = pm.Normal(labels.of(name, "hidden"), shape=count)
    correction, zero = (free**2).sum() / 2, -variable.center / variable.scale
    drawn = family.draw_prior(parent_set, 1, np.random.default_rng(0))
    with np.errstate(all="ignore"):
        distribution = family.distribution(parent_set, drawn, _some_parents(record, name))
        below = distribution.logpdf(np.full((1, 1), zero - 1))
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
