"""What results look like in Jupyter, as compact HTML with no script, and an effect's own page."""

from functools import singledispatch
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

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
from pgmbayes.report.blocks import Block, Cell, Fold, Paragraph, Table, html
from pgmbayes.report.document import picture
from pgmbayes.report.pictures import effects
from pgmbayes.report.pictures.sheet import Box, Sheet
from pgmbayes.report.tables import (
    MOST_COLUMNS,
    comparisons_table,
    cpd_table,
    estimates,
    first_of,
    frame_table,
    hidden_classes,
    how_to_read,
    misfits_table,
    outcomes,
    variables_table,
)
from pgmbayes.report.words import apart, likeliest, number, opening, percent, share, state_name

MOST_ROWS, MOST_NODES, MOST_PARAMETERS = 20, 12, 60

GAIN = "In nats: gain = rows × (cmi − threshold); cmi is the conditional mutual information."


def view(result: object) -> str:
    """The HTML of any result."""
    return html("view.html", blocks=_blocks(result))


@singledispatch
def _blocks(result: object) -> list[Block]:
    return [Paragraph(repr(result), "code")]


@_blocks.register
def _model(model: Model) -> list[Block]:
    record = model.record
    arcs = model.arcs if record.additive else pd.DataFrame()
    used = {name: statistics.rows for name, statistics in record.statistics.items()}
    left_out = record.schema.left_out[:MOST_ROWS]
    return [
        Paragraph(f"Model of {record.title}", "title"),
        Paragraph(f"{opening(model)[1]}.", "note"),
        variables_table(record.parent_sets, MOST_ROWS, used),
        *(Paragraph(f"Left out: {name!r} ({reason})", "note") for name, reason in left_out),
        *hidden_classes(model.hidden),
        *([frame_table(arcs, MOST_NODES, 2, GAIN)] if len(arcs) else []),
        Paragraph("\n  ".join(["Prior", *prior_lines(record)]), "code"),
    ]


@_blocks.register
def _network(network: Network) -> list[Block]:
    return [
        Paragraph(opening(network)[0], "title"),
        variables_table(network.parent_sets, MOST_ROWS),
    ]


@_blocks.register
def _posterior(posterior: Posterior) -> list[Block]:
    title, run = opening(posterior)
    if notes := posterior.notes:
        return [Paragraph(title, "title"), *map(Paragraph, (*notes, *posterior.caveats))]
    nodes = list(islice(posterior.schema, MOST_NODES))
    more = first_of(len(nodes), len(posterior.schema), "variable")
    return [
        Paragraph(title, "title"),
        Paragraph(f"{run} {how_to_read()}", "note"),
        *(Paragraph(sentence, "failed") for sentence in posterior.caveats),
        *hidden_classes(posterior.model.hidden),
        *(estimates(posterior, node, MOST_PARAMETERS, node == nodes[0]) for node in nodes),
        Paragraph(f"{more} summary() has every parameter.", "note"),
    ]


@_blocks.register
def _answer(answer: Answer) -> list[Block]:
    if answer.censored:
        return [Paragraph(repr(answer), "code")]
    table, notes = answer.table.reset_index(drop=True), []
    if answer.continuous:
        level = percent(answer.prob)
        notes.append(f"A new value lies between lower and upper {level} of the time.")
        if answer.uncertain:
            ends = apart(*answer.mean_interval)
            notes.append(f"The mean has the {level} credible interval {' to '.join(ends)}.")
        if answer.observed is not None:
            notes.append(f"{answer.observed}.")
        shown = frame_table(table, 1)
    else:
        rows = [
            [
                Cell(state_name(answer.states[n]), style="name"),
                *(Cell(share(p, 4)) for p in row),
                Cell("", bar=tuple(row)),
            ]
            for n, *row in likeliest(table, MOST_ROWS).itertuples()
        ]
        shown = Table(
            [state_name(tuple(v.name for v in answer.variables)), *table.columns, ""], rows
        )
        if answer.uncertain:
            notes.append(f"{percent(answer.prob)} credible intervals.")
        if len(table) > MOST_ROWS:
            notes.append(f"These are the {MOST_ROWS} most probable of {len(table):,} states.")
    if accuracy := ", ".join(answer.accuracy.notes()):
        notes.append(f"{accuracy[0].upper()}{accuracy[1:]}.")
    notes += answer._misfit_notes
    notes += answer.caveats
    return [Paragraph(answer.title, "title"), shown, Paragraph(" ".join(notes), "note")]


@_blocks.register
def _cpd(cpd: CPD) -> list[Block]:
    title = Paragraph(f"P({cpd.parent_set})", "title")
    if not cpd.by_configuration:
        return [title, frame_table(cpd.table.reset_index(), 2 * MOST_ROWS, 1)]
    table = cpd.table.iloc[: 2 * MOST_ROWS, :MOST_COLUMNS]
    discrete = isinstance(cpd.parent_set.node, Discrete)
    cells = [
        [Cell(share(x, 4), shade=x) if discrete else Cell(number(x)) for x in row]
        for row in np.asarray(table)
    ]
    if not (unseen := set(cpd.unseen)):
        return [title, cpd_table(cpd.parent_set, cells)]
    for label, row in zip(table.index, cells, strict=True):
        row.append(Cell("unseen" if label in unseen else "", style="words"))
    fallback = "the uniform distribution" if discrete else "the regression on all rows"
    note = f"No row of the data had an unseen configuration, which gets {fallback}."
    return [title, cpd_table(cpd.parent_set, cells, note, ("",))]


