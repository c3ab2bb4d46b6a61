"""The tables and the verdicts that notebook views, the report and the explorer share."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import islice, product
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from pgmbayes.checks.fit import check_fit
from pgmbayes.checks.fit_report import FitReport
from pgmbayes.checks.verdict import CheckReport
from pgmbayes.checks.verdict import check as run_check
from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.schema import Array, Discrete, Label, Variable
from pgmbayes.errors import PgmBayesError
from pgmbayes.families.abilities import HasEquation, HasTable
from pgmbayes.families.aligning import term_names
from pgmbayes.model.description import type_of
from pgmbayes.posterior.classes import HiddenClasses
from pgmbayes.posterior.draws import described_draws
from pgmbayes.posterior.posterior import Posterior
from pgmbayes.report.blocks import Block, Cell, Fold, Paragraph, Table
from pgmbayes.report.words import apart, counted, for_reader, number, percent, share

MOST_STATES, MOST_PARENTS = 8, 4

PROB = 0.94
MOST_COLUMNS = 20

COMPARED = {
    "rows": "The rows, gone through one by one, give what the model counted.",
    "counting": "No row was counted twice.",
    "convergence": "The fitting came to rest.",
    "closed form": "The random draws behind the intervals agree with exact formulas.",
    "approximation": "The sampler agrees with a second way of fitting.",
    "junction tree": "Two exact ways to answer a question agree.",
    "simulation": "The answers agree with a count of simulated cases.",
    "subgroups": "Shares and means in subgroups are like those of the rows.",
    "shape": "Each variable is spread as it is in the rows.",
    "prediction": "Rows that were held back are predicted as well as the model expects.",
}
"""What each check asks for."""


def frame_table(frame: pd.DataFrame, most: int, names: int = 0, note: str = "") -> Table:
    """A frame's first rows, without its index. The first ``names`` columns hold labels."""
    rows = [
        [Cell(value, style="name") if n < names else _cell(value) for n, value in enumerate(row)]
        for row in frame.head(most).itertuples(index=False)
    ]
    return Table(list(frame.columns), rows, f"{note} {first_of(most, len(frame), 'row')}".strip())


def hidden_classes(classes: HiddenClasses | None) -> list[Block]:
    """How the number of hidden states was chosen, and which modes there are."""
    blocks: list[Block] = []
    for sentence, table in classes.findings if classes else ():
        blocks.append(Paragraph(sentence))
        if len(table) > 1:
            shown = table.round(2).astype(str).reset_index(allow_duplicates=True)
            blocks.append(frame_table(shown.rename(columns=lambda c: str(c).replace("_", " ")), 20))
    return blocks


def first_of(shown: int, total: int, noun: str) -> str:
    """Return a sentence that says how many are shown, or nothing if all are."""
    return f"These are the first {shown:,} of {counted(total, noun)}." if shown < total else ""


def variables_table(
    parent_sets: Mapping[Label, ParentSet],
    most: int,
    used: Mapping[Label, float] | None = None,
    note: str = "",
) -> Table:
    """Each variable's type, states and parents, and perhaps the rows that its CPD ``used``."""
    rows = []
    for name, parent_set in islice(parent_sets.items(), most):
        parents = _first([parent.name for parent in parent_set.parents], MOST_PARENTS)
        row = [
            Cell(text, style="name")
            for text in (name, type_of(parent_set.node), _states(parent_set.node), parents)
        ]
        rows.append(row + ([Cell(f"{used[name]:,.0f}")] if used else []))
    columns = ["variable", "type", "states", "parents", *(["rows"] if used else [])]
    return Table(columns, rows, f"{note} {first_of(most, len(parent_sets), 'variable')}".strip())


