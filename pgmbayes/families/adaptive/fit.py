"""One node's posterior under a given form, and the prior variances that are fitted with it.

A coefficient's variance is the product of three factors: that of its kind of term, that of its
parents within the kind, and that of those parents at its split.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from pgmbayes.data.frames import added
from pgmbayes.data.schema import Array
from pgmbayes.families.adaptive.cells import NARROW
from pgmbayes.families.adaptive.form import SHARED_BLOCK, Form
from pgmbayes.families.adaptive.periods import Passage, survival_of
from pgmbayes.families.adaptive.propagation import (
    Regressions,
    Sites,
    Solution,
    Sums,
    inverse_root,
    solve,
)
from pgmbayes.families.adaptive.terms import Residuals
from pgmbayes.families.adaptive.tree import directions
from pgmbayes.families.shrinkage import Level, prior_variances, update_factors
from pgmbayes.families.terms import Terms

INTERCEPT, MAIN, BEND, EXPECTED, FOUND, TIE, TREND, STATE = range(8)
"""The kinds of term. A product is ``EXPECTED`` of strong parents, or ``FOUND`` by a test. A term of
a ``TREND`` has been fitted once already, so the rows put it near zero whatever its uncertainty.
``STATE`` is a random intercept."""

PRIOR_SD = np.array([6.0, 0.5, 0.25, 0.3, 0.7, 0.25, 3.0, 0.5])
"""Each kind's standard deviation on the scale of log odds, before the rows are seen."""

DEPARTURE = np.array([1.0, 0.4, 0.5, 0.5, 0.4, 0.5, 0.06, 0.4])
"""The fraction of that by which one split is expected to depart from the shared effect."""

IMAGINED = [6.0, 2.0, 4.0]
"""How many imagined coefficients hold each of the three factors at 1."""

TAIL_DEGREES, MANY = 2.0, 10
"""The effects of a parent with more than ``MANY`` states have the tails of Student's t with these
degrees of freedom. One state that is unlike the rest, as a school for boys is, then keeps its own
estimate. A Gaussian prior would pull it in, and give it a narrow interval."""

OUTLYING = 2.5
"""The effects of sampled clusters are Gaussian, so that their variance is a mixed model's. Only one
that lies this many standard deviations out gets a wider prior."""

WILD = 5.0
"""In the variance of random intercepts, one counts as at most this many standard deviations out."""

LARGEST_SD = 8.0
"""The greatest standard deviation. A split that separates its rows would raise it without end."""

SINGLE_PRECISION, LIGHT_ROWS = 20_000, 10
"""Up to this total weight, single precision is exact enough beside the prior, and twice as fast.
Beyond it each block of rows is still summed so, unless a row's mean weight is above the second."""

TOLERANCE, GREATEST = 0.15, 5
"""Propagation ends when the next step would move the log odds by this part of their standard
deviation, and none by more than ``GREATEST`` times that."""

FASTEST = 0.3
"""The next step is taken to shrink as the last one did, but by no smaller factor than this."""

UNCERTAIN = 0.5
"""Where the log odds have a greater mean variance, the sites' curvatures are not the logistic's."""

WIDENING = 0.15
"""A prior still widens while the logs of its variances grow by this much in a pass."""

INNER = 2
"""The prior takes this many steps for each pass over the rows."""


