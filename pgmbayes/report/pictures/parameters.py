"""Pictures of single parameters: densities with the prior and the MLE marked, and traces."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, cast

import numpy as np

from pgmbayes.checks.references import estimates_of, references
from pgmbayes.data.schema import Array, Label
from pgmbayes.errors import DataError, PgmBayesError, suggestion
from pgmbayes.families.abilities import Conjugate
from pgmbayes.posterior.posterior import Posterior
from pgmbayes.posterior.record import Record
from pgmbayes.posterior.sampled import SampledPosterior
from pgmbayes.report.pictures import chart
from pgmbayes.report.pictures.chart import Axis, Dots, Line, Mark, Panel, Panels

MOST_PANELS, DEFAULT_PANELS = 36, 6

TAILS = np.array([0.002, 0.998])
BINS, STEPS = 40, 4
"""The bins of a histogram, and the steps of a curve within each bin."""


@dataclass(frozen=True, eq=False)
class Parameter:
    """``place`` counts among the node's own parameters, and is None for a hyperparameter."""

    label: str
    node: Label
    place: int | None
    draws: Array | None
    """``(chains, draws)``, if they come from a sampler."""


def _chosen_parameters(posterior: Posterior, of: Any) -> list[Parameter]:
    """Find the parameters that ``of`` names, by their variables or their ``summary()`` labels.

    Without it, each of the first variables gives one parameter of its fullest group of rows.
    """
    record = posterior.record
    if of is None:
        fullest = {
            name: np.argmax(record.statistics[name].count) * parent_set.shape[-1]
            for name, parent_set in record.parent_sets.items()
        }
        return list(
            islice((p for p in _every(posterior) if p.place == fullest[p.node]), DEFAULT_PANELS)
        )
    every, chosen = list(_every(posterior)), []
    for name in [of] if isinstance(of, Hashable) else of:
        found = [one for one in every if name in (one.node, one.label)]
        if not found:
            advice = suggestion(name, [*record.schema, *(one.label for one in every)])
            raise DataError(f"There is no variable or parameter {name!r}. {advice}")
        chosen += found
    if not 0 < len(chosen) <= MOST_PANELS:
        raise PgmBayesError(
            f"A picture holds 1 to {MOST_PANELS} parameters, and of= names {len(chosen):,}. "
            f"List some labels of summary(), such as {(chosen or every)[0].label!r}."
        )
    return chosen


def _every(posterior: Posterior) -> Iterator[Parameter]:
    if not posterior._has_chains:
        for node in posterior.schema:
            drawn = posterior._labelled(node).draws if posterior._exact(node) is None else None
            for place, label in enumerate(posterior.record.labels(node)):
                yield Parameter(label, node, place, None if drawn is None else drawn[place])
        return
    for n, block in enumerate(cast(SampledPosterior, posterior)._blocks()):
        own = n < len(posterior.schema)
        for place, (label, draws) in enumerate(zip(block.labels, block.draws, strict=True)):
            yield Parameter(label, block.node, place if own else None, draws)


@dataclass(frozen=True)
class Marginal:
    cdf: Callable[[Array], Array]
    ppf: Callable[[Array], Array]

    def density(self, edges: Array) -> Array:
        """Differences of the CDF stay finite where a density does not."""
        return np.diff(self.cdf(edges)) / np.diff(edges)


def densities(posterior: Posterior, *, of: Any = None) -> Panels:
    """Draw a panel per parameter. What one lacks, such as an exact posterior, is left out."""
    posterior = posterior._fitted
    record, exact, panels = posterior.record, _exact_marginals(posterior), []
    for one in _chosen_parameters(posterior, of):
        parent_set, prior = record.parent_sets[one.node], record.families[one.node]
        before = prior.marginals(parent_set) if isinstance(prior, Conjugate) else []
        after = _single(exact(one.node), one.place)
        panels.append(_density(one, after, _single(before, one.place), _most_likely(record, one)))
    return Panels(panels)


