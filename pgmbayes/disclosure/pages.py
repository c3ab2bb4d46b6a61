"""What a page may show of a posterior, of its checks and of an effect: no small group or person."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from pgmbayes.checks.fit_report import FitReport
from pgmbayes.checks.verdict import CheckReport
from pgmbayes.data.rounding import FEWEST_ROWS
from pgmbayes.data.schema import NEW_STATE, Array, Label, Variable
from pgmbayes.data.typing.identifiers import names_people
from pgmbayes.disclosure.cells import Handover, RawKnots, SmallCells, with_variables
from pgmbayes.disclosure.posteriors import with_record, withheld
from pgmbayes.disclosure.regressions import with_round_knots
from pgmbayes.effects.result import Effect
from pgmbayes.errors import listing
from pgmbayes.model.quick import with_estimated_misfit

MOST_NAMED = 2
"""A variable with more rare states than this is a list of individuals, so none of them is named."""

DOMINANT = 0.75
"""A row with this share of its group's total can be read from that total."""

SMALL_NUMBER = 20
"""A whole number up to this is a count or a rating, and names nobody."""

EFFECT_NOTE = (
    f"To protect individuals, this page leaves out groups that are one person or have fewer than "
    f"{FEWEST_ROWS} rows on a side of the comparison, and figures that would give them back."
)


