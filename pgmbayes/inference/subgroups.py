"""Subgroups of a table, and the shares and means of real and of simulated rows in each."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri, rel_entr

from pgmbayes.data.censoring import KaplanMeier, followed
from pgmbayes.data.rounding import FEWEST_ROWS
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import EMPTY, Array, Discrete, Label, Variable
from pgmbayes.data.statistics.clustered import Cells
from pgmbayes.data.statistics.sufficient import ratio
from pgmbayes.data.typing.bins import midway
from pgmbayes.errors import Advice, DataError
from pgmbayes.inference.events import state_values

Table = Mapping[Label, Array]
"""Numbers in the user's units and other columns as codes, all with NaN for an empty cell."""

MOST_STATES = 6
THIRDS, TAILS = (1 / 3, 2 / 3), (0.1, 0.5, 0.9)
DECILES = (0.025, *np.arange(1, 10) / 10, 0.975)

MANY_VALUES, TESTABLE = 40, 20
"""A column with more values than the first is also checked at some that have the second's rows."""
BLOCK = 2**23
"""The rows are summed in blocks that hold about this many memberships of subgroups."""

PAIRS = 300
"""The most subgroups that have two conditions."""

FALSE_ALARMS = 0.01
"""The most that each part of the fit check is meant to fail a right model."""
LEAST_GAP, LEAST_RATIO, LEAST_SDS = 0.02, 2.0, 0.1
"""A misfit matters from this difference or ratio of shares, or this much of a column's sd."""
SMALLEST_SUBGROUP, KEPT = 20, 8
"""The smallest subgroup, and how many of each column's comparisons go into the table."""


@dataclass(frozen=True)
class Feature:
    """The event ``low < value <= high`` of a column or, with ``is_mean``, the value itself.

    A mean is taken of values that are held between the two ends, since a model may have none.
    """

    column: Label
    words: str
    low: float = -np.inf
    high: float = np.inf
    is_mean: bool = False

    def of(self, table: Table) -> Array:
        """Return its value in each row. An empty cell has False, or NaN for a mean."""
        values = table[self.column]
        if self.is_mean:
            return np.clip(values, self.low, self.high)
        return (values > self.low) & (values <= self.high)


@dataclass(frozen=True, eq=False)
class Features:
    """Of one column: what defines subgroups, what is taken in them, and what shows its shape."""

    conditions: Sequence[Feature] = ()
    outcomes: Sequence[Feature] = ()
    shape: Sequence[Feature] = ()


def commonest(rows: Rows, variable: Discrete) -> Array:
    """Return the codes of a column's commonest states, the commonest first."""
    counts = np.bincount(rows.columns[variable.name] + 1, minlength=len(variable) + 1)[1:]
    return np.argsort(-counts, kind="stable")[:MOST_STATES]


def holds_numbers(variable: Variable) -> bool:
    """Say whether a column holds numbers, as a rating with numeric states does."""
    if not isinstance(variable, Discrete) or variable.groups is not None:
        return True
    return len(variable) > 2 and not variable.empty_as_state and state_values(variable) is not None


def table_of(rows: Rows, names: Sequence[Label], rng: np.random.Generator | None) -> Table:
    """Return some columns of coded rows in the form that features take."""
    table = {}
    for name in names:
        variable, codes = rows.schema[name], rows.columns[name]
        if isinstance(variable, Discrete) and variable.groups is None:
            table[name] = np.where(codes == EMPTY, np.nan, _state_numbers(variable)[codes])
        else:
            with np.errstate(over="ignore"):
                table[name] = rows.values(name, rng)
    return table


