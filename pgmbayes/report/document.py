"""The report on a posterior: one HTML file that needs no other file, no network and no script."""

import base64
import io
import os
import platform
from importlib.metadata import distributions
from itertools import islice
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from pgmbayes.atomic import replacing
from pgmbayes.checks import verdict as checking
from pgmbayes.checks.verdict import CheckReport
from pgmbayes.errors import PgmBayesError
from pgmbayes.model import Model
from pgmbayes.model.text import prior_lines
from pgmbayes.posterior.posterior import Posterior
from pgmbayes.posterior.sampled import SampledPosterior
from pgmbayes.report.blocks import Block, Cell, Fold, Paragraph, Picture, Table, html
from pgmbayes.report.estimates import HOW_TO_READ, estimates
from pgmbayes.report.pictures.canvas import Canvas
from pgmbayes.report.pictures.graphs import is_augmented
from pgmbayes.report.pictures.kinds import draw
from pgmbayes.report.pictures.lettering import NO_FONT
from pgmbayes.report.tables import (
    comparisons_table,
    first_of,
    frame_table,
    variables_table,
    verdict,
)
from pgmbayes.report.words import counted

MOST_NODES, MOST_PARAMETERS, MOST_ROWS = 200, 12_000, 30
MOST_DRAWN, MOST_CARDS = 80, 16
"""With these limits the file stays under 5 MB."""

PIXELS, PIXEL_ROOM = 2, 2600
"""Pictures have so many pixels for each of the screen's, but no more than this on a side."""

PACKAGES = ("pgmbayes", "pymc", "nutpie", "arviz", "numba", "numpy", "scipy", "pandas")


def write_report(
    posterior: Posterior, path: str | os.PathLike[str], *, check: CheckReport | None = None
) -> None:
    """Write the report. A sampled posterior is checked, unless ``check`` has been made already."""
    if check is not None and not (
        isinstance(check, CheckReport) and isinstance(posterior, SampledPosterior)
    ):
        raise PgmBayesError(
            "check takes what pb.check gave for this sampled posterior. Leave it out."
        )
    with replacing(path) as draft:
        if isinstance(posterior, SampledPosterior) and check is None:
            check = checking.check(posterior)
        draft.write_text(_page(posterior, check), encoding="utf-8", errors="backslashreplace")


def _page(posterior: Any, check: CheckReport | None) -> str:
    model, about = Model(posterior.record), posterior.target
    sections = {
        "Verdict": _exact() if check is None else verdict(check),
        "Data": _data(model),
        "Structure": _structure(model),
        "Priors": _priors(model),
        "Estimates": _estimates(posterior),
    }
    if check is not None:
        sections |= {
            "Diagnostics": _diagnostics(posterior, check),
            "Checks": _checks(posterior, check),
        }
    sections["To repeat it"] = _provenance(posterior)
    title = "Bayesian network" if about is None else f"Bayesian network for {about}"
    subtitle = f"{'Closed-form' if check is None else 'Sampled'} posterior of {model.record.title}"
    return html("report.html", title=title, subtitle=subtitle, sections=sections)


def _exact() -> list[Block]:
    return [
        Paragraph("Exact posterior: it is in closed form, and no sampler took part.", "exact"),
        Paragraph(
            "Not run, as they test a sampler's draws: the checks of convergence, against the "
            "closed form and against the junction tree.",
            "note",
        ),
    ]


def _data(model: Model) -> list[Block]:
    record, schema = model.record, model.schema
    used = {name: statistics.rows for name, statistics in record.statistics.items()}
    kinds = f"{len(schema.discrete):,} discrete and {len(schema.continuous):,} continuous variables"
    text = f"{counted(record.size, 'row')} of {kinds}."
    if record.weights is not None:
        text += f" Rows count by their weights in {record.weights!r}."
    if min(used.values()) < 0.999999 * record.size:
        text += " Some cells are empty: the last column counts the rows that have a variable and all its parents."
    left_out = [
        [Cell(text, style="name") for text in pair] for pair in schema.left_out[:MOST_NODES]
    ]
    variables = variables_table(record.families, MOST_NODES, used)
    return [
        Paragraph(text),
        _folded(f"The {len(schema):,} variables", variables),
        *[_folded("Columns left out", Table(["left out", "why"], left_out))] * bool(left_out),
    ]


def _structure(model: Model) -> list[Block]:
    record, arcs, search = model.record, model.arcs, model.record.search
    how = "The structure was given, not learned."
    if search is not None:
        how = f"Learned by method {search.method!r}, with score {search.score!r}. Arcs are no proof of cause."
    free = counted(sum(f.free_parameters for f in record.families.values()), "free parameter")
    blocks: list[Block] = [
        Paragraph(
            f"{how} It has {free} and a description length of {model.description_length:,.1f} nats."
        ),
        *_picture(model, "network", variables=_foremost(model, MOST_DRAWN)),
    ]
    if len(arcs):
        note = "In nats: gain = rows × (cmi − threshold), where cmi is the conditional mutual information."
        blocks.append(
            _folded(f"The {len(arcs):,} arcs, by gain", frame_table(arcs, MOST_NODES, 2, note))
        )
    forest = is_augmented(model.dag, model.target)
    if len(model.schema) > 2 if forest else len(arcs):
        blocks += _picture(model, "arcs")
    if forest and 2 < len(model.schema) <= MOST_DRAWN:
        blocks += _picture(model, "arc-probabilities")
    return blocks


