"""The tables and the verdicts that notebook views, the report and the explorer share."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice, product
from typing import Any

import numpy as np
import pandas as pd
from markupsafe import Markup

from pgmbayes.checks.fit import check_fit
from pgmbayes.checks.fit_report import FitReport
from pgmbayes.checks.verdict import CheckReport
from pgmbayes.checks.verdict import check as run_check
from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.schema import Array, Discrete, Label
from pgmbayes.errors import PgmBayesError
from pgmbayes.families.abilities import HasEquation, HasTable
from pgmbayes.families.aligning import term_names
from pgmbayes.model.description import type_of
from pgmbayes.posterior.classes import HiddenClasses
from pgmbayes.posterior.draws import described_draws
from pgmbayes.posterior.posterior import Posterior
from pgmbayes.report.blocks import cell, fold, paragraph, table, tag
from pgmbayes.report.words import apart, first_of, for_reader, percent, share, state_name

MOST_STATES, MOST_PARENTS, MOST_COLUMNS = 8, 4, 20

CHECKED_DRAWS = 1000
"""A page checks no more draws of a closed form than this, as one generator makes them all."""

QUESTIONS = {
    "rows": "Do the rows, taken one by one, give what the model counted?",
    "counting": "Was each row counted once?",
    "convergence": "Did the fitting come to rest?",
    "closed form": "Do the random draws behind the intervals agree with exact formulas?",
    "approximation": "Does the sampler agree with a second way of fitting?",
    "junction tree": "Do two exact ways to answer a question agree?",
    "simulation": "Do the answers agree with a count of simulated cases?",
    "subgroups": "Are its shares and means in subgroups like those of the rows?",
    "shape": "Is each variable spread as it is in the rows?",
    "prediction": "Does it predict rows that it has not seen as well as it claims?",
}
"""What each check asks, in a lay reader's words."""


def frame_table(frame: pd.DataFrame, most: int, note: str = "") -> Markup:
    """Return a frame's first rows under the names in its index, with no mark for an empty cell."""
    rows = []
    for label, *row in frame.head(most).itertuples():
        names = map(state_name, label if frame.index.nlevels > 1 else [label])
        row = [cell(x.replace("-", "−")) if isinstance(x, str) else x for x in row]
        rows.append([*names, *(cell("") if pd.isna(x) else x for x in row)])
    columns = [*(str(name or "") for name in frame.index.names), *frame.columns]
    return table(columns, rows, note, first_of(most, len(frame), "row"))


def hidden_classes(classes: HiddenClasses | None) -> Iterator[Markup]:
    """Say how the number of hidden states was chosen, and which modes there are."""
    for sentence, found in classes.findings if classes else ():
        yield paragraph(sentence)
        if len(found) > 1:
            shown = found.round(2).astype(str)
            yield frame_table(shown.rename(columns=lambda c: str(c).replace("_", " ")), 20)


def variables_table(
    parent_sets: Mapping[Label, ParentSet], most: int, used: Callable[[Label], float] | None = None
) -> Markup:
    """List each variable's type, states and parents, and perhaps the rows that its CPD ``used``."""
    rows = []
    for name, own in islice(parent_sets.items(), most):
        states = _first(getattr(own.node, "states", ()), MOST_STATES)
        parents = _first([parent.name for parent in own.parents], MOST_PARENTS)
        count = [round(used(name))] if used else []
        rows.append([str(name), type_of(own.node), states, parents, *count])
    columns = ["variable", "type", "states", "parents", "rows"]
    return table(columns, rows, first_of(most, len(parent_sets), "variable"))


def _first(names: Sequence[Label], most: int) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + more


def cpd_table(
    parent_set: ParentSet, cells: list[list[Any]], note: str = "", more: tuple[str, ...] = ()
) -> Markup:
    """Return a CPD's first rows after their parents' states. ``more`` names further columns."""
    node = parent_set.node
    own = node.states if isinstance(node, Discrete) else term_names(parent_set)
    shown, given = len(cells[0]) - len(more), product(*(p.states for p in parent_set.discrete))
    rows = [[*map(str, states), *row] for states, row in zip(given, cells, strict=False)]
    columns = [*(parent.name for parent in parent_set.discrete), *own[:shown], *more]
    total = math.prod(parent_set.configurations)
    notes = first_of(len(rows), total, "row"), first_of(shown, len(own), "column")
    return table(columns, rows, note, *notes)


def how_to_read(prob: float = 0.94) -> str:
    return f"Each cell has the posterior mean over its {percent(prob)} credible interval."


