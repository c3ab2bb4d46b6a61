"""Adaptive nodes on a long table: forms from its subsample, and parameters from all its rows.

Nothing is kept of a chunk between passes, so memory is bounded and a lost chunk can be done again.
Empty cells are imputed afresh in each pass, which is then one step of data augmentation.
"""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import networkx as nx
import numpy as np

from pgmbayes.budget import cores, in_order, one_thread
from pgmbayes.data.frames import added, some_of
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Label
from pgmbayes.families.abilities import Approximation
from pgmbayes.families.adaptive.chunks import Stage
from pgmbayes.families.adaptive.drawing import draw_parameters
from pgmbayes.families.adaptive.family import METHOD, Adaptive
from pgmbayes.families.adaptive.fit import Fit
from pgmbayes.families.counting import RowCount
from pgmbayes.families.cpd import Parametric
from pgmbayes.families.protocol import Values
from pgmbayes.fitting import imputing
from pgmbayes.fitting.gaps import needed_cells
from pgmbayes.fitting.sweeps import match_donors, separated, sweep_columns, sweep_rows
from pgmbayes.posterior.record import Record

MOST_PASSES, MOST_CHOICES, MOST_BREAKING = 30, 3, 20
"""The passes of a fit, the times that forms are chosen, and a block's rows that are added then."""

SWEEPS, DONORS = 3, 20_000
"""Empty cells are matched with this many of the sampled rows, and then get this many sweeps."""

CHANCE = ("pgmbayes", "chance")
"""The name under which the sample carries each row's chance of being in it."""


@one_thread()
def with_chosen_forms(record: Record) -> Record:
    """Return the record with each adapting family chosen on its rows, however many they are.

    If other rows break a rule that holds in the sample, the forms are chosen again with them.
    """
    if (long := record.long) is None:
        return imputing.with_chosen_forms(record)
    rows = _merged(long.representative(), record)
    for left in reversed(range(MOST_CHOICES)):
        chosen = imputing.with_chosen_forms(replace(record, rows=rows))
        passes = _Passes(record, chosen.families, chosen.checkpoint.states)
        if not (breaking := passes.step()) or not left:
            break
        light = (replace(own, weights=np.full(len(own), 1 / long.expansion)) for own in breaking)
        more = reduce(added, (replace(own, design=rows.design) for own in light), rows)
        rows = replace(more, expansion=long.expansion)
    passes.settle()
    families = {name: Adaptive(stage.form) for name, stage in passes.stages.items()}
    counts = {name: RowCount(long.margins[name].rows) for name in families}
    # Without the rows, only these say which states are too rare to show.
    states = {own.name: long.margins[own.name] for own in rows.schema.discrete}
    states = {name: states[name] for name in families if name in states and record.rows is None}
    passes.stages = {name: replace(own, prior=None) for name, own in passes.stages.items()}
    return replace(
        record,
        families={**record.families, **families},
        statistics={**record.statistics, **counts},
        baselines={**record.baselines, **counts, **states},
        size=long.size if record.target in families else record.size,
        checkpoint=passes,
    )


@one_thread()
def drawn(record: Record, draws: int, rng: np.random.Generator) -> dict[Label, Approximation]:
    """Return the draws of ``imputing.imputed``, however many the rows are."""
    if record.long is None:
        return imputing.imputed(record, draws, rng)
    start = record.checkpoint
    if start is None or not start.suits(record):
        start = _Passes(record, record.families, {})
        start.settle()
    passes = copy(start)
    passes.rng = rng
    if not passes.imputing:
        return passes.draw(draws)
    counts = imputing.draws_by_imputation(draws, passes.share)
    return imputing.pooled([passes.draw(count) for count in counts], record)


def _merged(rows: Rows, record: Record) -> Rows:
    """Return the rows in a few hundred clusters, unless each cluster has a term of its own."""
    if rows.design is None or rows.design.column in record.schema:
        return rows
    design, codes = rows.design.merged
    return replace(rows, design=design, clusters=codes[rows.clusters])


