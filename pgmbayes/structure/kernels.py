"""Compiled loops that fit one node to many sets of parents. Importing this module loads Numba."""

import math

import numpy as np

from pgmbayes.compiling import compiled
from pgmbayes.data.schema import Array

_REMEMBERED = 16
"""Whole counts below this have their term computed once per table. Large tables hold few others."""

_N_LOG_N = np.arange(64) * np.log(np.arange(64).clip(1))


@compiled(nogil=True)
def table_gains(
    codes: Array,
    weights: Array,
    sizes: Array,
    has_empty: Array,
    child: int,
    members: Array,
    starts: Array,
    kept: Array,
    alpha: Array,
    spread: bool,
    testing: bool,
) -> tuple[Array, Array]:
    """Compare a discrete child given each set of parents with the child given the first few.

    Set ``s`` is ``members[starts[s]:starts[s + 1]]``, and its first ``kept[s]`` members are the
    baseline. Both use the rows in which the set is complete. Return the gain in log-likelihood and
    those rows' weight. With pseudo-counts ``alpha`` by state, the gain is in log marginal
    likelihood, and ``spread`` divides them among the configurations. A set reuses the cells of the
    members that it shares, from the left, with the set before it.

    With ``testing``, each set has one member beyond its baseline, and the degrees of freedom of
    their G-test take the place of the rows.
    """
    gains, rows, states = np.empty(len(kept)), np.empty(len(kept)), sizes[child]
    depth = 1
    for s in range(len(kept)):
        depth = max(depth, starts[s + 1] - starts[s] + 1)
    cells, table = np.empty((depth, len(weights)), np.int32), np.zeros(states)
    path, strides = np.empty(depth, np.int64), np.empty(depth, np.int64)
    known, path[0], strides[0] = np.empty((states + 1, _REMEMBERED)), -1, states
    for row in range(len(weights)):
        cells[0, row] = codes[child, row]
    baseline, baseline_of = 0.0, -1
    for s in range(len(kept)):
        size, fewer_rows = starts[s + 1] - starts[s], False
        for level in range(size):
            parent = members[starts[s] + level]
            fewer_rows |= level >= kept[s] and has_empty[parent]
            if path[level] != parent:
                path[level], path[level + 1] = parent, -1
                strides[level + 1] = strides[level] * sizes[parent]
                _refine(cells[level], codes[parent], np.int32(strides[level]), cells[level + 1])
                if level < baseline_of:
                    baseline_of = -1
        if len(table) < strides[size]:
            table = np.zeros(strides[size])
        if fewer_rows or baseline_of != kept[s]:
            few = table[: strides[kept[s]]]
            _count(cells[kept[s]], cells[size], weights, few)
            baseline = _fit(cells[kept[s]], few, alpha, spread, known)[0]
            baseline_of = -1 if fewer_rows else kept[s]
        own = table[: strides[size]]
        _count(cells[size], cells[size], weights, own)
        freedom = _freedom(own, cells[size - 1], states, strides[size - 1]) if testing else 0.0
        value, weight = _fit(cells[size], own, alpha, spread, known)
        gains[s], rows[s] = value - baseline, freedom if testing else weight
    return gains, rows


@compiled(nogil=True)
def _refine(cells: Array, codes: Array, stride: int, refined: Array) -> None:
    for row in range(len(cells)):
        refined[row] = -1 if (cells[row] | codes[row]) < 0 else cells[row] + stride * codes[row]


@compiled(nogil=True)
def _count(cells: Array, used: Array, weights: Array, table: Array) -> None:
    for row in range(len(cells)):
        if used[row] >= 0:
            table[np.uint32(cells[row])] += weights[row]


@compiled(nogil=True, error_model="numpy")
def _freedom(table: Array, cells: Array, states: int, stride: int) -> float:
    """Return the mean of the G statistic under independence, given the margins of each stratum.

    The table's axes are the tested parent, the strata and the child, and ``cells`` places each row
    on the last two. A stratum that should have five rows in each cell has the usual degrees of
    freedom. A sparse one has far fewer, and counting them all would let a large set separate any
    pair.
    """
    others, freedom = len(table) // stride, 0.0
    own, theirs = np.empty(states), np.empty(others)
    occupied = np.zeros(stride)
    for cell in cells:
        occupied[max(cell, 0)] = 1
    for first in range(0, stride, states):
        kinds = 0.0
        for i in range(states):
            kinds += occupied[first + i]
        if kinds < 2:
            continue
        own[:], theirs[:], total = 0.0, 0.0, 0.0
        for j in range(others):
            for i in range(states):
                count = table[first + j * stride + i]
                own[i], theirs[j], total = own[i] + count, theirs[j] + count, total + count
        fewest, least = total, total
        for a in own:
            fewest = min(fewest, a) if a > 0 else fewest
        for b in theirs:
            least = min(least, fewest * b / total) if b > 0 else least
        for a in own:
            for b in theirs:
                if 0 < a < total and 0 < b < total:
                    usual = (1 - a / total) * (1 - b / total)
                    freedom += usual if least >= 5 else _mean_deviance(a, b, total)
    return freedom


