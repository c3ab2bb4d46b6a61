"""Work on a Dask DataFrame, partition by partition. Dask's own scheduler runs it."""

import sys
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import pandas as pd

from pgmbayes.data.schema import Label

T = TypeVar("T")


def is_dask(data: object) -> bool:
    """Whether this is a Dask DataFrame. If it is, Dask has been imported already."""
    module = sys.modules.get("dask.dataframe")
    return module is not None and isinstance(data, module.DataFrame)


def reduce_partitions(
    data: Any, function: Callable[[pd.DataFrame], T], add: Callable[[T, T], T]
) -> T:
    """Add up a function of each partition in a tree, so that only its results travel."""
    import dask

    parts = [dask.delayed(function)(partition) for partition in data.to_delayed()]
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=False)
        parts = [dask.delayed(add)(*pair) for pair in pairs] + parts[len(parts) // 2 * 2 :]
    return parts[0].compute()


def map_rows(
    data: Any, function: Callable[[pd.DataFrame], pd.DataFrame], columns: Iterable[Label]
) -> Any:
    """A lazy Dask DataFrame of floats: ``function`` of each partition, on the same index."""
    meta = pd.DataFrame(columns=list(columns), index=data._meta.index, dtype=float)
    return data.map_partitions(function, meta=meta)
