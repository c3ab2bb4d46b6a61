"""Single parameters: the exact density over the draws, and the chains draw by draw."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from pgmbayes.checks.references import references
from pgmbayes.cpds.marginals import exact_marginals
from pgmbayes.cpds.prior import Conjugate
from pgmbayes.data.schema import Array, Discrete, Label
from pgmbayes.errors import DataError, PgmBayesError, suggestion
from pgmbayes.model import Model
from pgmbayes.posterior.labels import family_labels
from pgmbayes.posterior.sampled import SampledPosterior
from pgmbayes.report.pictures.canvas import (
    AMBER,
    BLUE,
    GREY,
    INK,
    MIST,
    RED,
    SKY,
    Canvas,
    caption,
    hide_heights,
    mark,
    shared_legend,
)

MOST_PANELS, FIRST = 36, 6
CHAINS = (BLUE, AMBER, "#1b9e77", "#b5659a", GREY, SKY)


@dataclass(frozen=True, eq=False)
class Parameter:
    """Number ``place`` among a node's parameters. ``draws`` is ``(chains, draws)``, if sampled."""

    label: str
    node: Label
    place: int | None
    """None for a hyperparameter."""
    draws: Array | None


def densities(canvas: Canvas, posterior: Any, *, of: Any = None) -> Any:
    """Each parameter's posterior, with its prior and its maximum-likelihood estimate."""
    chosen, record = _chosen(posterior, of), posterior.record
    panels = canvas.panels(len(chosen), 3, 140, max(200, 400 / len(chosen)))
    exact = references(posterior) if isinstance(posterior, SampledPosterior) else None
    network, entries = Model(record).mle(), {}
    for ax, one in zip(panels, chosen, strict=True):
        family, prior = record.families[one.node], record.priors[one.node]
        after = (
            exact.marginals(one.node)
            if exact
            else exact_marginals(posterior.exact(one.node), family)
        )
        before = exact_marginals(prior, family) if isinstance(prior, Conjugate) else []
        if isinstance(family.node, Discrete) and len(family.node) == 1:
            after = before = []
        shown = _density(ax, one, after, before, _most_likely(network, one))
        entries |= {entry.get_label(): entry for entry in shown}
        caption(ax, one.label)
    shared_legend(canvas, panels, list(entries.values()))
    return panels[0] if len(panels) == 1 else np.array(panels)


def trace(canvas: Canvas, posterior: SampledPosterior, *, of: Any = None) -> Any:
    """Each chain's draws in order; by default of the parameters with the largest R-hat."""
    found = posterior.diagnostics
    chosen = _chosen(posterior, list(found["r_hat"].nlargest(4).index) if of is None else of)
    panels = canvas.panels(len(chosen), 2, 148, max(300, 460 / len(chosen)))
    diverged = np.nonzero(posterior.stats.get("diverging", np.zeros((0, 0))))[1]
    for ax, one in zip(panels, chosen, strict=True):
        for n, chain in enumerate(np.asarray(one.draws)):
            ax.plot(chain, color=CHAINS[n % len(CHAINS)], linewidth=0.45, alpha=0.75)
        below = ax.get_xaxis_transform()
        ax.plot(diverged, np.full(len(diverged), 0.025), "|", color=RED, transform=below)
        ax.margins(x=0, y=0.1)
        ax.ticklabel_format(useOffset=False, scilimits=(-5, 9))
        row = found.loc[[one.label]].iloc[0]
        caption(ax, one.label, f"R-hat {row['r_hat']:.3f}, bulk ESS {row['ess_bulk']:,.0f}")
    colors = enumerate(CHAINS[: posterior.shape[0]], 1)
    entries = [mark(f"chain {n}", color, "", ls="-") for n, color in colors]
    shared_legend(canvas, panels, entries + [mark("divergence", RED, "|")] * bool(len(diverged)))
    return panels[0] if len(panels) == 1 else np.array(panels)


def _chosen(posterior: Any, of: Any) -> list[Parameter]:
    """``of`` holds variables and labels of ``summary()``. By default, some variables' first."""
    every = list(_parameters(posterior))
    if of is None:
        return [one for one in every if one.place == 0][:FIRST]
    chosen = []
    for name in [of] if isinstance(of, Hashable) else of:
        found = [one for one in every if name in (one.node, one.label)]
        if not found:
            known = [*posterior.schema, *(one.label for one in every)]
            raise DataError(
                f"There is no variable or parameter {name!r}. {suggestion(name, known)}"
            )
        chosen += found
    if not 0 < len(chosen) <= MOST_PANELS:
        raise PgmBayesError(
            f"A picture holds 1 to {MOST_PANELS} parameters, and of= names {len(chosen):,}. "
            f"List some labels of summary(), such as {every[-1].label!r}."
        )
    return chosen