def _priors(model: Model) -> list[Block]:
    resolved = islice(model.prior.nodes.items(), MOST_NODES)
    rows = [
        [Cell(name, style="name"), Cell(repr(prior), style="words")] for name, prior in resolved
    ]
    table = Table(["variable", "prior"], rows, first_of(MOST_NODES, len(model.schema), "variable"))
    return [
        Paragraph("\n".join(prior_lines(model.record)), "code"),
        Fold("Each variable's prior, in the table's own units", [table]),
    ]


def _estimates(posterior: Posterior) -> list[Block]:
    model, nodes = Model(posterior.record), list(islice(posterior.schema, MOST_NODES))
    more, each = (
        first_of(MOST_NODES, len(posterior.schema), "variable"),
        MOST_PARAMETERS // len(nodes),
    )
    folds = [estimates(posterior, node, each) for node in nodes]
    return [
        *_picture(posterior, "marginals", variables=_foremost(model, MOST_CARDS)),
        Paragraph(f"{HOW_TO_READ} Click a variable to open or close its table. {more}"),
        *(
            Fold(fold.summary, fold.parts, len(nodes) <= 12 and len(fold.parts[0].rows) <= 12)
            for fold in folds
        ),
    ]


def _diagnostics(posterior: SampledPosterior, check: CheckReport) -> list[Block]:
    text = (
        "Chains that have settled agree with each other, so that R-hat is near 1, and they give "
        "many effective draws. The traces are those of the parameters with the largest R-hat."
    )
    worst = comparisons_table(check.table.query("check == 'convergence'"), 10)
    return [
        Paragraph(text),
        *_picture(check, "convergence"),
        *_picture(posterior, "trace"),
        Fold("The worst diagnostics", [worst], not check.passed),
    ]


def _checks(posterior: SampledPosterior, check: CheckReport) -> list[Block]:
    table = check.table.query("check != 'convergence'")
    skipped = [Paragraph(sentence, "note") for sentence in check.skipped]
    if table.empty:
        return [Paragraph("This model has no exact answer to hold the draws against."), *skipped]
    text = (
        "The sampler saw only the prior and the likelihood. Its draws are held against two exact "
        "routes: each parameter's closed-form posterior, and the junction tree's probabilities. "
        "The limits allow for the number of comparisons."
    )
    blocks: list[Block] = [Paragraph(text), *skipped, *_picture(check, "scores")]
    if worst := list(table["quantity"][table["check"] == "closed form"].unique()[:6]):
        blocks.append(
            Paragraph("The parameters whose draws are furthest from the exact posterior:")
        )
        blocks += _picture(posterior, "parameters", of=worst)
    return [
        *blocks,
        Fold("The worst comparisons", [comparisons_table(table, 10)], not check.passed),
    ]


def _provenance(posterior: Any) -> list[Block]:
    search = posterior.record.search
    settings = (
        {name: value for name, value in vars(search).items() if value not in (None, ())}
        if search
        else {}
    )
    if isinstance(posterior, SampledPosterior):
        settings |= dict(zip(("chains", "draws"), posterior.shape, strict=True))
        settings |= {name: value for name, value in posterior.settings.items() if name != "coupled"}
    else:
        settings |= {"draws": posterior.size, "seed": posterior.seed}
    versions = {"Python": platform.python_version()}
    versions |= {name: found.version for name in PACKAGES for found in distributions(name=name)}
    rows = [
        [Cell(name, style="name"), Cell(value, style="words")] for name, value in settings.items()
    ]
    written = ", ".join(f"{name} {number}" for name, number in versions.items())
    return [
        Table(["setting", "value"], rows),
        Paragraph(f"This report was written with {written}."),
    ]


def _folded(summary: str, table: Table) -> Block:
    return table if len(table.rows) <= MOST_ROWS else Fold(summary, [table])


def _foremost(model: Model, most: int) -> list[Any]:
    """The class, the ends of the arcs with the most gain, and then the first columns."""
    ends = model.arcs[["parent", "child"]].to_numpy().ravel()
    names = dict.fromkeys([model.target, *ends, *model.schema])
    return [name for name in names if name in model.schema][:most]


def _picture(result: Any, kind: str, **options: Any) -> list[Block]:
    """The picture or, if this result cannot have it, the reason."""
    try:
        axes, complete = draw(Canvas(None, Figure), result, kind, **options)
    except PgmBayesError as error:
        return [Paragraph(f"The picture of the {kind} is not drawn. {error}", "note")]
    first, file = np.ravel(axes)[0], io.BytesIO()
    inches = first.figure.get_size_inches()
    first.figure.savefig(file, format="png", dpi=min(100 * PIXELS, PIXEL_ROOM / inches.max()))
    picture = Picture(
        base64.b64encode(file.getvalue()).decode(),
        *(100 * inches).astype(int),
        first.get_title("left"),
    )
    return [picture, *[Paragraph(NO_FONT, "note")] * (not complete)]
