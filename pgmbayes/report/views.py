"""What results look like in Jupyter, as compact HTML with no script, and an effect's own page."""

from collections.abc import Iterator
from functools import singledispatch
from itertools import islice
from pathlib import Path

import pandas as pd
from markupsafe import Markup

from pgmbayes.checks.calibration import Calibration
from pgmbayes.checks.fit_report import FitReport
from pgmbayes.checks.predictive import PredictiveCheck
from pgmbayes.checks.verdict import CheckReport
from pgmbayes.data.schema import Discrete
from pgmbayes.disclosure.pages import EFFECT_NOTE, shown_effect
from pgmbayes.effects import result as wording
from pgmbayes.effects.result import Effect
from pgmbayes.errors import listing
from pgmbayes.families.cpd import CPD
from pgmbayes.inference.answer import Answer
from pgmbayes.inference.junction_tree import JunctionTree, braces
from pgmbayes.model import Model
from pgmbayes.model.description import prior_lines
from pgmbayes.network import Network
from pgmbayes.posterior.classes import HiddenClasses
from pgmbayes.posterior.posterior import Posterior
from pgmbayes.report import blocks, tables
from pgmbayes.report.blocks import bar, cell, fold, paragraph, table
from pgmbayes.report.pictures import effects
from pgmbayes.report.pictures.markup import picture
from pgmbayes.report.pictures.sheet import Box, Sheet
from pgmbayes.report.tables import frame_table
from pgmbayes.report.words import apart, first_of, likeliest, percent, share, state_name

MOST_ROWS, MOST_NODES, MOST_PARAMETERS = 20, 12, 60

GAIN = "In nats: gain = rows × (cmi − threshold); cmi is the conditional mutual information."


def view(result: object) -> str:
    """Return the HTML of any result."""
    return blocks.view(_parts(result))


def _opening(result: object) -> list[str]:
    """Return the first two lines of a result's text, so that its HTML says the same."""
    return repr(result).split("\n")[:2]


@singledispatch
def _parts(result: object) -> Iterator[Markup]:
    yield paragraph(repr(result), "code")


_parts.register(HiddenClasses, tables.hidden_classes)


@_parts.register
def _model(model: Model) -> Iterator[Markup]:
    record = model.record
    yield paragraph(f"Model of {record.title}", "title")
    yield paragraph(f"{_opening(model)[1]}.", "note")
    yield tables.variables_table(record.parent_sets, MOST_ROWS, record.rows_used)
    for name, reason in record.schema.left_out[:MOST_ROWS]:
        yield paragraph(f"Left out: {name!r} ({reason})", "note")
    yield from tables.hidden_classes(model.hidden)
    if record.additive and len(model.arcs):
        yield frame_table(model.arcs.set_index(["parent", "child"]), MOST_NODES, GAIN)
    yield paragraph("\n  ".join(["Prior", *prior_lines(record)]), "code")


@_parts.register
def _network(network: Network) -> Iterator[Markup]:
    yield paragraph(_opening(network)[0], "title")
    yield tables.variables_table(network.parent_sets, MOST_ROWS)


@_parts.register
def _posterior(posterior: Posterior) -> Iterator[Markup]:
    title, run = _opening(posterior)
    yield paragraph(title, "title")
    yield from (paragraph(sentence, "failed") for sentence in posterior.caveats)
    if posterior.notes:
        yield from map(paragraph, posterior.notes)
        return
    yield paragraph(f"{run} {tables.how_to_read()}", "note")
    yield from tables.hidden_classes(posterior.record.attached(HiddenClasses))
    for place, node in enumerate(islice(posterior.schema, MOST_NODES)):
        yield tables.estimates(posterior, node, MOST_PARAMETERS, place == 0)
    more = first_of(MOST_NODES, len(posterior.schema), "variable")
    yield paragraph(f"{more} summary() has every parameter.", "note")


@_parts.register
def _answer(answer: Answer) -> Iterator[Markup]:
    if answer.censored:
        yield paragraph(repr(answer), "code")
        return
    yield paragraph(answer.title, "title")
    found, level, notes = answer.table.reset_index(drop=True), percent(answer.prob), []
    if answer.continuous:
        notes.append(f"A new value lies between lower and upper {level} of the time.")
        if answer.uncertain:
            ends = apart(*answer.mean_interval)
            notes.append(f"The mean has the {level} credible interval {' to '.join(ends)}.")
        if answer.observed is not None:
            notes.append(f"{answer.observed}.")
        yield table(list(found), found.itertuples(False))
    else:
        rows = [
            [state_name(answer.states[n]), *(cell(share(p, 4)) for p in row), cell("", bar(*row))]
            for n, *row in likeliest(found, MOST_ROWS).itertuples()
        ]
        yield table([state_name(tuple(v.name for v in answer.variables)), *found.columns, ""], rows)
        if answer.uncertain:
            notes.append(f"{level} credible intervals.")
        if len(found) > MOST_ROWS:
            notes.append(f"These are the {MOST_ROWS} most probable of {len(found):,} states.")
    if accuracy := ", ".join(answer.accuracy.notes()):
        notes.append(f"{accuracy[0].upper()}{accuracy[1:]}.")
    yield paragraph(" ".join([*notes, *answer._misfit_notes, *answer.caveats]), "note")


