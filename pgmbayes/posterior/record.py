"""The frozen record of a fit, which a model and each of its posteriors carry."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pandas as pd

from pgmbayes.data.cells import count_rows
from pgmbayes.data.coding import code_table
from pgmbayes.data.design import Design
from pgmbayes.data.frames import as_frame
from pgmbayes.data.parent_set import ParentSet, dag_of, parent_sets_of
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import EMPTY, Array, Label, Schema, Variable
from pgmbayes.data.sequences import holds_sequences, of_one_slice
from pgmbayes.data.sources import Dataset, InMemory, counted
from pgmbayes.data.statistics.clustered import with_correlations
from pgmbayes.data.statistics.pairs import Pairs
from pgmbayes.data.statistics.sufficient import Counts, Moments, Tally, effective
from pgmbayes.data.subsample import Subsample
from pgmbayes.data.weights import to_effective_size
from pgmbayes.errors import Advice, DataError, PgmBayesError, listing
from pgmbayes.families.abilities import Adapting, Additive, Clustered, Conjugate, Packable
from pgmbayes.families.counting import complete_rows, tally
from pgmbayes.families.prior import Prior, resolve
from pgmbayes.families.protocol import Family, Parameter, Values
from pgmbayes.inference.diagram import Diagram
from pgmbayes.inference.misfit import Misfit
from pgmbayes.posterior.shared_errors import SharedErrors
from pgmbayes.stored import Stored
from pgmbayes.structure.search import Search

if TYPE_CHECKING:
    import networkx as nx

T = TypeVar("T", bound=Stored)

_KINDS = {
    "abn": "an augmented Bayes network",
    "abn-cmi": "an augmented Bayes network",
    "tan": "a tree-augmented naive Bayes network",
    "naive": "a naive Bayes network",
    "hill-climb": "a network found by hill climbing",
    "notears": "a network found by NOTEARS",
    "exact": "the best network by exact search",
    "pc": "a network found by the PC algorithm",
}


@dataclass(frozen=True, eq=False)
class Elicited(Stored, kind="elicited"):
    """Marks a model whose prior is a network. It has the least and most cases of a node's rows."""

    cases: Mapping[Label, tuple[float, float]]


@dataclass(frozen=True, eq=False)
class Analysis(Stored, kind="analysis"):
    """Marks a model whose arcs are an order of the columns, chosen by ``analyze``.

    ``strengths`` maps (parent, child) to a number from 0 to 1: the total variation distance by
    which the child's distribution moves, on average, when that parent takes another row's value.
    """

    strengths: Mapping[tuple[Label, Label], float]


@dataclass(frozen=True)
class AutomaticScales(Stored, kind="automatic-scales"):
    """The numbers that were fitted under ``transform="auto"``, whatever scale it chose."""

    columns: tuple[Label, ...] = ()


