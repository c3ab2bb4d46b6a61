"""Pictures of checks: of the computation, of the fit, of replicated tables and of calibration."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import scipy

from pgmbayes.checks.calibration import Calibration
from pgmbayes.checks.fit_report import Exhibits, FitReport
from pgmbayes.checks.predictive import PredictiveCheck
from pgmbayes.checks.verdict import CheckReport
from pgmbayes.data.rounding import FEWEST_ROWS
from pgmbayes.errors import PgmBayesError
from pgmbayes.report.pictures import chart
from pgmbayes.report.pictures.chart import GREY, INK, RED, Axis, Dots, Mark, Panel, Panels, Rule
from pgmbayes.report.words import counted, number

MOST_NODES = 20

LINEAR = 6.0
"""Scores beyond this are on a log scale, so that a gross failure hides no slight one."""

NOT_SHOWN = {
    "rows": "the fit's likelihood is not that of the rows",
    "junction tree": "the junction tree and variable elimination disagree",
}

SHAPE_BINS, MOST_STATES, CHANCE_BINS, FEWEST_CHANCES = 30, 6, 10, 20

PANELS, RANK_BINS, BAND = 6, 10, 0.99


def scores(report: CheckReport) -> Panel:
    """Draw the gap between the draws and each reference, in Monte Carlo standard errors."""
    whole = report.table.query("check != 'convergence'")
    by_gap = (whole["check"] == "rows") | (whole["test"] == "elimination")
    table, others = whole[~by_gap], whole[by_gap]
    if table.empty:
        return convergence(report)
    strips = table.groupby(["check", "test"])
    limits = strips["limit"].max().to_numpy()
    reach = max(LINEAR, 1.6 * table["score"].abs().replace(np.inf, np.nan).fillna(0).max())
    reach = LINEAR if table["passed"].all() else reach
    x = table["score"].fillna(np.inf).clip(-0.97 * reach, 0.97 * reach)
    # Steps of the golden ratio spread the dots evenly, and keep the first few well apart.
    y = strips.ngroup() + chart.BAR * ((0.5 + 0.618034 * strips.cumcount()) % 1 - 0.5)
    marks = [
        chart.Bars([-limits, limits], range(len(limits)), chart.MIST),
        *_dots(x, y, table["passed"]),
    ]
    # A parameter that is wrong also upsets the junction tree, so it is the one to name.
    later = table["passed"] | (table["check"] != "closed form")
    worst = table.iloc[np.argsort(later.to_numpy(), kind="stable")[: chart.NAMED]].itertuples()
    named = [
        (x[r.Index], y[r.Index], f"{r.quantity}: {r.test} {number(r.score, 3)}") for r in worst
    ]
    note = "A dot for each comparison. Right ones lie in the shaded band; the worst are named."
    for check in others["check"][~others["passed"]].unique():
        note += f" Not shown: {NOT_SHOWN[check]}."
    label = "computed minus reference, in Monte Carlo standard errors"
    axis = Axis(label, (-reach, reach), "asinh", LINEAR)
    title = f"Against the references: {_tally(table['passed'], 'comparison')}"
    rows = [f"{check}: {test}" for check, test in strips.groups]
    return Panel(title, note, marks, axis, rows=rows, named=named, height=50 * len(rows))


def convergence(report: CheckReport) -> Panel:
    """Draw each parameter's R-hat against the smaller of its two effective sample sizes."""
    table = report.table.query("test in ('R-hat', 'bulk ESS', 'tail ESS')")
    if table.empty and (report.table["check"] == "convergence").any():
        return _approximations(report.table.query("check == 'convergence'"))
    if table["score"].isna().all():
        raise PgmBayesError(
            "There is no R-hat or ESS to draw: the draws are too few, or come from no chain."
        )
    sizes = table[table["test"] != "R-hat"].groupby("quantity")
    found = table[table["test"] == "R-hat"].drop_duplicates("quantity").set_index("quantity")
    found = found.loc[table["quantity"].unique()].assign(ess=sizes["score"].min())
    passed = found["passed"] & sizes["passed"].all()[found.index]
    limit, least = found["limit"].iloc[0], sizes["limit"].max().iloc[0]
    top = 1 + 1.25 * (max(limit, found["score"].replace(np.inf, np.nan).max()) - 1)
    x, y = found["ess"].fillna(1).clip(lower=1), found["score"].fillna(np.inf).clip(upper=top)
    left, right = min(least, x.min()) / 1.5, 1.5 * max(least, x.max())
    bottom = min(1 - (top - 1) / 8, y.min() - (top - 1) / 20)
    allowed = chart.Band([least, right], [[bottom] * 2, [limit] * 2], chart.MIST)
    worst = found.head(chart.NAMED).itertuples()
    names = [f"{r.Index}: R-hat {r.score:.3f}, ESS {r.ess:,.0f}" for r in worst]
    return Panel(
        f"Convergence: {_tally(passed, 'parameter')}",
        f"Shaded: R-hat up to {limit:.3f}, and {least:,.0f} effective draws or more.",
        [allowed, Rule((), 1, GREY), *_dots(x, y, passed)],
        Axis("effective sample size (the smaller of bulk and tail)", (left, right), "log"),
        Axis("R-hat", (bottom, top + (top - 1) / 20)),
        named=list(zip(x, y, names, strict=False)),
    )


