"""Pictures of single parameters: densities with the prior and the MLE marked, and traces."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, cast

import numpy as np

from pgmbayes.checks.references import estimates_of, references
from pgmbayes.data.schema import Array, Label
from pgmbayes.errors import DataError, PgmBayesError, suggestion
from pgmbayes.families.abilities import Conjugate
from pgmbayes.posterior.posterior import Posterior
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
        counts = {name: np.argmax(own.count) for name, own in record.statistics.items()}
        fullest = {name: counts[name] * own.shape[-1] for name, own in record.parent_sets.items()}
        first = (one for one in _every(posterior) if one.place == fullest[one.node])
        return list(islice(first, DEFAULT_PANELS))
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


def densities(posterior: Any, *, of: Any = None) -> Panels:
    """Draw a panel per parameter. What one lacks, such as an exact posterior, is left out."""
    posterior, panels = posterior._fitted, []
    record, known = posterior.record, posterior._has_chains and references(posterior)
    for one in _chosen_parameters(posterior, of):
        parent_set, family = record.parent_sets[one.node], record.families[one.node]
        prior = family.marginals(parent_set) if isinstance(family, Conjugate) else []
        # A configuration that no row has, and a hyperparameter, have no MLE.
        rows, mle = (0, 0) if one.place is None else estimates_of(record, one.node)[one.place]
        closed = None if known else posterior._exact(one.node)
        exact = known.marginals(one.node) if known else closed and closed.marginals(parent_set)
        both = (_single(own or [], one.place) for own in (exact, prior))
        panels.append(_density(one, [mle] if rows and np.isfinite(mle) else [], *both))
    return Panels(panels)


def _single(marginals: list[Any], place: Any) -> tuple[Any, int] | None:
    """Return the distributions that a parameter is among, and its place there."""
    for many in marginals if place is not None else ():
        if place < (count := np.size(many.mean())):
            fields = vars(many)
            if all(np.shape(own) == (count,) for own in fields.values()):
                return replace(many, **{name: own[[place]] for name, own in fields.items()}), 0
            return many, place
        place -= count
    return None


def _density(one: Parameter, mle: list[float], exact: Any, prior: Any) -> Panel:
    def heights_of(many: Any, place: int, edges: Array) -> Array:
        """Differences of the CDF stay finite where a density does not."""
        below = many.cdf(np.repeat(edges[:, None], np.size(many.mean()), axis=1))[:, place]
        return np.diff(below) / np.diff(edges)

    ends = [*mle, *(exact[0].ppf(TAILS[:, None])[:, exact[1]] if exact else ())]
    ends += [] if one.draws is None else list(np.quantile(one.draws, TAILS))
    low, high, probability = min(ends), max(ends), one.label.startswith("P(")
    spare = max(0.04 * (high - low or abs(high) or 1), 1e-7 * probability)
    least, most = (0, 1) if probability else (-np.inf, np.inf)
    edges = np.linspace(max(low - spare, least), min(high + spare, most), BINS * STEPS + 1)
    middles, bins, tallest, marks = (edges[1:] + edges[:-1]) / 2, edges[::STEPS], 0.0, list[Mark]()
    if one.draws is not None:
        heights = np.histogram(one.draws, bins)[0] / one.draws.size / np.diff(bins)
        marks, tallest = [chart.Stairs(bins, heights, chart.SKY, label="draws")], heights.max()
    if exact:
        curve = heights_of(exact[0], exact[1], edges)
        tallest = max(tallest, curve.reshape(BINS, STEPS).mean(axis=1).max())
        area = chart.Band(middles, [0 * curve, curve], chart.MIST)
        marks = [area, *marks, Line(middles, curve, label="exact")]
    if prior:
        curve = heights_of(prior[0], prior[1], edges)
        marks.append(Line(middles, curve, chart.GREY, dashed=True, label="prior"))
    if mle:
        marks.append(Dots(mle, [0], chart.AMBER, marker="^", size=8, label="maximum likelihood"))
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
            color = chart.SERIES[n % len(chart.SERIES)]
            marks.append(Line(steps, chain, color, label=f"chain {n + 1}", **look))
        if len(diverged):
            below = np.full(len(diverged), draws.min() - 0.1 * np.ptp(draws))
            marks.append(Dots(diverged, below, chart.RED, marker="|", label="divergence"))
        row = found.loc[[one.label]].iloc[0]
        note = f"R-hat {row['r_hat']:.3f}, bulk ESS {row['ess_bulk']:,.0f}"
        panels.append(Panel(one.label, note, marks, Axis(limits=(0, len(steps))), height=90))
    return Panels(panels, 2)
