"""The likelihood of rows with empty cells: variable elimination, unrolled into sums of products.

The circuit is built by eliminating on arrays of places, instead of on numbers. A row's hidden
numbers are integrated out of its product of Gaussian CPDs in closed form.
"""

import math
from collections.abc import Mapping, Sequence
from copy import copy as shallow_copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from pgmbayes.compiling import compiled
from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.schema import Array, Continuous, Discrete, Label
from pgmbayes.data.statistics.sufficient import Counts, Moments, Statistics
from pgmbayes.errors import Advice, TooLarge, listing
from pgmbayes.families.distributions import LOG_2PI
from pgmbayes.families.protocol import Values
from pgmbayes.fitting.gaps import Chain, Gap, linked
from pgmbayes.fitting.packed.kernels import Layout, kernel, records, stamped
from pgmbayes.fitting.packed.tables import LOG_ZERO
from pgmbayes.inference.planning.triangulation import triangulate

INTEGRAL = np.dtype([(name, np.int64) for name in ("place", "hidden", "start", "stop")])
"""``theta[place]`` becomes the log integral, over ``hidden`` values, of ``slots[start:stop]``."""

SLOT = np.dtype([("place", np.int64), ("hidden", np.int32), ("width", np.int32), ("value", float)])
"""A CPD with ``width`` coefficients takes ``width + 1`` slots: the constant 1 and each parent with
its coefficient's place, then the node with its log variance's. ``hidden`` numbers an unknown
value, and is -1 for a known one."""

SUM = np.dtype(
    [(name, np.int64) for name in ("place", "terms", "factors", "inputs", "offset")]
    + [("weight", float)]
)
"""``theta[place]`` becomes the log of a sum of ``terms`` products, each of ``factors`` earlier
entries. It adds ``weight`` times itself to the log likelihood. ``inputs`` and ``offset`` are
where its factors' places and its terms' proportions start, in two flat arrays."""

MAX_TERMS = 20_000_000
"""The most factors in a circuit. A gradient then takes a tenth of a second, and a run hours."""

Places = Mapping[Label, Mapping[str, Array]]


@kernel
def _invert(matrix: Array, size: int) -> float:
    """Invert a positive definite corner in place, by Gauss-Jordan. Return its log determinant."""
    determinant = 0.0
    for i in range(size):
        pivot, matrix[i, i] = matrix[i, i], 1.0
        determinant += math.log(pivot)
        for j in range(size):
            matrix[i, j] /= pivot
        for k in range(size):
            if k != i:
                factor, matrix[k, i] = matrix[k, i], 0.0
                for j in range(size):
                    matrix[k, j] -= factor * matrix[i, j]
    return determinant


@kernel
def _contrast(slots: Array, s: int, last: int, theta: Array) -> float:
    """The weight of a slot's value in the residual of the CPD that ends at ``last``."""
    return 1.0 if s == last else -theta[slots[s].place]


@kernel
def condition(integral: np.void, slots: Array, theta: Array, scratch: Array) -> float:
    """Put the hidden values' covariance in the corner of ``scratch``, and their mean in its last
    row. Return the log of the volume that they fill."""
    size, first = integral["hidden"], integral["start"]
    for i in range(size):
        scratch[-2, i] = 0.0
        for j in range(size):
            scratch[i, j] = 0.0
    while first < integral["stop"]:
        last = first + slots[first].width
        precision = math.exp(-theta[slots[last].place])
        for s in range(first, last + 1):
            if slots[s].hidden >= 0:
                for t in range(first, last + 1):
                    term = precision * _contrast(slots, s, last, theta)
                    term *= _contrast(slots, t, last, theta)
                    if slots[t].hidden >= 0:
                        scratch[slots[s].hidden, slots[t].hidden] += term
                    else:
                        scratch[-2, slots[s].hidden] -= term * slots[t].value
        first = last + 1
    volume = (size * LOG_2PI - _invert(scratch, size)) / 2
    for i in range(size):
        scratch[-1, i] = 0.0
        for j in range(size):
            scratch[-1, i] += scratch[i, j] * scratch[-2, j]
    return volume


