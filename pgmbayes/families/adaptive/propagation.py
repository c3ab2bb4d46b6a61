"""Expectation propagation for the logistic regressions of a tree's splits.

At split ``s`` the log odds of going right are ``x . (own_s + loading_s * shared)``, where ``own_s``
covers only the first few terms. Each row at each split contributes a Gaussian site, which is
refitted to the moments of the exact likelihood (Minka, 2001). Unlike Laplace's method, this
stays accurate where a split separates its rows.

The coefficients form one vector: the shared ones, each split's own, and any random intercepts.
``Regressions`` does all the work on rows and gives ``Sums``, which add across chunks of a table.
``solve`` reads only those.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import get_lapack_funcs

from pgmbayes.budget import runs
from pgmbayes.data.design import sum_by
from pgmbayes.data.schema import Array
from pgmbayes.families.adaptive.form import StateEffects
from pgmbayes.families.shrinkage import solve_intercepts

_WEIGHTS = np.array([0.252201578098282, 0.585225059235736, 0.162573362665982], np.float32)
_VARIANCES = np.array([[0.907930837449693], [0.577787276140136], [0.36403772947977]], "f") ** -2
"""Three probits whose mixture is within 5e-5 of the logistic (Monahan and Stefanski, 1992)."""

_MILLS = (1.330274429, -1.821255978, 1.781477937, -0.356563782, 0.319381530)
"""A normal tail over its density, as a polynomial (Abramowitz and Stegun, 1964, 26.2.17)."""

SURE = -4.6
"""Below this log of a site's variance times its smaller chance, an expansion in them is exact."""

STRIDE = 2.0
"""A site is fitted at log odds that are at most this much more against its row than the last time.
Further out it would pull with no curvature to stop it, and Newton's steps would diverge."""

BLOCK = 8192
"""Rows are worked on in blocks of this many, which bounds the memory and the rounding errors."""

PROBES = 32
"""The variance of a site's log odds is measured in this many directions. With more coefficients it
is off by up to a quarter, at random. It only moves the sites: draws have the exact covariance."""


def slices(lengths: Iterable[int]) -> list[slice]:
    """Return consecutive slices of some lengths."""
    return [slice(*ends) for ends in pairwise(accumulate(lengths, initial=0))]


@dataclass(eq=False)
class Sites:
    """A site for each row at each split, per unit of the row's weight, split after split.

    ``sign`` is -1 where a row goes left and 1 where it goes right. ``surprise`` is how far the log
    odds were against that way when the site was last fitted.
    """

    sign: Array
    weights: Array
    precision: Array
    shift: Array
    surprise: Array

    @classmethod
    def started(cls, spans: Array, weights: Sequence[Array], dtype: Any = float) -> "Sites":
        """Return the sites of a Newton step from each split's overall odds.

        ``spans`` holds each split's first row, its first that goes right, and the end of its rows.
        """
        sides = np.diff(spans, axis=1)
        rights = [own[left:].sum() for own, left in zip(weights, sides[:, 0], strict=True)]
        share = (np.array(rights)[:, None] + 0.5) / np.reshape(
            [w.sum() + 1 for w in weights], (-1, 1)
        )
        precision, odds, sign = share * (1 - share), np.log(share / (1 - share)), np.array([-1, 1])
        each = sign, precision, precision * odds + ((sign > 0) - share), (-sign * odds).clip(0)
        by_side = np.array(np.broadcast_arrays(*each), dtype).reshape(4, -1)
        sign, *rest = np.repeat(by_side, sides.ravel(), axis=1)
        return cls(sign, np.concatenate([[], *weights], dtype=dtype), *rest)

    @property
    def curvatures(self) -> Array:
        return self.weights * self.precision

    def gradients(self, odds: Array) -> Array:
        """Return the slope of each site's weighted log likelihood at some log odds."""
        return self.weights * (self.shift - self.precision * odds)

    def refit(self, odds: Array, variances: Array, step: float = 1.0) -> float:
        """Move the sites, given the log odds' posterior. Return the leave-one-out log score."""
        score = 0.0
        for part in runs(len(odds), 1, BLOCK):
            precision, shift, sign = self.precision[part], self.shift[part], self.sign[part]
            own = np.minimum(self.weights[part], 1) * variances[part]
            left = np.maximum(1 - own * precision, 0.02)
            mean, variance = (odds[part] - own * shift) / left, variances[part] / left
            mean = np.maximum(sign * mean, -(self.surprise[part] + STRIDE + variance))
            self.surprise[part] = np.maximum(-mean, 0)
            mass, slope, curvature = _tilted(mean, variance)
            spare = 1 - variance * curvature
            precision += step * (curvature / spare - precision)
            shift += step * (sign * (slope + mean * curvature) / spare - shift)
            score += float(self.weights[part] @ np.log(mass))
        return score