def cpd_table(
    parent_set: ParentSet, cells: list[list[Cell]], note: str = "", more: tuple[str, ...] = ()
) -> Table:
    """A CPD's first rows, each after its parents' states. ``more`` names further columns."""
    node = parent_set.node
    own = node.states if isinstance(node, Discrete) else term_names(parent_set)
    shown, given = len(cells[0]) - len(more), product(*(p.states for p in parent_set.discrete))
    rows = [
        [*(Cell(state, style="name") for state in states), *row]
        for states, row in zip(given, cells, strict=False)
    ]
    total = int(np.prod(parent_set.configurations))
    notes = [note, first_of(len(rows), total, "row"), first_of(shown, len(own), "column")]
    columns = [*(parent.name for parent in parent_set.discrete), *own[:shown], *more]
    return Table(columns, rows, " ".join(filter(None, notes)))


def comparisons_table(table: pd.DataFrame, most: int) -> Table:
    """The worst of a check's comparisons."""
    columns = ["quantity", "check", "test", "sampled", "exact", "score", "limit", "passed"]
    note = "The worst come first."
    if (table["check"] == "convergence").all():
        del columns[3:5]
    elif table["test"].head(most).isin(["location", "spread"]).any():
        note += " A location is shown as the median, and a spread as the interquartile range."
    return frame_table(table[columns].head(most).dropna(axis=1, how="all"), most, 3, note)


def misfits_table(report: FitReport, most: int) -> Table:
    """The worst of the comparisons between a model and its rows."""
    table = report.table.drop(columns=["check", "limit"]).query("quantity != 'withheld'")
    return frame_table(table.head(most), most, 3, "The worst come first.")


def _cell(value: object) -> Cell:
    if isinstance(value, bool | np.bool_):
        return Cell("yes", style="words") if value else Cell("no", style="failed")
    if isinstance(value, Integral):
        return Cell(f"{int(value):,}")
    return Cell(number(float(value))) if isinstance(value, Real) else Cell(value, style="words")


def _states(variable: Variable) -> str:
    return _first(variable.states if isinstance(variable, Discrete) else (), MOST_STATES)


def _first(names: Sequence[Label], most: int) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + more


def how_to_read(prob: float = PROB) -> str:
    return f"Each cell has the posterior mean over its {percent(prob)} credible interval."


def estimates(
    posterior: Posterior,
    node: Label,
    most: int,
    unfolded: bool = False,
    prob: float = PROB,
    withheld: Array | None = None,
) -> Fold:
    """Return about ``most`` of a node's parameters, and then any hyperparameters.

    ``withheld`` marks the configurations of the parents whose figures are not shown.
    """
    record, found = posterior.record, posterior._described(node, prob)[:, [0, 2, 3]]
    if isinstance(record.families[node], HasTable | HasEquation):
        parts: list[Block] = [_by_configuration(posterior, node, found, most, withheld)]
    else:
        parts = [_listed("parameter", record.labels(node), found, most)]
    if record.fixed(node).all():
        parts.append(Paragraph("The prior fixes this table.", "note"))
    elif node in posterior._coupling[0]:
        parts.append(Paragraph("Rows with empty cells also took part, uncounted here.", "note"))
    hyper = record.parameters(node, hyper=True)
    if hyper and hyper[0].key in posterior._draws_of(node):
        block = posterior._labelled(node, hyper=True)
        found = described_draws(block.draws[-MOST_COLUMNS:], prob)[:, [0, 2, 3]]
        parts.append(_listed("hyperparameter", block.labels[-MOST_COLUMNS:], found, MOST_COLUMNS))
    return Fold(f"P({record.parent_sets[node]})", parts, unfolded)


def _listed(noun: str, labels: list[str], found: Array, most: int) -> Table:
    named = zip(labels[:most], found, strict=False)
    rows = [[Cell(label, style="name"), _estimate_cell(one, False)] for label, one in named]
    return Table([noun, "estimate"], rows, first_of(most, len(labels), noun))