@kernel
def integrate(integrals: Array, slots: Array, theta: Array, local: Array) -> None:
    """Fill each log integral, and in ``local`` its derivative by each slot's parameter.

    By Fisher's identity that is the complete row's derivative, averaged over the hidden values.
    """
    most = 0
    for integral in integrals:
        most = max(most, integral.hidden)
    scratch = np.empty((most + 2, most))
    for integral in integrals:
        total = condition(integral, slots, theta, scratch) if integral.hidden else 0.0
        first = integral.start
        while first < integral.stop:
            last = first + slots[first].width
            log_variance, residual, uncertainty = theta[slots[last].place], 0.0, 0.0
            precision = math.exp(-log_variance)
            for s in range(first, last + 1):
                local[s] = slots[s].value if slots[s].hidden < 0 else scratch[-1, slots[s].hidden]
                residual += _contrast(slots, s, last, theta) * local[s]
            for s in range(first, last + 1):
                covariance = 0.0
                for t in range(first, last + 1 if slots[s].hidden >= 0 else first):
                    if slots[t].hidden >= 0:
                        pair = scratch[slots[s].hidden, slots[t].hidden]
                        covariance += _contrast(slots, t, last, theta) * pair
                uncertainty += _contrast(slots, s, last, theta) * covariance
                local[s] = precision * (residual * local[s] + covariance)
            local[last] = (precision * (residual * residual + uncertainty) - 1) / 2
            total -= (LOG_2PI + log_variance + precision * residual * residual) / 2
            first = last + 1
        theta[integral.place] = total


@kernel
def integrate_backward(integrals: Array, slots: Array, local: Array, by_theta: Array) -> None:
    """Pass each integral's gradient on to its parameters."""
    for integral in integrals:
        for s in range(integral.start, integral.stop):
            by_theta[slots[s].place] += by_theta[integral.place] * local[s]


@kernel
def sum_out(sums: Array, inputs: Array, theta: Array, proportions: Array) -> float:
    """Fill each sum's place and its terms' ``proportions``. Return the rows' log likelihood."""
    total = 0.0
    for node in sums:
        at, peak, mass = node.inputs, -math.inf, 0.0
        for term in range(node.offset, node.offset + node.terms):
            product = 0.0
            for _ in range(node.factors):
                product, at = product + theta[inputs[at]], at + 1
            proportions[term], peak = product, max(peak, product)
        for term in range(node.offset, node.offset + node.terms):
            proportions[term] = math.exp(proportions[term] - peak)
            mass += proportions[term]
        for term in range(node.offset, node.offset + node.terms):
            proportions[term] /= mass
        theta[node.place] = peak + math.log(mass)
        total += node.weight * theta[node.place]
    return total


@compiled(error_model="numpy")
@stamped
def observe(
    integrals: Array, slots: Array, sums: Array, inputs: Array, theta: Array, by_theta: Array
) -> float:
    """Return the rows' log likelihood, and add its gradient.

    Integrals and sums fill places of ``theta`` past the parameters, each from earlier places.
    """
    local, proportions = np.empty(len(slots)), np.empty(sums[-1].offset + sums[-1].terms)
    integrate(integrals, slots, theta, local)
    total = sum_out(sums, inputs, theta, proportions)
    for i in range(len(sums) - 1, -1, -1):
        node = sums[i]
        at, by_sum = node.inputs, node.weight + by_theta[node.place]
        for term in range(node.offset, node.offset + node.terms):
            for _ in range(node.factors):
                by_theta[inputs[at]] += by_sum * proportions[term]
                at += 1
    integrate_backward(integrals, slots, local, by_theta)
    return total


class Circuit:
    """The circuit of a layout on its own, as a function of the leading entries of ``theta``."""

    def __init__(self, layout: Layout) -> None:
        self.arrays = (
            layout.array("integrals", INTEGRAL),
            layout.array("slots", SLOT),
            layout.array("sums", SUM),
            layout.array("inputs", np.int64),
        )
        self.places = layout.places

    def __call__(self, parameters: Array) -> tuple[float, Array]:
        """The log likelihood and its gradient."""
        theta = np.pad(parameters, (0, self.places - len(parameters)))
        by_theta = np.zeros(self.places)
        return observe(*self.arrays, theta, by_theta), by_theta[: len(parameters)]


