"""Multiple imputation for any families: Gibbs sweeps of the empty cells, and a refit after each.

This is for regressions, whose posterior on a completed table has an approximation. It takes seconds
where NUTS, with a variable for every empty number, takes minutes. An adapting family also chooses
its form on a completed table, so the same chain runs when such a model is fitted.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import networkx as nx
import numpy as np
from scipy.special import expit, logit

from pgmbayes.budget import cores, in_order, one_thread
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Label
from pgmbayes.data.statistics.sufficient import effective
from pgmbayes.errors import Advice, DataError, listing
from pgmbayes.families.abilities import Adapting, Approximable, Approximation, Clustered, Conjugate
from pgmbayes.families.adaptive.family import Adaptive
from pgmbayes.families.adaptive.rounding import RoundedDraws, rounded
from pgmbayes.families.counting import RowCount, as_counted, statistics_of
from pgmbayes.families.cpd import Parametric
from pgmbayes.families.protocol import Parameter, Values
from pgmbayes.fitting.gaps import needed_cells
from pgmbayes.fitting.sweeps import match_donors, separated, sweep_columns, sweep_rows
from pgmbayes.posterior.draws import plain_r_hat
from pgmbayes.posterior.record import Record
from pgmbayes.progress import progress

METHOD = "multiple imputation"

FEWEST_IMPUTATIONS, MOST_IMPUTATIONS, ROWS_REFITTED = 24, 200, 1_000_000
"""Within those limits, a long run has as many imputations as refit ``ROWS_REFITTED`` rows."""

ROWS_PER_FIT = 2_000
"""The fixed cost of a fit, as a number of rows."""

RUNS, MOST_R_HAT = 3, 1.1
"""A run whose halves have an R-hat above ``MOST_R_HAT`` is followed by one twice as long."""

FEW_GAPS = 0.03
"""While no column has a larger share to impute, forms are chosen once and a short run is brief."""

BRIEF_RUN, SHORT_RUN, WARM_UP = 4, 10, 2
"""Adapting nodes get this many imputations with few gaps, or with more, after a warm-up."""

MOST_REPEATS = 12
"""A column that is mostly empty forgets its last imputation slowly, so it gets more sweeps."""

BETWEEN = 2.0
"""In a short run, the variance between imputations is multiplied by this.