def features_of(rows: Rows, table: Table, name: Label) -> Features:
    """Choose a column's features from its real values."""
    variable, values = rows.schema[name], np.sort(table[name][~np.isnan(table[name])])
    if len(values) < 2:
        return Features()
    if variable.censoring and variable.censoring.last is not None:
        return _of_duration(
            name, np.sort(table[name][rows.observed(name) & ~followed(rows, name)[1]])
        )
    states = []
    if isinstance(variable, Discrete) and variable.groups is None:
        numbers = _state_numbers(variable)
        codes = commonest(rows, variable).tolist()
        codes += [code for code in _spread_out(rows.columns[name], EMPTY) if code not in codes]
        states = [_equal(name, variable.states[code], numbers[code]) for code in codes]
    if not holds_numbers(variable) or values[0] == values[-1]:
        own = states[-1:] if len(states) == 2 else states
        return Features(states, own, own)
    span = values[-1] - values[0]
    mean = Feature(name, f"mean of {name}", values[0] - span, values[-1] + span, True)
    outcomes = [mean, *(_between(name, cut, None) for cut in cuts_of(values, TAILS))]
    conditions = _bins(name, thirds := cuts_of(values, THIRDS))
    if thirds[0][0] == values[0]:
        conditions[0] = replace(conditions[0], words=f"{name} = {_shown(values[0])}")
    if states and isinstance(variable, Discrete):
        if len(states) == len(variable):
            conditions = states
        elif len(variable) > MANY_VALUES:
            conditions += states
        return Features(conditions, outcomes, [mean, *states])
    for value in _spread_out(values):
        room = 1e-9 * span
        conditions.append(Feature(name, f"{name} = {_shown(value)}", value - room, value + room))
    return Features(conditions, outcomes, [mean, *_shape(name, values)])


def _of_duration(name: Label, events: Array) -> Features:
    """Return the shares that last beyond some times, which is all that censored rows can give."""
    if len(events) < 2 or events[0] == events[-1]:
        return Features()
    outcomes, shape = (
        [_between(name, cut, None) for cut in cuts_of(events, levels)]
        for levels in (TAILS, DECILES)
    )
    return Features((), outcomes, shape)


