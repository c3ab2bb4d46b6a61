"""Adaptive nodes on a long table: forms from its subsample, and parameters from all its rows.

The sampled rows, among which are all the rare ones, keep their own sites. Each other row gets one
site from the last solution, so a pass over the table is a Newton step. Only its sums are kept, so
memory is bounded and a lost chunk can be done again. Empty cells are imputed afresh in each pass,
which is then also one step of data augmentation.
"""

from collections.abc import Callable, Iterable, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any, Self

import networkx as nx
import numpy as np

from pgmbayes.budget import cores, in_order, one_thread, runs
from pgmbayes.data.frames import added, some_of
from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Label
from pgmbayes.families.abilities import Approximation
from pgmbayes.families.adaptive import clustering, drawing
from pgmbayes.families.adaptive.family import METHOD, Adaptive
from pgmbayes.families.adaptive.fit import Fit, Shrinkage
from pgmbayes.families.adaptive.form import Form
from pgmbayes.families.adaptive.learning import fit_on
from pgmbayes.families.adaptive.periods import survival_of
from pgmbayes.families.counting import RowCount
from pgmbayes.families.cpd import Parametric
from pgmbayes.fitting import imputing
from pgmbayes.fitting.gaps import needed_cells
from pgmbayes.fitting.sweeps import match_donors, separated, sweep_columns, sweep_rows
from pgmbayes.posterior.record import Record

MOST_PASSES, PRIOR_PASSES = 30, 4
"""The most passes of a fit, and those in which its prior is fitted too."""

MOST_CHOICES, MOST_BREAKING = 3, 20
"""The most times that forms are chosen, and the rows of a block that are added for the next."""

STILL, BENT = 0.5, 0.25
"""Subgroups are measured in a pass that moves the log odds by under ``STILL`` of their variance, or
in the fourth. A pass is the last if what its quadratic left out has a chi-square under ``BENT``."""

DONORS, FEWEST_SWEEPS, MOST_SWEEPS = 20_000, 3, 16
"""Empty cells are matched with this many sampled rows, and then swept. The match's bias falls about
as one over the sweeps, so they grow as the square root of the rows, within these limits."""

NODES_AT_ONCE = 100
"""A wide table is read once for each group of this many nodes, which bounds the sums in memory."""

DIRECTIONS, SIGNS = 256, np.array([-1, 1], np.float32)
"""Independent rows' scores are folded into this many sums, with random signs."""

CHANCE = ("pgmbayes", "chance")
"""The name under which the sample carries each row's chance of being in it."""


@one_thread()
def with_chosen_forms(record: Record) -> Record:
    """Return the record with each adapting family chosen on its rows, however many they are.

    If other rows break a rule that holds in the sample, the forms are chosen again with them.
    """
    if (long := record.long) is None:
        return imputing.with_chosen_forms(record)
    rows = _merged(long.representative())
    for _ in range(MOST_CHOICES):
        chosen = imputing.with_chosen_forms(replace(record, rows=rows))
        passes = _Passes(record, chosen.families, chosen.checkpoint.states)
        del chosen  # A wide table's fits to the sample take gigabytes.
        if not (breaking := passes.step(passes.stages)):
            break
        for own in breaking:
            rows += replace(own, weights=own.frequencies / long.expansion, design=rows.design)
        rows = replace(rows, expansion=long.expansion)
    passes.settle()
    families = {name: Adaptive(stage.form) for name, stage in passes.stages.items()}
    counts = {name: RowCount(long.margins[name].rows) for name in families}
    # Without the rows, only the columns' counts say which states are too rare to show.
    states = {own.name for own in rows.schema.discrete if record.rows is None} & {*families}
    return replace(
        record,
        families={**record.families, **families},
        statistics={**record.statistics, **counts},
        baselines={**record.baselines, **counts, **{name: long.margins[name] for name in states}},
        size=long.size if record.target in families else record.size,
        checkpoint=passes,
    )


@one_thread()
def drawn(record: Record, draws: int, rng: np.random.Generator) -> dict[Label, Approximation]:
    """Return the draws of ``imputing.imputed``, however many the rows are."""
    if record.long is None:
        return imputing.imputed(record, draws, rng)
    if (passes := copy(record.checkpoint)) is None or not passes.suits(record):
        passes = _Passes(record, record.families, {})
        passes.settle()
    passes.rng = rng
    if not passes.imputing:
        passes.finish = partial(imputing.compact, record)
        return passes.draw(draws)
    counts = imputing.draws_by_imputation(draws, passes.share)
    return imputing.pooled([passes.draw(count) for count in counts], record)


