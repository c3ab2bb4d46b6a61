"""The report on a posterior: one HTML file that needs no other file, no network and no script.

Its reader has only a browser. The story comes first, in plain words and with one measure of
strength, and the figures that an analyst would want are folded away at the end.
"""

import os
import platform
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from importlib.metadata import distributions
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from markupsafe import escape

from pgmbayes.atomic import replacing
from pgmbayes.checks.fit_report import FitReport
from pgmbayes.checks.verdict import CheckReport
from pgmbayes.data.schema import Label
from pgmbayes.data.sequences import description_of_time
from pgmbayes.data.timeline import FIRST
from pgmbayes.disclosure.pages import Shown
from pgmbayes.errors import PgmBayesError, PgmBayesWarning, require_share
from pgmbayes.inference.survival import Survival
from pgmbayes.model.description import prior_lines
from pgmbayes.posterior.posterior import Posterior
from pgmbayes.report import tables
from pgmbayes.report.blocks import Block, Cell, Columns, Fold, Paragraph, Picture, Table, html
from pgmbayes.report.findings import Finding, associations, findings, overall, subject
from pgmbayes.report.pictures import answers, checks, classes, columns, dynamics, graphs, parameters
from pgmbayes.report.pictures.markup import markup
from pgmbayes.report.pictures.survival import survival
from pgmbayes.report.words import apart, counted, for_reader, percent, plain_name, series

MOST_NODES, MOST_DRAWN, MOST_CURVES, MOST_FORECAST = 200, 24, 2, 3
"""The variables in a table and in a picture, and those with survival curves and with forecasts."""

MOST_PARAMETERS, MOST_UNFOLDED = 15_000, 12
"""The parameters in all tables of estimates, and the rows of a table that is not folded away."""

PACKAGES = ("pgmbayes", "pymc", "nutpie", "arviz", "numba", "numpy", "scipy", "pandas")

STRENGTH = (
    "Strength runs from 0, where knowing one variable tells nothing about the other, to 1, where "
    "it settles it. Each pair is taken by itself, so it shows an association, and not a cause."
)


def write_report(
    posterior: Posterior,
    path: str | os.PathLike[str],
    *,
    check: CheckReport | None = None,
    fit: FitReport | None = None,
    prob: float = 0.94,
    small_cells: bool = False,
) -> None:
    """Write the report, running whichever of the two checks has not been made already."""
    require_share("prob", prob)
    with replacing(path) as draft, warnings.catch_warnings():
        # The page says so itself, and its caller has no way to set a decision.
        warnings.filterwarnings("ignore", "This answer takes the decision", PgmBayesWarning)
        shown = Shown.of(posterior, small_cells)
        check, checked = tables.both_verdicts(posterior, check, fit)
        page = _page(posterior, shown, shown.check(check), shown.fit(checked), prob)
        draft.write_text(page, encoding="utf-8", errors="backslashreplace")


def picture(describe: Callable[..., Any], *args: Any, **options: Any) -> Block:
    """Return a picture for a page, or the reason why there is none."""
    try:
        return Picture(markup(describe(*args, **options)))
    except PgmBayesError as error:
        return Paragraph(f"A picture is left out here. {for_reader(*error.args)}", "note")


