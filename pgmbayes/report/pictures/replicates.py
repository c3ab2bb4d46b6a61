"""Checks by simulation: predictive checks, and the ranks of calibration."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from scipy.stats import binom

from pgmbayes.checks.calibration import Calibration
from pgmbayes.checks.predictive import PredictiveCheck
from pgmbayes.report.pictures.canvas import Canvas, caption, hide_heights, mark, shared_legend
from pgmbayes.report.pictures.palette import BLUE, FAINT, GREY, INK, RED, SKY

PANELS, BINS, BAND = 6, 10, 0.99


def predictive(canvas: Canvas, check: PredictiveCheck) -> list[Axes]:
    """The most extreme statistics of the real table, each against those of simulated tables."""
    table = check.table.head(PANELS)
    panels = canvas.panels(len(table), 3, 144, max(200, 460 / len(table)))
    for ax, row in zip(panels, table.itertuples(), strict=True):
        values = check.replicates[[row.Index]].to_numpy()[:, 0]
        ax.stairs(*np.histogram(values, 16), fill=True, color=SKY, linewidth=0)
        ax.axvline(row.observed, color=RED if row.flagged else INK, linewidth=1.5)
        ax.update_datalim([(row.observed, 0)])
        ax.margins(x=0.06, y=0.05)
        ax.locator_params(axis="x", nbins=4)
        hide_heights(ax)
        caption(ax, row.Index, f"p = {row.p_value:.3f}{', flagged' * row.flagged}")
    entries: list[Any] = [Patch(color=SKY, label=f"tables simulated from the {check.kind}")]
    for name, color, flagged in (
        ("the real table", INK, False),
        ("the real table, flagged", RED, True),
    ):
        entries += [mark(name, color, "|", ms=9, mew=1.5)] * bool(
            (table["flagged"] == flagged).any()
        )
    shared_legend(canvas, panels, entries)
    return panels


def ranks(canvas: Canvas, calibration: Calibration) -> list[Axes]:
    """The least even histograms of the truth's rank among the draws."""
    table, replicates = calibration.table.head(PANELS), len(calibration.ranks)
    panels = canvas.panels(len(table), 3, 150, max(200, 460 / len(table)))
    low, high = binom.interval(BAND, replicates, 1 / BINS)
    for ax, row in zip(panels, table.itertuples(), strict=True):
        counts, edges = np.histogram(calibration.ranks[[row.Index]].iloc[:, 0], BINS, (0, 1))
        ax.axhspan(low, high, color=FAINT, linewidth=0, zorder=0)
        ax.axhline(replicates / BINS, color=GREY, linewidth=0.6)
        ax.stairs(counts, edges, baseline=None, color=BLUE if row.passed else RED, linewidth=1.5)
        ax.set(xlim=(0, 1), ylim=(0, 1.1 * max(high, counts.max())), xticks=[0, 0.5, 1])
        ax.locator_params(axis="y", nbins=4, integer=True)
        caption(ax, row.Index, f"p = {row.p_value:.2g}{'' if row.passed else ', uneven'}")
    entries = [
        mark("replicates, by the share of draws below the truth", BLUE, "", ls="-"),
        Patch(color=FAINT, label=f"{BAND:.0%} band of even ranks"),
    ]
    shared_legend(canvas, panels, entries)
    return panels
