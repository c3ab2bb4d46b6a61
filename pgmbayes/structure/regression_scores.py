"""The scores of nodes whose families have no statistics, and so are fitted to the rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Discrete, Label, Variable
from pgmbayes.errors import StructureError, TooLarge
from pgmbayes.families.abilities import Scored, Stepwise
from pgmbayes.families.counting import complete_rows
from pgmbayes.families.hazards import Hazards
from pgmbayes.families.prior import Prior
from pgmbayes.families.terms import MOST_INDICATORS, main_term
from pgmbayes.structure.scores import between_clusters, cluster_penalty, penalty

SLACK, SHARE = 0.25, 0.1
"""A test may understate a gain by these nats, by this share of it, and by up to the parent's cost.
A state that should have had a few events and has none gains twice what its score test says."""


@dataclass(frozen=True, eq=False)
class RegressionScores:
    """The scores of some nodes. A node alone is fitted once for each pattern of empty cells."""

    families: Mapping[Label, Any]
    rows: Rows
    score: str
    _alone: dict[tuple[Label, bytes], float] = field(default_factory=dict)
    _modes: dict[tuple[Label, frozenset[Label]], Any] = field(default_factory=dict)

    def of(self, parent_set: ParentSet) -> tuple[float, float, float]:
        """Return the gain over the node alone, the weight of its rows, and its free parameters.

        The gain is minus infinity for parents that the family refuses.
        """
        complete = self.rows.complete(parent_set.names)
        rows = self.rows if complete.all() else self.rows.take(complete)
        if not len(rows):
            return -np.inf if parent_set.parents else 0.0, 0.0, 0.0
        pattern = parent_set.name, np.packbits(complete).tobytes()
        if pattern not in self._alone:
            self._alone[pattern] = self._fitted(ParentSet(parent_set.node), rows)[0]
        value, parameters = self._fitted(parent_set, rows)
        size = float(rows.frequencies.sum())
        value -= sum(self._surcharge(parent_set.node, p, size) for p in parent_set.parents)
        return value - self._alone[pattern], size, parameters

    def hopes(self, parent_set: ParentSet, toggled: Sequence[Variable]) -> Array:
        """Return the most that each variable is likely to gain by joining or leaving the parents.

        It is infinite where only a fit can tell. The parents must have been scored.
        """
        found, present = np.full(len(toggled), np.inf), parent_set.names[1:]
        if (mode := self._modes.get((parent_set.name, frozenset(present)))) is None:
            return found
        rows = complete_rows(self.rows, parent_set)
        absent = [v.name for v in toggled if v.name not in present and v.name in self._terms]
        tests = mode.tests(rows, self._columns(absent, rows))
        size = float(rows.frequencies.sum())
        for place, variable in enumerate(toggled):
            if variable.name not in tests:
                continue
            gain, parameters, volume = tests[variable.name].tolist()
            cost = volume if self.score == "bayes" else penalty(self.score, parameters, size)
            cost += self._surcharge(parent_set.node, variable, size)
            if variable.name not in present:
                found[place] = (1 + SHARE) * gain + min(gain, abs(cost)) + SLACK - cost
            elif variable.name not in self._incomplete:  # Its leaving would bring back rows.
                found[place] = cost + SLACK - gain / 2
        return np.where(np.isnan(found), np.inf, found)

    def _surcharge(self, node: Variable, parent: Variable, size: float) -> float:
        design = self.rows.design
        between = between_clusters(design, parent) * between_clusters(design, node)
        return float(cluster_penalty(self.score, between, size, design))

    def _fitted(self, parent_set: ParentSet, rows: Rows) -> tuple[float, float]:
        name, parents = parent_set.name, frozenset(parent_set.names[1:])
        family = restricted(self.families[name], parent_set)
        if family.refusal(parent_set):
            return -np.inf, 0.0
        try:
            if isinstance(family, Stepwise):
                near = (self._modes.get((name, parents ^ {other})) for other in rows.schema)
                mode = family.mode(parent_set, rows, next(filter(None, near), None))
                self._modes[name, parents] = mode
                value, parameters = mode.log_likelihood, mode.parameters
                if self.score == "bayes":
                    return mode.log_evidence, len(mode.family.terms)
            else:
                _, value, parameters = family.resolved(parent_set, rows).maximum(parent_set, rows)
        except TooLarge:
            return -np.inf, 0.0
        return value - float(penalty(self.score, parameters, rows.frequencies.sum())), parameters

    @cached_property
    def _incomplete(self) -> set[Label]:
        return {name for name in self.rows.schema if not self.rows.observed(name).all()}

    @cached_property
    def _terms(self) -> dict[Label, Any]:
        """The slope or the contrasts of each variable that would not get a random intercept."""
        rows, found = self.rows, {}
        groups = [rows.design.column, *rows.design.inner] if rows.design else []
        for name, own in rows.schema.items():
            plain = not isinstance(own, Discrete) or 1 < len(own) <= MOST_INDICATORS
            if plain and name not in groups and (known := rows.observed(name)).any():
                found[name] = main_term(own, rows.columns[name][known], rows.frequencies[known])
        return found

    def _columns(self, names: Sequence[Label], rows: Rows) -> Iterator[tuple[Label, Array]]:
        """Yield the columns that some variables would add to a design. An empty cell is average."""
        for name in names:
            columns = self._terms[name].at(rows.columns[name])
            if name in self._incomplete:
                columns = np.where(rows.observed(name), columns, 0)
            yield name, columns


def scored_families(rows: Rows, families: Any, nodes: Mapping[Label, Any]) -> dict[Label, Any]:
    """Return, by node, the families that score themselves.

    ``families`` is the keyword of ``learn``, and ``nodes`` are the families that the prior names.
    """
    asked = dict.fromkeys(rows.schema, "auto") if families == "auto" else families or {}
    own = {
        name: _family_for(rows.schema[name], rows, family)
        for name, family in asked.items()
        if name not in nodes
    } | dict(nodes)
    found = {name: f for name, f in own.items() if isinstance(f, Scored)}
    for name, family in found.items():
        alone = ParentSet(rows.schema[name])
        if reason := restricted(family, alone).refusal(alone):
            raise StructureError(reason)
    return found


def _family_for(variable: Variable, rows: Rows, family: Any) -> Any:
    """Replace ``"auto"`` by the regression that suits the column."""
    if not (isinstance(family, str) and family == "auto"):
        return family
    from pgmbayes.families.regression.choice import family_for_column

    constant = isinstance(variable, Discrete) and len(variable) < 2
    return None if constant else family_for_column(variable, rows)


def before_choosing(prior: Prior, families: Any) -> Prior:
    """Return a model's prior without the families that were fitted to its own DAG."""
    chosen = (
        [n for n, f in prior.nodes.items() if isinstance(f, Scored)]
        if families == "auto"
        else families or ()
    )
    chosen = [*chosen, *(name for name, own in prior.nodes.items() if isinstance(own, Hazards))]
    return replace(prior, nodes={n: f for n, f in prior.nodes.items() if n not in chosen})


def restricted(family: Any, parent_set: ParentSet) -> Any:
    """Drop any options that name parents which this set lacks."""
    return family.restricted(parent_set) if hasattr(family, "restricted") else family
