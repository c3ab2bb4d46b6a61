"""The frozen record of a fit, which a model and each of its posteriors carry."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import networkx as nx

from pgmbayes.cpds.prior import NodePrior
from pgmbayes.data.coding import code_table
from pgmbayes.data.family import Family, dag_of
from pgmbayes.data.pairs import Pairs
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Label, Schema
from pgmbayes.data.statistics import Statistics
from pgmbayes.errors import DataError
from pgmbayes.structure.search import Search


@dataclass(frozen=True, eq=False)
class Record:
    """Everything that a posterior depends on. Mappings are by node, in column order.

    ``priors`` are resolved: in standard units, with a number for every cell. ``statistics`` come
    from the rows that have a class and the whole family. ``baselines`` are each node's statistics
    given the class alone, or given nothing where the class is not its parent. ``size`` counts the
    rows that have a class, by their weights.
    """

    schema: Schema
    families: Mapping[Label, Family]
    target: Label | None
    priors: Mapping[Label, NodePrior]
    statistics: Mapping[Label, Statistics]
    baselines: Mapping[Label, Statistics]
    size: float
    pooling: str | None = None
    weights: Label | None = None
    """The column that held frequency weights."""
    search: Search | None = None
    """How the structure was found; None when the caller gave it."""
    pairs: Pairs | None = None
    """The statistics of every pair of attributes, kept by the forest searches."""
    rows: Rows | None = None
    """All coded rows, those without a class too; None when streamed or saved without them."""

    @cached_property
    def dag(self) -> nx.DiGraph:
        return dag_of(self.families)

    def rows_for(self, purpose: str, data: Any = None) -> Rows:
        """The caller's ``data`` in codes or, without it, the rows that were kept."""
        if data is not None:
            return code_table(data, self.schema, weights=self.weights)
        if self.rows is None:
            raise DataError(
                f"{purpose} needs the rows, and this model keeps none: it was streamed, or saved "
                "without rows=True. Pass the table as data=."
            )
        return self.rows