@compiled(nogil=True, error_model="numpy")
def _mean_deviance(a: float, b: float, total: float) -> float:
    """Return the mean of ``2 n ln(n / E n)`` for a hypergeometric count with these margins."""
    expected, mean, mass, chance = a * b / total, 0.0, 0.0, 1.0
    if expected > 10:
        return (1 - a / total) * (1 - b / total) * total / (total - 1)
    n = max(0.0, a + b - total)
    while chance > 1e-5 * mass:
        term = _N_LOG_N[int(n)] if n < 64 and n == int(n) else n * math.log(max(n, 1))
        mean, mass = mean + chance * term, mass + chance
        chance *= max(a - n, 0) * max(b - n, 0) / ((n + 1) * (total - a - b + n + 1))
        n += 1
    return max(2 * (mean / mass - expected * math.log(expected)), 0.0)


@compiled(nogil=True, error_model="numpy")
def _fit(
    cells: Array, table: Array, alpha: Array, spread: bool, known: Array
) -> tuple[float, float]:
    """Score the counts of some rows' ``cells``, and leave the ``table`` all zeros again."""
    states = len(known) - 1
    configurations = len(table) // states
    scale = 1 / configurations if spread else 1.0
    known[:], value, rows, alphas = np.inf, 0.0, 0.0, 0.0
    for own in alpha:
        alphas += own
    for i in range(min(configurations, len(cells))):
        # A table with more rows than the data is visited through the data.
        first = states * (i if configurations <= len(cells) else max(cells[i], 0) // states)
        total = 0.0
        for state in range(states + 1):
            count = table[first + state] if state < states else total
            if count == 0:
                continue
            small = int(count) if count < _REMEMBERED and count == int(count) else 0
            if small == 0 or known[state, small] == np.inf:
                if len(alpha):
                    prior = scale * (alpha[state] if state < states else alphas)
                    known[state, small] = math.lgamma(prior + count) - math.lgamma(prior)
                else:
                    known[state, small] = count * math.log(count)
            if state < states:
                value, total, table[first + state] = value + known[state, small], total + count, 0
            else:
                value, rows = value - known[state, small], rows + total
    return value, rows


@compiled(nogil=True, error_model="numpy")
def cell_moments(
    codes: Array, values: Array, weights: Array, sizes: Array, discrete: Array, numbers: Array
) -> tuple[Array, Array, Array]:
    """Return the counts, means and scatter of some columns of ``values``, in the complete rows.

    The cells are the configurations that occur of all but the last of ``discrete``, by the states
    of that last one. It is -1 where there is no such variable.
    """
    rows, width, stride = len(weights), len(numbers), 1
    cells, states = np.zeros(rows, np.int32), 1 if discrete[-1] < 0 else sizes[discrete[-1]]
    for variable in discrete[::-1]:
        if variable >= 0:
            _refine(cells, codes[variable], np.int32(stride), cells)
            stride *= sizes[variable]
    for number in numbers:
        for row in range(rows):
            cells[row] = -1 if math.isnan(values[number, row]) else cells[row]
    places, size = np.zeros(stride, np.int32), 0
    for row in range(rows):
        if cells[row] >= 0 and places[cells[row]] == 0:
            for state in range(states):
                size += 1
                places[cells[row] - cells[row] % states + state] = size
        cells[row] = places[cells[row]] - 1 if cells[row] >= 0 else -1
    size = max(size, states)
    count, mean = np.zeros(size), np.zeros((size, width))
    scatter, step = np.zeros((size, width, width)), np.empty(width)
    _count(cells, cells, weights, count)
    for i in range(width):
        for row in range(rows):
            if cells[row] >= 0:
                mean[cells[row], i] += weights[row] * values[numbers[i], row]
        for cell in range(size):
            mean[cell, i] /= max(count[cell], 1e-300)
    for row in range(rows):
        own = cells[row]
        if own >= 0:
            for i in range(width):
                step[i] = values[numbers[i], row] - mean[own, i]
            for i in range(width):
                weighted = weights[row] * step[i]
                for j in range(width):
                    scatter[own, i, j] += weighted * step[j]
    shape = (size // states, states)
    return (
        count.reshape(shape),
        mean.reshape((*shape, width)),
        scatter.reshape((*shape, width, width)),
    )


@compiled(nogil=True, error_model="numpy")
def eliminate(
    products: Array, columns: Array, added: Array, scales: Array, floors: Array, tolerance: float
) -> tuple[Array, Array]:
    """Regress the last of some columns on the others, by Gaussian elimination in every cell.

    ``products`` is ``(cells, p, p)``, and each row of ``columns`` picks a submatrix, to which
    ``added`` times that row's scale is added. Return the residual sums of squares and the log
    determinants of the regressors, both ``(sets, cells)``. A regressor is skipped if what is left
    of it is at most ``tolerance`` times its own sum of squares or its cell's floor.
    """
    sets, width = columns.shape
    squares, determinants = np.empty((sets, len(products))), np.empty((sets, len(products)))
    work, least = np.empty((width, width)), np.empty(width)
    for s in range(sets):
        own = columns[s]
        for cell in range(len(products)):
            for i in range(width):
                for j in range(i + 1):
                    work[i, j] = products[cell, own[i], own[j]] + scales[s] * added[i, j]
                least[i] = tolerance * max(products[cell, own[i], own[i]], floors[cell])
            squares[s, cell], determinants[s, cell] = _eliminate(work, least)
    return squares, determinants


@compiled(nogil=True, error_model="numpy")
def _eliminate(work: Array, least: Array) -> tuple[float, float]:
    """Reduce a lower triangle in place, and skip each pivot that is at most its ``least``."""
    logs, product, width = 0.0, 1.0, len(work)
    for k in range(width - 1):
        pivot = work[k, k]
        if pivot <= least[k]:
            continue
        product *= pivot
        if not 1e-100 < product < 1e100:
            logs, product = logs + math.log(product), 1.0
        for i in range(k + 1, width):
            slope = work[i, k] / pivot
            for j in range(k + 1, i + 1):
                work[i, j] -= slope * work[j, k]
    return max(work[width - 1, width - 1], 0.0), logs + math.log(product)


@compiled(nogil=True, error_model="numpy")
def likelihood_ratios(
    count: Array, mean: Array, scatter: Array, columns: Array, is_split: bool, tolerance: float
) -> Array:
    """Return each set's statistic and its degrees of freedom, in a test of a number's last parent.

    The moments are those of ``cell_moments``. The tested parent is their split variable, or else
    the last but one of ``columns``. Cells with too few rows or no spread are left out. The
    statistic is scaled to its exact mean (Bartlett), so that small cells keep the level.
    """
    (sets, width), states, child = columns.shape, count.shape[1], columns[0, -1]
    found, work, least = np.zeros((2, sets)), np.empty((width, width)), np.empty(width)
    pooled, center = np.empty((width, width)), np.empty(width)
    for s in range(sets):
        own, statistic, expected = columns[s], 0.0, 0.0
        for c in range(len(count)):
            total, pooled[:], center[:] = 0.0, 0.0, 0.0
            for k in range(states + 1):  # After the states comes their pool, without the parent.
                n = count[c, k] if k < states else total
                if n <= width or (k < states and scatter[c, k, child, child] <= tolerance * n):
                    continue
                for i in range(width - 1, -1, -1):
                    step = mean[c, k, own[i]] - center[i] if k < states else 0.0
                    for j in range(i + 1):
                        work[i, j] = scatter[c, k, own[i], own[j]] if k < states else pooled[i, j]
                        if k < states:
                            between = step * (mean[c, k, own[j]] - center[j]) * total / (total + n)
                            pooled[i, j] += work[i, j] + n * between
                    center[i] += step * n / (total + n)
                    least[i] = tolerance * max(work[i, i], n)
                sign, size, floor = 2 * (k == states) - 1, width, tolerance * work[-1, -1]
                if k == states and not is_split:
                    least[-2], size = np.inf, width - 1
                squares = max(_eliminate(work, least)[0], floor)
                statistic += sign * n * math.log(squares / n)
                expected += sign * n * (_digamma((n - size) / 2) + math.log(2 / n))
                found[1, s] -= sign * (size + 1)
                total += n
        found[0, s] = statistic * found[1, s] / expected if found[1, s] else 0.0
    return found


@compiled(nogil=True, error_model="numpy")
def _digamma(x: float) -> float:
    shift = 0.0
    while x < 12:
        shift, x = shift + 1 / x, x + 1
    return math.log(x) - shift - 1 / (2 * x) - (1 / 12 - (1 / 120 - 1 / (252 * x**2)) / x**2) / x**2