def _spread_out(column: Array, empty: float = np.nan) -> list[Any]:
    """Return a few values from all over a column that has many, each with enough rows to test.

    A model that treats such values alike, or smooths over them, is then seen to be wrong.
    """
    values, counts = np.unique(column[column != empty], return_counts=True)
    if len(values) <= MANY_VALUES or counts[counts >= FEWEST_ROWS].sum() < len(column) / 2:
        return []
    values = values[counts >= TESTABLE]
    return list(values[:: 1 + len(values) // 12].tolist())


def cuts_of(ordered: Array, levels: Sequence[float]) -> list[tuple[float, float]]:
    """Return cuts at quantiles of sorted values, each as it is shown and as it is applied.

    A cut is applied halfway between two values, so a model that spreads a whole number over its
    neighbourhood is not faulted for that. It is shown as a common value, or else as a round one.
    """
    places, reach = (np.array(levels) * (len(ordered) - 1)).astype(int), 2 + len(ordered) // 200
    shown = np.minimum(ordered[places], ordered[np.searchsorted(ordered, ordered[-1]) - 1])
    ties = np.searchsorted(ordered, shown, side="right") - np.searchsorted(ordered, shown)
    near = midway(
        ordered.take(places - reach, mode="clip"), ordered.take(places + reach, mode="clip")
    )
    shown = np.unique(np.where((ties >= FEWEST_ROWS) | (near >= ordered[-1]), shown, near))
    after, first = np.unique(np.searchsorted(ordered, shown, side="right"), return_index=True)
    cuts = (ordered[after - 1] + ordered.take(after, mode="clip")) / 2
    return list(zip(shown[first].tolist(), cuts.tolist(), strict=True))


def _shape(name: Label, ordered: Array) -> list[Feature]:
    """Return bins and tails, the values beyond the rows' range, and the commonest value."""
    cuts, (distinct, counts) = cuts_of(ordered, DECILES), np.unique(ordered, return_counts=True)
    before = 1.5 * distinct[0] - distinct[1] / 2
    edges = np.r_[before, (distinct[1:] + distinct[:-1]) / 2, 1.5 * distinct[-1] - distinct[-2] / 2]
    least, greatest = (
        _shown(distinct[end]) if counts[end] >= FEWEST_ROWS else f"the rows' {word}"
        for end, word in ((0, "minimum"), (-1, "maximum"))
    )
    found = [
        Feature(name, f"{name} < {least}", high=edges[0]),
        Feature(name, f"{name} > {greatest}", low=edges[-1]),
        *_bins(name, cuts)[1:-1],
        *(_between(name, cut, None) for cut in cuts),
    ]
    if counts[mode := counts.argmax()] > max(0.02 * len(ordered), 5):
        found.append(Feature(name, f"{name} = {_shown(distinct[mode])}", *edges[mode : mode + 2]))
    return found


def _bins(name: Label, cuts: list[tuple[float, float]]) -> list[Feature]:
    return [_between(name, low, high) for low, high in pairwise([None, *cuts, None])]


def _between(
    name: Label, low: tuple[float, float] | None, high: tuple[float, float] | None
) -> Feature:
    if low is None:
        assert high is not None
        return Feature(name, f"{name} <= {_shown(high[0])}", high=high[1])
    if high is None:
        return Feature(name, f"{name} > {_shown(low[0])}", low=low[1])
    return Feature(name, f"{_shown(low[0])} < {name} <= {_shown(high[0])}", low[1], high[1])


def _equal(name: Label, state: Label, number: float) -> Feature:
    return Feature(name, f"{name} = {state}", np.nextafter(number, -np.inf), number)


def _state_numbers(variable: Discrete) -> Array:
    values = state_values(variable) if holds_numbers(variable) else None
    return np.arange(len(variable), dtype=float) if values is None else np.asarray(values, float)


def _shown(value: float) -> str:
    """Write a value of a column without the rounding error of its standard units."""
    return "0" if abs(value) < 1e-12 else f"{value:.10g}" if value % 1 == 0 else f"{value:.7g}"


Subgroup = tuple[Feature, ...]


@dataclass(frozen=True, eq=False)
class Grid:
    """Every outcome in every subgroup. Means are standardised by the ``real`` table's."""

    subgroups: Sequence[Subgroup]
    outcomes: Sequence[Feature]
    real: Table
    copies: Array | None = None
    """For a survey, how many times each real row's respondent is in the table."""
    sample: Rows | None = None
    """The real rows in codes, if any clusters among them are to be allowed for."""
    fitted: bool = False
    """Whether the model has followed these clusters' overall means, so that only contrasts err."""

    @cached_property
    def means(self) -> Array:
        return np.array([outcome.is_mean for outcome in self.outcomes], bool)

    @cached_property
    def units(self) -> Array:
        """Each outcome's centre and scale, as two rows."""
        own = (self.real[o.column] if o.is_mean else np.array([-1.0, 1.0]) for o in self.outcomes)
        return (
            np.array([(np.nanmean(values), np.nanstd(values)) for values in own]).reshape(-1, 2).T
        )

    @cached_property
    def apart(self) -> Array:
        """Mark the outcomes whose column plays no part in defining a subgroup."""
        places = {name: place for place, name in enumerate(self.real)}
        used = np.zeros((len(self.subgroups), len(places)), bool)
        for row, conditions in zip(used, self.subgroups, strict=True):
            row[[places[condition.column] for condition in conditions]] = True
        return ~used[:, [places[outcome.column] for outcome in self.outcomes]]

    def members(self, table: Table) -> Array:
        """Return ``(subgroups, rows)``, with 1 for the rows of each."""
        found = np.ones((len(self.subgroups), len(next(iter(table.values())))), np.float32)
        for row, conditions in zip(found, self.subgroups, strict=True):
            for condition in conditions:
                row *= condition.of(table)
        return found

    def design_effects(self, rows: Array, total: Array, squares: Array) -> Array:
        """Return how far the copies of respondents inflate each variance, given the ``totals``.

        That is the larger of Kish's effect and the one that the rows' own deviations give. It is at
        least that of the whole table, since a subgroup may lack its heavy rows by chance.
        """
        if self.copies is None:
            return np.ones(rows.shape)
        mean, (count, first, second) = ratio(total, rows), self.totals(self.real, self.copies)
        spread = squares - rows * mean**2
        own = ratio(second - 2 * mean * first + count * mean**2, spread * (spread > 1e-3))
        found = np.clip(np.maximum(ratio(count, rows), own), 1, self.copies.max())
        if not any(self.subgroups):
            return found
        whole = replace(self, subgroups=[()])
        return np.maximum(found, whole.design_effects(*whole.totals(self.real)))

    def cluster_effects(self, effects: Array) -> Array:
        """Return some design effects, raised by each outcome's correlation within clusters.

        That correlation is taken in the whole table, where it is best known.
        """
        if self.sample is None or not self.sample.clustered or not self.outcomes:
            return effects
        values = np.array([outcome.of(self.real) for outcome in self.outcomes], float).T
        values = np.where(np.isnan(values), self.units[0], values)
        correlations = Cells.whole(replace(self.sample, sampling=None)).correlations(values)
        parts = self.sample.by_cluster(self.members(self.real).T)
        rows, whole = parts.sum(axis=0), self.sample.by_cluster(np.ones((len(self.sample), 1)))
        shares = rows / len(self.sample) * self.fitted
        sizes = ratio(((parts - shares * whole) ** 2).sum(axis=0), rows * (1 - shares))[:, None]
        return effects + correlations * np.maximum(sizes - effects, 0)

    def totals(self, table: Table, weights: Array | None = None) -> Array:
        """Return the rows' count, sum and sum of squares: ``(3, subgroups, outcomes)``."""
        size, step = len(next(iter(table.values()))), BLOCK // max(len(self.subgroups), 1) + 1
        blocks = [slice(start, start + step) for start in range(0, max(size, 1), step)]
        parts = ({name: own[block] for name, own in table.items()} for block in blocks)
        shares = (None if weights is None else weights[block] for block in blocks)
        found = np.asarray(sum(map(self._totals, parts, shares)))
        if table is self.real and self.sample is not None:
            for name in self.sample.censored.keys() & table.keys():
                self._by_kaplan_meier(found, name, self.sample.censored[name])
        return found

    def _by_kaplan_meier(self, totals: Array, name: Label, censored: Array) -> None:
        """Put a duration's estimated shares into the totals, with the rows that they are worth."""
        own = [j for j, outcome in enumerate(self.outcomes) if outcome.column == name]
        times = np.array([self.outcomes[j].low for j in own])
        for i, inside in enumerate(self.members(self.real) > 0 if censored.any() and own else ()):
            curve = KaplanMeier.of(self.real[name][inside], censored[inside])
            totals[0, i, own] *= ratio(curve.sizes(times), curve.at_risk[:1].sum())
            totals[1:, i, own] = totals[0, i, own] * curve.at(times)

    def _totals(self, table: Table, weights: Array | None) -> Any:
        members = self.members(table)
        if weights is not None:
            members *= weights
        values = np.empty((len(self.outcomes), members.shape[1]), np.float32)
        for row, outcome, center, scale in zip(values, self.outcomes, *self.units, strict=True):
            own = outcome.of(table)
            row[:] = np.nan_to_num((own - center) / scale) if outcome.is_mean else own
        found = np.empty((3, len(members), len(values)))
        found[0], found[1:] = members.sum(axis=1)[:, None], members @ values.T
        found[2][:, self.means] = members @ np.square(values[self.means]).T
        for name, column in table.items():
            if (empty := np.isnan(column)).any():
                own = [outcome.column == name for outcome in self.outcomes]
                found[0][:, own] -= members[:, empty].sum(axis=1)[:, None]
        return found


@dataclass(frozen=True, eq=False)
class Comparisons:
    """Arrays over ``(subgroups, outcomes)``. Only the ``tested`` cells have any meaning."""

    grid: Grid
    tested: Array
    rows: Array
    observed: Array
    model: Array
    score: Array
    variance: Array
    """That of a gap by chance, in the model's variances of the outcome in the subgroup."""
    inflation: Array
    """How many times clusters have raised that variance."""

    @classmethod
    def of(
        cls,
        grid: Grid,
        replicates: Iterable[Table],
        training_ratio: float,
        fewest: int = SMALLEST_SUBGROUP,
    ) -> "Comparisons":
        """Score each gap against the rows' sampling error and the posterior's own spread.

        For new rows, ``training_ratio`` is their number over that of the training rows.
        """
        rows, total, squares = grid.totals(grid.real)
        sums, products, count = np.zeros((3, *rows.shape)), np.zeros((3, *rows.shape)), 0
        for table in replicates:
            own, count = grid.totals(table), count + 1
            sums += own
            products += own[[1, 1, 0]] * own[[1, 0, 0]]
        made, observed, model = sums[0], ratio(total, rows), ratio(sums[1], sums[0])
        spread = np.maximum(ratio(sums[2], made) - model**2, 0)
        # The tables' means vary by the posterior's variance and by their own sampling error.
        between = ratio(products[0] - 2 * model * products[1] + model**2 * products[2], made**2)
        excess = np.maximum(count * ratio(between, spread) - ratio(np.array(count), made), 0)
        effects = grid.design_effects(rows, total, squares)
        counted, enough = rows, np.minimum(rows / effects, made) >= fewest
        inflation = grid.cluster_effects(effects) / effects
        rows = rows / (effects * inflation)
        excess = np.maximum(excess, ratio(np.array(training_ratio), rows))
        # The model counts as a number of rows, which makes this a comparison of two samples.
        worth = made / (1 + made * excess * (1 + 1 / count))
        stated, spread = spread, np.maximum(spread, ratio(squares, counted) - observed**2)
        larger = np.where(grid.means, np.clip(ratio(spread, stated), 1, 100), 1)
        of_means = ratio((observed - model) ** 2 * rows * worth, spread * (rows + worth))
        deviance = np.where(grid.means, of_means, _deviance(observed, rows, model, worth))
        tested = grid.apart & enough & (rows >= FEWEST_ROWS)
        score = np.sign(observed - model) * np.sqrt(np.maximum(deviance, 0))
        variance = larger * ratio(rows + worth, rows * worth)
        return cls(grid, tested, counted, observed, model, score, variance, inflation)

    @cached_property
    def limit(self) -> float:
        return float(-ndtri(FALSE_ALARMS / (2 * max(self.tested.sum(), 1))))

    @cached_property
    def failed(self) -> Array:
        """The gaps that chance does not explain, and that are large enough to matter."""
        low, high = np.minimum(self.observed, self.model), np.maximum(self.observed, self.model)
        rare = (high > LEAST_RATIO * low) | (1 - low > LEAST_RATIO * (1 - high))
        least = np.where(self.grid.means, LEAST_SDS, np.where(rare, LEAST_GAP / 2, LEAST_GAP))
        return self.tested & (np.abs(self.score) > self.limit) & (high - low > least)

    def table(self) -> pd.DataFrame:
        """Return each column's worst comparisons, in the user's units."""
        badness = np.where(self.tested, np.abs(self.score) + 1e6 * self.failed, -1)
        places: dict[Label, list[int]] = {}
        for place, outcome in enumerate(self.grid.outcomes):
            places.setdefault(outcome.column, []).append(place)
        found = []
        for own in places.values():
            worst = np.argsort(-badness[:, own], axis=None, kind="stable")[:KEPT]
            cells = ((i, own[j]) for i, j in zip(*np.divmod(worst, len(own)), strict=True))
            found += [self._row(*cell) for cell in cells if self.tested[cell]]
        return pd.DataFrame(found)

    def _row(self, i: int, j: int) -> dict[str, object]:
        conditions, outcome = self.grid.subgroups[i], self.grid.outcomes[j]
        center, scale = self.grid.units[:, j]
        return {
            "column": outcome.column,
            "quantity": outcome.words if outcome.is_mean else f"share of {outcome.words}",
            "subgroup": " and ".join(condition.words for condition in conditions),
            "given": tuple(condition.column for condition in conditions),
            "rows": int(self.rows[i, j]),
            "observed": center + scale * self.observed[i, j],
            "model": center + scale * self.model[i, j],
            "score": self.score[i, j],
            "limit": self.limit,
            "passed": not self.failed[i, j],
        }


def pairs_of(
    conditions: Sequence[Feature], target: Label | None, rng: np.random.Generator
) -> Array:
    """Return the places of random pairs of conditions on two columns, half with the target."""
    if not conditions:
        return np.zeros((0, 2), int)
    own = [place for place, one in enumerate(conditions) if one.column == target]
    places = rng.integers(len(conditions), size=(PAIRS, 2))
    if own:
        places[::2, 0] = rng.choice(own, len(places[::2]))
    pairs = np.unique(np.sort(places), axis=0)
    return pairs[[conditions[i].column != conditions[j].column for i, j in pairs]]


def chosen_rows(rows: Rows, most: int, rng: np.random.Generator, call: str) -> Array:
    """Return at most ``most`` positions, each as often as its row's weight rounded at random."""
    ends = np.floor(np.cumsum(rows.frequencies) + rng.random())
    total = int(ends[-1]) if len(rows) else 0
    if total < 2:
        raise DataError(
            f"{call} needs at least 2 rows with a class.", Advice("Pass more as {data}.", data=...)
        )
    chosen = np.sort(rng.choice(total, min(total, most), replace=False))
    return np.searchsorted(ends, chosen, side="right")


def unweighted(rows: Rows, chosen: Array) -> Rows:
    """Return the ``chosen_rows``. A survey's have each respondent's copies as ``sampling``."""
    copies = None if rows.sampling is None else np.bincount(chosen)[chosen].astype(float)
    return replace(rows.take(chosen), weights=None, sampling=copies)


def _deviance(first: Array, rows: Array, second: Array, others: Array) -> Array:
    """Return the likelihood-ratio statistic of two shares, which holds up where one is 0."""
    pooled = np.clip(ratio(first * rows + second * others, rows + others), 1e-12, 1 - 1e-12)
    total = np.zeros(())
    for share, size in ((first.clip(0, 1), rows), (second.clip(0, 1), others)):
        total = total + 2 * size * (rel_entr(share, pooled) + rel_entr(1 - share, 1 - pooled))
    return total


def emptied_selectively(grid: Grid) -> list[Label]:
    """Return the columns whose cells are plainly more often empty in some subgroup.

    The values that such a column has are not a fair sample of it, even under a right model.
    """
    members, found = grid.members(grid.real), []
    sizes = members.sum(axis=1)
    for name, column in grid.real.items():
        if 0 < (overall := (empty := np.isnan(column)).mean()) < 1:
            apart = [all(c.column != name for c in own) for own in grid.subgroups]
            gaps = np.abs(ratio(members[:, empty].sum(axis=1), sizes) - overall)
            error = np.sqrt(ratio(overall * (1 - overall) * (1 - sizes / len(column)), sizes))
            if (apart & (sizes >= SMALLEST_SUBGROUP) & (gaps > np.maximum(4 * error, 0.1))).any():
                found.append(name)
    return found