def _tilted(mean: Array, variance: Array) -> Any:
    """Return ``E[expit(odds)]`` for Gaussian odds, and its log's slope and curvature by the mean.

    Where the variance is small beside the distance from even odds, this expands the logistic
    itself. The probits' tails are too thin for a rare outcome: by 30% at one row in 10,000.
    """
    sure = variance + np.log(variance) < SURE + np.minimum(np.abs(mean), 8)
    found = np.empty((3, len(mean)), mean.dtype) if sure.all() else _by_probits(mean, variance)
    which = slice(None) if sure.all() else np.flatnonzero(sure)
    against, half = np.exp(-mean[which].clip(-20, 30)), variance[which] / 2
    right = 1 / (1 + against)
    found[0][which] = right * np.exp(half * against * right * (1 - 2 * right))
    found[1][which] = slope = against * right * np.exp(half * right * (4 * right - 3))
    found[2][which] = right * slope
    return found


def _by_probits(mean: Array, variance: Array) -> Any:
    """Return the same under a mixture of probits. The bounds keep out slow subnormal numbers."""
    scale = 1 / np.sqrt(_VARIANCES + variance)
    z = np.maximum(mean, -4.5 / scale[-1]) * scale
    size = np.minimum(np.abs(z), 8)
    density, t = np.exp(-0.5 * size * size) * (2 * np.pi) ** -0.5, 1 / (1 + 0.2316419 * size)
    tail = _MILLS[0] * t
    for coefficient in _MILLS[1:]:
        tail += coefficient
        tail *= t
    mass = _WEIGHTS @ ((z >= 0) - np.copysign(tail * density, z + 0.0))
    density *= scale
    slope = _WEIGHTS @ density / mass
    curvature = slope * slope + _WEIGHTS @ (density * z * scale) / mass
    return mass, np.minimum(slope, 1), np.minimum(np.maximum(curvature, 1e-14), 1 / (4 + variance))


@dataclass(frozen=True, eq=False)
class Sums:
    """The sites' precision and ``shift`` for the coefficients, in the blocks that are not zero.

    ``grams`` has the shared predictor's cross-products of all terms, and then each split's of its
    own terms with all. With random intercepts, ``states`` has their sparse precision, their cross
    precision with the other coefficients, and that of each with its state's shared intercept.
    """

    grams: list[Array]
    shift: Array
    states: list[Any] = field(default_factory=list)

    def __add__(self, other: "Sums") -> "Sums":
        pairs = zip(self.grams, other.grams, strict=True)
        states = [a + b for a, b in zip(self.states, other.states, strict=True)]
        grams = [np.add(a, b, dtype=float) for a, b in pairs]
        return Sums(grams, np.add(self.shift, other.shift, dtype=float), states)

    def __sub__(self, other: "Sums") -> "Sums":
        grams = [a - b for a, b in zip(self.grams, other.grams, strict=True)]
        states = [a - b for a, b in zip(self.states, other.states, strict=True)]
        return Sums(grams, self.shift - other.shift, states)