Successive imputations are correlated by about the part of the information that is missing. Where
that is a half, ten of them show three quarters of their variance, and their mean errs by the other
quarter. The factor that makes up for both is 1.7, and it is greater where more is missing.
"""

ROWS_AT_ONCE = 600_000
"""Nodes are fitted side by side while they have no more rows together. A row takes up to 3 KB."""


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """Where the chain stood once the forms were chosen, so that the posterior need not start cold.

    It holds only for these ``rows`` and the families of these ``cpds``, which have one draw each.
    ``states`` has what each adapting family needs to resume its fit.
    """

    rows: Rows
    filled: Rows
    cpds: Mapping[Label, Parametric]
    states: Mapping[Label, Any]

    def suits(self, record: Record) -> bool:
        same = (cpd.family is record.families[name] for name, cpd in self.cpds.items())
        return self.rows is record.rows and all(same)


@one_thread()
def with_chosen_forms(record: Record) -> Record:
    """Return the record with each adapting family chosen on its rows, their empty cells imputed.

    The imputations here use a fixed seed. Every seed of the posterior then draws from the same
    model, and the stated Monte Carlo error covers all that a seed can move.
    """
    rows, adapting = record.rows_for("Choosing the terms of an Adaptive CPD"), record.adapting
    members = {*adapting, *(p.name for n in adapting for p in record.parent_sets[n].parents)}
    if empty := [
        name for name in record.schema if name in members and not rows.observed(name).any()
    ]:
        raise DataError(
            f"No value of {listing(empty)} is recorded, and an Adaptive CPD chooses its terms from "
            "the values of its node and its parents.",
            Advice("Choose another family with {families}.", families=...),
        )
    table = _Table(record, np.random.default_rng(0))
    nodes = next(own for own in table.components() if adapting[0] in own)
    # Where a neighbour needs NUTS, the forms are chosen on the first guesses of the empty cells.
    can_sweep = table.can_impute(nodes)
    chain = _Chain(table, nodes if can_sweep else adapting)
    again = can_sweep and table.most_hidden(nodes) > FEW_GAPS
    with progress("Choosing the terms", chain.work * (1 + WARM_UP if again else 1)) as advance:
        chain.advance = advance
        chain.drafts = {name for name in chain.nodes if again and chain.has_gaps(name)}
        chain.refit(1, choose=chain.nodes)
        if again:
            for _ in range(WARM_UP - 1):
                chain.impute(1, repeats=True)
            drafts, chain.drafts = chain.drafts, set()
            chain.impute(1, repeats=True, choose=drafts)
    counts = {name: RowCount(float(rows.frequencies @ rows.observed(name))) for name in adapting}
    return replace(
        record,
        families=chain.families,
        statistics={**record.statistics, **counts},
        baselines={**record.baselines, **counts},
        size=float(rows.frequencies.sum()) if record.target in adapting else record.size,
        checkpoint=Checkpoint(rows, chain.filled, chain.cpds, chain.states) if can_sweep else None,
    )


@one_thread()
def imputed(record: Record, draws: int, rng: np.random.Generator) -> dict[Label, Approximation]:
    """Return draws of the adapting nodes, and of the regressions that empty cells tie to others.

    Draw ``d`` of all the nodes of a component comes from one completion of the table. A component
    whose chain does not settle is left out.
    """
    table, found = _Table(record, rng), dict[Label, Approximation]()
    regressions, adapting = _regressions(record), set(record.adapting)
    for nodes in table.components():
        if adapting.issuperset(nodes):
            found |= _short_run(_Chain(table, nodes), draws)
        elif len(nodes) > 1 and regressions.intersection(nodes) and table.can_impute(nodes):
            found |= _long_run(_Chain(table, nodes), draws)
    return found


def _regressions(record: Record) -> set[Label]:
    """Return the nodes whose empty parents cannot be summed out exactly."""
    return {*record.lacking(Conjugate), *record.schema.durations}


def _short_run(chain: "_Chain", draws: int) -> dict[Label, Approximation]:
    """Pool a few imputations of adapting nodes, whose fits are too costly for a long run."""
    share = chain.table.most_hidden(chain.nodes)
    counts = draws_by_imputation(draws, share) if share else []
    cold = WARM_UP + 1 if counts and not chain.cpds else 0
    with progress("Drawing the posterior", chain.work * (cold + max(len(counts), 1))) as advance:
        chain.advance = advance
        if not counts:
            return chain.refit(draws, last=True)
        if cold:
            chain.refit(1)
            for _ in range(WARM_UP):
                chain.impute(1, repeats=True)
        return pooled([chain.impute(count, repeats=True) for count in counts], chain.record)


def draws_by_imputation(draws: int, share: float) -> list[int]:
    """Divide the draws among a short run's imputations, given the largest share to impute."""
    imputations = min(draws, SHORT_RUN if share > FEW_GAPS else BRIEF_RUN)
    return np.bincount(np.arange(draws) % imputations).tolist()


def pooled(fits: list[dict[Label, Approximation]], record: Record) -> dict[Label, Approximation]:
    """Pool the draws of a short run's imputations. They are taken out of ``fits`` node by node."""
    found = {}
    for name, last in list(fits[-1].items()):
        values = _pooled([fit.pop(name).values for fit in fits], record.parameters(name))
        own = replace(last, values=values, details={"imputations": len(fits)})
        found[name] = compact(record, name, own)
    return found


def compact(record: Record, name: Label, found: Approximation) -> Approximation:
    """Round an adaptive node's draws, so that they take little room in memory and in a file."""
    family = record.families[name]
    if not isinstance(family, Adaptive) or isinstance(found.values, RoundedDraws):
        return found
    size = record.statistics[name].rows
    return rounded(found, family.form, record.parent_sets[name], size, record.rows)


def _pooled(parts: Sequence[Values], parameters: Sequence[Parameter]) -> Values:
    """Stack the draws, with each imputation's own mean moved away from the mean of all."""

    def spread(arrays: Sequence[Array]) -> Array:
        centre, extra = np.vstack(arrays).mean(axis=0), np.sqrt(BETWEEN) - 1
        return np.vstack([array + extra * (array.mean(axis=0) - centre) for array in arrays])

    found = {}
    for parameter in parameters:
        arrays = [part[parameter.key] for part in parts]
        if parameter.support == "real":
            found[parameter.key] = spread(arrays)
        elif parameter.support == "probability":
            found[parameter.key] = expit(spread([logit(a) for a in arrays]).clip(-27, 27))
        else:
            found[parameter.key] = np.vstack(arrays)
    return found