def _page(
    original: Any, shown: Shown, check: CheckReport, fit: FitReport | str, prob: float
) -> str:
    """Only the counts of rows, the groups and the settings are taken from the ``original``."""
    posterior, schema, about = shown.posterior, shown.posterior.schema, subject(shown.posterior)
    names = [name for name in schema if not (schema.timeline and schema.timeline.is_past(name))]
    found = findings(posterior, prob)
    links, leading = _links(posterior, names, found), [one.variable for one in found]
    ranked = dict.fromkeys([about, *leading, *(name for arc in links for name in arc), *names])
    foremost = [name for name in ranked if name in names]
    verdicts = {"Is the computation right?": tables.computation(check)}
    verdicts["Does the model suit the data?"] = tables.suitability(fit)
    parts = {
        "Findings": _findings(shown, check, fit, prob),
        "Survival": _survival(shown, prob),
        "Forecasts": _forecasts(posterior, foremost, prob),
        "Groups": _groups(original, posterior, foremost),
        "Hidden classes": _classes(posterior, prob),
        "Decision": _decision(posterior, prob),
        "Checks": [Columns(verdicts)],
        "Data": _data(original.record, posterior, names, foremost[:MOST_DRAWN]),
        "Network": _network(posterior, foremost[:MOST_DRAWN], links),
        "Method": map(Paragraph, filter(None, _method(original))),
        "For the analyst": _details(original, shown, names, check, fit, prob),
    }
    sections = {name: blocks for name, part in parts.items() if (blocks := list(part))}
    title = "How the variables go together" if about is None else f"What goes with {about}"
    size = f"{counted(len(names), 'variable')}, from {counted(_rows(original.record), 'row')}"
    page = html(
        "report.html", title=title, subtitle=f"A Bayesian network of {size}", sections=sections
    )
    # The checks and the estimates name a dynamic network's nodes by their labels.
    for label in sorted(set(schema).difference(names), key=lambda own: -len(str(own))):
        page = page.replace(escape(label), escape(plain_name(schema, label)))
    return page


def _rows(record: Any) -> float:
    """Return the rows of the table, of which a dynamic model has fewer windows."""
    return getattr(record.schema.timeline, "learned", 0) or record.size


def _findings(
    shown: Shown, check: CheckReport, fit: FitReport | str, prob: float
) -> Iterator[Block]:
    posterior, widened = shown.posterior, bool(shown.posterior._misfit.columns)
    unsuited = isinstance(fit, FitReport) and not fit.passed and not widened
    if unsuited or not check.passed:
        doubt = "model does not suit the data" if check.passed else "computation failed its check"
        yield Paragraph(f"The {doubt}, so these findings may be wrong. See Checks.", "failed")
    yield from (Paragraph(text, "failed") for text in map(for_reader, posterior.caveats) if text)
    found, about = findings(posterior, prob), subject(posterior)
    sure = [plain_name(posterior.schema, one.variable) for one in found if one.is_clear]
    if about is None:
        lead = "These pairs of variables go together most strongly."
        lead = lead if found else "In this model no variable goes with another."
    elif sure:
        lead = f"What goes most with {about} is {series(sure[:3], 'and then')}."
    else:
        lead = f"In these rows no variable goes clearly with {about}."
    yield Paragraph(f"{overall(posterior, prob)} {lead}".strip(), "lead")
    rows = []
    for one in found:
        name = plain_name(posterior.schema, one.variable)
        name = name if about is not None else f"{name} and {one.outcome}"
        strength = Cell(name, f"strength {one.strength:.2f}", "name", bar=(one.strength,))
        rows.append([strength, Cell(one.sentence, style="words")])
    if found:
        yield Table([], rows, style="stacked")
        yield picture(answers.strongest, posterior, prob=prob)
        text = f"The true figure lies inside its interval with a probability of {percent(prob)}."
        if widened:
            text += (
                " The model misses some of what is in the data, and its intervals allow for that."
            )
        yield Paragraph(f"{STRENGTH} {text}", "note")
    if shown.note:
        yield Paragraph(shown.note, "note")
    if posterior.record.diagram.decisions:
        yield Paragraph("The findings and estimates take each decision as made at random.", "note")