@dataclass(frozen=True, eq=False)
class Shown:
    """A posterior for a page. With the defaults, nothing of it is withheld."""

    posterior: Any
    nodes: list[Label] = field(default_factory=list)
    """The nodes whose parameters differ from the original's."""
    emptied: Any = field(default_factory=dict)
    """For tables and Gaussians, the configurations whose rows were withheld."""
    rare: dict[Label, Array] = field(default_factory=dict)
    """The states about which the page knows nothing."""
    unnamed: list[Label] = field(default_factory=list)
    """The variables that have states whose labels are replaced."""
    nearly_whole: list[Label] = field(default_factory=list)
    """The variables whose common states may have all but a few of the people."""
    guarded: bool = False

    @classmethod
    def of(cls, posterior: Any, small_cells: bool) -> "Shown":
        """Return what a page may show. It is kept, so that both pages share their findings."""
        if small_cells:
            return cls(posterior)
        if "_shown" not in vars(posterior):
            vars(posterior)["_shown"] = cls._guarded(posterior)
        return vars(posterior)["_shown"]

    @classmethod
    def _guarded(cls, posterior: Any) -> "Shown":
        posterior = with_estimated_misfit(posterior)
        rule = SmallCells(posterior, on_page=True)
        found = withheld(rule)
        if posterior.record.elicited:  # Its states and its prior are the network's, not the cases'.
            return cls(found.result, found.nodes, found.emptied, guarded=True)
        named = found.result.record
        if named.attached(RawKnots) and named.size:
            named = with_round_knots(named, rule)
        record = with_variables(
            named, lambda own: _without_outlier(_unnamed(own, rule), named.size)
        )
        changed = [own for own in record.schema.discrete if own != named.schema[own.name]]
        earlier = Handover.of(named)
        is_same = named is found.result.record and not changed
        return cls(
            found.result if is_same else with_record(found.result, record, posterior),
            list(dict.fromkeys([*earlier.withheld, *found.nodes, *(own.name for own in changed)])),
            found.emptied,
            rule.rare,
            [own.name for own in changed if own.groups is None],
            [
                name
                for name, own in rule.rare.items()
                if rule.headcounts or rule.few(rule.state_counts[name][own].sum())
            ],
            guarded=True,
        )

    @property
    def note(self) -> str:
        """A few sentences for the reader, if anything was withheld."""
        if not self.nodes:
            return ""
        text = (
            f"To protect individuals, this page leaves out what fewer than {FEWEST_ROWS} rows say "
            f"about {listing(self.nodes, 5)}. Its answers about such small groups rest on no data, "
            "and its other answers may differ a little from the full model's."
        )
        if self.unnamed:
            text += f" Groups, people and rare states in {listing(self.unnamed, 5)} are not named."
        return text

    def check(self, report: CheckReport) -> CheckReport:
        """Return the same verdict, without the values and labels of withheld parameters."""
        if not self.nodes:
            return report
        table = report.table.assign(sampled=np.nan, exact=np.nan)
        if self.unnamed:
            table["quantity"] = [f"a figure of {node}" for node in table["node"].fillna("the fit")]
        return replace(report, _table=table)

    def fit(self, report: FitReport | str) -> FitReport | str:
        """Return the same verdict, with only the comparisons that isolate no few rows.

        A comparison that must be left out keeps its outcome, and has NaN for its figures.
        """
        if isinstance(report, str) or not self.guarded:
            return report
        table = report._table.copy()
        hidden = np.array([self._isolates(row, table, report.rows) for row in table.itertuples()])
        table.loc[hidden, ["rows", "observed", "model", "score"]] = [0, np.nan, np.nan, np.nan]
        table.loc[hidden, ["quantity", "subgroup"]] = ["withheld", ""]
        means = table["quantity"].str.startswith("mean of ") & table["column"].isin(self.nodes)
        for place in table.index[means]:  # Less the cells that are shown, it would give the rest.
            both = table.loc[place, ["observed", "model"]].astype(float)
            digits = -int(np.floor(np.log10(np.ptp(both))))
            table.loc[place, ["observed", "model"]] = both.round(digits)
        exhibits = report.exhibits
        if exhibits.column in self.unnamed and exhibits.states is not None:
            exhibits = replace(exhibits, states=self.posterior.schema[exhibits.column].states)
        return replace(report, _table=table, exhibits=exhibits)

    def _isolates(self, row: Any, table: pd.DataFrame, rows: int) -> bool:
        """Say whether a comparison is about few rows, by itself or less another one."""
        given = row.given if isinstance(getattr(row, "given", None), tuple) else ()
        if not {row.column, *given}.isdisjoint(self.unnamed):
            return True
        if not set(given).isdisjoint(self.nearly_whole):
            return True
        counts = []
        if row.subgroup:
            alike = table["rows"][table["quantity"] == row.quantity]
            counts += [abs(other - row.rows) for other in (rows, *alike)]
        if row.quantity.startswith("share of "):
            counts += [round(row.rows * min(row.observed, 1 - row.observed))]
        elif row.quantity.startswith("mean of ") and row.column in self.nodes and row.passed:
            return True
        return any(0 < count < FEWEST_ROWS for count in counts)


def _unnamed(variable: Any, rule: SmallCells) -> Variable:
    """Replace the labels of groups, people and rare numbers, and of rare words if they are many."""
    if variable.name in rule.grouping - rule.people:
        numbered = enumerate(variable.states, 1)
        return replace(
            variable, states=tuple(s if s == NEW_STATE else f"(group {n})" for n, s in numbered)
        )
    if variable.name not in rule.rare or variable.cuts is not None:
        return variable
    hidden, noun = rule.rare[variable.name], "rare"
    if variable.name in rule.people:
        hidden, noun = np.ones_like(hidden), "person"
    else:
        numbers = np.array([isinstance(state, int | float) for state in variable.states])
        words = hidden & ~numbers
        is_list = words.sum() > MOST_NAMED and not variable.ordered
        hidden = (
            hidden & ~np.array(list(map(_is_small_number, variable.states))) & (numbers | is_list)
        )
    labels = zip(variable.states, hidden, np.cumsum(hidden), strict=True)
    return replace(variable, states=tuple(f"({noun} {n})" if h else own for own, h, n in labels))