@dataclass(frozen=True, eq=False)
class _Factor:
    """Places of log values, ``(rows, *states of scope)``."""

    scope: tuple[Label, ...]
    places: Array


def layout_of(gaps: Sequence[Gap]) -> tuple[Layout, Places]:
    """Return a layout of the gaps' circuit alone, and the places of their nodes' parameters."""
    layout, places = Layout(), dict[Label, Mapping[str, Array]]()
    for own in dict.fromkeys(own for gap in gaps for own in gap.parent_sets):
        if isinstance(own.node, Discrete):
            shapes = {"log_p": own.shape}
        else:
            shapes = {"coef": own.shape, "log_sigma2": own.configurations}
        places[own.name] = {kind: layout.take(*shape) for kind, shape in shapes.items()}
    unroll(layout, places, gaps)
    return layout, places


def unroll(layout: Layout, places: Places, gaps: Sequence[Gap]) -> None:
    """Add the circuit whose value is the log likelihood of the gaps' rows."""
    for gap in gaps:
        if isinstance(gap, Chain):
            _chain(layout, places, gap)
        else:
            _eliminate(layout, gap, _factors(layout, places, gap))


def _factors(layout: Layout, places: Places, gap: Gap) -> list[_Factor]:
    gaussian = [own for own in gap.parent_sets if isinstance(own.node, Continuous)]
    numbers = [name for name in gap.hidden if isinstance(gap.rows.schema[name], Continuous)]
    factors = [_table(places, gap, f) for f in gap.parent_sets if isinstance(f.node, Discrete)]
    return factors + [_block(layout, places, gap, *block) for block in linked(gaussian, numbers)]


def _chain(layout: Layout, places: Places, chain: Chain) -> None:
    """Add the forward algorithm: each window's sums take in those of the window before it."""
    places = {**places, **{name: places[owner] for name, owner in chain.owners.items()}}
    out = tuple(name for name in chain.before if name not in chain.after)
    messages = layout.take(len(chain.starts), *(_states(chain, name) for name in chain.after))
    sums = np.empty(messages.shape, SUM)
    for gap, windows in chain.pieces:
        factors = _factors(layout, places, gap)
        for name in (name for name in gap.hidden if name not in (*chain.before, *chain.after)):
            if bucket := [factor for factor in factors if name in factor.scope]:
                factors = [factor for factor in factors if name not in factor.scope]
                factors.append(_sum(layout, gap, bucket, (name,), 0.0))
        if not chain.starts[windows[0]]:
            factors.append(_Factor(chain.before, messages[windows - 1]))
        own = _sums(layout, gap, factors, chain.after, out, messages[windows], 0.0)
        sums[windows] = own.reshape(len(windows), *messages.shape[1:])
    layout.add("sums", sums.ravel())
    last = _Factor(chain.after, messages[np.roll(chain.starts, -1)])
    _sum(layout, chain, [last], chain.after, chain.rows.frequencies)


def _codes(gap: Gap, variables: Sequence[Discrete], scope: tuple[Label, ...]) -> tuple[Array, ...]:
    """Each variable's code, as arrays that broadcast to ``(rows, *states of scope)``."""
    sizes = [len(gap.rows), *(_states(gap, name) for name in scope)]
    row, *grids = np.indices(sizes, sparse=True)
    return tuple(
        grids[scope.index(v.name)] if v.name in scope else gap.rows.columns[v.name][row]
        for v in variables
    )


def _states(gap: Gap, name: Label) -> int:
    variable = gap.rows.schema[name]
    assert isinstance(variable, Discrete)
    return len(variable)


def _table(places: Places, gap: Gap, parent_set: ParentSet) -> _Factor:
    assert isinstance(parent_set.node, Discrete)
    members = (*parent_set.discrete, parent_set.node)
    scope = tuple(v.name for v in members if v.name in gap.hidden)
    found = places[parent_set.name]["log_p"][_codes(gap, members, scope)]
    return _Factor(scope, np.broadcast_to(found, (len(gap.rows), *found.shape[1:])))