@_parts.register
def _cpd(cpd: CPD) -> Iterator[Markup]:
    yield paragraph(f"P({cpd.parent_set})", "title")
    if not cpd.by_configuration:
        yield frame_table(cpd.table, 2 * MOST_ROWS)
        return
    found, unseen = cpd.table.iloc[: 2 * MOST_ROWS, : tables.MOST_COLUMNS], set(cpd.unseen)
    discrete, cells = isinstance(cpd.parent_set.node, Discrete), []
    for label, *row in found.itertuples():
        row = [cell(share(x, 4), shade=x) for x in row] if discrete else row
        cells.append([*row, "unseen" if label in unseen else ""])
    fallback = "the uniform distribution" if discrete else "the regression on all rows"
    note = f"No row of the data had an unseen configuration, which gets {fallback}."
    yield tables.cpd_table(cpd.parent_set, cells, note if unseen else "", ("",))


@_parts.register
def _junction_tree(tree: JunctionTree) -> Iterator[Markup]:
    onward = {clique: (shared, parent) for (clique, parent), shared in tree.separators.items()}
    cells, rows = tree.graph.nodes(data="cells"), []
    for clique in tree.cliques[:MOST_ROWS]:
        scopes = (clique, *onward.get(clique, ((), ("(a root)",))))
        rows.append([*map(state_name, scopes), cells[clique]])
    columns = ["clique", "separator", "next clique toward the root", "cells"]
    left_out = (
        f"Integrated out, and in no clique: {listing(tree.left_out)}" if tree.left_out else ""
    )
    yield paragraph(_opening(tree)[0], "title")
    yield table(columns, rows, first_of(MOST_ROWS, len(tree.cliques), "clique"), left_out)
    if not 0 < len(tree.cliques) <= MOST_ROWS:
        return
    potentials = []
    for clique in tree.cliques:
        own = tree.potential(list(clique))
        own = own.to_frame("probability") if isinstance(own, pd.Series) else own
        potentials += [paragraph(braces(clique), "title"), frame_table(own, MOST_ROWS)]
    yield fold("Each variable's belief", frame_table(tree.beliefs, MOST_PARAMETERS), is_open=True)
    yield fold("The cliques' potentials", *potentials)
    yield fold("The messages", paragraph(repr(tree.trace()), "code"))


@_parts.register
def _check(report: CheckReport | FitReport) -> Iterator[Markup]:
    advice = (
        [*report.findings, *report.remedies] if isinstance(report, FitReport) else report.advice
    )
    yield paragraph(report.verdict, "passed" if report.passed else "failed")
    yield from (tables.outcomes(report), *map(paragraph, advice))
    worst = tables.worst_comparisons(report, 6)
    yield fold("The worst comparisons", worst, is_open=not report.passed)


@_parts.register
def _predictive_check(check: PredictiveCheck) -> Iterator[Markup]:
    note = "lower and upper hold 94% of the simulated tables. The most extreme come first."
    yield paragraph(_opening(check)[0], "passed" if check.passed else "failed")
    yield from map(paragraph, check.findings)
    yield frame_table(check.table[["observed", "lower", "upper", "p_value"]], 6, note)


@_parts.register
def _calibration(calibration: Calibration) -> Iterator[Markup]:
    outcome, coverage = _opening(calibration)
    yield paragraph(outcome, "passed" if calibration.passed else "failed")
    yield paragraph(coverage)
    yield frame_table(calibration.table.rename_axis("quantity"), 6, "The worst come first.")


@_parts.register
def _effect(effect: Effect) -> Iterator[Markup]:
    yield from (paragraph(wording.title(effect), "title"), *_effect_result(effect))
    yield fold("The assumptions that make it a causal effect", *map(paragraph, effect.assumptions))


def _effect_result(effect: Effect) -> Iterator[Markup]:
    yield from map(paragraph, [wording.finding(effect), *wording.medians(effect)])
    yield from (paragraph(caveat, "failed") for caveat in effect.caveats)
    summary = effect.summary()
    yield frame_table(summary, len(summary), " ".join([wording.legend(effect), *effect.notes]))


def effect_page(found: Effect, small_cells: bool = False) -> str:
    """Return an effect as a page of its own, with its pictures."""
    if (effect := found if small_cells else shown_effect(found)) is None:
        nothing = paragraph(f"{EFFECT_NOTE} No comparison is left.")
        return blocks.page(wording.title(found), "", {"Result": [nothing]})
    sections = {
        "Result": [*_effect_result(effect), picture(effects.effect, effect)],
        "Assumptions": list(map(paragraph, effect.assumptions)),
    }
    if effect.curves is not None and effect.subgroups:
        sections["Survival"] = [picture(effects.survival, effect)]
    if effect.overlap is not None:
        sections["Overlap"] = [picture(effects.overlap, effect)]
    return blocks.page(wording.title(effect), f"{wording.adjustment(effect)}.", sections)


def save_picture(found: Effect, path: Path, small_cells: bool = False) -> None:
    """Write the effect's picture in the format that the path's extension names."""
    from pgmbayes.report.pictures.figures import draw

    effect = found if small_cells else shown_effect(found)
    nothing = Sheet("No comparison is left", EFFECT_NOTE, Box(0, 0, 400, 10))
    draw(lambda: effects.effect(effect) if effect else nothing).figure.savefig(path)
