"""The training rows that tune the weights, each left out of the statistics in turn."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.optimize import brentq

from pgmbayes.data.schema import Array


@dataclass(frozen=True, eq=False)
class HeldOut:
    """The rows' ``positions``, how much each counts, and how much of it is left out."""

    positions: Array
    frequencies: Array
    removed: Array

    @classmethod
    def of(
        cls, frame: pd.DataFrame, classes: Array, weights: Array, copies: Array, most: int
    ) -> "HeldOut":
        """The distinct rows or, of more than about ``most``, a sample that spares rare classes.

        A row stands for ``copies`` observations, of which one is left out. Its hash is both its
        place and its lot, so neither the rows' order nor a seed has any say.
        """
        hashes = pd.util.hash_pandas_object(frame, index=False).to_numpy()
        hashes, positions, distinct = np.unique(hashes, return_index=True, return_inverse=True)
        totals = np.bincount(distinct, weights)
        removed = totals / np.bincount(distinct, copies)
        if len(hashes) <= most:
            return cls(positions, totals, removed)
        sizes = totals / np.bincount(classes, weights)[classes[positions]]
        rate = brentq(lambda r: np.minimum(r * sizes, 1).sum() - most, 0, 2 / sizes.min())
        chances = np.minimum(rate * sizes, 1)
        drawn = hashes / 2.0**64 < chances
        frequencies = totals[drawn] / chances[drawn]
        frequencies *= totals[drawn].sum() / frequencies.sum()
        return cls(positions[drawn], frequencies, removed[drawn])