@dataclass(frozen=True, eq=False)
class Regressions:
    """The linear map from the coefficients to the log odds at the sites.

    The ``design``'s rows are sorted by leaf, so those that reach split ``s`` are a run, from
    ``ends[s, 0]`` to ``ends[s, 1]``. Sums have the type ``dtype``. ``incidence`` is the change of
    each site's log odds with each random intercept, and ``own`` marks those that are not shared.
    """

    design: Array
    ends: Array
    loadings: list[float]
    widths: list[int]
    dtype: Any = float
    incidence: Any = None
    own: Any = None

    @cached_property
    def shared(self) -> int:
        """The number of shared coefficients, which are those of all terms but the intercept."""
        return self.design.shape[1] - 1 if any(self.loadings) else 0

    @cached_property
    def rows(self) -> list[slice]:
        """The rows that reach each split."""
        return [slice(*own) for own in self.ends.tolist()]

    @cached_property
    def parts(self) -> list[slice]:
        """Each split's sites."""
        return slices(stop - start for start, stop in self.ends.tolist())

    @cached_property
    def places(self) -> list[slice]:
        """Each split's own coefficients."""
        return slices([self.shared, *self.widths])[1:]

    @cached_property
    def size(self) -> int:
        """The number of coefficients other than random intercepts."""
        return self.shared + sum(self.widths)

    @cached_property
    def blocks(self) -> list[tuple[slice, list[tuple[int, slice, slice]]]]:
        """Blocks of rows, each with the splits that it reaches, their rows in it and sites."""
        found = []
        for block in runs(len(self.design), 1, BLOCK):
            pieces, first = [], block.start
            for split, (start, stop) in enumerate(self.ends.clip(first, block.stop).tolist()):
                if stop > start:
                    site = self.parts[split].start + start - self.rows[split].start
                    rows = slice(start - first, stop - first)
                    pieces.append((split, rows, slice(site, site + stop - start)))
            found.append((block, pieces))
        return found

    def take(self, marked: Array) -> tuple["Regressions", Array]:
        """Return the map for some marked rows, and the places of their sites."""
        rows = np.flatnonzero(marked)
        sites = np.flatnonzero(np.concatenate([marked[own] for own in self.rows]))
        incidence = None if self.incidence is None else self.incidence[sites]
        design, ends = self.design.T.take(rows, axis=1).T, np.searchsorted(rows, self.ends)
        return replace(self, design=design, ends=ends, incidence=incidence), sites

    def by_row(self, values: Array, power: int) -> Array:
        """Add up the sites' values in each row, times a power of their splits' loadings."""
        found = np.zeros(len(self.design), values.dtype)
        for rows, part, loading in zip(self.rows, self.parts, self.loadings, strict=True):
            found[rows] += loading**power * values[part]
        return found

    def times(self, coefficients: Array) -> Iterator[tuple[slice, Array]]:
        """Yield runs of sites, with their log odds under each column of ``coefficients``."""
        coefficients = coefficients.astype(self.design.dtype, copy=False)
        for block, pieces in self.blocks:
            design = self.design[block]
            location: Any = self.shared and design[:, 1:] @ coefficients[: self.shared]
            for split, rows, part in pieces:
                own = coefficients[self.places[split]]
                odds = design[rows, : len(own)] @ own if len(own) > 1 else own
                yield part, (self.loadings[split] * location[rows] + odds if self.shared else odds)

    def odds(self, coefficients: Array) -> Array:
        """Return the log odds at each site."""
        found = np.empty(self.parts[-1].stop if self.parts else 0, self.design.dtype)
        for part, odds in self.times(coefficients):
            found[part] = odds
        if self.incidence is not None:
            found += self.incidence @ coefficients[self.size :]
        return found

    def variances(self, solution: "Solution") -> Array:
        """Return the posterior variance of the log odds at each site."""
        found = np.empty(self.parts[-1].stop if self.parts else 0, self.design.dtype)
        for part, odds in self.times(solution.spread[1]):
            found[part] = _squares(odds)
        if self.incidence is not None:
            found += self.state_variances(solution)
        return np.maximum(found, 1e-12)

    def state_variances(self, solution: "Solution") -> Array:
        """Return the variance of the sum of each site's random intercepts."""
        assert solution.states is not None
        variances, covariances = solution.states.variances, solution.states.covariances
        together = 2 * self._site_loadings * (self.incidence @ covariances)
        return self.incidence.power(2) @ variances + together

    def scores(self, values: Callable[[int, slice, slice], Array], *shape: int) -> Array:
        """Return the sum over the sites of each coefficient's term times a value, ``(size, k)``.

        ``values`` gives those of a split, some rows and their sites. They may have a last axis.
        """
        states = 0 if self.incidence is None else self.incidence.shape[1]
        found = np.zeros((self.size + states, *shape), self.dtype)
        for block, pieces in self.blocks:
            design = self.design[block]
            common = np.zeros((len(design), *shape), design.dtype)
            for split, rows, part in pieces:
                own = values(split, slice(block.start + rows.start, block.start + rows.stop), part)
                found[self.places[split]] += design[rows, : self.widths[split]].T @ own
                if self.shared:
                    common[rows] += self.loadings[split] * own
                if states:
                    slots, members = self._members(part)
                    found[self.size + slots] += members @ own
            found[: self.shared] += design[:, 1 : 1 + self.shared].T @ common
        return found

    def scores_by(self, groups: Array, count: int, values: Array) -> Array:
        """Return ``scores`` of the sites' values in each group of rows, ``(size, count)``."""
        common = self.design[:, 1 : 1 + self.shared] * self.by_row(values, 1)[:, None]
        found = [sum_by(groups, common, count).T]
        for rows, part, width in zip(self.rows, self.parts, self.widths, strict=True):
            terms = self.design[rows, :width] * values[part, None]
            found.append(sum_by(groups[rows], terms, count).T)
        if self.incidence is not None:
            places = np.arange(len(values)), np.concatenate([groups[rows] for rows in self.rows])
            members = sparse.csr_array((values, places), (len(values), count))
            found.append((self.incidence.T @ members).toarray())
        return np.vstack(found)

    def sums(self, curvatures: Array, shifts: Array) -> Sums:
        """Return the sums of sites that have these weighted precisions and shifts."""
        reach = self.design.shape[1] if self.shared else 0
        grams = [np.zeros((own, max(own, reach)), self.dtype) for own in (reach, *self.widths)]
        common, roots = np.sqrt(self.by_row(curvatures, 2)), np.sqrt(curvatures)
        for block, pieces in self.blocks:
            design = self.design[block]
            scaled = design[:, :reach] * common[block, None]
            grams[0] += scaled.T @ scaled
            for split, rows, part in pieces:
                gram = grams[1 + split]
                if len(gram) < reach:
                    gram += (design[rows, : len(gram)].T * curvatures[part]) @ design[rows]
                else:
                    scaled = design[rows, : len(gram)] * roots[part, None]
                    gram += scaled.T @ scaled
        shift = self.scores(lambda split, rows, part: shifts[part])
        return Sums(grams, shift, [] if self.incidence is None else self._state_sums(curvatures))

    def _state_sums(self, curvatures: Array) -> list[Any]:
        count, size = self.incidence.shape[1], self.shared
        shared, values, places = np.zeros((count, size)), [], [np.arange(count)] * size
        for rows, part, loading, width in zip(
            self.rows, self.parts, self.loadings, self.widths, strict=True
        ):
            slots, members = self._members(part)
            cross = members @ (self.design[rows, : max(width, 1 + size)] * curvatures[part, None])
            shared[slots] += loading * cross[:, 1 : 1 + size]
            values.append(cross[:, :width].T.ravel())
            places += [slots] * width
        starts = np.cumsum([0, *map(len, places)])
        arrays = np.concatenate([shared.T.ravel(), *values]), np.concatenate(places), starts
        weighted = self.incidence.T @ sparse.diags_array(curvatures)
        links = self.own * (weighted @ self._site_loadings)
        return [weighted @ self.incidence, sparse.csr_array(arrays, (self.size, count)), links]

    @cached_property
    def _site_loadings(self) -> Array:
        return np.repeat(self.loadings, np.diff(self.ends).ravel())

    def _members(self, part: slice) -> tuple[Array, Any]:
        """Return the intercepts that some sites have, and the transposed incidence of those."""
        known = vars(self).setdefault("_known", {})
        if (key := (part.start, part.stop)) not in known:
            block = self.incidence[part]
            slots, local = np.unique(block.indices, return_inverse=True)
            shape = len(slots), block.shape[0]
            known[key] = slots, sparse.csc_array((block.data, local, block.indptr), shape)
        return known[key]