def _merged(rows: Rows) -> Rows:
    """Return the rows in a few hundred clusters, unless each cluster has a term of its own."""
    if rows.design is None or rows.design.column in rows.schema:
        return rows
    design, codes = rows.design.merged
    return replace(rows, design=design, clusters=codes[rows.clusters])


@dataclass(frozen=True, eq=False)
class _Table:
    """Some rows as ``recorded`` and as ``filled``, and those in which each node is ``needed``."""

    recorded: Rows
    filled: Rows
    needed: Mapping[Label, Array]

    @classmethod
    def of(cls, rows: Rows, record: Record) -> Self:
        rows = _merged(rows if record.sampling else separated(rows))
        return cls(rows, rows, needed_cells(record, rows))

    def used(self, stage: "_Stage") -> Rows:
        """Return the filled rows that a node is fitted to."""
        usable = Adaptive(stage.form).usable_rows(stage.parent_set, self.recorded)
        used = usable & self.needed[stage.parent_set.name]
        return self.filled if used.all() else self.filled.take(used)

    def imputed(self, cpds: Any, donors: Rows, sweeps: int, rng: np.random.Generator) -> Self:
        """Fill those empty cells of the ``cpds``' nodes that have a recorded descendant."""
        rows = self.recorded
        hidden = {name: self.needed[name] & ~rows.observed(name) for name in cpds}
        if not (names := [name for name, own in hidden.items() if own.any()]):
            return self
        gaps = np.any([hidden[name] for name in names], axis=0)
        some = match_donors(replace(rows.take(gaps), clusters=None) + donors, rng)
        some = some.take(slice(gaps.sum()))
        empty, needed = ({name: own[name][gaps] for name in cpds} for own in (hidden, self.needed))
        for _ in range(sweeps):
            some = sweep_columns(names, some, empty, needed, cpds, rng)
            some = sweep_rows(some, empty, needed, cpds, rng)
        columns = {name: rows.columns[name].copy() for name in names}
        for name, column in columns.items():
            column[gaps] = some.columns[name]
        return replace(self, filled=replace(rows, columns={**rows.columns, **columns}))