def _block(
    layout: Layout,
    places: Places,
    gap: Gap,
    hidden: Sequence[Label],
    parent_sets: Sequence[ParentSet],
) -> _Factor:
    """One integral per row and per configuration of the block's hidden discrete parents."""
    parents = (parent.name for parent_set in parent_sets for parent in parent_set.discrete)
    scope = tuple(name for name in dict.fromkeys(parents) if name in gap.hidden)
    shape = (len(gap.rows), *(_states(gap, name) for name in scope))
    _require_room(
        layout, gap, [*shape, sum(parent_set.shape[-1] + 1 for parent_set in parent_sets)]
    )
    slots = []
    for parent_set in parent_sets:
        cell, own = _codes(gap, parent_set.discrete, scope), places[parent_set.name]
        parameters = [*np.moveaxis(own["coef"][cell], -1, 0), own["log_sigma2"][cell]]
        for place, v in zip(
            parameters, (None, *parent_set.continuous, parent_set.node), strict=True
        ):
            number = hidden.index(v.name) if v and v.name in hidden else -1
            known = gap.rows.columns[v.name] if v and number < 0 else np.ones(1)
            value = np.broadcast_to(known.reshape(-1, *[1] * len(scope)), shape)
            slots.append(
                records(SLOT, place=place, hidden=number, width=parent_set.shape[-1], value=value)
            )
    starts, results = layout.add("slots", np.stack(slots, axis=-1))[..., 0], layout.take(*shape)
    bounds = {"start": starts, "stop": starts + len(slots)}
    layout.add("integrals", records(INTEGRAL, place=results, hidden=len(hidden), **bounds))
    return _Factor(scope, results)


def _eliminate(layout: Layout, gap: Gap, factors: list[_Factor]) -> None:
    sizes = {name: _states(gap, name) for factor in factors for name in factor.scope}
    order = list(triangulate([factor.scope for factor in factors], sizes).steps)
    for name in order[:-1]:
        bucket = [factor for factor in factors if name in factor.scope]
        factors = [factor for factor in factors if name not in factor.scope]
        factors.append(_sum(layout, gap, bucket, (name,), 0.0))
    _sum(layout, gap, factors, tuple(order[-1:]), gap.rows.frequencies)


def _sum(
    layout: Layout, gap: Gap, bucket: list[_Factor], out: tuple[Label, ...], weight: Array | float
) -> _Factor:
    """Multiply some factors, and sum a variable out, or none."""
    scope = tuple(dict.fromkeys(name for f in bucket for name in f.scope if name not in out))
    results = layout.take(len(gap.rows), *(_states(gap, name) for name in scope))
    layout.add("sums", _sums(layout, gap, bucket, scope, out, results, weight))
    return _Factor(scope, results)


def _sums(
    layout: Layout,
    gap: Gap,
    bucket: list[_Factor],
    scope: tuple[Label, ...],
    out: tuple[Label, ...],
    results: Array,
    weight: Array | float,
) -> Array:
    """Add the inputs of the sums that fill ``results``, and return those sums."""
    shape = [len(gap.rows), *(_states(gap, name) for name in scope + out)]
    _require_room(layout, gap, [*shape, len(bucket)])
    row, *grids = np.indices(shape, sparse=True)
    grid = dict(zip(scope + out, grids, strict=True))
    inputs = [f.places[(row, *(grid[name] for name in f.scope))] for f in bucket]
    stacked = np.stack([np.broadcast_to(own, shape) for own in inputs], axis=-1)
    stacked = stacked.reshape(results.size, -1, len(bucket))
    return records(
        SUM,
        place=results.ravel(),
        terms=stacked.shape[1],
        factors=len(bucket),
        inputs=layout.add("inputs", stacked)[:, 0, 0],
        offset=layout.add("terms", stacked[..., 0])[:, 0],
        weight=weight,
    )


def _require_room(layout: Layout, gap: Gap, shape: Sequence[int]) -> None:
    if layout.length("inputs") + layout.length("slots") + np.prod(shape, dtype=float) > MAX_TERMS:
        raise TooLarge(
            f"Summing out the empty cells takes more than {MAX_TERMS:,} terms; the limit was "
            f"reached at rows that lack {listing(gap.hidden)}.",
            Advice(
                "Leave out mostly empty columns, name them in empty_as_state, or use {missing}.",
                missing="available",
            ),
        )