@dataclass(frozen=True, eq=False)
class States:
    """The random intercepts' ``precision``, and their ``cross`` precision with all the others.

    Their ``variances``, and the ``covariances`` of each with its state's shared intercept, are
    given the other coefficients and the other parents.
    """

    precision: Any
    cross: Any
    variances: Array
    covariances: Array

    @classmethod
    def of(cls, sums: Sums, effects: StateEffects) -> "States":
        precision, cross, links = sums.states
        precision = sparse.csr_array(precision + sparse.diags_array(1 / effects.variances))
        diagonal, partners = precision.diagonal(), effects.partners
        pull = links / diagonal
        alone = 1 / (diagonal - np.bincount(partners, links * pull, len(links)))
        return cls(precision, cross, alone + pull**2 * alone[partners], -pull * alone[partners])


@dataclass(frozen=True, eq=False)
class Solution:
    """The joint Gaussian posterior of the coefficients.

    The splits are independent given the shared coefficients. So given any random intercepts, a draw
    less the ``mean`` is ``shared = roots[0] @ z``, and ``own = roots[s] @ (z - cross @ shared)`` at
    each split, for standard normal ``z``. ``centres`` are each split's mean terms, by curvature.
    """

    mean: Array
    roots: list[Array]
    cross: Array
    centres: list[Array]
    states: States | None = None

    @cached_property
    def places(self) -> list[slice]:
        """The shared coefficients, and each split's own."""
        return slices(map(len, self.roots))

    def named(self, flat: Array) -> dict[str, Array]:
        """Part an array whose last axis is of the coefficients into the CPD's parameters."""
        shared, own, state = np.split(flat, [self.places[0].stop, self.places[-1].stop], axis=-1)
        return {"shared": shared, "own": own, **({"state": state} if self.states else {})}

    def coloured(self, noise: Array) -> Array:
        """Return the deviations from the mean that standard noise gives, ``(coefficients, k)``."""
        found, size = np.empty_like(noise), len(self.roots[0])
        found[:size] = self.roots[0] @ noise[:size]
        if size:
            noise = np.concatenate([noise[:size], noise[size:] - self.cross @ found[:size]])
        for root, place in zip(self.roots[1:], self.places[1:], strict=True):
            found[place] = np.dot(root, noise[place])
        return found

    def whitened(self, scores: Array) -> Array:
        """Apply the transpose of ``coloured``, so that the two together are the covariance."""
        scores, size = scores.astype(self.cross.dtype, copy=False), len(self.roots[0])
        found = np.empty_like(scores[: self.places[-1].stop])
        for root, place in zip(self.roots[1:], self.places[1:], strict=True):
            found[place] = np.dot(root.T, scores[place])
        found[:size] = self.roots[0].T @ (scores[:size] - self.cross.T @ found[size:])
        return found

    def given_states(self, scores: Array) -> Array:
        """Multiply by the covariance that the coefficients have given any random intercepts."""
        return self.coloured(self.whitened(scores))

    def solved(self, scores: Array, tolerance: float = 1e-5, start: Array | None = None) -> Array:
        """Multiply by the covariance of all the coefficients. ``start`` is a guess of the result.

        With ``A`` the intercepts' precision, ``C`` their cross precision and ``V`` the covariance
        given them, they alone have the precision ``A - C' V C``. Conjugate gradients solve that
        system at a linear cost, so any number of parents may have intercepts.
        """
        if self.states is None:
            return self.given_states(scores)
        cross, back, size = self.states.cross, self.states.cross.T, self.places[-1].stop
        right = (scores[size:] - back @ self.given_states(scores)).reshape(len(scores) - size, -1)
        guess = None if start is None else start[-len(right) :]
        states = solve_intercepts(
            self.states.precision,
            right,
            tolerance,
            guess,
            lambda b: back @ self.given_states(cross @ b),
        ).reshape(scores[size:].shape)
        return np.concatenate([self.given_states(scores[:size] - cross @ states), states])

    @cached_property
    def spread(self) -> tuple[Array, Array]:
        """Each coefficient's variance, and ``PROBES`` deviations whose squares add up to about it.

        Each coordinate of the noise is added to one probe, with a random sign.
        """
        size = len(self.roots[0])
        noise = _probes(size + max(map(len, self.roots[1:]), default=0), PROBES)
        shared = self.roots[0] @ noise[:size]
        variances, probes, pulls = [_squares(self.roots[0])], [shared], self.cross @ shared
        for root, place in zip(self.roots[1:], self.places[1:], strict=True):
            through = np.dot(root, pulls[place.start - size : place.stop - size])
            variances.append(_squares(root) + _squares(through))
            probes.append(np.dot(root, noise[size : size + len(root)]) - through)
        variances += [self.states.variances] if self.states else []
        return np.concatenate(variances, dtype=float), np.concatenate(probes)