def estimates(
    posterior: Posterior,
    node: Label,
    most: int,
    is_open: bool = False,
    prob: float = 0.94,
    withheld: Array | None = None,
) -> Markup:
    """Return about ``most`` of a node's parameters, and then any hyperparameters.

    ``withheld`` marks the configurations of the parents whose figures are not shown.
    """
    record, found = posterior.record, posterior._described(node, prob)
    if isinstance(record.families[node], HasTable | HasEquation):
        parts = [_by_configuration(posterior, node, found, most, withheld)]
    else:
        parts = [_listed("parameter", record.labels(node), found, most)]
    if record.fixed(node).all():
        parts.append(paragraph("The prior fixes this table.", "note"))
    elif node in posterior._coupling[0]:
        parts.append(paragraph("Rows with empty cells also took part, uncounted here.", "note"))
    hyper = record.parameters(node, hyper=True)
    if hyper and hyper[0].key in posterior._draws_of(node):
        block = posterior._labelled(node, hyper=True)
        found = described_draws(block.draws[-MOST_COLUMNS:], prob)
        parts.append(_listed("hyperparameter", block.labels[-MOST_COLUMNS:], found, MOST_COLUMNS))
    return fold(f"P({record.parent_sets[node]})", *parts, is_open=is_open)


def _listed(noun: str, labels: list[str], found: Array, most: int) -> Markup:
    rows = zip(labels[:most], map(_estimate_cell, found), strict=False)
    return table([noun, "estimate"], rows, first_of(most, len(labels), noun))


def _by_configuration(
    posterior: Posterior, node: Label, found: Array, most: int, withheld: Array | None
) -> Markup:
    parent_set = posterior.record.parent_sets[node]
    discrete, groups = isinstance(parent_set.node, Discrete), math.prod(parent_set.configurations)
    places = np.arange(math.prod(parent_set.shape)).reshape(groups, -1)
    if not discrete:
        places = np.column_stack([places, places.size + np.arange(groups)])
    places = places[:, :MOST_COLUMNS]
    places = places[: max(1, most // places.shape[1])]
    counts = np.ravel(posterior.record.effective[node].count)
    cells: list[list[Any]] = [
        [*(_estimate_cell(one, discrete) for one in row), round(count)]
        for row, count in zip(found[places], counts, strict=False)
    ]
    if withheld is not None and withheld.any():
        # An empty configuration beside a withheld one would show where the few rows are.
        for place in np.flatnonzero(counts[: len(cells)] == 0):
            cells[place] = [cell("–")] * places.shape[1] + [cell("withheld")]
    return cpd_table(parent_set, cells, more=("rows",))


def _estimate_cell(estimate: Array, probability: bool = False) -> Markup:
    mean, _, lower, upper = estimate
    if probability:
        return cell(share(mean), tag("small", f"{lower:.3f}–{upper:.3f}"), shade=mean)
    texts = apart(mean, lower, upper)
    return cell(texts[0], tag("small", f"{texts[1]} to {texts[2]}"))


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
    if check is None:
        check = run_check(posterior._with_size(min(posterior.size, CHECKED_DRAWS)))
    return check, fit


def _could_be_of(posterior: Any, check: Any) -> bool:
    """Say whether this is a check of such nodes, and of chains only if the posterior has some."""
    if not isinstance(check, CheckReport):
        return False
    chains = posterior._has_chains or posterior.approximations
    named = set(check.table["node"].dropna()) <= set(posterior.schema)
    return named and (bool(chains) or "R-hat" not in set(check.table["test"]))


def verdict(report: CheckReport | FitReport | str) -> Iterator[Markup]:
    """Yield a check's outcome, its questions that were asked and what follows, for a lay reader."""
    if isinstance(report, str):
        yield paragraph(report, "unknown")
        return
    yield paragraph(report.verdict, "passed" if report.passed else "failed")
    run = {name: own for name, own in report.verdicts.items() if own != "not run"}
    yield table([], [[QUESTIONS[name], own == "passed"] for name, own in run.items()])
    if isinstance(report, FitReport):
        yield from map(paragraph, map(for_reader, report.findings))
    elif report.passed:
        yield paragraph("This tests the arithmetic, and not the table or the model.", "note")
    else:
        yield paragraph("Do not rely on these figures until the model has been fitted again.")


def outcomes(report: CheckReport | FitReport, worded: Callable[[str], str] = str) -> Markup:
    """Return the figures of each check that was run, and what could not be run."""
    run = {name: own for name, own in report.verdicts.items() if own != "not run"}
    rows = [[name, cell(own, style=own), report.outlines[name]] for name, own in run.items()]
    return table([], rows, *map(worded, report.skipped))


def worst_comparisons(report: CheckReport | FitReport, most: int) -> Markup:
    """List a check's worst comparisons, each with the variable that it is about."""
    found, note = report.table.query("quantity != 'withheld'").head(most), "The worst come first."
    if isinstance(report, FitReport):
        pairs = zip(found["quantity"], map(str, found["column"]), strict=True)
        named = [text if name in text else f"{name}: {text}" for text, name in pairs]
        found = found.assign(quantity=named).drop(columns=["check", "column", "limit"])
        return frame_table(found.set_index(["quantity", "subgroup"]), most, note)
    if found["test"].isin(["location", "spread"]).any():
        note += " A location is shown as the median, and a spread as the interquartile range."
    found = found.drop(columns=["check", "node"]).dropna(axis=1, how="all")
    return frame_table(found.set_index(["quantity", "test"]), most, note)