def _exact_marginals(posterior: Any) -> Callable[[Any], list[Any]]:
    if posterior._has_chains:
        return references(posterior).marginals
    parent_sets = posterior.record.parent_sets
    return lambda node: own.marginals(parent_sets[node]) if (own := posterior._exact(node)) else []


def _single(marginals: list[Any], place: int | None) -> Marginal | None:
    """Return one parameter's distribution, out of those of many."""
    if place is None or not marginals:
        return None
    for many in marginals:
        if place < (count := np.size(many.mean())):
            break
        place -= count
    return Marginal(
        lambda x: many.cdf(np.repeat(x[:, None], count, axis=1))[:, place],
        lambda levels: many.ppf(levels[:, None])[:, place],
    )


def _most_likely(record: Record, one: Parameter) -> float | None:
    """Return a parameter's MLE, or None where no row has its configuration."""
    if one.place is None:
        return None
    rows, estimate = estimates_of(record, one.node)[one.place]
    return float(estimate) if rows and np.isfinite(estimate) else None


def _density(
    one: Parameter, exact: Marginal | None, prior: Marginal | None, mle: float | None
) -> Panel:
    ends = [] if mle is None else [mle]
    ends += [] if exact is None else list(exact.ppf(TAILS))
    ends += [] if one.draws is None else list(np.quantile(one.draws, TAILS))
    low, high = min(ends), max(ends)
    probability = one.label.startswith("P(")
    spare = max(0.04 * (high - low or abs(high) or 1), 1e-7 * probability)
    least, most = (0, 1) if probability else (-np.inf, np.inf)
    edges = np.linspace(max(low - spare, least), min(high + spare, most), BINS * STEPS + 1)
    middles, bins, tallest = (edges[1:] + edges[:-1]) / 2, edges[::STEPS], 0.0
    marks: list[Mark] = []
    if one.draws is not None:
        heights = np.histogram(one.draws, bins)[0] / one.draws.size / np.diff(bins)
        marks, tallest = [chart.Stairs(bins, heights, chart.SKY, label="draws")], heights.max()
    if exact is not None:
        curve, tallest = exact.density(edges), max(tallest, exact.density(bins).max())
        area = chart.Band(middles, [0 * curve, curve], chart.MIST)
        marks = [area, *marks, Line(middles, curve, label="exact")]
    if prior is not None:
        marks.append(Line(middles, prior.density(edges), chart.GREY, dashed=True, label="prior"))
    if mle is not None:
        marks.append(Dots([mle], [0], chart.AMBER, marker="^", size=8, label="maximum likelihood"))
    x, y = Axis(limits=(low - spare, high + spare)), Axis(limits=(0, 1.12 * tallest), ticks={})
    return Panel(one.label, "", marks, x, y, height=80)


def traces(posterior: SampledPosterior, *, of: Any = None) -> Panels:
    """Draw the chains and divergences, by default for the parameters with the largest R-hat."""
    found, panels = posterior.diagnostics, []
    worst = list(found["r_hat"].nlargest(4).index)
    diverged = np.nonzero(posterior.stats.get("diverging", np.zeros((0, 0))))[1]
    for one in _chosen_parameters(posterior, worst if of is None else of):
        draws, marks = np.asarray(one.draws), list[Mark]()
        steps = np.arange(draws.shape[1])
        look: Any = {"weight": 0.45 if len(steps) > 400 else 0.8, "alpha": 0.75}
        for n, chain in enumerate(draws):
            marks.append(
                Line(
                    steps,
                    chain,
                    chart.SERIES[n % len(chart.SERIES)],
                    label=f"chain {n + 1}",
                    **look,
                )
            )
        if len(diverged):
            below = np.full(len(diverged), draws.min() - 0.1 * np.ptp(draws))
            marks.append(Dots(diverged, below, chart.RED, marker="|", label="divergence"))
        row = found.loc[[one.label]].iloc[0]
        note = f"R-hat {row['r_hat']:.3f}, bulk ESS {row['ess_bulk']:,.0f}"
        panels.append(Panel(one.label, note, marks, Axis(limits=(0, len(steps))), height=90))
    return Panels(panels, 2)