def _survival(shown: Shown, prob: float) -> Iterator[Block]:
    """Draw each duration's curve, and the extreme groups of the columns that go most with it.

    A Kaplan-Meier step is one row's own time, so a guarded page has none.
    """
    posterior = shown.posterior
    for name in posterior.schema.durations:
        whole = posterior.survival(name, prob=prob)
        time, low, high = whole.median.iloc[0]
        half = "More than half of all cases last beyond that."
        if np.isfinite(time):
            time, low, high = apart(time, low, high)
            half = f"Half have ended by {time} ({percent(prob)} interval {low} to {high})."
        yield Paragraph(
            f"Some cases had not ended when they were last seen, and the curves allow for that. "
            f"They follow {name} up to {whole.times[-1]:,.10g}. {half} Few cases are followed to "
            "the end, so trust a curve's last stretch least."
        )
        curves = {f"Survival curve of {name}": whole}
        for one in findings(posterior, prob, name)[:MOST_CURVES]:
            parts = [posterior.survival(name, {one.variable: e}, prob=prob) for e in one.events]
            both = Survival.joined(pd.Index(one.groups, name=one.variable), parts, "")
            curves[f"Survival curves of {name} by {one.variable}"] = both
        for title, own in curves.items():
            yield Picture(markup(replace(survival(own, observed=not shown.guarded), title=title)))


def _forecasts(posterior: Posterior, foremost: list[Label], prob: float) -> Iterator[Block]:
    """Draw the forecasts of the foremost variables, for sequences that are no one's own."""
    if (timeline := posterior.schema.timeline) is None:
        return
    yield Paragraph(
        "Each example has a short history, and then what the model expects in the next steps. The "
        "histories were simulated from the model, so they show no row of the data."
    )
    for name in [own for own in timeline.changing(foremost) if own not in timeline.clocks][
        :MOST_FORECAST
    ]:
        yield Paragraph(f"Forecasts of {name}", "title")
        yield picture(dynamics.forecast, posterior, variable=name, prob=prob)


def _groups(original: Posterior, posterior: Posterior, foremost: list[Label]) -> Iterator[Block]:
    """Say how much the clusters differ. The root of an intraclass correlation is a strength."""
    design, schema = original.record.design, posterior.schema
    pooled = [own.name for own in schema.discrete if own.new_state]
    if design is not None and design.column is not None and not design.stretches:
        column, count = design.column, design.count
        strengths = {name: design.correlations.get(name, 0.0) ** 0.5 for name in foremost}
    elif pooled:
        column, count = pooled[0], len(schema[pooled[0]]) - 1  # type: ignore[arg-type]
        strengths = {name: associations(posterior).strength(column, name) for name in foremost}
    else:
        return
    yield Paragraph(
        f"The rows come in {count:,} groups of {column}. Rows of one group tend to be alike, so "
        "they tell less than as many separate rows would, and the intervals allow for that."
    )
    names = [name for name in foremost if name != column][:MOST_UNFOLDED]
    if any(strengths[name] for name in names):
        yield picture(columns.strengths, column, {name: strengths[name] for name in names})
    if (averages := columns.group_averages(original.record.rows, column, names[0])) is not None:
        yield Picture(markup(averages))


def _classes(posterior: Posterior, prob: float) -> Iterator[Block]:
    if hidden := posterior.model.hidden:
        sorts = [f"{count} classes of {name}" for name, count in hidden.states.items()]
        chosen = " The rows support that number best." if len(hidden.tried) > 1 else ""
        text = f"The model sorts the rows into {series(sorts)}, which no column records.{chosen}"
        if np.count_nonzero(hidden.shares) > 1:
            text += " Several ways to sort them fit about as well, and the intervals span them."
        yield from (Paragraph(text), picture(classes.profiles, posterior, prob=prob))


def _decision(posterior: Posterior, prob: float) -> Iterator[Block]:
    """Show the best policy of an influence diagram, and what its value hangs on."""
    if not posterior.record.diagram.utilities:
        return
    try:
        strategy = posterior.decide(prob=prob)
    except PgmBayesError as error:
        yield Paragraph(f"The best policy could not be worked out. {for_reader(*error.args)}")
        return
    value = strategy.expected_utility
    mean, low, high = apart(value.mean, value.lower, value.upper)
    yield Paragraph(
        f"On average over what is uncertain, the best policy is worth {mean} ({percent(prob)} "
        f"interval {low} to {high}). The second picture has the chances that move this most."
    )
    yield picture(answers.policy, strategy)
    yield picture(lambda: answers.tornado(strategy.tornado()))