def _approximations(table: pd.DataFrame) -> Panel:
    """Draw each approximated node's Pareto k or, where there is none, whether its fit converged."""
    weighed = (table["test"] == "Pareto k").any()
    passed = table.groupby("quantity", sort=False)["passed"].all()
    shown = table[(table["test"] == "Pareto k") == weighed].head(MOST_NODES)
    x = shown["score"].clip(upper=2).to_numpy()
    limits = min(0, x.min()) - 0.1, max(1, x.max()) + 0.1
    allowed = Rule((limits[0], shown["limit"].iloc[0] if weighed else 0.5), (), chart.MIST)
    marks = [allowed, *_dots(x, np.arange(len(x)), passed[shown["quantity"]].to_numpy())]
    ticks: Any = None if weighed else {0: "converged", 1: "did not"}
    axis = Axis("Pareto k" if weighed else "", limits, ticks=ticks)
    title = f"Convergence: {_tally(passed, 'approximation')}"
    return Panel(title, "The limits are shaded.", marks, axis, rows=list(shown["node"]))


def _dots(x: Any, y: Any, passed: Any, label: str = "") -> list[Mark]:
    """Return blue dots, and red crosses under ``label`` for those that did not pass."""
    size, alpha = (4, 0.6) if len(x) < 800 else (2.2, 0.35)
    failed = Dots(x[~passed], y[~passed], RED, marker="X", size=size + 1.5, label=label)
    return [Dots(x[passed], y[passed], size=size, alpha=alpha), *([] if passed.all() else [failed])]


def _tally(passed: pd.Series, noun: str) -> str:
    whole = counted(len(passed), noun)
    return f"{whole}, all within limits" if passed.all() else f"{(~passed).sum():,} of {whole} fail"


def fit(report: FitReport) -> Panels:
    """Draw each check that was run. In the outer two, a good fit lies on the diagonal."""
    exhibits, verdicts = report.exhibits, report.verdicts
    model, observed, failed = exhibits.shares
    shares = _dots(model, observed, failed == 0, "a misfit")
    panels = {
        "subgroups": _diagonal("A dot for a share in a subgroup", shares, "the model's share"),
        "shape": _shape(exhibits),
        "prediction": _predictions(exhibits, verdicts["prediction"] == "failed"),
    }
    run = {check: own.replace("failed", "FAILED") for check, own in verdicts.items()}
    run = {check: own for check, own in run.items() if own != "not run"}
    return Panels([replace(panels[c], title=f"{c.title()}: {run[c]}", height=150) for c in run])