@_blocks.register
def _junction_tree(tree: JunctionTree) -> list[Block]:
    onward = {clique: (shared, parent) for (clique, parent), shared in tree.separators.items()}
    cells, rows = tree.graph.nodes(data="cells"), []
    for clique in tree.cliques[:MOST_ROWS]:
        scopes = (clique, *onward.get(clique, ((), ("(a root)",))))
        rows.append(
            [*(Cell(state_name(s), style="name") for s in scopes), Cell(f"{cells[clique]:,}")]
        )
    columns = ["clique", "separator", "next clique toward the root", "cells"]
    table = Table(columns, rows, first_of(MOST_ROWS, len(tree.cliques), "clique"))
    blocks: list[Block] = [Paragraph(opening(tree)[0], "title"), table]
    if tree.left_out:
        blocks.append(
            Paragraph(f"Integrated out, and in no clique: {listing(tree.left_out)}", "note")
        )
    if not 0 < len(tree.cliques) <= MOST_ROWS:
        return blocks
    potentials: list[Block] = []
    for clique in tree.cliques:
        own = tree.potential(list(clique))
        own = own.to_frame("probability") if isinstance(own, pd.Series) else own
        potentials += [Paragraph(braces(clique), "title"), _indexed(own, MOST_ROWS)]
    return [
        *blocks,
        Fold("Each variable's belief", [_indexed(tree.beliefs, MOST_PARAMETERS)], True),
        Fold("The cliques' potentials", potentials),
        Fold("The messages", [Paragraph(repr(tree.trace()), "code")]),
    ]


def _indexed(table: pd.DataFrame, most: int) -> Block:
    """Return a table of numbers under the names in its index, with no mark for an empty cell."""
    rows = [
        [
            *(
                Cell(state_name(x), style="name")
                for x in (label if table.index.nlevels > 1 else [label])
            ),
            *(Cell("" if np.isnan(x) else number(x)) for x in row),
        ]
        for label, *row in table.head(most).itertuples()
    ]
    columns = [*(str(name or "") for name in table.index.names), *table.columns]
    return Table(columns, rows, first_of(most, len(table), "row"))


@_blocks.register
def _hidden_classes(classes: HiddenClasses) -> list[Block]:
    return hidden_classes(classes)


@_blocks.register
def _check(report: CheckReport) -> list[Block]:
    return _verdict(report, report.advice, comparisons_table(report.table, 6))


@_blocks.register
def _fit(report: FitReport) -> list[Block]:
    return _verdict(report, [*report.findings, *report.remedies], misfits_table(report, 6))


def _verdict(report: CheckReport | FitReport, advice: list[str], worst: Table) -> list[Block]:
    return [
        Paragraph(report.verdict, "passed" if report.passed else "failed"),
        *outcomes(report),
        *map(Paragraph, advice),
        Fold("The worst comparisons", [worst], not report.passed),
    ]


@_blocks.register
def _predictive_check(check: PredictiveCheck) -> list[Block]:
    table = check.table[["observed", "lower", "upper", "p_value"]].reset_index()
    note = "lower and upper hold 94% of the simulated tables. The most extreme come first."
    return [
        Paragraph(opening(check)[0], "passed" if check.passed else "failed"),
        *map(Paragraph, check.findings),
        frame_table(table, 6, 1, note),
    ]


@_blocks.register
def _calibration(calibration: Calibration) -> list[Block]:
    outcome, coverage = opening(calibration)
    table = calibration.table.rename_axis("quantity").reset_index()
    return [
        Paragraph(outcome, "passed" if calibration.passed else "failed"),
        Paragraph(coverage),
        frame_table(table, 6, 1, "The worst come first."),
    ]


@_blocks.register
def _effect(effect: Effect) -> list[Block]:
    assumed = Fold("The assumptions that make it a causal effect", _assumptions(effect))
    return [Paragraph(wording.title(effect), "title"), *_effect_result(effect), assumed]


def effect_page(found: Effect, small_cells: bool = False) -> str:
    """Return an effect as a page of its own, with its pictures."""
    if (effect := found if small_cells else shown_effect(found)) is None:
        nothing = {"Result": [Paragraph(f"{EFFECT_NOTE} No comparison is left.")]}
        return html("report.html", title=wording.title(found), subtitle="", sections=nothing)
    sections = {
        "Result": [*_effect_result(effect), picture(effects.effect, effect)],
        "Assumptions": _assumptions(effect),
    }
    if effect.curves is not None and effect.subgroups:
        sections["Survival"] = [picture(effects.survival, effect)]
    if effect.overlap is not None:
        sections["Overlap"] = [picture(effects.overlap, effect)]
    subtitle = f"{wording.adjustment(effect)}."
    return html("report.html", title=wording.title(effect), subtitle=subtitle, sections=sections)


def save_picture(found: Effect, path: Path, small_cells: bool = False) -> None:
    """Write the effect's picture in the format that the path's extension names."""
    from matplotlib.figure import Figure

    from pgmbayes.report.pictures.figures import draw

    effect = found if small_cells else shown_effect(found)
    nothing = Sheet("No comparison is left", EFFECT_NOTE, Box(0, 0, 400, 10))
    draw(lambda: effects.effect(effect) if effect else nothing, None, Figure).figure.savefig(path)


def _effect_result(effect: Effect) -> list[Block]:
    summary = effect.summary()
    rows = [
        [
            *(Cell(name, style="name") for name in (label if effect.subgroups else [label])),
            *(Cell(text.replace("-", "−")) for text in row),
        ]
        for label, *row in summary.itertuples()
    ]
    note = " ".join([wording.legend(effect), *effect.notes])
    return [
        Paragraph(wording.finding(effect)),
        *map(Paragraph, wording.medians(effect)),
        *(Paragraph(caveat, "failed") for caveat in effect.caveats),
        Table([*summary.index.names, *summary.columns], rows, note),
    ]


def _assumptions(effect: Effect) -> list[Block]:
    return [Paragraph(sentence) for sentence in effect.assumptions]