@dataclass(eq=False)
class Shrinkage:
    """The factors by name, so that they carry over when terms are added.

    A name is an integer whose bits hold the kind, the parents' number in ``groups``, and the split.

    ``steepness`` scales the intercepts and the shared main effects. A node that its parents nearly
    determine needs far larger ones than the usual scale of log odds. The prior is not ``settled``
    while it still widens, overall or for one outlying state. That is slow and moves the log odds
    little, but a fit that stopped before its end would have narrow intervals.
    """

    steepness: float = 1.0
    settled: bool = True
    factors: dict[int, float] = field(default_factory=dict)
    groups: dict[Hashable, int] = field(default_factory=dict)

    def arrange(self, kinds: Array, sizes: Array, form: Form) -> None:
        """Lay out the shared coefficients, those of each split, and any random intercepts."""
        shared, parents = bool(form.loadings.any()), list[Hashable](form.terms.parents)
        widths = form.widths[form.regressions]
        many = [basis.knots is None and len(basis.table) > MANY for basis in form.terms.bases]
        tailed = [len(own) == 1 and many[own[0]] for own in form.terms.parents] + many
        blocks = [np.arange(1, len(kinds) if shared else 1), *map(np.arange, widths)]
        term = np.concatenate(blocks)
        block = np.repeat(np.arange(len(blocks)), [len(block) for block in blocks])
        if form.effects:
            splits, owners = form.effects.owners
            term = np.append(term, len(kinds) + owners)
            block = np.append(block, np.searchsorted(form.regressions, splits, side="right"))
            count = len(form.terms.bases)
            kinds, sizes = np.r_[kinds, [STATE] * count], np.r_[sizes, np.ones(count)]
            parents += range(count)
        kind, own = kinds[term], block > 0
        self.base = (sizes[term] * PRIOR_SD[kind] * np.where(own & shared, DEPARTURE[kind], 1)) ** 2
        self.tailed, self.squares = np.array(tailed)[term], np.zeros(len(term))
        group = form.effects and form.effects.group
        self.clustered = np.array([key == group for key in parents])[term]
        self.states = kind == STATE
        main = (kind == MAIN) | self.states
        self.base *= np.where((kind == INTERCEPT) | main & ~own, self.steepness**2, 1)
        # An intercept's prior may widen, but must not pull a rare leaf towards even odds.
        # Nor may a trend's terms lose their uncertainty.
        free = (kind == INTERCEPT) | (kind == TREND)
        steep = np.where(kind == INTERCEPT, 4 * self.steepness, np.where(own, 1, self.steepness))
        self.largest = (LARGEST_SD * steep) ** 2
        groups = np.array([self.groups.setdefault(key, len(self.groups)) for key in parents])
        names = [2 * kind + own]
        names.append(names[0] + 2**4 * (1 + groups[term]))
        names.append(names[1] + 2**32 * (1 + block))
        self.levels, self.names = [], []
        for level, imagined in zip(names[: 3 if len(widths) > 1 else 2], IMAGINED, strict=False):
            distinct, first, member = np.unique(level, return_index=True, return_inverse=True)
            self.names.append(distinct.tolist())
            values = np.array([self.factors.get(name, 1.0) for name in self.names[-1]])
            self.levels.append(Level(member, values, imagined, free[first]))
        self._multiply()

    def _multiply(self) -> None:
        """Set ``variances``, the prior variance of each coefficient."""
        self.common = common = prior_variances(self.base, self.levels)
        own = (TAIL_DEGREES * common + self.squares) / (TAIL_DEGREES + 1)
        own = np.where(self.clustered, self.squares - (OUTLYING**2 - 1) * common, own)
        self.variances = np.minimum(np.maximum(common, own), self.largest)

    def update(self, mean: Array, variance: Array) -> None:
        """Move the factors, given the coefficients' posterior means and variances.

        After the first step, each coefficient is taken to keep the likelihood that it has alone.
        """
        variance, before = np.minimum(variance, self.variances), self.variances
        precision, shift = 1 / variance - 1 / self.variances, mean / variance
        for _ in range(INNER):
            variance = 1 / (precision + 1 / self.variances)
            squares = (shift * variance) ** 2
            self.squares = self.tailed * (squares + variance)
            most = np.where(self.states, WILD**2 * self.common, np.inf)
            update_factors(self.base, self.levels, np.minimum(squares, most), precision * variance)
            self._multiply()
        outlying = self.squares > OUTLYING**2 * self.common
        growth, determined = np.log(self.variances / before).clip(0), precision * variance
        typical = growth @ determined / (determined.sum() + 1)
        self.settled = bool(max(typical, growth.max(initial=0, where=outlying)) < WIDENING)
        for names, level in zip(self.names, self.levels, strict=True):
            self.factors.update(zip(names, level.factors.tolist(), strict=True))


