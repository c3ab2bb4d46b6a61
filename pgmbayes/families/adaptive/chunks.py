"""One node's fit to a long table: a sample that is in memory, and sums over the other rows.

The sample's rows, among which are all the rare ones, keep their own sites. Each other row gets one
site from the last solution, so a pass over the table is a Newton step. Only its sums are kept.
"""

from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np

from pgmbayes.data.frames import added
from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array
from pgmbayes.families.adaptive import clustering, drawing
from pgmbayes.families.adaptive.fit import Fit, Shrinkage
from pgmbayes.families.adaptive.form import Form
from pgmbayes.families.adaptive.learning import fit_on
from pgmbayes.families.adaptive.periods import survival_of

DIRECTIONS = 256
"""Independent rows' scores are folded into this many sums, with random signs."""

SETTLED, BENT = 0.5, 0.25
"""A pass is the last if the log odds' mean squared move is under ``SETTLED`` of their variance, and
the chi-square of what its quadratic left out is under ``BENT``."""


@dataclass(frozen=True, eq=False)
class Stage:
    """Where a node's fit stands between passes. It is all that a chunk's worker needs.

    With ``subgroups``, a pass also finds what the dispersion and the draws need. ``held_out`` has
    the coefficients without each fold of clusters, and ``survival`` a duration's overall curve.
    """

    form: Form
    parent_set: ParentSet
    solution: Any = None
    prior: Shrinkage | None = None
    survival: Any = None
    design_effects: Array = field(default_factory=lambda: np.empty(0))
    subgroups: drawing.Subgroups | None = None
    held_out: Any = None
    passes: int = 0
    settled: bool = False

    def started(self, rows: Rows) -> tuple["Stage", Fit]:
        """Fit the representative rows of the sample alone."""
        stage, name = self, self.parent_set.name
        if self.form.hazards and self.form.cells:
            times = rows.columns[name], rows.is_censored(name), rows.frequencies
            stage = replace(self, survival=survival_of(self.form.cells, *times))
        fit = stage._fit(rows)
        fit.run(1 if self.solution else 60)
        if self.prior and fit.clusters is not None:
            fit.stands_for = fit.stands_for * rows.expansion
            clustering.Dependence.of(fit).impose(fit, self.prior.variances)
        found = replace(stage, form=fit.form, design_effects=fit.design_effects)
        return replace(found, solution=fit.solution), fit

    def _fit(self, rows: Rows) -> Fit:
        fit = fit_on(self.form, self.parent_set, rows, self.survival)
        if self.solution:
            fit.start_at(self.solution)
        return fit

    def sums(self, rows: Rows, rng: np.random.Generator) -> tuple[dict[str, Any], Array]:
        """Return some rows' part of ``Fit.rest``, and mark those of them that break a rule."""
        fit = self._fit(rows)
        found: dict[str, Any] = {"totals": drawing.totals_of(fit)}
        if fit.clusters is not None and rows.design:
            found["by cluster"] = clustering.sides_by_cluster(fit, rows.design.count)
        if not len(self.form.regressions):
            return found, fit.breaking
        if self.subgroups:
            found["subgroups"] = self.subgroups.sums(fit)
        if fit.clusters is None or rows.design is None:
            found["sums"], count = fit.sums(), DIRECTIONS
            signs = rng.choice(np.array([-1, 1], np.float32), len(fit.sites.sign))
            groups, scores = rng.integers(count, size=len(rows)), signs * drawing.score_sds(fit)
        else:
            found["folds"] = clustering.sums_by_fold(fit)
            found["sums"], count = reduce(added, found["folds"].values()), rows.design.count
            odds = clustering.held_out_odds(fit, self.held_out) if self.held_out else fit.odds[0]
            groups, scores = fit.clusters, fit.sites.gradients(odds)
        if self.subgroups:
            found["scores"] = fit.regressions.scores_by(groups, count, scores)
        return found, fit.breaking

    def joined(self, rows: Rows, chances: Array, rest: dict[str, Any]) -> Fit:
        """Fit the sample, whose rows had these ``chances``, together with the ``rest``."""
        fit = self._fit(rows)
        fit.rest, fit.stands_for = rest, 1 / chances[fit.order]
        fit.prior, fit.design_effects = self.prior, self.design_effects
        fit.run(30)
        return fit

    def after(self, fit: Fit, size: float) -> "Stage":
        """Return the next stage, given the ``joined`` fit to rows that weigh ``size``.

        While the prior is fitted, so is the dispersion. What the subgroups show beyond its limit
        is noted in ``fit.rest`` as the bias. With clusters, most of that may be their own noise.
        """
        if not len(self.form.regressions):
            return replace(self, passes=self.passes + 1, settled=True)
        moves = (fit.odds[0] - fit.regressions.odds(self.solution.mean)).astype(float) ** 2
        bent = (fit.sites.curvatures * fit.at_sites(fit.stands_for - 1)) @ moves**2 / 4
        settled = bool(self.subgroups and np.mean(moves / fit.odds[1]) < SETTLED and bent < BENT)
        if self.subgroups:
            sums = added(self.subgroups.sums(fit), fit.rest.pop("subgroups", None))
            factor, bias = drawing.dispersion(fit, sums, size)
            most = drawing.LARGEST * (fit.expansion / fit.form.design_effect - 1)
            if fit.rest:
                fit.rest["bias"] = bias if fit.clusters is None else min(bias, max(most, 0))
            if self.prior:
                drawing.widen(fit, factor)
        return replace(
            self,
            form=fit.form,
            solution=fit.solution,
            subgroups=self.subgroups or drawing.Subgroups.of(fit),
            held_out=None if fit.clusters is None else clustering.held_out_means(fit),
            passes=self.passes + 1,
            settled=settled,
        )