@dataclass(frozen=True, eq=False)
class _Stage:
    """Where a node's fit stands between passes, with the last pass's ``rest`` and some ``draws``.

    A pass measures the ``subgroups``, if there are any, and they give the dispersion and the
    ``bias`` beyond its limit. ``held_out`` has the coefficients without each fold of clusters, and
    ``survival`` a duration's overall curve.
    """

    form: Form
    parent_set: ParentSet
    solution: Any = None
    prior: Shrinkage | None = None
    survival: Any = None
    design_effects: Array = field(default_factory=lambda: np.empty(0))
    subgroups: drawing.Subgroups | None = None
    bias: float | None = None
    held_out: Any = None
    passes: int = 0
    bent: float = np.inf
    settled: bool = False
    rest: dict[str, Any] = field(default_factory=dict)
    draws: Any = None

    @property
    def needs_scores(self) -> bool:
        """Whether the draws need a random score of the other rows, or may yet do so."""
        return bool(self.form.sampling or self.form.effects or self.held_out or self.bias != 0)

    def fit(self, rows: Rows) -> Fit:
        fit = fit_on(self.form, self.parent_set, rows, self.survival)
        if self.solution:
            fit.start_at(self.solution)
        return fit

    def started(self, rows: Rows) -> tuple[Self, Fit]:
        """Fit the sample alone, weighted to be representative."""
        name, survival = self.parent_set.name, None
        if self.form.hazards and self.form.cells:
            times = rows.columns[name], rows.is_censored(name), rows.frequencies
            survival = survival_of(self.form.cells, *times)
        fit = self.fit(rows)
        fit.run(1 if self.solution else 60)
        if self.prior and fit.clusters is not None:
            fit.stands_for *= rows.expansion
            clustering.Dependence.of(fit).impose(fit, self.prior.variances)
        found: Any = {"survival": survival, "design_effects": fit.design_effects}
        return replace(self, form=fit.form, solution=fit.solution, **found), fit

    def sums(self, fit: Fit, design: Any, rng: np.random.Generator) -> dict[str, Any]:
        """Return a block's part of ``Fit.rest``."""
        found: dict[str, Any] = {"totals": drawing.totals_of(fit)}
        if clustered := fit.clusters is not None:
            found["by cluster"] = clustering.sides_by_cluster(fit, design.count)
        if not len(self.form.regressions):
            return found
        found["subgroups"] = self.subgroups and self.subgroups.sums(fit)
        found["folds"] = folds = clustering.sums_by_fold(fit) if clustered else None
        found["sums"] = reduce(added, folds.values()) if folds else fit.sums()
        if self.held_out:
            scores = fit.sites.gradients(clustering.held_out_odds(fit, self.held_out))
            found["scores"] = fit.regressions.scores_by(fit.clusters, design.count, scores)
        elif self.passes and self.needs_scores:
            scores = drawing.score_sds(fit) * rng.choice(SIGNS, len(fit.sites.sign))
            groups = rng.integers(DIRECTIONS, size=len(fit.x))
            found["scores"] = fit.regressions.scores_by(groups, DIRECTIONS, scores)
        return found

    def joined(self, rows: Rows) -> tuple[Self, Fit]:
        """Fit the sample together with the ``rest``."""
        fit = self.fit(rows)
        fit.rest = self.rest and self.rest | {"bias": self.bias}
        fit.stands_for = 1 / rows.columns[CHANCE][fit.order]
        fit.prior = self.prior if self.passes < PRIOR_PASSES else None
        fit.design_effects = self.design_effects
        fit.run(30)
        return self, fit

    def moved(self, rows: Rows) -> tuple[Self, Fit]:
        """Take in a new ``rest``. While the prior is fitted, so is the dispersion."""
        fit, factor, bias = self.joined(rows)[1], self.form.dispersion, self.bias
        if not len(self.form.regressions):
            return replace(self, passes=self.passes + 1, settled=True), fit
        moves = (fit.odds[0] - fit.regressions.odds(self.solution.mean)).astype(float) ** 2
        # Where a split separates its rows, large moves are within the log odds' uncertainty.
        errors = moves / 2 / (1 + fit.odds[1])
        bent = (fit.sites.curvatures * fit.at_sites(fit.stands_for - 1)) @ errors**2
        if self.subgroups and (np.mean(moves / fit.odds[1]) < STILL or self.passes > 2):
            sums = added(self.subgroups.sums(fit), self.rest.get("subgroups"))
            factor, bias = drawing.dispersion(fit, sums, float(fit.weights @ fit.stands_for))
            if fit.clusters is not None:  # Much of what subgroups show is then the clusters' noise.
                gain = fit.expansion / fit.form.design_effect
                bias = min(bias, drawing.LARGEST * max(gain - 1, 0))
        if self.prior:
            drawing.widen(fit, factor)
        # A step that has not shrunk may overshoot, so the next pass starts halfway.
        back = (self.solution.mean - fit.solution.mean) / 2 if bent > self.bent / 2 else 0.0
        found = replace(
            self,
            form=fit.form,
            solution=replace(fit.solution, mean=fit.solution.mean + back),
            bent=bent,
            subgroups=drawing.Subgroups.of(fit) if bias is None else None,
            bias=bias,
            held_out=None if fit.clusters is None else clustering.held_out_means(fit),
            passes=self.passes + 1,
            settled=bool(bias is not None and bent < BENT),
        )
        spent = {"subgroups", *(() if found.needs_scores else ["scores"])}
        return replace(found, rest={k: own for k, own in self.rest.items() if k not in spent}), fit


