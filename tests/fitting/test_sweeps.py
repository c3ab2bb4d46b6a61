"""First guesses of empty cells, and the number of imputations that follow them."""

import numpy as np
import pandas as pd
import pytest

import pgmbayes as pb
from pgmbayes.fitting.imputing import draws_by_imputation
from pgmbayes.fitting.sweeps import EARLY_POOL, match_donors


def test_a_long_table_is_matched_with_its_rare_rows_too():
    rng, size = np.random.default_rng(0), 20 * EARLY_POOL
    rare, x = np.arange(size) < 12, rng.standard_normal(size)
    y = x + 50 * rare + 0.5 * rng.standard_normal(size)
    gaps = np.arange(size) % 4 == 0
    table = pd.DataFrame({"rare": rare, "x": x * ~rare, "y": np.where(gaps, np.nan, y)})
    rows = pb.fit(table, {name: [] for name in table}, transform=None).record.rows
    node = rows.schema["y"]
    filled = node.center + node.scale * match_donors(rows, rng).columns["y"]
    assert np.allclose(filled[~gaps], y[~gaps])
    assert np.std((filled - x)[gaps & ~rare]) == pytest.approx(0.5, rel=0.1)
    assert np.median(filled[gaps & rare]) > 40


@pytest.mark.parametrize(("share", "count"), [(0.01, 4), (0.1, 6), (0.2, 10), (0.7, 10)])
def test_more_empty_cells_get_more_imputations(share, count):
    counts = draws_by_imputation(1000, share)
    assert (len(counts), sum(counts)) == (count, 1000)
    assert draws_by_imputation(3, share) == [1, 1, 1]