class Completer:
    """The statistics of some gaps' rows, once they are completed under given parameters.

    The forward pass leaves each sum's terms in proportion to their probabilities. Going back down,
    the rows that reach a sum are divided among its terms. Those that reach a table's cell are its
    counts, and those that reach an integral have their hidden numbers drawn. With no random
    generator the division is in exact proportion, which gives the expected statistics.
    """

    def __init__(self, gaps: Sequence[Gap]) -> None:
        layout, self.places = layout_of(gaps)
        self.circuit = Circuit(layout)
        self.size = sum(at.size for own in self.places.values() for at in own.values())
        variances = [own["log_sigma2"].ravel() for own in self.places.values() if "coef" in own]
        places = np.concatenate([np.empty(0, int), *variances])
        self._groups = np.zeros(places.max(initial=0) + 1, np.int64)
        self._groups[places] = np.arange(len(places))
        widths = [own["coef"].shape[-1] for own in self.places.values() if "coef" in own]
        self._shape = len(places), max(widths, default=0)

    def stacked(self, stacks: Mapping[Label, Sequence[Label]]) -> Self:
        """Return a completer that takes the configurations of several nodes as those of one.

        The nodes of a stack must be alike in their last axis. ``theta`` is unchanged.
        """

        def joined(names: Sequence[Label], kind: str) -> Array:
            parts = [self.places[name][kind] for name in names]
            last = () if kind == "log_sigma2" else parts[0].shape[-1:]
            return np.concatenate([part.reshape(-1, *last) for part in parts])

        new = shallow_copy(self)
        new.places = {
            key: {kind: joined(names, kind) for kind in self.places[names[0]]}
            for key, names in stacks.items()
        }
        return new

    def theta(self, values: Mapping[Label, Values]) -> Array:
        """Return parameters as one last axis of numbers, after their leading axes of draws."""
        pairs = []
        for name, places in self.places.items():
            own = values[name]
            if "coef" in places:
                pairs.append((places["coef"], own["coef"]))
                pairs.append((places["log_sigma2"], np.log(own["sigma2"])))
            else:
                pairs.append((places["log_p"], np.maximum(own["log_p"], LOG_ZERO)))
        at, first = pairs[0]
        theta = np.empty((*first.shape[: first.ndim - at.ndim], self.size))
        for at, array in pairs:
            theta[..., at] = array
        return theta

    def values(self, theta: Array) -> dict[Label, Values]:
        """The inverse of ``theta``."""
        found: dict[Label, Values] = {}
        for name, places in self.places.items():
            if "coef" in places:
                variances = np.exp(theta[..., places["log_sigma2"]])
                found[name] = {"coef": theta[..., places["coef"]], "sigma2": variances}
            else:
                logs = theta[..., places["log_p"]]
                found[name] = {"log_p": np.where(logs > LOG_ZERO, logs, -np.inf)}
        return found

    def statistics(
        self, values: Mapping[Label, Values], rng: np.random.Generator | None
    ) -> dict[Label, Statistics]:
        """Return each node's statistics, with the parameters' axis of draws in front."""
        return self.completed(self.theta(values), rng)[0]

    def completed(
        self, parameters: Array, rng: np.random.Generator | None
    ) -> tuple[dict[Label, Statistics], Array]:
        """Return the statistics under each row of ``theta``, and the gaps' log likelihood."""
        means = np.zeros((len(parameters), *self._shape))
        scatters = np.zeros((*means.shape, means.shape[-1]))
        counts, logs = np.array(parameters, order="C"), np.empty(len(parameters))
        work = np.empty(self.circuit.places), self._groups, means, scatters, rng
        _complete_each(*self.circuit.arrays, counts, logs, *work)
        found: dict[Label, Statistics] = {}
        for name, places in self.places.items():
            if "coef" in places:
                at, width = places["log_sigma2"], places["coef"].shape[-1]
                mean, scatter = means[:, self._groups[at]], scatters[:, self._groups[at]]
                found[name] = Moments(
                    counts[:, at], mean[..., :width], scatter[..., :width, :width]
                )
            else:
                found[name] = Counts(counts[:, places["log_p"]])
        return found, logs