@dataclass(frozen=True, eq=False)
class Record:
    """Everything that a posterior depends on. Mappings are by node, in column order.

    ``families`` are resolved: in standard units, with a number for every cell. ``statistics``
    come from the rows that have a class, the node and its parents. ``baselines`` are each node's
    statistics given the class alone, or given nothing where the class is not its parent. ``size``
    counts the rows that have a class, by their weights.
    """

    schema: Schema
    parent_sets: Mapping[Label, ParentSet]
    target: Label | None
    families: Mapping[Label, Family]
    statistics: Mapping[Label, Any]
    baselines: Mapping[Label, Any]
    size: float
    prior: Prior
    """The prior as the caller stated it, from which other structures' priors are resolved."""
    weights: Label | None = None
    """The column that held frequency weights."""
    search: Search | None = None
    """How the structure was found; None when the caller gave it."""
    pairs: Pairs | None = None
    """The statistics of every pair of attributes, kept from a forest search when they are few."""
    rows: Rows | None = None
    """All coded rows, those without a class too; None when streamed or saved without them."""
    sampling: bool = False
    """Whether the weights are a survey's, rescaled to the effective sample size."""
    attachments: tuple[Stored, ...] = ()
    """What other packages keep with a model and save with it, at most one of each class."""
    sample: Rows | None = None
    """Some random rows of a model that keeps no ``rows``, for its misfit. They are never saved."""
    checkpoint: Any = None
    """Where the choice of the adapting families' forms left their fits. It is never saved."""
    design: Design | None = None
    """The clusters and strata in which the rows were sampled."""
    subsample: Subsample | None = None
    """Of an analysis that keeps no ``rows``: some of them, and the way to read all. Never saved."""

    @cached_property
    def long(self) -> Subsample | None:
        """The sample of a table that is too long for its adapting families to be fitted whole."""
        if self.rows is None:
            return self.subsample
        return Subsample.if_long(self.rows) if self.adaptive else None

    @cached_property
    def dag(self) -> "nx.DiGraph":
        return dag_of(self.parent_sets)

    @cached_property
    def effective(self) -> Mapping[Label, Any]:
        """The statistics that update the priors. They differ only in a survey or with clusters."""
        return {name: effective(own) for name, own in self.statistics.items()}

    @cached_property
    def shared_errors(self) -> SharedErrors:
        """How clusters tie the errors of the CPDs together. A file without rows holds this."""
        if (known := self.attached(SharedErrors)) or self.rows is None or self.design is None:
            return known or SharedErrors()
        rows = self.rows.with_class(self.target)
        return SharedErrors.of(rows, self.parent_sets, self.statistics)

    @property
    def left_out(self) -> list[tuple[Label, str]]:
        """The columns that had no part in the fit, each with the reason."""
        used = () if self.design is None else (*self.design.columns, *self.design.inner)
        return [(name, reason) for name, reason in self.schema.left_out if name not in used]

    @property
    def title(self) -> str:
        """The kind of network, its class and its size, to follow "of" in a sentence."""
        kind = _KINDS[self.search.method] if self.search else "a given network"
        kind = "a network with its own tables as the prior" if self.elicited else kind
        kind = "an adaptive network" if self.attached(Analysis) else kind
        kind = (
            kind if self.schema.timeline is None else kind.replace("network", "dynamic network", 1)
        )
        about = "" if self.target is None else f" for {self.target!r}"
        variables = "1 variable" if len(self.schema) == 1 else f"{len(self.schema):,} variables"
        return f"{kind}{about}: {variables}, {count_rows(self.size)}"

    @classmethod
    def of(
        cls,
        schema: Schema,
        parent_sets: Mapping[Label, ParentSet],
        target: Label | None,
        tally: Tally,
        prior: Prior,
        unresolved: Collection[Label] = (),
        **more: Any,
    ) -> "Record":
        """Resolve the prior on a network's statistics, except that of the ``unresolved`` nodes."""
        rows = more.get("rows")
        used = None if rows is None else rows.with_class(target)
        families = {
            name: prior.nodes[name]
            if name in unresolved
            else resolve(prior, own, target, tally.statistics[name], tally.baselines[name], used)
            for name, own in parent_sets.items()
        }
        counted = (tally.statistics, tally.baselines, tally.size)
        held = subsample.rows if (subsample := more.get("subsample")) else rows
        design = None if held is None else held.design
        return cls(schema, parent_sets, target, families, *counted, prior, design=design, **more)

    def with_rows(self, rows: Rows) -> "Record":
        """Return the same structure and resolved families, on other rows."""
        if self.schema.hidden:
            hidden = (v.name for v in self.schema.discrete if v.hidden)
            blank = {name: np.full_like(rows.columns[name], EMPTY) for name in hidden}
            rows = replace(rows, columns={**rows.columns, **blank})
        counted = tally(rows.with_class(self.target), self.parent_sets, self.families, self.target)
        record = replace(self, rows=rows, pairs=None, sample=None, subsample=None, **vars(counted))
        kept = tuple(own for own in self.attachments if not isinstance(own, SharedErrors))
        record = replace(record, design=rows.design, attachments=kept)
        return record.with_attached(Misfit()) if self.attached(Misfit) else record

    def parent_sets_in(self, schema: Schema) -> dict[Label, ParentSet]:
        """Return the parent sets with the variables of another schema."""
        return parent_sets_of(schema, {n: own.names[1:] for n, own in self.parent_sets.items()})

    def with_variables(self, changed: Iterable[Variable]) -> "Record":
        """Return the record with some variables replaced, which must keep their rows' codes."""
        schema = self.schema.with_variables(changed)
        sets = self.parent_sets_in(schema)
        rows, sample = (
            None if own is None else replace(own, schema=schema) for own in (self.rows, self.sample)
        )
        return replace(self, schema=schema, parent_sets=sets, rows=rows, sample=sample)

    def with_attached(self, new: Stored) -> "Record":
        """Return the record with an attachment, in place of any of the same class."""
        others = (own for own in self.attachments if type(own) is not type(new))
        return replace(self, attachments=(*others, new))

    def attached(self, cls: type[T]) -> T | None:
        """Return the attachment of a class, if there is one."""
        return next((own for own in self.attachments if isinstance(own, cls)), None)

    @property
    def diagram(self) -> Diagram:
        """The decisions, utilities and layout of the network that this model came from."""
        return self.attached(Diagram) or Diagram(causal=self.attached(Analysis) is None)

    @property
    def strengths(self) -> pd.DataFrame | None:
        """A row per arc with the strongest first, if the arcs' strengths were measured."""
        if (analysis := self.attached(Analysis)) is None:
            return None
        rows = [(*arc, strength) for arc, strength in analysis.strengths.items()]
        table = pd.DataFrame(rows, columns=["parent", "child", "strength"])
        return table.sort_values("strength", ascending=False, kind="stable", ignore_index=True)

    def parameters(self, node: Label, hyper: bool | None = None) -> list[Parameter]:
        """Describe a node's parameters: all, or only the hyperparameters, or only the others."""
        described = self.families[node].parameters(self.parent_sets[node])
        return [parameter for parameter in described if hyper in (None, parameter.hyper)]

    def labels(self, node: Label) -> list[str]:
        """Return a label for each of a CPD's own numbers."""
        parent_set = self.parent_sets[node]
        return [label for p in self.parameters(node, False) for label in p.labels(parent_set)]

    def fixed(self, node: Label) -> Array:
        """Mark those of a CPD's own numbers that the prior fixes, in the order of ``labels``."""
        own = self.parameters(node, False)
        marks = [np.zeros(p.size, bool) if p.fixed is None else p.fixed.ravel() for p in own]
        return np.concatenate(marks)

    @property
    def elicited(self) -> bool:
        """Whether the prior came from a network, by ``as_prior``."""
        return self.attached(Elicited) is not None

    def rows_used(self, node: Label) -> float:
        """Return the rows that teach a CPD. A network's cases count even with an empty parent."""
        return (self.baselines if self.elicited else self.statistics)[node].rows

    @cached_property
    def free_parameters(self) -> int:
        return sum(p.free for node in self.families for p in self.parameters(node, False))

    def lacking(self, ability: Any) -> list[Label]:
        """Return the nodes whose family lacks one of the ``abilities``."""
        return [name for name, family in self.families.items() if not isinstance(family, ability)]

    @cached_property
    def general(self) -> list[Label]:
        """The nodes that are no tables or Gaussians, so that no kernel sums out their parents."""
        return list(dict.fromkeys([*self.lacking(Packable), *self.schema.durations]))

    @cached_property
    def adapting(self) -> list[Label]:
        """The nodes whose family takes its form from the rows."""
        return [name for name, family in self.families.items() if isinstance(family, Adapting)]

    def is_constant(self, node: Label) -> bool:
        """Say whether a node has no arc, and either one state or no recorded value."""
        if self.dag.degree(node):
            return False
        return not self.parent_sets[node].free_parameters or not self.statistics[node].rows

    @cached_property
    def adaptive(self) -> bool:
        """Whether every node that varies has an adapting family, so that none assumes a shape."""
        others = set(self.schema).difference(self.adapting)
        if (
            self.design
            and self.design.column in others
            and not self.dag.in_degree(self.design.column)
        ):
            others.remove(self.design.column)  # A table of the clusters' sizes has no shape either.
        return bool(self.adapting) and all(map(self.is_constant, others))

    @cached_property
    def uncounted(self) -> list[Label]:
        """The nodes that are scored on their rows, and not by counts or moments."""
        others = (n for n, own in self.statistics.items() if not isinstance(own, Counts | Moments))
        return list(dict.fromkeys([*self.lacking(Additive), *self.schema.durations, *others]))

    @property
    def additive(self) -> bool:
        """Whether statistics stand for the rows in every CPD and in its score."""
        return not self.uncounted

    def require_conjugate(self, purpose: str, apart_from: Collection[Label] = ()) -> None:
        """Refuse a model in which some family has no closed-form update."""
        if others := [name for name in self.lacking(Conjugate) if name not in apart_from]:
            if not self.adaptive and set(others) <= self.schema.durations.keys():
                raise PgmBayesError(
                    f"{purpose} needs life tables, and {listing(others)} has a regression.",
                    Advice("Use model.posterior().", shell="Leave out --closed-form or --average."),
                    Advice("Or give it the family pgmbayes.Hazards(), as learn does."),
                )
            raise PgmBayesError(
                f"{purpose} needs conjugate priors, and that of {listing(others)} is not.",
                Advice(
                    "Use model.posterior() or model.sample().",
                    shell="Leave out --closed-form or --average.",
                ),
                Advice(
                    "Or use a Dirichlet or NormalInverseGamma prior without {pooling}.",
                    pooling="hierarchical",
                )
                if not self.adaptive
                else Advice("Or call this on a model from learn, whose priors are conjugate."),
            )

    def require_separate_rows(self, purpose: str) -> None:
        """Refuse a hidden Markov model, whose rows cannot be simulated or scored one at a time."""
        if self.schema.timeline is not None and self.schema.hidden:
            raise PgmBayesError(
                f"{purpose} takes the rows one at a time, and a hidden Markov model links them. "
                "Compare its forecasts with held-out rows instead."
            )

    def rows_of(self, node: Label, purpose: str) -> Rows:
        """Return the kept rows that have a class, a node and all its parents."""
        return complete_rows(self.rows_for(purpose).with_class(self.target), self.parent_sets[node])

    def with_cluster_errors(
        self, node: Label, values: Values, seed: int, scale: float = 1.0
    ) -> Values:
        """Return a node's draws, widened for the clusters if its posterior does not count them.

        If its likelihood had the rows' weights times a ``scale``, only what that lacks is added.
        """
        family = self.families[node]
        if self.design is None or not isinstance(family, Clustered):
            return values
        rows = self.rows_of(node, f"The posterior of {node!r}")
        if scale != 1 and node not in self.adapting:
            rows = replace(rows, weights=scale * rows.frequencies, sampling=None)
        return family.with_cluster_errors(self.parent_sets[node], rows, values, seed)

    def rows_for(self, purpose: str, data: Any = None) -> Rows:
        """The caller's ``data`` in codes or, without it, the rows that were kept."""
        if data is not None and holds_sequences(self.schema, data):
            frame = as_frame(data)
            weights = self.weights if self.weights in frame.columns else None
            absent = [name for name in of_one_slice(self.schema) if name not in frame]
            source = InMemory(frame.reindex(columns=[*frame, *absent]))
            dataset = Dataset(source, self.schema, self.target, weights, self.sampling)
            if (own := self.design) and not own.stretches and set(own.columns) <= {*frame}:
                design, clusters = own.of_rows(counted(frame, weights))
                dataset = replace(dataset, design=design, clusters=clusters)
            assert dataset.rows is not None
            return dataset.rows
        if data is not None:
            rows = code_table(frame := as_frame(data), self.schema, weights=self.weights)
            rows = to_effective_size(rows, self.target) if self.sampling else rows
            if self.design is None:
                return rows
            design, clusters = self.design.of_rows(frame)
            return with_correlations(replace(rows, design=design, clusters=clusters))
        if self.rows is None:
            raise DataError(
                f"{purpose} needs the rows, and this model keeps none: it was streamed, or saved "
                "without them.",
                Advice("Pass the table as {data}.", data=...),
                Advice("A model keeps them if it is saved with {rows}.", rows=True),
            )
        return self.rows