def _long_run(chain: "_Chain", draws: int) -> dict[Label, Approximation]:
    """Run until the draws agree along the chain. Return nothing if they never do.

    An adapting family has thousands of parameters. Some disagree by chance in any run, and NUTS
    would take hours over them. So a chain that has one makes one run, of the least length. Life
    tables have as many, so one run is also made for them.
    """
    record, nodes = chain.record, chain.nodes
    adapting = set(record.adapting).intersection(nodes)
    regressions = _regressions(record).intersection(nodes)
    work = len(regressions) * (len(chain.filled) + ROWS_PER_FIT)
    imputations = int(np.clip(ROWS_REFITTED / work, FEWEST_IMPUTATIONS, MOST_IMPUTATIONS))
    imputations = FEWEST_IMPUTATIONS if adapting else imputations
    chain.refit(1)
    for _ in range(imputations // 2):
        chain.impute(1)
    for _ in range(RUNS):
        each = max(-(-draws // imputations), 8)
        fits = [chain.impute(each) for _ in range(imputations)]
        if any(np.mean([fit[n].reliable for fit in fits]) <= 0.9 for n in set(nodes) - adapting):
            break
        values = {
            name: {k: np.concatenate([fit[name].values[k] for fit in fits]) for k in own.values}
            for name, own in fits[0].items()
        }
        arrays = (a[: len(a) // 2 * 2] for own in values.values() for a in own.values())
        r_hats = (plain_r_hat(a.reshape(2, -1, *a.shape[1:])) for a in arrays if a.size)
        many = adapting or not record.schema.durations.keys().isdisjoint(nodes)
        if many or max(np.nan_to_num(own).max() for own in r_hats) <= MOST_R_HAT:
            kept = np.linspace(0, imputations * each - 1, draws).round().astype(int)
            return {
                name: Approximation(
                    {k: a[kept] for k, a in own.items()},
                    METHOD,
                    np.nan,
                    name not in adapting or fits[-1][name].reliable,
                )
                for name, own in values.items()
            }
        imputations *= 2
    return {}


class _Table:
    """A model's rows, and which of their empty cells have to be imputed.

    A cell is ``needed`` if it or a descendant is recorded, and ``hidden`` if it is also empty. Any
    other empty cell says nothing of the parameters, and its imputations would only echo them.
    """

    def __init__(self, record: Record, rng: np.random.Generator) -> None:
        rows = record.rows_for("Imputing")
        rows = rows if rows.frequencies.all() else rows.take(rows.frequencies > 0)
        self.record, self.rng = record, rng
        self.recorded = rows = rows if record.sampling else separated(rows)
        self.needed = needed_cells(record, rows)
        self.hidden = {name: own & ~rows.observed(name) for name, own in self.needed.items()}
        self._guesses: Rows | None = None

    def first_guesses(self) -> Rows:
        """Return the rows with every empty cell filled from a similar row."""
        if self._guesses is None:
            self._guesses = match_donors(self.recorded, self.rng)
        return self._guesses

    def components(self) -> list[list[Label]]:
        """Group the nodes that share hidden cells, with parents first.

        The adapting nodes are all in one group, so that they are fitted side by side.
        """
        sets, groups = nx.utils.UnionFind(), dict[Label, list[Label]]()
        if adapting := self.record.adapting:
            sets.union(*adapting)
        for parent, child in self.record.dag.edges:
            if sets[parent] != sets[child] and (self.hidden[parent] & self.needed[child]).any():
                sets.union(parent, child)
        for name in nx.topological_sort(self.record.dag):
            groups.setdefault(sets[name], []).append(name)
        return list(groups.values())

    def can_impute(self, nodes: list[Label]) -> bool:
        """Say whether each node is recorded somewhere, and can be fitted without NUTS."""
        quick = (isinstance(self.record.families[n], Conjugate | Approximable) for n in nodes)
        return all(quick) and all(self.recorded.observed(name).any() for name in nodes)

    def most_hidden(self, nodes: list[Label]) -> float:
        """Return the largest share of a column that has to be imputed."""
        return max(np.average(self.hidden[name], weights=self.recorded.weights) for name in nodes)


class _Chain:
    """The rows as last completed, and the latest draw of some nodes' parameters.

    The forms of the ``drafts`` will be chosen again, once they have imputed.
    """

    def __init__(self, table: _Table, nodes: list[Label]) -> None:
        self.table, self.record, self.nodes = table, table.record, nodes
        self.families: dict[Label, Any] = dict(self.record.families)
        self.advance: Callable[[float], None] = lambda steps: None
        self.work = sum(map(self._cost, nodes))
        self._hidden = [name for name in nodes if table.hidden[name].any()]
        self._moved: set[Label] = set()
        self.drafts: set[Label] = set()
        start = self.record.checkpoint
        if start is not None and nodes[0] in start.cpds and start.suits(self.record):
            self.filled, self.cpds, self.states = start.filled, {**start.cpds}, {**start.states}
        else:
            self.filled, self.cpds, self.states = table.first_guesses(), {}, {}

    def impute(
        self, draws: int, repeats: bool = False, choose: Collection[Label] = ()
    ) -> dict[Label, Approximation]:
        """Fill the empty cells under the latest draw, and refit: one step of data augmentation.

        With ``repeats``, a column that is mostly imputed first takes some such steps alone.
        """
        table = self.table
        for name in self._hidden if repeats else ():
            share = np.mean(table.hidden[name][self._used(name)])
            for _ in range(min(int(share / (1 - share)), MOST_REPEATS)):
                self._sweep([name])
                self._keep(name, self._fit(name, 1, table.rng, False))
        self._sweep(self._hidden)
        self.filled = sweep_rows(self.filled, table.hidden, table.needed, self.cpds, table.rng)
        return self.refit(draws, choose)

    def refit(
        self, draws: int, choose: Collection[Label] = (), last: bool = False
    ) -> dict[Label, Approximation]:
        """Fit every node to the filled rows. Adapting nodes among ``choose`` choose their forms.

        Each node has its own random stream, so the number of threads does not change the draws.
        The first node's seed also gives the clusters the multipliers that all nodes share. The
        draws of the ``last`` refit are not swept with, so they are rounded at once.
        """
        seeds = {name: self.table.rng.integers(2**62) for name in self.nodes}

        def fit(name: Label) -> Approximation:
            rng = np.random.default_rng(seeds[name])
            found = self._fit(name, draws, rng, name in choose, int(seeds[self.nodes[0]]))
            return compact(self.record, name, found) if last else found

        # Other families' fits are too brief to gain from threads.
        room = ROWS_AT_ONCE // len(self.filled) if self.record.adapting else 1
        threads = max(1, min(cores(), room))
        found = {}
        for name, own in zip(self.nodes, in_order(fit, self.nodes, threads), strict=True):
            found[name] = own
            if not last:
                self._keep(name, own)
            self.advance(self._cost(name))
        return found

    def has_gaps(self, name: Label) -> bool:
        """Say whether a node or a parent has cells to impute."""
        return any(own in self._hidden for own in self.record.parent_sets[name].names)

    def _cost(self, name: Label) -> int:
        return 1 + len(self.record.parent_sets[name].parents)

    def _sweep(self, names: list[Label]) -> None:
        table = self.table
        self.filled = sweep_columns(
            names, self.filled, table.hidden, table.needed, self.cpds, table.rng
        )
        self._moved.update(names)

    def _keep(self, name: Label, fit: Approximation) -> None:
        cpd = Parametric(self.families[name], self.record.parent_sets[name], fit.values)
        self.cpds[name] = cpd.take(slice(1))

    def _used(self, name: Label) -> Array:
        """Mark the rows that a node is fitted to."""
        family, needed = self.families[name], self.table.needed[name]
        if not isinstance(family, Adapting):
            return needed
        return needed & family.usable_rows(self.record.parent_sets[name], self.table.recorded)

    def _fit(
        self, name: Label, draws: int, rng: np.random.Generator, choose: bool, seed: int = 0
    ) -> Approximation:
        parent_set, family = self.record.parent_sets[name], self.families[name]
        members = [name, *(parent.name for parent in parent_set.parents)]

        def narrowed(rows: Rows, used: Array) -> Rows:
            if used.all():
                return rows
            return replace(rows, columns={own: rows.columns[own] for own in members}).take(used)

        adapts, moved = isinstance(family, Adapting), not self._moved.isdisjoint(members)
        if adapts and choose:
            needed, is_target = self.table.needed[name], name == self.record.target
            both = narrowed(self.filled, needed), narrowed(self.table.recorded, needed)
            family, self.states[name] = family.adapted(
                parent_set, *both, is_target, name in self.drafts
            )
            self.families[name], moved = family, False
            if not self._hidden:  # No sweep follows, so no draw is needed.
                return Approximation({}, METHOD, np.nan, True)
        rows = narrowed(self.filled, self._used(name))
        if adapts:
            start = self.states.get(name), moved
            fit, self.states[name] = family.resumed(parent_set, rows, *start, draws, rng, seed)
            return fit
        if not isinstance(family, Conjugate):
            fit = family.approximate(parent_set, as_counted(family, parent_set, rows), draws, rng)
            if isinstance(family, Clustered):
                return replace(
                    fit, values=family.with_cluster_errors(parent_set, rows, fit.values, seed)
                )
            return fit
        update: Any = family.updated(
            effective(statistics_of(self.families[name], parent_set, rows))
        )
        return Approximation(update.draw_prior(parent_set, draws, rng), METHOD, np.nan, True)
