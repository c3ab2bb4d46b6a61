"""What every kind of posterior gives to the engines, the predictions and the checks."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from pgmbayes.data.nesting import Nestings
from pgmbayes.data.schema import Array, Label, Schema
from pgmbayes.errors import Advice, listing, warn
from pgmbayes.families.abilities import Approximation, Conjugate, HasEquation, HasTable
from pgmbayes.families.cpd import Cpd, cpd_of
from pgmbayes.families.protocol import Values
from pgmbayes.inference.diagram import Diagram
from pgmbayes.inference.ensemble import Ensemble
from pgmbayes.inference.evidence import Evidence, code_evidence
from pgmbayes.inference.factors.parameters import Parameters
from pgmbayes.inference.misfit import Misfit
from pgmbayes.inference.planning.graph import Graph
from pgmbayes.inference.source import Source
from pgmbayes.posterior.draws import LabelledDraws, described_draws, labelled_draws
from pgmbayes.posterior.record import Record
from pgmbayes.questions import Questions

if TYPE_CHECKING:
    import networkx as nx


class BasePosterior(Questions):
    """The draws and closed forms of a posterior, and the forms in which the engines take them.

    A kind of posterior defines ``size`` and ``_draws_of``, and overrides what else it knows better.
    Members that start with an underscore serve the other packages, and are not for users.
    """

    record: Record
    missing: str = "available"
    """``"marginalize"`` if the empty cells were summed out of the likelihood."""
    notes: tuple[str, ...] = ()
    """Sentences on how the posterior was found, which are shown in place of its parameters."""
    approximations: Mapping[Label, Approximation] = MappingProxyType({})
    """The nodes that were each given draws by a method of their own."""

    @property
    def dag(self) -> "nx.DiGraph":
        """The structure, as a frozen ``networkx.DiGraph``."""
        return self.record.dag

    @property
    def schema(self) -> Schema:  # type: ignore[override]
        """Each variable with its type and its states, by name."""
        return self.record.schema

    @property
    def target(self) -> Label | None:
        """The column to predict, or None."""
        return self.record.target

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of draws, over all chains."""

    @property
    def caveats(self) -> tuple[str, ...]:
        """Reasons to distrust every answer, such as chains that disagree, a sentence each."""
        return ()

    @property
    def _independent(self) -> bool:
        """Whether the CPDs are independent of each other, so that each can be averaged alone."""
        return True

    @property
    def _has_chains(self) -> bool:
        """Whether every node's draws are the chains of one run of a sampler."""
        return False

    @property
    def _settings(self) -> Mapping[str, Any]:
        """The settings of that run."""
        return {}

    @property
    def _coupling(self) -> tuple[list[Label], str]:
        """The nodes whose draws depend on more than their own rows and prior, and the reason."""
        return [], ""

    @property
    def _shape(self) -> tuple[int, int]:
        """The number of chains, and of draws in each."""
        return 1, self.size

    @property
    def _batches(self) -> Array | None:
        """Each draw's batch, where cutting them in order would not give independent batches."""
        return None

    @property
    def _members(self) -> Sequence[tuple[Any, float]]:
        """Each network's own posterior with its log weight. The draws come in this order."""
        return ((self, 0.0),)

    @abstractmethod
    def _draws_of(self, node: Label) -> Values:
        """Return a node's parameters in standard units, with the draws chain after chain."""

    def _answering(self, node: Label) -> Values:
        """Return the draws that answers use: the same, with any errors that clusters share."""
        record, seed = self.record, getattr(self, "seed", None) or 0
        draws = self._draws_of(node)
        return record.shared_errors.added_to(node, draws, record.statistics[node], seed)

    def _drawn(self, node: Label) -> Cpd:
        """Return the draws that answers use as a CPD."""
        record = self.record
        return cpd_of(record.families[node], record.parent_sets[node], self._answering(node))

    def _drawn_at(self, node: Label, which: Array) -> Cpd:
        """Return some of those draws as a CPD, without making that of all the others."""
        some = {key: array[which] for key, array in self._answering(node).items()}
        return cpd_of(self.record.families[node], self.record.parent_sets[node], some)

    def _exact(self, node: Label) -> Any:
        """Return a node's conjugate posterior in standard units if answers come from that."""
        return None

    def _by_chain(self, node: Label) -> Values:
        """Return a node's parameters with the shape ``(chains, draws, ...)``."""
        return {k: a.reshape(*self._shape, *a.shape[1:]) for k, a in self._draws_of(node).items()}

    def _chains_of(self, node: Label, chains: int) -> Values:
        """Return a node's draws, which came from some chains, as ``(chains, draws, ...)``."""
        length, own = self.size // chains, self._draws_of(node)
        return {
            k: a[: chains * length].reshape(chains, length, *a.shape[1:]) for k, a in own.items()
        }

    def _with_size(self, draws: int) -> Self:
        """Return the posterior with this many draws if it can make them at will, or else itself."""
        return self

    def _labelled(self, node: Label, hyper: bool = False) -> LabelledDraws:
        """Return the draws of a node's parameters, or of its hyperparameters, under labels."""
        parameters = self.record.parameters(node, hyper)
        return labelled_draws(self.record.parent_sets[node], parameters, self._by_chain(node))

    def _described(self, node: Label, prob: float) -> Array:
        """Return a row for each of a CPD's numbers: mean, standard deviation and interval."""
        return described_draws(self._labelled(node).draws, prob)

    def _mean_cpd(self, node: Label) -> Cpd:
        """Return a node's CPD at its posterior mean, in standard units."""
        exact = self._exact(node)
        if exact is None:
            return self._drawn(node).average()
        if hasattr(exact, "expected"):
            return exact.expected()
        return cpd_of(exact, self.record.parent_sets[node], exact.mean_values()).take(0)

    @cached_property
    def _batch(self) -> Parameters:
        """All the draws, as the engine takes them."""
        record = self.record
        general = frozenset(record.lacking(HasTable)).intersection(record.lacking(HasEquation))
        graph = Graph(record.schema, record.parent_sets, general)
        return Parameters.of_draws(graph, self._drawn, self.size)

    @cached_property
    def _source(self) -> Source:
        """The draws with their predictive, as the engine takes them."""
        seed, unseen = getattr(self, "seed", None) or 0, partial(_unseen, self.record)
        source = Source.of_draws(
            self._batch, self._exact, self._independent, unseen, self._batches, seed
        )
        return replace(source, correlated=bool(self.record.shared_errors.places))

    @property
    def _ensemble(self) -> Ensemble:
        """Every member's source, with the rows that answers are compared with."""
        members = [(member._source, weight) for member, weight in self._members]
        ensemble = Ensemble(members, self.record.rows, self.caveats)
        if self.record.attached(Misfit) is None:
            return ensemble
        return replace(ensemble, misfit=partial(getattr, self, "_misfit"))

    @cached_property
    def _misfit(self) -> Misfit:
        from pgmbayes.posterior.misfit import misfit_of

        return misfit_of(self.record, self._ensemble)

    @property
    def _diagram(self) -> Diagram:
        return self.record.diagram

    def _nestings(self, names: list[Label]) -> Nestings:
        record = self.record
        if record.rows is not None and not record.elicited:
            return Nestings.of(record.rows, names)
        saved = record.attached(Nestings)
        return saved if saved and saved.size == record.size else Nestings()

    def _evidence(self, given: Any = None, soft: Any = None, do: Any = None) -> Evidence:
        return evidence_for(self.record, given, soft, do)