def _without_outlier(variable: Any, rows: float) -> Variable:
    """Round the mean of a number's outermost group to a power of 2, if one row dominates it."""
    if (groups := getattr(variable, "groups", None)) is None:
        return variable
    means, (lows, highs) = list(groups.means), groups.ends
    for place, start, extreme in ((0, highs[0], groups.range[0]), (-1, lows[-1], groups.range[1])):
        distance, size = means[place] - start, groups.proportions[place] * rows
        is_exact = np.isinf(highs[place] - lows[place]) and size > FEWEST_ROWS - 0.5
        if is_exact and distance and (extreme - start) / (size * distance) > DOMINANT:
            means[place] = float(start + np.sign(distance) * 2 ** np.round(np.log2(abs(distance))))
    return replace(variable, groups=replace(groups, means=tuple(means)))


def _is_small_number(state: Label) -> bool:
    return state in range(-SMALL_NUMBER, SMALL_NUMBER + 1)


def shown_effect(effect: Effect) -> Effect | None:
    """Return the effect without its small groups, or None if no comparison is left."""
    kept = np.flatnonzero(~_few_rows(effect))
    if effect.curves is not None:  # Each step of a Kaplan-Meier curve is one row's time.
        effect = replace(effect, curves=replace(effect.curves, observed={}))
    if len(kept) < 2 or names_people(effect.exposure, effect.values):
        return None
    parts = {label: _at_values(part, kept) for label, part in effect.subgroups.items()}
    hidden = [label for own in effect.by.values() for label in _hidden_subgroups(own, parts)]
    if not hidden and len(kept) == len(effect.values):
        return effect
    gone = [f"{effect.exposure} = {v}" for i, v in enumerate(effect.values) if i not in kept]
    caveats = tuple(
        dict.fromkeys(
            "The rows say little of some groups, or do not overlap there. Do not rely on the "
            "result without the full output of the analysis."
            if any(label in caveat for label in (*hidden, *gone))
            else caveat
            for caveat in effect.caveats
        )
    )
    subgroups = {
        label: replace(part, observed=None, caveats=())
        for label, part in parts.items()
        if label not in hidden
    }
    notes = (*effect.notes, EFFECT_NOTE)
    by = {name: own for name, own in effect.by.items() if set(own).isdisjoint(hidden)}
    shown = replace(_at_values(effect, kept), subgroups=subgroups, by=by)
    return replace(shown, observed=None, caveats=caveats, notes=notes)


def _few_rows(effect: Effect) -> np.ndarray:
    """Mark the values whose means rest on few rows."""
    rows = np.full(len(effect.values), effect.rows or 0)
    if effect.observed is not None:
        rows = np.minimum(rows, effect.observed["rows"].to_numpy())
    return (rows > 0) & (rows < FEWEST_ROWS)


def _at_values(effect: Effect, kept: np.ndarray) -> Effect:
    if len(kept) == len(effect.values):
        return effect
    if (curves := effect.curves) is not None:
        over_time = {time: _at_values(own, kept) for time, own in curves.over_time.items()}
        curves = replace(curves, over_time=over_time, median=_at_values(curves.median, kept))
    return replace(
        effect,
        curves=curves,
        values=tuple(effect.values[place] for place in kept),
        means=effect.means[kept],
        draws=effect.draws[kept],
        errors=None if effect.errors is None else effect.errors[kept],
        observed=None if effect.observed is None else effect.observed.iloc[kept],
        overlap=None,
    )


def _hidden_subgroups(labels: tuple[str, ...], parts: dict[str, Effect]) -> list[str]:
    """Return a column's small subgroups, and one more if the whole less the rest would be few."""
    name, states = labels[0].partition(" = ")[0], [own.partition(" = ")[2] for own in labels]
    if names_people(name, states):
        return list(labels)
    small = [label for label in labels if _few_rows(parts[label]).any()]
    others = sorted(set(labels) - set(small), key=lambda label: (parts[label].rows, label))
    is_isolated = 0 < sum(parts[label].rows or 0 for label in small) < FEWEST_ROWS
    return small + others[:1] if is_isolated else small