def _data(
    record: Any, posterior: Posterior, names: list[Label], drawn: list[Label]
) -> Iterator[Block]:
    text = f"The table has {counted(_rows(record), 'row')}."
    if record.weights is not None:
        text += f" Rows count by their weights in {record.weights}."
    if record.design is not None and record.design.stretches:
        text += f" {record.design}"
    text += " These pictures show how each variable is spread, as the model has it."
    if len(drawn) < len(names):
        text += f" They are of {len(drawn)} of the {len(names):,} variables."
    yield Paragraph(text)
    yield picture(columns.distributions, posterior, [name for name in names if name in drawn])
    if left_out := record.left_out:
        rows = [[Cell(name, style="name"), Cell(why, style="words")] for name, why in left_out]
        more = tables.first_of(MOST_NODES, len(rows), "column")
        yield _folded("Columns left out", Table(["left out", "why"], rows[:MOST_NODES], more))


def _links(
    posterior: Posterior, names: list[Label], found: list[Finding]
) -> dict[tuple[Label, Label], float]:
    """Return the notable arcs, with those of the findings, from the strongest down.

    An arc to or from the target has the strength that its finding has.
    """
    schema, about, simulated = posterior.schema, subject(posterior), associations(posterior)
    into = names if schema.timeline is None else schema.timeline.changing(names)
    arcs = [*graphs.notable_arcs(posterior, set(schema) - {FIRST}, into).edges]
    arcs += [arc for one in found if posterior.dag.has_edge(*(arc := (one.variable, one.outcome)))]
    links = {(a, b): simulated.strength(*((b, a) if a == about else (a, b))) for a, b in arcs}
    return dict(sorted(links.items(), key=lambda link: -link[1]))


def _network(posterior: Any, drawn: list[Label], links: dict[Any, float]) -> Iterator[Block]:
    text = "An arrow joins two variables that the model relates directly."
    if posterior.record.search is None and posterior.record.strengths is None:
        yield Paragraph(f"{text} The arrows were given, and not learned from the rows.")
    else:
        weak = " Those that add little to the rest are left out." if posterior.notes else ""
        yield Paragraph(f"{text}{weak} The arrows were learned, and are no proof of cause.")
    if posterior.schema.timeline is None:
        dag, target = nx.DiGraph(), posterior.target
        dag.add_nodes_from(name for name in posterior.schema if name in drawn)
        dag.add_edges_from(arc for arc in links if arc[0] in dag and arc[1] in dag)
        weights = {arc: 0.5 + 3 * links[arc] for arc in dag.edges if arc[0] != target}
        title = "The network"
        title += f", for {len(dag)} of its variables" if len(dag) < len(posterior.schema) else ""
        note = "A blue arrow widens with its strength." if weights else ""
        note += " The dark box is the target." if target in dag else ""
        yield picture(graphs.network_sheet, posterior, dag, weights, title, note)
    else:
        yield picture(dynamics.slices_sheet, posterior, drawn, "strength", links)
    rows = [
        [Cell(a, style="name"), Cell(b, style="name"), Cell(f"{strength:.2f}")]
        for (a, b), strength in list(links.items())[:MOST_NODES]
    ]
    if rows:
        more = tables.first_of(MOST_NODES, len(links), "arrow")
        yield _folded("The arrows, by strength", Table(["from", "to", "strength"], rows, more))


def _method(posterior: Any) -> Iterator[str]:
    """Say what was done. An analysis has its own notes, less those that other sections cover."""
    record, told = posterior.record, ("The strongest arcs", "Left out: ")
    if posterior.notes:
        yield from (for_reader(note) for note in posterior.notes if not note.startswith(told))
    else:
        yield f"The model is {record.title.rpartition(': ')[0]}."
        yield for_reader(*description_of_time(record.schema), record.design or "")
        if len(posterior._members) > 1:
            yield f"Its answers average over {len(posterior._members):,} networks. One is drawn."
    if posterior._has_chains:
        chains, draws = posterior._shape
        yield f"The intervals come from a sampler: {counted(chains, 'chain')} of {draws:,} draws."
    else:
        yield f"The intervals come from {posterior.size:,} draws of the model's parameters."
    yield "Strength is the correlation ratio, in rows that were simulated from the model."


