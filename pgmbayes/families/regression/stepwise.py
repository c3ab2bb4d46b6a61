"""What a search for parents keeps of a regression: its scores, and a forecast of its neighbours'.

A fit takes several passes over the rows. One pass at the present mode gives the score test of every
parent that could be added, and Wald's test of every one that could be removed.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Label
from pgmbayes.families.regression.likelihood import Derivatives, LogPosterior, Sample, inverse_root

TESTED_TOGETHER = 12
"""The new parents that are tested in one design. The work grows with their square."""


@dataclass(frozen=True, eq=False)
class Mode:
    """A resolved regression at its posterior mode, without its rows."""

    family: Any
    parent_set: ParentSet
    coefficients: Array
    """``(predictors, columns)``."""
    extras: Array
    log_likelihood: float
    parameters: float
    log_evidence: float

    def tests(self, rows: Rows, others: Iterator[tuple[Label, Array]]) -> dict[Label, Array]:
        """Return what each parent is worth, and what each of some ``others`` would be.

        ``others`` yields a name with its columns of the design, ``(columns, rows)``. Each result
        has the gain in log likelihood, the number of parameters, and the part of the gain that a
        marginal likelihood takes back. An option may give a parent other terms, and rules all out.
        """
        if self.family.in_words():
            return {}
        sample = Sample(rows.columns[self.parent_set.name], rows.columns, rows.frequencies)
        target = self.family.log_posterior(self.parent_set, sample)
        point, first = np.append(self.coefficients, self.extras), self.family.first_column
        by_row = target.likelihood.derivatives(*target.predictors(point))
        root = inverse_root(target.curvature(point, by_row))
        blocks, size = self.family.terms.blocks, self.coefficients.size
        slopes = np.flatnonzero(np.arange(size) % max(len(target.sds), 1) + first)
        widths = {b.parents[0]: b.place.stop - b.place.start for b in blocks}
        covariance = root[slopes] @ root[slopes].T
        found = self._by_parent(widths, point[slopes], covariance, -1)
        while columns := dict(islice(others, TESTED_TOGETHER)):
            found |= self._score_tests(target, by_row, root, columns)
        return found

    def _score_tests(
        self, target: LogPosterior, rows: Derivatives, root: Array, columns: Mapping[Label, Array]
    ) -> dict[Label, Array]:
        design = np.vstack([target.design.T, *columns.values()]).T
        predictors, added = len(self.coefficients), design.shape[1] - len(target.sds)
        sds = np.append(target.sds, np.full(added, self.family.coefficient_sd))
        point = np.append(
            np.hstack([self.coefficients, np.zeros((predictors, added))]), self.extras
        )
        slope, curvature = replace(target, design=design, sds=sds).derivatives(point, rows)
        new = np.zeros(len(point), bool)
        new[: predictors * len(sds)] = np.tile(np.arange(len(sds)) >= len(target.sds), predictors)
        explained = curvature[new][:, ~new] @ root
        information = curvature[new][:, new] - explained @ explained.T
        widths = {name: len(own) for name, own in columns.items()}
        return self._by_parent(widths, slope[new], information, 1)

    def _by_parent(
        self, widths: Mapping[Label, int], estimates: Array, variance: Array, power: int
    ) -> dict[Label, Array]:
        """Test each parent's block of some estimates. The information is ``variance ** power``.

        Where the log likelihood is not concave, the test says nothing and the gain is NaN.
        """
        owner = np.repeat(np.arange(len(widths)), list(widths.values()))
        owner = np.tile(owner, len(self.coefficients))
        sizes, axes = np.linalg.eigh(variance * (owner[:, None] == owner))
        concave, sizes = sizes > 0, np.where(sizes > 0, sizes, 1)
        gains = estimates * (axes / sizes @ (estimates @ axes)) / 2
        gains[axes**2 @ ~concave > 1e-6] = np.nan
        volumes = axes**2 @ np.log(sizes**power * self.family.coefficient_sd**2) / 2
        totals = [np.bincount(owner, own, len(widths)) for own in (gains, None, volumes)]
        return dict(zip(widths, np.transpose(totals), strict=True))


def carried(old: Any, coefficients: Array, extras: Array, new: Any) -> Array:
    """Return a point of the family ``new`` from one of ``old``. Terms that it lacks are zero."""
    first = new.first_column
    known = np.hstack([np.zeros((len(coefficients), first)), coefficients])
    places = {(block.parents, block.kind): block.place for block in old.terms.blocks}
    found = np.zeros((len(known), len(new.terms)))
    found[:, 0] = known[:, 0]
    for block in new.terms.blocks:
        same = known[:, places.get((block.parents, block.kind), slice(0))]
        if same.shape == found[:, block.place].shape:
            found[:, block.place] = same
    return np.append(found[:, first:], extras)