class _Passes:
    """The fits of all the adapting nodes, which each pass over the table moves on.

    ``cpds`` has the latest draw of each node whose family has a cell to impute, and ``share`` is
    the largest share of such cells in a column.
    """

    def __init__(self, record: Record, families: Mapping[Label, Any], states: Mapping) -> None:
        assert record.long is not None
        self.long, self.source, self.rng = record.long, record.rows, np.random.default_rng(0)
        self.record = record = replace(
            record, rows=None, subsample=None, design=None, checkpoint=None
        )
        rows = self.long.rows
        rows = replace(rows, columns={**rows.columns, CHANCE: self.long.chances()})
        self.recorded = rows = _merged(rows if record.sampling else separated(rows), record)
        self.needed, self.filled = needed_cells(record, rows), match_donors(rows, self.rng)
        weights = rows.frequencies / rows.columns[CHANCE] / self.long.expansion
        nodes = [name for name in nx.topological_sort(record.dag) if name in record.adapting]
        self.share = max(np.average(self.needed[n] & ~rows.observed(n), 0, weights) for n in nodes)
        gaps = {name for name in nodes if self.long.gaps[name] and record.dag.out_degree(name)}
        self.imputing = [name for name in nodes if gaps & {*record.parent_sets[name].names}]
        typical = replace(self.filled, weights=weights, expansion=self.long.expansion)

        def started(name: Label, rng: np.random.Generator, seed: int) -> tuple:
            known = (states[name].solution, states[name].prior) if states else ()
            stage = Stage(families[name].form, record.parent_sets[name], *known)
            stage, fit = stage.started(_used(stage, typical, rows, self.needed))
            return stage, {}, draw_parameters(fit, 1, rng) if name in self.imputing else None

        self.stages: dict[Label, Stage] = {}
        self.rests: dict[Label, dict] = {}
        self.cpds: dict[Label, Parametric] = {}
        self._for_each(nodes, started)

    def suits(self, record: Record) -> bool:
        same = (own.form is record.families[name].form for name, own in self.stages.items())
        return self.source is record.rows and all(same)

    def settle(self) -> None:
        """Pass over the table until each fit stands still, and imputing has forgotten the sample.

        A pass leaves about the empty ``share`` of the error that the imputations were made under.
        """
        forgetting = np.log(3 * self.long.expansion**0.5) / -np.log(np.clip(self.share, 0.1, 0.9))
        for _ in range(MOST_PASSES):
            waiting = [
                name
                for name, own in self.stages.items()
                if (own.passes <= forgetting if name in self.imputing else not own.settled)
            ]
            if not waiting:
                break
            self.step(waiting)

    def step(self, nodes: list[Label] | None = None) -> list[Rows]:
        """Impute and refit some nodes, or all. Return rows that break their rules."""
        stages = {name: self.stages[name] for name in nodes or self.stages}
        cpds = self.cpds if stages.keys() & self.cpds else {}
        donors = self.filled.take(some_of(len(self.filled), DONORS)) if cpds else None
        work = _Work(self.record, stages, cpds, donors, int(self.rng.integers(2**62)))
        rests, breaking = self.long.over_rest(work.sums, "Fitting all the rows") or ({}, [])
        self.filled = work.filled(self.recorded, self.needed, self.rng) if cpds else self.filled

        def moved(name: Label, rng: np.random.Generator, seed: int) -> tuple:
            fit = self._joined(name, rests.get(name, {}))
            stage = stages[name].after(fit, self.long.size)
            return stage, fit.rest, self._drawn(fit, 1, rng, seed) if name in cpds else None

        self._for_each(list(stages), moved)
        return breaking

    def draw(self, draws: int) -> dict[Label, Approximation]:
        """Return draws of every node, from a new imputation if there are cells to impute."""
        if self.imputing:
            self.step(self.imputing)

        def drawn(name: Label, rng: np.random.Generator, seed: int) -> tuple:
            fit, stage = self._joined(name, self.rests[name]), self.stages[name]
            reliable[name] = fit.converged and (stage.settled or name in self.imputing)
            return stage, fit.rest, self._drawn(fit, draws, rng, seed)

        reliable: dict[Label, bool] = {}
        found = self._for_each(list(self.stages), drawn)
        return {n: Approximation(own, METHOD, np.nan, reliable[n]) for n, own in found.items()}

    def _joined(self, name: Label, rest: dict) -> Fit:
        rows = _used(stage := self.stages[name], self.filled, self.recorded, self.needed)
        return stage.joined(rows, rows.columns[CHANCE], rest)

    def _drawn(self, fit: Fit, draws: int, rng: np.random.Generator, seed: int) -> Values:
        design = None if fit.clusters is None else self.recorded.design
        return draw_parameters(fit, draws, rng, design, seed)

    def _for_each(self, nodes: list[Label], work: Callable) -> dict[Label, Values]:
        """Keep each node's new stage and rest, and return its draws. All share the last seed."""
        seeds = self.rng.integers(2**62, size=len(nodes) + 1).tolist()
        jobs = zip(nodes, map(np.random.default_rng, seeds), strict=False)
        found = list(in_order(lambda job: work(*job, seeds[-1]), jobs, cores()))
        stages, rests, values = (
            dict(zip(nodes, own, strict=True)) for own in zip(*found, strict=True)
        )
        self.stages, self.rests = self.stages | stages, self.rests | rests
        self.cpds = self.cpds | {
            name: Parametric(Adaptive(own.form), own.parent_set, values[name]).take(slice(1))
            for name, own in stages.items()
            if name in self.imputing
        }
        return values