def _details(
    original: Any,
    shown: Shown,
    names: list[Label],
    check: CheckReport,
    fit: FitReport | str,
    prob: float,
) -> Iterator[Block]:
    posterior, record = shown.posterior, original.record
    parent_sets = {name: posterior.record.parent_sets[name] for name in names}
    used = {name: record.rows_used(name) for name in names}
    counts = "A variable's rows are those in which it and its parents are recorded."
    yield Fold("The variables", [tables.variables_table(parent_sets, MOST_NODES, used, counts)])
    if not posterior.notes:
        nodes, legend = names[:MOST_NODES], tables.how_to_read(prob)
        most = MOST_PARAMETERS // len(nodes)
        each = [
            tables.estimates(posterior, n, most, False, prob, shown.emptied.get(n)) for n in nodes
        ]
        legend += " They are of the network that is drawn." if len(posterior._members) > 1 else ""
        more = tables.first_of(MOST_NODES, len(names), "variable")
        yield Fold("The estimates", [Paragraph(f"{legend} {more}"), *each])
        yield Fold("The priors", [Paragraph("\n".join(prior_lines(record)), "code")])
    if hidden := posterior.model.hidden:
        yield Fold("The search for the hidden classes", tables.hidden_classes(hidden))
    yield Fold("The check of the computation", list(_comparisons(shown, check)))
    if isinstance(fit, FitReport):
        worst = tables.misfits_table(fit, 10)
        blocks = [*tables.outcomes(fit, for_reader), picture(checks.fit, fit), worst]
        yield Fold("The check of the fit", blocks)
    yield Fold("To repeat it", _provenance(original))


def _comparisons(shown: Shown, check: CheckReport) -> Iterator[Block]:
    """Show the worst comparisons and, if there was a sampler, its diagnostics."""
    posterior, table = shown.posterior, check.table
    yield from tables.outcomes(check, for_reader)
    others = table[table["check"] != "convergence"]
    if posterior._has_chains:
        yield Paragraph(
            "Chains that have converged agree with each other, so that R-hat is near 1, and they "
            "have a large effective sample size (ESS). The traces have the largest R-hat. "
            + for_reader(posterior.settings.get("hidden states", ""))
        )
        yield from (picture(checks.convergence, check), picture(parameters.traces, posterior))
        if not ((others["test"] == "elimination") | (others["check"] == "rows")).all():
            yield picture(checks.scores, check)
        exact = others[(others["check"] == "closed form") & ~others["node"].isin(shown.nodes)]
        labels = {label for node in set(exact["node"]) for label in posterior.record.labels(node)}
        if worst := [label for label in exact["quantity"].unique() if label in labels][:6]:
            yield Paragraph("The parameters whose draws are furthest from the exact posterior:")
            yield picture(parameters.densities, posterior, of=worst)
    yield tables.comparisons_table(table if others.empty or not check.passed else others, 10)


def _provenance(posterior: Any) -> list[Block]:
    search = posterior.record.search
    settings = {} if search is None else dict(vars(search))
    if posterior._has_chains:
        settings["chains"], settings["draws"] = posterior._shape
        settings |= {name: value for name, value in posterior.settings.items() if name != "coupled"}
    else:
        settings |= {"draws": posterior.size, "seed": posterior.seed}
    rows = [
        [Cell(name.replace("_", " "), style="name"), Cell(value, style="words")]
        for name, value in settings.items()
        if value not in (None, (), "") and name not in ("caveat", "hidden states")
    ]
    versions = {"Python": platform.python_version()}
    versions |= {name: found.version for name in PACKAGES for found in distributions(name=name)}
    written = ", ".join(f"{name} {version}" for name, version in versions.items())
    return [Table(["setting", "value"], rows), Paragraph(f"Written with {written}.")]


def _folded(summary: str, table: Table) -> Block:
    return table if len(table.rows) <= MOST_UNFOLDED else Fold(summary, [table])