def _shape(exhibits: Exhibits) -> Panel:
    """Draw the column that fits least well, without any bar of only a few rows."""
    (real, made), states = exhibits.values, exhibits.states
    if states is None:
        bins = int(np.clip(len(real) // (3 * FEWEST_ROWS), 4, SHAPE_BINS))
        edges = chart.bulk_edges(made, bins)
        counts = [np.histogram(own, edges)[0] for own in (real, made)]
    else:
        counts = [np.bincount(own.astype(int), minlength=len(states)) for own in (real, made)]
        codes = np.sort(np.argsort(-counts[0])[:MOST_STATES])
        counts = [own[codes] for own in counts]
    few = (counts[0] > 0) & (counts[0] < FEWEST_ROWS)
    theirs, ours = np.where(few, 0, counts[0]) / max(len(real), 1), counts[1] / max(len(made), 1)
    note = f"{exhibits.column}, which fits least well"
    note += f", in bars of {FEWEST_ROWS} rows or more" if few.any() else ""
    if states is None:
        rows = chart.Outline(edges, theirs, INK, label="the rows")
        marks = [chart.Stairs(edges, ours, chart.SKY, label="the model"), rows]
        return Panel("", note, marks, Axis(exhibits.column), chart.HEIGHTS)
    seen = Dots(theirs[~few], np.flatnonzero(~few), INK, marker="|", size=14, label="the rows")
    names, x = [states[code] for code in codes], Axis(limits=(0, None), percent=True)
    return Panel("", note, [chart.bars(ours, label="the model"), seen], x, rows=names)


def _predictions(exhibits: Exhibits, failed: bool) -> Panel:
    """Draw how often an outcome happened, among those that were given about the same chance."""
    totals = np.zeros((3, CHANCE_BINS))
    for own in exhibits.predictions.values():
        happened = own.codes == np.arange(len(own.chances))[:, None]
        bins = np.clip(own.chances * CHANCE_BINS, 0, CHANCE_BINS - 1).astype(int).ravel()
        weights = None, own.chances.ravel(), happened.ravel()
        totals += [np.bincount(bins, weight, CHANCE_BINS) for weight in weights]
    count, stated, happened = totals[:, totals[0] >= FEWEST_CHANCES]
    stated, happened, color = stated / count, happened / count, RED if failed else chart.BLUE
    errors = 1.88 * np.sqrt(happened * (1 - happened) / count)
    level = chart.whiskers(happened - errors, happened + errors, stated, color, 1)
    dots = Dots(stated, happened, color, marker="X" if failed else "o")
    joined = chart.Line(stated, happened, color, weight=1)
    marks = [replace(level, x=level.y, y=level.x), joined, dots]
    return _diagonal("Rows that the model had not seen", marks, "the chance that the model gave")


def _diagonal(note: str, marks: list[Mark], label: str) -> Panel:
    x = Axis(label, (-0.03, 1.03), ticks={0: "0%", 0.5: "50%", 1: "100%"})
    marks = [chart.Line([0, 1], [0, 1], GREY, weight=0.6), *marks]
    return Panel("", note, marks, x, replace(x, label="the share among the rows"))


def predictive(check: PredictiveCheck) -> Panels:
    """Draw the real table's most extreme statistics, each against those of simulated tables."""
    panels = []
    for row in check.table.head(PANELS).itertuples():
        counts, edges = np.histogram(check.replicates[[row.Index]].to_numpy()[:, 0], 16)
        flag, color = (", flagged", RED) if row.flagged else ("", INK)
        marks = [
            chart.Stairs(edges, counts, chart.SKY, label=f"tables simulated from the {check.kind}"),
            Rule(row.observed, (), color, label=f"the real table{flag}"),
        ]
        note = f"p = {row.p_value:.3f}{flag}"
        panels.append(Panel(row.Index, note, marks, y=chart.HEIGHTS, height=85))
    return Panels(panels)


def ranks(calibration: Calibration) -> Panels:
    """Draw the least even histograms of the truth's rank among the draws."""
    replicates, panels = len(calibration.ranks), []
    band = scipy.stats.binom.interval(BAND, replicates, 1 / RANK_BINS)
    for row in calibration.table.head(PANELS).itertuples():
        counts, edges = np.histogram(calibration.ranks[[row.Index]].iloc[:, 0], RANK_BINS, (0, 1))
        flag, color = ("", chart.BLUE) if row.passed else (", uneven", RED)
        marks = [
            Rule((), band, chart.FAINT, label=f"{BAND:.0%} band of even ranks"),
            Rule((), replicates / RANK_BINS, GREY),
            chart.Outline(edges, counts, color, label=f"replicates{flag}"),
        ]
        axes = Axis("share of draws below the truth", (0, 1)), Axis("", (0, None), whole=True)
        panels.append(Panel(row.Index, f"p = {row.p_value:.2g}{flag}", marks, *axes, height=85))
    return Panels(panels)