class Fit:
    """The state of expectation propagation for one node. It can be run on as terms are added.

    ``clusters`` has each row's cluster, if the fit is to count those and not the rows.
    ``censored`` marks the rows in which a duration is only a lower bound. With a ``prior``, each
    run also fits the prior variances. If these rows are a sample, ``rest`` has the sums of the
    others, and ``stands_for`` says how many rows of the table each one here represents.
    """

    def __init__(
        self,
        form: Form,
        columns: Sequence[Array],
        x: Array,
        weights: Array,
        clusters: Array | None = None,
        censored: Any = None,
        survival: Any = None,
    ) -> None:
        x, passage = form.residual(x, columns), None
        if form.hazards and form.cells:
            survival = survival or survival_of(form.cells, x, censored, weights)
            passage = Passage.of(form.tree, form.cells, x, censored, survival)
        leaf = passage.places if passage else form.leaf(x)
        self.order = order = np.argsort(leaf, kind="stable")
        self.leaf, self.passage = leaf[order], passage and passage.take(order)
        self.form, self.x, self.weights = form, x[order], weights[order]
        self.columns = [column[order] for column in columns]
        self.clusters: Any = None if clusters is None else clusters[order]
        self.design_effects: Array = np.empty(0)
        self.rest: dict[str, Any] = {}
        self.stands_for, self.breaking = np.ones(len(x)), np.zeros(len(x), bool)
        self.prior: Shrinkage | None = None
        self.odds: Any = None
        self.move = np.inf
        self.solution: Solution = None  # type: ignore[assignment]
        self.spans = form.tree.ends(self.leaf)[form.regressions]
        self.exceptions, self.score, self.converged, free = [], 0.0, False, []
        for split, (start, cut, stop) in zip(form.regressions.tolist(), self.spans, strict=True):
            free.append(self.weights_at(split, slice(start, stop)))
            if split in form.rules_by_split:
                rows = np.arange(start, stop)
                said = directions(form.rules_by_split[split], self.columns, rows)
                agreement = np.where(rows < cut, -said, said)
                self.exceptions.append([self.weights[rows] @ (agreement == s) for s in (-1, 1)])
                free[-1], self.breaking[order[rows[agreement < 0]]] = free[-1] * (said == 0), True
        single = weights.sum() <= max(SINGLE_PRECISION, LIGHT_ROWS * len(weights))
        self.sites = Sites.started(self.spans, free, np.float32 if single else float)
        self.site_weights = self.sites.weights
        self.discount(form.design_effect, self.design_effects)

    @cached_property
    def regressions(self) -> Regressions:
        """The map from coefficients to log odds. Its design is made when it is first needed."""
        form, dtype = self.form, self.sites.sign.dtype
        design, splits = form.terms.design(self.columns, len(self.x), dtype), form.regressions
        if form.effects or self.weights.sum() > SINGLE_PRECISION:
            dtype = np.dtype(float)
        layout = self.spans[:, ::2], form.loadings[splits].tolist(), form.widths[splits].tolist()
        found = Regressions(design, *layout, dtype)
        if not form.effects:
            return found
        entries = [
            (np.full(len(slots), value), np.arange(part.start, part.stop), slots)
            for split, rows, part in zip(splits, found.rows, found.parts, strict=True)
            for block, value in ((split, 1.0), (SHARED_BLOCK, form.loadings[split]))
            for slots in form.effects.slots(block, self.columns, rows).values()
        ]
        values, *places = map(np.concatenate, zip(*entries, strict=True))
        shape = len(self.sites.sign), len(form.effects.states)
        incidence = sparse.csr_array((values, tuple(places)), shape)
        return replace(found, incidence=incidence, own=form.effects.owners[0] != SHARED_BLOCK)

    @property
    def variances(self) -> Array:
        """The prior variances that go with the sites' weights, but for any random intercepts'."""
        form = self.form
        return form.design_effect * np.concatenate([form.shared_variances, form.own_variances])

    @property
    def routes(self) -> list[tuple[Array, Array]]:
        """The rows that reach each split of the tree, and whether each goes right."""
        return self.form.tree.routes(self.leaf)

    @property
    def expansion(self) -> float:
        """The number of the table's rows to each one here."""
        return float(self.stands_for.mean())

    def sample(self, count: int) -> Array | slice:
        """Return about ``count`` rows that are spread evenly by their weights, or all of fewer."""
        if np.ptp(self.weights) == 0:
            return slice(None, None, 1 + len(self.weights) // count)
        below = self.weights.cumsum()
        return np.searchsorted(below, (np.arange(count) + 0.5) / count * below[-1])

    def at_sites(self, values: Array) -> Array:
        """Return the value of each site's row."""
        values = values.astype(self.sites.sign.dtype)
        return np.concatenate([values[:0], *(values[rows] for rows in self.regressions.rows)])

    def weights_at(self, split: int, rows: Any) -> Array:
        """Return what some rows that reach a split count for there."""
        if self.passage is None:
            return self.weights[rows]
        return self.weights[rows] * self.passage.factors(self.form.tree, split, rows)

    def counts(self, power: int = 1) -> Array:
        """Return the sum of a power of the weights on each side of each split, ``(splits, 2)``."""
        if self.passage is None:
            return self.form.tree.counts(self.leaf, self.weights**power)
        sums = (
            np.bincount(right, self.weights_at(split, rows) * self.weights[rows] ** (power - 1), 2)
            for split, (rows, right) in enumerate(self.routes)
        )
        return np.array(list(sums), float)

    def discount(self, design_effect: float, by_coefficient: Array) -> None:
        """Count the rows for less by a factor, and note each coefficient's own design effect."""
        self.form = replace(self.form, design_effect=design_effect)
        self.sites.weights = self.site_weights / design_effect
        self.design_effects = by_coefficient

    def extend(self, products: Sequence[tuple[int, int]], full: Array) -> None:
        """Add products to the terms, and give the ``full`` splits a coefficient for every term.

        The sites stay, so that the next run starts near its end.
        """
        form, old = self.form, self.regressions
        terms = Terms(form.terms.bases, np.vstack([form.terms.products, *products]))
        self.form = replace(form, terms=terms, widths=np.where(full, len(terms), form.widths))
        design = old.design
        if products:
            design = np.empty((len(design), len(terms)), design.dtype, order="F")
            design[:, : len(form.terms)] = old.design
            for term, (a, b) in enumerate(products, len(form.terms)):
                np.multiply(design[:, a], design[:, b], out=design[:, term])
        widths = self.form.widths[form.regressions].tolist()
        self.regressions = replace(old, design=design, widths=widths)

    def start_at(self, solution: Solution) -> None:
        """Set the sites from the posterior on rows that are much like these."""
        self.solution = solution
        self.sites.precision[:], self.sites.shift[:], self.sites.surprise[:] = 0, 0, np.inf
        self.odds = self.regressions.odds(solution.mean), self.regressions.variances(solution)
        self.sites.refit(*self.odds)

    def sums(self) -> Sums:
        """Return the sums of these rows' sites."""
        return self.regressions.sums(self.sites.curvatures, self.sites.weights * self.sites.shift)

    def solved(self, sums: Sums) -> Solution:
        """Return the posterior that some sums give under the form's prior."""
        start = self.solution.mean if self.solution else None
        return solve(sums, self.regressions.loadings, self.variances, self.form.effects, start)

    def _take(self, variances: Array) -> None:
        """Set the prior variances.

        Rows that count in full need a prior that is stronger by each coefficient's design effect.
        """
        form, shared, size = self.form, self.regressions.shared, self.regressions.size
        effects = form.effects and form.effects.with_variances(variances[size:])
        flat = variances[:size] / (self.design_effects if self.design_effects.size else 1)
        fields: Any = {"shared_variances": flat[:shared], "own_variances": flat[shared:]}
        self.form = replace(form, **fields, effects=effects)

    def advance(self, step: float = 1.0) -> None:
        """Refit the sites and any prior to the present solution."""
        self.score = self.sites.refit(self.odds[0], self.odds[1], step)
        if self.prior is not None:
            variance = self.solution.spread[0].copy()
            variance[: len(self.design_effects)] *= self.design_effects / self.form.design_effect
            self.prior.update(self.solution.mean, variance)

    def run(self, steps: int, tolerance: float = TOLERANCE, fixed: bool = False) -> None:
        """Solve and advance by turns, until the log odds stop moving.

        With ``fixed``, they keep their variances, which a few changed cells hardly move.
        """
        step = 1.0
        for left in reversed(range(steps)):
            if self.prior is not None:
                self._take(self.prior.variances)
            self.total = added(self.sums(), self.rest.get("sums"))
            self.solution, before, last = self.solved(self.total), self.odds, self.move
            mean = self.regressions.odds(self.solution.mean)
            self.odds = mean, before[1] if fixed else self.regressions.variances(self.solution)
            if before is not None and len(mean):
                # A rare state is few of the sites, so the greatest move counts too.
                moves = (mean - before[0]) ** 2 / self.odds[1]
                self.move = float(max(moves.mean(), moves.max() / GREATEST**2, 1e-20)) ** 0.5
            settled = self.prior is None or self.prior.settled or tolerance > TOLERANCE
            coming = self.move * min(max(FASTEST, self.move / last), 1)
            self.converged = (coming <= tolerance and settled) or not len(mean)
            if self.converged or not left:
                break
            if self.move > last and left < steps - 1:  # The sites overshoot together.
                step = max(0.7 * step, 0.3)
            self.advance(step)

    def whole_dispersion(self, dispersion: float) -> float:
        """Return the factor on the whole variance of the log odds, of which a part is widened.

        Random intercepts are not widened, since their variance is itself estimated from what the
        terms miss.
        """
        if not self.solution.states:
            return dispersion
        weights = self.sites.curvatures.astype(float) + 1e-30
        spared = (
            weights @ self.regressions.state_variances(self.solution) / (weights @ self.odds[1])
        )
        return float(dispersion - (dispersion - 1) * spared)

    def log_score(self) -> float:
        """Return a number's mean leave-one-out log density, by which two forms are compared.

        Every point mass counts as equally narrow, and each term of a trend costs one nat.
        """
        form, cells = self.form, self.form.cells
        assert cells is not None
        leaf, step = form.leaf(self.x), cells.grid[1] / cells.scale if cells.grid else NARROW
        within = cells.logpdf(self.x, cells.excess)
        within = np.where(np.isnan(cells.atoms[leaf]), within, -np.log(step))
        counts = self.counts()[form.widths == 0]
        known = counts + form.pseudo_counts
        chances = (known - np.minimum(counts, 1)) / (known.sum(axis=1)[:, None] - 1).clip(0.6)
        total = self.score + self.weights @ within + (counts * np.log(chances)).sum()
        cost = np.count_nonzero(form.trend.coefficients) if form.trend else 0
        return float((total - cost * form.design_effect) / self.weights.sum())

    def explained(self) -> float:
        """Return the part of the regressions' log loss that the parents remove, out of sample."""
        counts = self.counts()[self.form.regressions] + 1e-300
        alone = (counts * np.log(counts / counts.sum(axis=1, keepdims=True))).sum()
        return float(1 - self.score * self.form.design_effect / min(alone, -1e-300))

    def moderation(self, dispersion: float) -> tuple[dict[str, Array], Array]:
        """Return the form's ``moderation`` and its ``attenuation``.

        Uncertain log odds give a probability nearer a half than their mean does (MacKay, 1992).
        The first is the weighted regression of that change on the terms. The change is at most half
        the variance, as for a lognormal. MacKay's is more than that for a rare outcome.

        Where a split separates its rows, the log odds can vary by tens and the probability hardly
        at all. A tangent at the predictive would overstate its uncertainty several times. So the
        second says by how much uncertain log odds flatten each split's probability, on average.
        """
        (mean, variance), own = self.odds, self.regressions
        moderated = mean / np.sqrt(1 + np.pi / 8 * variance)
        rare = np.abs(moderated - mean) > variance / 2
        moderated = np.where(rare, mean - np.copysign(variance / 2, mean), moderated)
        weights = self.sites.weights / (2 + 2 * np.cosh(moderated.clip(-30, 30))) + 1e-20
        weights *= self.at_sites(self.stands_for) if self.rest else 1
        if self.rest or weights @ variance > UNCERTAIN * weights.sum():
            step = self.solved(own.sums(weights, weights * (moderated - mean))).mean
        else:
            changes = self.sites.curvatures * (moderated - mean)
            step = self.solution.solved(own.scores(lambda split, rows, part: changes[part]))
        flattened = weights / np.sqrt(1 + np.pi / 8 * dispersion * variance * ~rare)
        attenuation = np.ones(len(self.form.tree))
        attenuation[self.form.regressions] = [
            flattened[part].sum() / weights[part].sum() for part in own.parts
        ]
        return self.solution.named(dispersion * step.astype(float)), attenuation

    def residuals(self, splits: Array) -> list[Residuals]:
        """Return what the shared predictor leaves unexplained or, without one, some ``splits``."""
        own, solution, variances = self.regressions, self.solution, self.variances
        gradients, curvatures = self.sites.gradients(self.odds[0]), self.sites.curvatures
        if own.shared:
            prior, gram = np.append(100.0, variances[: own.shared]), self.total.grams[0]
            root = inverse_root(gram, (1 / prior).astype(gram.dtype))
            sums = own.by_row(gradients, 1), own.by_row(curvatures, 2)
            return [Residuals(slice(0, len(self.x)), *sums, prior, root)]
        each = zip(own.rows, own.parts, own.places, solution.roots[1:], strict=True)
        return [
            Residuals(rows, gradients[part], curvatures[part], variances[place], root)
            for split, (rows, part, place, root) in zip(self.form.regressions, each, strict=True)
            if splits[split]
        ]

    def strengths(self) -> tuple[Array, Array]:
        """Return the root mean square of each term's part in the log odds, and of each parent's."""
        own, terms, mean = self.regressions, self.form.terms, self.solution.mean
        totals = np.zeros((len(own.widths), len(terms)))
        totals[:, 1 : 1 + own.shared] = np.outer(own.loadings, mean[: own.shared])
        for total, rows, place, width in zip(totals, own.rows, own.places, own.widths, strict=True):
            total[:width] += mean[place]
            total *= np.sqrt(self.weights[rows].sum() / self.weights.sum()) * (width > 1)
        some = own.design[self.sample(500)]
        some = some - some.mean(axis=0)
        squares = (some.T @ some / len(some)) * (totals.T @ totals)
        member = np.zeros((len(terms), len(terms.bases)))
        for term, parents in enumerate(terms.parents):
            for parent in parents:
                member[term, parent] = 1
        by_parent = (member * (squares @ member)).sum(axis=0)
        return np.sqrt(squares.diagonal()), np.sqrt(by_parent.clip(0))