def _parameters(posterior: Any) -> Iterator[Parameter]:
    if not isinstance(posterior, SampledPosterior):
        for node, family in posterior.record.families.items():
            for place, label in enumerate(family_labels(family)):
                yield Parameter(label, node, place, None)
        return
    for n, block in enumerate(posterior.blocks()):
        own = n < len(posterior.schema)
        for place, (label, draws) in enumerate(zip(block.labels, block.draws, strict=True)):
            yield Parameter(label, block.node, place if own else None, draws)


def _single(marginals: list[Any], place: int | None) -> tuple[Callable, Callable] | None:
    """The CDF and the quantiles of one parameter, out of distributions over many."""
    if place is None or not marginals:
        return None
    for marginal in marginals:
        if place < (count := np.size(marginal.mean())):
            break
        place -= count
    if hasattr(marginal, "dist"):
        scale = {name: value[place] for name, value in marginal.kwds.items()}
        own = marginal.dist(*(value[place] for value in marginal.args), **scale)
        return own.cdf, own.ppf
    return (
        lambda x: marginal.cdf(np.repeat(x[:, None], count, axis=1))[:, place],
        lambda shares: marginal.ppf(shares[:, None])[:, place],
    )


def _most_likely(network: Any, one: Parameter) -> float | None:
    """None where no row has the parameter's configuration."""
    if one.place is None:
        return None
    cpd, unseen = network.cpd(one.node), np.ravel(network.unseen[one.node])
    values, unseen_too = np.ravel(cpd), np.repeat(unseen, cpd.family.shape[-1])
    if not isinstance(cpd.family.node, Discrete):
        values, unseen_too = np.append(values, cpd.variance), np.append(unseen_too, unseen)
    return None if unseen_too[one.place] else float(values[one.place])


def _density(ax: Axes, one: Parameter, after: list, before: list, mle: float | None) -> list[Any]:
    """Densities are differences of CDFs, which stay finite where a density does not."""
    exact, prior, tails = (
        _single(after, one.place),
        _single(before, one.place),
        np.array([0.002, 0.998]),
    )
    ends = [*(exact[1](tails) if exact else []), *([] if mle is None else [mle])]
    ends += [] if one.draws is None else list(np.quantile(one.draws, tails))
    ends = ends or [1.0]
    spare = 0.04 * (np.ptp(ends) or abs(ends[0]) or 1)
    edges, entries = np.linspace(min(ends) - spare, max(ends) + spare, 161), list[Any]()
    edges = np.linspace(*edges[[0, -1]].clip(*_support(one)), 161)
    middles, tallest = (edges[1:] + edges[:-1]) / 2, []
    if one.draws is not None:
        heights = np.histogram(one.draws, edges[::4])[0] / one.draws.size / np.diff(edges[::4])
        ax.stairs(heights, edges[::4], fill=True, color=SKY, linewidth=0)
        entries.append(Patch(color=SKY, label="draws"))
        tallest.append(heights.max())
    for found, name, color, dashes in ((exact, "exact", BLUE, "-"), (prior, "prior", GREY, "--")):
        if found:
            heights = np.diff(found[0](edges)) / np.diff(edges)
            ax.plot(middles, heights, dashes, color=color, linewidth=1.3 if found is exact else 1)
            entries.append(mark(name, color, "", ls=dashes))
            if found is exact:
                ax.fill_between(middles, heights, color=MIST, linewidth=0, zorder=0)
                tallest.append(heights.reshape(-1, 4).mean(axis=1).max())
    if mle is not None:
        ax.plot(mle, 0, "^", color=AMBER, mec=INK, mew=0.5, ms=7, clip_on=False, zorder=5)
        entries.append(mark("maximum likelihood", AMBER, "^", mec=INK, mew=0.5, ms=6))
    ax.set(
        xlim=(min(ends) - spare, max(ends) + spare), ylim=(0, 1.12 * (max(tallest, default=0) or 1))
    )
    ax.locator_params(axis="x", nbins=4)
    hide_heights(ax)
    return entries


def _support(one: Parameter) -> tuple[float, float]:
    return (0, 1) if one.label.startswith("P(") else (-np.inf, np.inf)