@cache
def _probes(size: int, count: int) -> Array:
    signs = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), (size, 1))
    return signs * (np.arange(size)[:, None] % count == np.arange(min(size, count)))


def solve(
    sums: Sums,
    loadings: Sequence[float],
    variances: Array,
    effects: StateEffects | None = None,
    start: Array | None = None,
) -> Solution:
    """Combine the sums with independent priors. Each split is eliminated by itself."""
    common, *grams = sums.grams
    common = common[1:, 1:]
    size, places = len(common), slices(map(len, (common, *grams)))
    precisions = (1 / variances).astype(common.dtype)
    roots, cross = [], np.empty((len(variances), size), common.dtype)
    for gram, loading, place in zip(grams, loadings, places[1:], strict=True):
        roots.append(inverse_root(gram[:, : len(gram)], precisions[place]))
        if size:
            np.dot(loading * roots[-1].T, gram[:, 1:], out=cross[place])
    cross = cross[size:]
    roots.insert(0, inverse_root(common - cross.T @ cross, precisions[:size]))
    centres = [gram[0] / max(gram[0, 0], 1e-12) for gram in grams]
    states = States.of(sums, effects) if effects else None
    found = Solution(sums.shift, roots, cross, centres, states)
    return replace(found, mean=found.solved(sums.shift, start=start).astype(float))


def _squares(matrix: Array) -> Array:
    return np.einsum("ij,ij->i", matrix, matrix)


def inverse_root(gram: Array, precisions: Array) -> Array:
    """Return a ``root`` for which ``root @ root.T`` inverts ``gram`` plus the prior's precision."""
    if len(gram) < 2:
        return (np.abs(gram) + precisions) ** -0.5
    factored, inverted = get_lapack_funcs(("potrf", "trtri"), dtype=gram.dtype)
    total = np.array(gram, order="C")
    total.ravel()[:: len(gram) + 1] += precisions
    factor, failed = factored(total.T, lower=True, overwrite_a=True)
    if failed:  # Rounding has made the Gram matrix indefinite by more than the prior makes up.
        sds = precisions**-0.5
        values, vectors = np.linalg.eigh(gram * sds * sds[:, None])
        return sds[:, None] * vectors / np.sqrt(1 + np.abs(values))
    return inverted(factor, lower=True, overwrite_c=True)[0].T