@compiled(error_model="numpy")
@stamped
def _complete_each(
    integrals: Array,
    slots: Array,
    sums: Array,
    inputs: Array,
    table: Array,
    logs: Array,
    theta: Array,
    groups: Array,
    means: Array,
    scatters: Array,
    rng: Any,
) -> None:
    """Overwrite each row of parameters in ``table`` with its counts, and fill in ``logs``.

    All are taken in one call, since handing over the generator costs as much as a small table.
    """
    size = table.shape[1]
    for draw in range(len(table)):
        for place in range(size):
            theta[place] = table[draw, place]
        rows, logs[draw] = _complete(
            integrals, slots, sums, inputs, theta, groups, means[draw], scatters[draw], rng
        )
        for place in range(size):
            table[draw, place] = rows[place]


@kernel
def _complete(
    integrals: Array,
    slots: Array,
    sums: Array,
    inputs: Array,
    theta: Array,
    groups: Array,
    means: Array,
    scatters: Array,
    rng: Any,
) -> tuple[Array, float]:
    """Return the rows at each place and their log likelihood. Fill each Gaussian group's moments.

    A group's rows are at the place of its variance, which ``groups`` turns into its number.
    """
    proportions = np.empty(sums[-1].offset + sums[-1].terms)
    integrate(integrals, slots, theta, np.empty(len(slots)))
    total = sum_out(sums, inputs, theta, proportions)
    rows = np.zeros(len(theta))
    for i in range(len(sums) - 1, -1, -1):
        _divide(sums[i], inputs, proportions, rows, rng)
    most = 0
    for integral in integrals:
        most = max(most, integral.hidden)
    scratch, hidden, step = np.empty((most + 2, most)), np.empty(most), np.empty(means.shape[1])
    for integral in integrals:
        count, size = rows[integral.place], integral.hidden
        if count == 0:
            continue
        condition(integral, slots, theta, scratch)
        _cholesky(scratch, size)
        # Two points on each axis have the hidden numbers' exact mean and covariance.
        copies = 1 if size == 0 else 2 * size if rng is None else round(count)
        for copy in range(copies):
            for i in range(size):
                hidden[i] = scratch[-1, i]
            for j in range(size):
                if rng is None:
                    score = math.sqrt(size) * ((copy == 2 * j) - (copy == 2 * j + 1))
                else:
                    score = rng.standard_normal()
                for i in range(j, size):
                    hidden[i] += scratch[i, j] * score
            first = integral.start
            while first < integral.stop:
                width = slots[first].width
                place, weight = slots[first + width].place, count / copies
                group, before = groups[place], rows[place]
                rows[place] += weight
                for i in range(width):
                    slot = slots[first + 1 + i]
                    value = slot.value if slot.hidden < 0 else hidden[slot.hidden]
                    step[i] = value - means[group, i]
                for i in range(width):
                    means[group, i] += step[i] * weight / rows[place]
                    for j in range(width):
                        scatters[group, i, j] += step[i] * step[j] * before * weight / rows[place]
                first += width + 1
    return rows, total


@kernel
def _divide(node: np.void, inputs: Array, proportions: Array, rows: Array, rng: Any) -> None:
    """Divide the rows that reach a sum among its terms, and pass them on to the terms' factors."""
    total = node["weight"] + rows[node["place"]]
    left, mass = total, 1.0
    for term in range(node["terms"]):
        if left <= 0:
            return
        chance = proportions[node["offset"] + term]
        if rng is None:
            taken = total * chance
        else:
            # A multinomial is a binomial for each term, among the rows that are left.
            if chance >= mass * (1 - 1e-12) or term == node["terms"] - 1:
                taken = left
            elif left == 1:
                taken = 1.0 * (rng.random() * mass < chance)
            else:
                taken = 1.0 * rng.binomial(round(left), chance / mass)
            left, mass = left - taken, mass - chance
        if taken > 0:
            start = node["inputs"] + term * node["factors"]
            for at in range(start, start + node["factors"]):
                rows[inputs[at]] += taken


@kernel
def _cholesky(matrix: Array, size: int) -> None:
    """Overwrite the lower triangle of a positive definite corner with its Cholesky factor."""
    for j in range(size):
        for i in range(j, size):
            total = matrix[i, j]
            for k in range(j):
                total -= matrix[i, k] * matrix[j, k]
            matrix[i, j] = math.sqrt(max(total, 1e-300)) if i == j else total / matrix[j, j]