def _unseen(record: Record, node: Label) -> Array | None:
    """Mark the configurations of a node's parents that have no rows and no informative prior.

    A prior that shares strength between configurations leaves none, and nor does a model that
    has no rows at all or a network as its prior, as that prior is meant to speak.
    """
    family, parent_set = record.families[node], record.parent_sets[node]
    count = getattr(record.statistics[node], "count", None)
    speaks = record.elicited or not record.size
    if speaks or not isinstance(family, Conjugate) or count is None or np.all(count):
        return None
    if np.shape(count) != parent_set.configurations:
        return None
    empty = np.asarray(count == 0)
    if record.prior.is_default(parent_set.node) and not record.prior.pooling:
        return empty
    if isinstance(family, HasTable):
        table = family.table(parent_set, family.mean_values())[0]
        default = getattr(parent_set.node, "prior_weights", np.ones(1))
        return empty & np.isclose(table / default, (table / default)[..., :1]).all(axis=-1)
    return None if node in record.prior.nodes else empty


def evidence_for(record: Record, given: Any, soft: Any, do: Any) -> Evidence:
    """Return the evidence in codes, with a warning if it intervenes in a learned structure."""
    evidence = record.diagram.admitted(code_evidence(record.schema, given, soft, do))
    forced, search = [name for name in evidence.values if name in evidence.cut], record.search
    advice = Advice(
        "Use given, or fit a causal DAG with pgmbayes.fit.",
        shell="Use --given, or fit a causal DAG with --dag.",
    )
    if search is not None and search.is_forest:
        if attributes := [name for name in forced if name != record.target]:
            warn(
                f"This network was learned to classify, and is no causal model: {record.target!r} "
                f"is a root, so do on {listing(attributes)} cannot move it.",
                advice,
            )
    elif forced and search:
        warn(
            f"This network's arcs were learned from the rows, so it is no causal model: they may "
            f"point the wrong way, and do on {listing(forced)} follows them.",
            advice,
        )
    return evidence