class _Passes:
    """The fits of all the adapting nodes, which each pass over the table moves on.

    ``imputing`` are the nodes whose families have cells to impute, and ``share`` is the largest
    share of such cells in a column. ``finish`` may round each node's draws as they are made.
    """

    finish: Callable[[Label, Approximation], Approximation] = staticmethod(lambda name, own: own)

    def __init__(self, record: Record, families: Mapping[Label, Any], states: Mapping) -> None:
        long: Any = record.long
        self.long, self.rows, self.rng = long, record.rows, np.random.default_rng(0)
        self.record = replace(record, rows=None, subsample=None, design=None, checkpoint=None)
        rows = replace(long.rows, columns={**long.rows.columns, CHANCE: long.chances()})
        table = _Table.of(rows, record)
        rows, self.stages = table.recorded, dict[Label, _Stage]()
        for name in (name for name in nx.topological_sort(record.dag) if name in record.adapting):
            known = (states[name].solution, states[name].prior) if states else ()
            self.stages[name] = _Stage(families[name].form, record.parent_sets[name], *known)
        weights = rows.frequencies / rows.columns[CHANCE] / long.expansion
        hidden = (table.needed[name] & ~rows.observed(name) for name in self.stages)
        self.share = max(np.average(own, weights=weights) for own in hidden)
        gaps = {name for name in self.stages if long.gaps[name] and record.dag.out_degree(name)}
        self.imputing = [name for name in self.stages if gaps & {*record.parent_sets[name].names}]
        self.filled = match_donors(rows, self.rng)
        typical = replace(self.filled, weights=weights, expansion=long.expansion)
        self.table = replace(table, filled=typical)
        self._refit(self.stages, _Stage.started)
        self.table = replace(table, filled=self.filled)

    def suits(self, record: Record) -> bool:
        families: Any = record.families
        same = (own.form is families[name].form for name, own in self.stages.items())
        return self.rows is record.rows and all(same)

    @property
    def cpds(self) -> dict[Label, Parametric]:
        """The latest draw of each of the ``imputing`` nodes."""
        return {
            name: Parametric(Adaptive(own.form), own.parent_set, own.draws.values).take(slice(1))
            for name, own in self.stages.items()
            if name in self.imputing
        }

    def settle(self) -> None:
        """Pass over the table until each fit stands still, and then fix the priors.

        Imputing must also forget the sample's error, of which a pass leaves about the ``share``.
        """
        least = np.log(3 * self.long.expansion**0.5) / -np.log(np.clip(self.share, 0.1, 0.9))

        def waits(name: Label) -> bool:
            own = self.stages[name]
            return own.passes <= least if name in self.imputing else not own.settled

        for _ in range(MOST_PASSES):
            if waiting := list(filter(waits, self.stages)):
                self.step(waiting)
        self.stages = {name: replace(own, prior=None) for name, own in self.stages.items()}

    def step(self, nodes: Iterable[Label]) -> list[Rows]:
        """Impute and refit some nodes. Return rows whose recorded cells break their rules."""
        stages = {name: replace(self.stages[name], rest={}, draws=None) for name in nodes}
        record, seed, imputation = self.record, int(self.rng.integers(2**62)), None
        if stages.keys() & self.imputing:
            sweeps = int(np.clip(self.long.size**0.5 / 200, FEWEST_SWEEPS, MOST_SWEEPS))
            imputation = self.cpds, self.filled.take(some_of(len(self.filled), DONORS)), sweeps
            self.table = self.table.imputed(*imputation, self.rng)

        def of_block(group: dict, rows: Rows, start: int) -> tuple[dict, list[Rows]]:
            rng, found, breaking = np.random.default_rng([seed, start]), {}, []
            table = recorded = _Table.of(rows, record)
            table = table.imputed(*imputation, rng) if imputation else table
            for name, stage in group.items():
                if len(used := table.used(stage)):
                    found[name] = stage.sums(fit := stage.fit(used), used.design, rng)
                    some = recorded.used(stage).take(fit.breaking)
                    read = (1 + parent for rule in stage.form.rules for parent in rule.parents)
                    known = some.complete(stage.parent_set.names[at] for at in (0, *read))
                    if known.any():
                        breaking.append(some.take(np.flatnonzero(known)[:MOST_BREAKING]))
            return found, breaking

        names, found = list(stages), list[Rows]()
        for part in runs(len(names), 1, NODES_AT_ONCE):
            work = partial(of_block, group := {name: stages[name] for name in names[part]})
            rests, breaking = self.long.over_rest(work, "Fitting all the rows") or ({}, [])
            self.stages = self.stages | {n: replace(group[n], rest=own) for n, own in rests.items()}
            self._refit(group, _Stage.moved)
            found += breaking
        return found

    def draw(self, draws: int) -> dict[Label, Approximation]:
        """Return draws of every node, from a new imputation if there are cells to impute."""
        if self.imputing:
            self.step(self.imputing)
        self._refit(self.stages, _Stage.joined, draws)
        return {name: own.draws for name, own in self.stages.items()}

    def _refit(self, nodes: Iterable[Label], method: Callable, draws: int = 0) -> None:
        """Apply a method of stages to the sample, and draw. Clusters share their multipliers."""
        seed = int(self.rng.integers(2**62))

        def refitted(name: Label) -> tuple[Label, _Stage]:
            stage, fit = method(self.stages[name], self.table.used(self.stages[name]))
            if count := draws or int(name in self.imputing):
                rng = np.random.default_rng([seed, self.record.schema.positions[name]])
                design = None if fit.clusters is None else self.table.recorded.design
                values = drawing.draw_parameters(fit, count, rng, design, seed)
                reliable = fit.converged and (stage.settled or name in self.imputing)
                found = self.finish(name, Approximation(values, METHOD, np.nan, reliable))
                stage = replace(stage, draws=found)
            return name, stage

        self.stages = self.stages | dict(in_order(refitted, nodes, cores()))