def _by_configuration(
    posterior: Posterior, node: Label, found: Array, most: int, withheld: Array | None
) -> Table:
    parent_set = posterior.record.parent_sets[node]
    discrete, groups = isinstance(parent_set.node, Discrete), math.prod(parent_set.configurations)
    places = np.arange(math.prod(parent_set.shape)).reshape(groups, -1)
    if not discrete:
        places = np.column_stack([places, places.size + np.arange(groups)])
    places = places[:, :MOST_COLUMNS]
    places = places[: max(1, most // places.shape[1])]
    counts = np.ravel(posterior.record.effective[node].count)
    cells = [
        [*(_estimate_cell(one, discrete) for one in row), Cell(f"{count:,.0f}")]
        for row, count in zip(found[places], counts, strict=False)
    ]
    if withheld is not None and withheld.any():
        # An empty configuration beside a withheld one would show where the few rows are.
        for place in np.flatnonzero(counts[: len(cells)] == 0):
            cells[place] = [Cell("–")] * places.shape[1] + [Cell("withheld")]
    return cpd_table(parent_set, cells, more=("rows",))


def _estimate_cell(estimate: Array, probability: bool) -> Cell:
    mean, lower, upper = estimate
    if probability:
        return Cell(share(mean), f"{lower:.3f}–{upper:.3f}", shade=mean)
    texts = apart(mean, lower, upper)
    return Cell(texts[0], f"{texts[1]} to {texts[2]}")


def both_verdicts(posterior: Any, check: Any, fit: Any) -> tuple[CheckReport, FitReport | str]:
    """Return the two reports, making any not given. A fit that cannot be checked gives why not."""
    if check is not None and not _could_be_of(posterior, check):
        raise PgmBayesError("check must be pb.check of this posterior. Leave it out.")
    if fit is not None and not isinstance(fit, FitReport):
        raise PgmBayesError("fit must be pb.check_fit of this posterior. Leave it out.")
    if fit is None and posterior.record.rows is None:
        fit = "Fit not checked: the model keeps no rows to compare it with."
    try:
        fit = check_fit(posterior) if fit is None else fit
    except PgmBayesError as error:
        fit = f"Fit not checked. {for_reader(*error.args)}"
    return run_check(posterior) if check is None else check, fit


def _could_be_of(posterior: Any, check: Any) -> bool:
    """Whether this is a check of such nodes, and of chains only if the posterior has some."""
    if not isinstance(check, CheckReport):
        return False
    table = check.table
    chains = posterior._has_chains or posterior.approximations
    named = set(table["node"].dropna()) <= set(posterior.schema)
    return named and (bool(chains) or "R-hat" not in set(table["test"]))


def computation(report: CheckReport) -> list[Block]:
    """Return the outcome, and what each check that was run asks for, in a lay reader's words."""
    blocks, chains = _in_words(report), "R-hat" in set(report.table["test"])
    if not report.passed:
        more = (
            "The sampler may need a longer run. "
            if chains and report.verdicts["convergence"] == "failed"
            else ""
        )
        blocks.append(Paragraph(f"{more}Do not rely on these figures until the model is refitted."))
    return [
        *blocks,
        Paragraph("This tests the arithmetic, and not the table or the model.", "note"),
    ]


def suitability(report: FitReport | str) -> list[Block]:
    """Return the outcome, what was compared and the worst misfits, in a lay reader's words."""
    if isinstance(report, str):
        return [Paragraph(report, "unknown")]
    return [*_in_words(report), *map(Paragraph, report.findings)]


def _in_words(report: Any) -> list[Block]:
    rows = [
        [Cell(outcome, style=outcome), Cell(COMPARED.get(name, name), style="words")]
        for name, outcome in report.verdicts.items()
        if outcome != "not run"
    ]
    return [Paragraph(report.verdict, "passed" if report.passed else "failed"), Table([], rows)]


def outcomes(report: Any, worded: Callable[[str], str] = str) -> list[Block]:
    """Return the figures of each check that was run, and what could not be run."""
    rows = [
        [Cell(name, style="name"), Cell(own, style=own), Cell(report.outlines[name], style="words")]
        for name, own in report.verdicts.items()
        if own != "not run"
    ]
    return [
        Table([], rows),
        *(Paragraph(text, "note") for text in map(worded, report.skipped) if text),
    ]