def _used(stage: Stage, filled: Rows, recorded: Rows, needed: Mapping[Label, Array]) -> Rows:
    """Return the rows that a node is fitted to."""
    used = needed[stage.parent_set.name] & Adaptive(stage.form).usable_rows(
        stage.parent_set, recorded
    )
    return filled if used.all() else filled.take(used)


@dataclass(frozen=True, eq=False)
class _Work:
    """What one pass does with each block of rows, in whatever process has that block."""

    record: Record
    stages: Mapping[Label, Stage]
    cpds: Mapping[Label, Parametric]
    donors: Any
    seed: int

    def sums(self, rows: Rows, start: int) -> tuple[dict, list[Rows]]:
        """Return each node's sums, and some rows whose recorded cells break a rule."""
        rng, found, breaking = np.random.default_rng([self.seed, start]), {}, []
        rows = _merged(rows if self.record.sampling else separated(rows), self.record)
        needed = needed_cells(self.record, rows)
        filled = self.filled(rows, needed, rng) if self.cpds else rows
        for name, stage in self.stages.items():
            if len(own := _used(stage, filled, rows, needed)):
                found[name], broken = stage.sums(own, rng)
                if broken.any():
                    some = _used(stage, rows, rows, needed).take(broken)
                    read = (1 + parent for rule in stage.form.rules for parent in rule.parents)
                    known = some.complete(stage.parent_set.names[at] for at in (0, *read))
                    breaking += [some.take(np.flatnonzero(known)[:MOST_BREAKING])] * bool(
                        known.any()
                    )
        return found, breaking

    def filled(self, rows: Rows, needed: Mapping[Label, Array], rng: np.random.Generator) -> Rows:
        """Return the rows with those empty cells imputed that have a recorded descendant."""
        hidden = {name: needed[name] & ~rows.observed(name) for name in self.cpds}
        if not (gaps := np.any(list(hidden.values()), axis=0)).any():
            return rows
        some = replace(rows.take(gaps), clusters=None, design=None)
        some = match_donors(some + self.donors, rng).take(slice(len(some)))
        marks = [{name: own[name][gaps] for name in self.cpds} for own in (hidden, needed)]
        names = [name for name, own in hidden.items() if own.any()]
        for _ in range(SWEEPS):
            some = sweep_rows(
                sweep_columns(names, some, *marks, self.cpds, rng), *marks, self.cpds, rng
            )
        columns = {name: rows.columns[name].copy() for name in names}
        for name, column in columns.items():
            column[gaps] = some.columns[name]
        return replace(rows, columns={**rows.columns, **columns})
