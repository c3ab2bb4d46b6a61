"""The report on a posterior: one HTML file that needs no other file, no network and no script.

Its reader has only a browser. The story comes first, in plain words and with one measure of
strength, and the figures that an analyst would want are folded away at the end.
"""

import os
import platform
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib.metadata import distributions
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from markupsafe import Markup, escape

from pgmbayes.atomic import replacing
from pgmbayes.checks.fit_report import FitReport
from pgmbayes.data.schema import Label
from pgmbayes.data.sequences import description_of_time
from pgmbayes.data.timeline import FIRST
from pgmbayes.disclosure.pages import Shown
from pgmbayes.errors import PgmBayesError, PgmBayesWarning, require_share
from pgmbayes.inference.survival import Survival
from pgmbayes.model.description import prior_lines
from pgmbayes.posterior.classes import HiddenClasses
from pgmbayes.report import tables
from pgmbayes.report.blocks import bar, cell, fold, page, paragraph, table, tag
from pgmbayes.report.findings import associations, findings, heading, subject
from pgmbayes.report.pictures import answers, checks, columns, dynamics, graphs, parameters
from pgmbayes.report.pictures.markup import markup, picture
from pgmbayes.report.words import (
    first_of,
    for_reader,
    interval,
    percent,
    plain_name,
    series,
)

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
    posterior: Any,
    path: str | os.PathLike[str],
    *,
    check: Any = None,
    fit: Any = None,
    prob: float = 0.94,
    small_cells: bool = False,
) -> None:
    """Write the report, running whichever of the two checks has not been made already."""
    require_share("prob", prob)
    with replacing(path) as draft, warnings.catch_warnings():
        # The page says so itself, and its caller has no way to set a decision.
        warnings.filterwarnings("ignore", "This answer takes the decision", PgmBayesWarning)
        report = Report(posterior, Shown.of(posterior, small_cells), check, fit, prob)
        draft.write_text(report.html(), encoding="utf-8", errors="backslashreplace")


class Report:
    """A method for each section, which yields nothing if the model has nothing of its kind.

    Only counts of rows, the groups and the settings are taken from the ``original`` posterior.
    """

    def __init__(self, original: Any, shown: Shown, check: Any, fit: Any, prob: float) -> None:
        check, fit = tables.both_verdicts(original, check, fit)
        self.check, self.fit, self.prob = shown.check(check), shown.fit(fit), prob
        self.original, self.record, self.shown = original, original.record, shown
        self.posterior, self.schema = shown.posterior, shown.posterior.schema
        self.about, self.found = subject(self.posterior), findings(self.posterior, prob)
        self.timeline = timeline = self.schema.timeline
        self.names = [name for name in self.schema if not (timeline and timeline.is_past(name))]
        self.links = self._links()
        leading = [self.about, *(one.variable for one in self.found)]
        leading += [name for arc in self.links for name in arc]
        ranked = dict.fromkeys([*leading, *self.names])
        self.foremost = [name for name in ranked if name in self.names][:MOST_DRAWN]

    def _links(self) -> dict[tuple[Label, Label], float]:
        """Return the strengths of the notable arcs and of the findings' arcs, strongest first.

        An arc to or from the target has the strength that its finding has.
        """
        into = self.timeline.changing(self.names) if self.timeline else None
        arcs = [*graphs.notable_arcs(self.posterior, set(self.schema) - {FIRST}, into).edges]
        arcs += self.posterior.dag.edges & {(one.variable, one.outcome) for one in self.found}
        strength = associations(self.posterior).strength
        links = {(a, b): strength(b, a) if a == self.about else strength(a, b) for a, b in arcs}
        return dict(sorted(links.items(), key=lambda link: (-link[1], str(link[0]))))

    def html(self) -> str:
        sections = {
            "Findings": self.findings(),
            "Survival": self.survival(),
            "Forecasts": self.forecasts(),
            "Groups": self.groups(),
            "Hidden classes": self.classes(),
            "Decision": self.decision(),
            "Checks": self.checks(),
            "Data": self.data(),
            "Network": self.network(),
            "Method": map(paragraph, self.method()),
            "For the analyst": self.details(),
        }
        text = page(*heading(self.posterior), sections)
        # The checks and the estimates name a dynamic network's earlier nodes by their labels.
        for label in sorted(set(self.schema).difference(self.names), key=lambda own: -len(own)):
            text = text.replace(escape(label), escape(plain_name(self.schema, label)))
        return text

    def findings(self) -> Iterator[Markup]:
        posterior, about, widened = self.posterior, self.about, self.posterior._misfit.columns
        warning = "so these findings may be wrong. See Checks."
        if not self.check.passed:
            yield paragraph(f"The computation failed its check, {warning}", "failed")
        elif isinstance(self.fit, FitReport) and not self.fit.passed and not widened:
            yield paragraph(f"The model does not suit the data, {warning}", "failed")
        yield paragraph(for_reader(*posterior.caveats), "failed")
        if sure := [one.variable for one in self.found if one.is_clear]:
            lead = f"Of all the variables, {about} goes most with {series(sure[:3])}."
            lead = "These pairs go together most strongly." if about is None else lead
        else:
            lead = f"No variable goes clearly with {'another' if about is None else about}."
        if self.found and (own := (first := self.found[0]).overall):
            figure = interval(own.mean, own.lower, own.upper, self.prob, first.state is not None)
            lead = f"Overall, {first.quantity} is {figure}. {lead}"
        yield paragraph(lead, "lead")
        rows, notes = [], []
        for one in self.found:
            name = one.variable if about is not None else f"{one.variable} and {one.outcome}"
            strength = tag("small", f"strength {one.strength:.2f}"), bar(one.strength)
            rows.append([cell(name, *strength, style="words"), one.sentence])
        if rows:
            yield table([], rows, style="stacked")
            yield picture(answers.strongest, posterior, prob=self.prob)
            level = percent(self.prob)
            notes = [STRENGTH, f"A true figure lies in its interval with a probability of {level}."]
        if rows and widened:
            notes.append("The intervals also allow for what the model misses in the data.")
        if rows and len(self.names) > MOST_DRAWN:
            notes.append("Among so many variables, a weak one can stand out by chance.")
        if self.record.diagram.decisions:
            notes.append("The findings and estimates take each decision as made at random.")
        yield paragraph(" ".join(notes), "note")
        yield paragraph(for_reader(self.shown.note), "note")

    def survival(self) -> Iterator[Markup]:
        """Draw each duration's curve, and the extreme groups of what goes most with it."""
        for name in self.schema.durations:
            whole = self.posterior.survival(name, prob=self.prob)
            time, low, high = whole.median.iloc[0]
            half = f"Half have ended by {interval(time, low, high, self.prob)}."
            half = "More than half last beyond that." if np.isnan(time) else half
            yield paragraph(
                "Some cases had not ended when they were last seen, and the curves allow for that. "
                f"They follow {name} up to {whole.times[-1]:,.10g}. {half} Few cases are followed "
                "to the end, so trust a curve's last stretch least."
            )
            curves = {f"Survival curve of {name}": whole}
            for one in findings(self.posterior, self.prob, name)[:MOST_CURVES]:
                given = ({one.variable: event} for event in one.events)
                parts = [self.posterior.survival(name, own, prob=self.prob) for own in given]
                both = Survival.joined(pd.Index(one.groups, name=one.variable), parts, "")
                curves[f"Survival curves of {name} by {one.variable}"] = both
            for title, own in curves.items():
                # A Kaplan-Meier step is one row's own time, so a guarded page has none.
                drawn = answers.survival(own, observed=not self.shown.guarded)
                yield markup(replace(drawn, title=title))

    def forecasts(self) -> Iterator[Markup]:
        if self.timeline is None:
            return
        yield paragraph(
            "Each example has a short history, and then what the model expects in the next steps. "
            "The histories were simulated from the model, so they show no row of the data."
        )
        names = [n for n in self.timeline.changing(self.foremost) if n not in self.timeline.clocks]
        for name in names[:MOST_FORECAST]:
            yield paragraph(f"Forecasts of {name}", "title")
            yield picture(dynamics.forecast, self.posterior, variable=name, prob=self.prob)

    def groups(self) -> Iterator[Markup]:
        """Say how much the groups differ. The root of an intraclass correlation is a strength."""
        design, strength = self.record.design, associations(self.posterior).strength
        pooled = [own for own in self.schema.discrete if own.new_state]
        if design is not None and design.column is not None and not design.stretches:
            column, count = design.column, design.count
            # Within sequences, the design has no correlations of what changes.
            known = {} if self.timeline else design.correlations
            found = {name: known[name] ** 0.5 for name in self.foremost if name in known}
        elif pooled:
            column, count = pooled[0].name, len(pooled[0]) - 1
            found = {name: strength(column, name) for name in self.foremost}
        else:
            return
        yield paragraph(
            f"The rows come in {count:,} groups of {column}. Rows of one group tend to be alike, "
            "so they tell less than as many separate rows would. The intervals allow for that."
        )
        if found := {name: own for name, own in found.items() if name != column}:
            yield markup(columns.strengths(column, found))
        for name in [n for n in self.foremost if n not in (column, *self.shown.unnamed)][:1]:
            if averages := columns.group_averages(self.record.rows, column, name):
                yield markup(averages)

    def classes(self) -> Iterator[Markup]:
        if hidden := self.record.attached(HiddenClasses):
            sorts = series([f"{count} classes of {name}" for name, count in hidden.states.items()])
            text = f"The model sorts the rows into {sorts}, which no column records."
            text += " The rows support that number best." if len(hidden.tried) > 1 else ""
            if np.count_nonzero(hidden.shares) > 1:
                text += " Several ways to sort them fit about as well, and the intervals span them."
            yield from (paragraph(text), picture(columns.profiles, self.posterior, prob=self.prob))

    def decision(self) -> Iterator[Markup]:
        if not self.record.diagram.utilities:
            return
        try:
            strategy = self.posterior.decide(prob=self.prob)
        except PgmBayesError as error:
            yield paragraph(f"The best policy could not be worked out. {for_reader(*error.args)}")
            return
        value = strategy.expected_utility
        worth = interval(value.mean, value.lower, value.upper, self.prob)
        yield paragraph(f"On average over what is uncertain, the best policy is worth {worth}.")
        yield picture(answers.policy, strategy)
        yield picture(lambda: answers.tornado(strategy.tornado()))

    def checks(self) -> Iterator[Markup]:
        asked = {"Is the computation right?": self.check, "Does the model suit the data?": self.fit}
        parts = (tag("div", tag("h3", title), *tables.verdict(own)) for title, own in asked.items())
        yield tag("div", *parts, class_="columns")

    def data(self) -> Iterator[Markup]:
        drawn = [name for name in self.foremost if name not in self.schema.durations]
        if drawn := sorted(drawn, key=self.names.index):
            some = f"{len(drawn)} of the" if len(drawn) < len(self.names) else "the"
            yield paragraph(f"These pictures show how {some} variables are spread, in the model.")
            yield picture(columns.distributions, self.posterior, drawn)
        if self.record.weights is not None:
            yield paragraph(f"Rows count by their weights in {self.record.weights}.")
        rows = [(str(name), why) for name, why in self.record.left_out]
        yield _listed("Columns left out", ["left out", "why"], rows)

    def network(self) -> Iterator[Markup]:
        if not (links := self.links):
            return
        how = "were learned from the rows, and prove no cause."
        if self.record.strengths is not None:
            how += " Those that add little to the rest are left out."
        elif self.record.search is None:
            how = "were given, and not learned from the rows."
        how += " An arrow's strength is that of its two variables by themselves, as in Findings."
        yield paragraph(f"Arrows join variables that the model relates directly. They {how}")
        drawn = [name for name in self.names if name in self.foremost]
        dag = nx.empty_graph(drawn, nx.DiGraph)
        dag.add_edges_from(arc for arc in links if set(arc) <= set(drawn))
        draw: Any = dynamics.measured_slices if self.timeline else graphs.measured_network
        yield picture(draw, self.posterior, drawn if self.timeline else dag, "strength", links)
        rows = [(str(a), str(b), cell(f"{strength:.2f}")) for (a, b), strength in links.items()]
        yield _listed("The arrows, by strength", ["from", "to", "strength"], rows)

    def method(self) -> Iterator[str]:
        """Say what was done. An analysis has its own notes, less those that other sections tell."""
        original, record, told = self.original, self.record, ("The strongest arcs", "Left out: ")
        if original.notes:
            yield from (for_reader(note) for note in original.notes if not note.startswith(told))
        else:
            yield for_reader(f"The model is {record.title.rpartition(': ')[0]}.")
            yield for_reader(*description_of_time(record.schema), record.design or "")
        if len(original._members) > 1:
            yield f"Its answers average over {len(original._members):,} networks. One is drawn."
        source = "by a sampler" if original._has_chains else "at random"
        yield (
            f"The intervals come from {original.size:,} sets of parameters, drawn {source}. "
            "Strength is the correlation ratio, in rows that were simulated from the model."
        )

    def details(self) -> Iterator[Markup]:
        posterior, record, nodes = self.posterior, self.record, self.names[:MOST_NODES]
        parent_sets = {name: posterior.record.parent_sets[name] for name in self.names}
        variables = tables.variables_table(parent_sets, MOST_NODES, record.rows_used)
        yield fold("The variables", variables)
        if not posterior.notes:
            each = partial(tables.estimates, posterior, most=MOST_PARAMETERS // len(nodes))
            parts = [each(n, prob=self.prob, withheld=self.shown.emptied.get(n)) for n in nodes]
            text = f"{tables.how_to_read(self.prob)} They are of the network that is drawn. "
            text += first_of(MOST_NODES, len(self.names), "variable")
            yield fold("The estimates", paragraph(text), *parts)
            yield fold("The priors", paragraph("\n".join(prior_lines(record)), "code"))
        if hidden := record.attached(HiddenClasses):
            yield fold("The search for the hidden classes", *tables.hidden_classes(hidden))
        pictures = self._chains() if posterior._has_chains else ()
        yield _compared("computation", self.check, *pictures)
        if isinstance(self.fit, FitReport):
            yield _compared("fit", self.fit, picture(checks.fit, self.fit))
        yield fold("To repeat it", *self._settings())

    def _chains(self) -> Iterator[Markup]:
        """Show a sampler's diagnostics, and its draws against the exact posterior."""
        posterior, found = self.posterior, self.check.table
        yield paragraph(
            "Chains that have converged agree with each other, so that R-hat is near 1, and they "
            "have a large effective sample size (ESS). The traces have the largest R-hat. "
            + for_reader(posterior.settings.get("hidden states", ""))
        )
        yield from (picture(checks.convergence, self.check), picture(parameters.traces, posterior))
        if len(found.query("check not in ('convergence', 'rows') and test != 'elimination'")):
            yield picture(checks.scores, self.check)
        exact = found[(found["check"] == "closed form") & ~found["node"].isin(self.shown.nodes)]
        labels = {label for node in set(exact["node"]) for label in posterior.record.labels(node)}
        if worst := [label for label in exact["quantity"].unique() if label in labels][:6]:
            yield paragraph("The parameters whose draws are furthest from the exact posterior:")
            yield picture(parameters.densities, posterior, of=worst)

    def _settings(self) -> Iterator[Markup]:
        original, search = self.original, self.record.search
        settings = {} if search is None else dict(vars(search))
        settings |= {"chains": original._shape[0]} if original._has_chains else {}
        settings |= {"draws": original._shape[1], "seed": getattr(original, "seed", None)}
        settings |= original._settings
        shown = (name for name in settings if name not in ("coupled", "caveat", "hidden states"))
        rows = [(name, str(settings[name])) for name in shown if settings[name] not in (None, ())]
        versions = {"Python": platform.python_version()}
        versions |= {name: found.version for name in PACKAGES for found in distributions(name=name)}
        written = ", ".join(f"{name} {version}" for name, version in versions.items())
        yield from (table(["setting", "value"], rows), paragraph(f"Written with {written}."))


def _compared(name: str, report: Any, *pictures: Markup) -> Markup:
    parts = tables.outcomes(report, for_reader), *pictures, tables.worst_comparisons(report, 10)
    return fold(f"The check of the {name}", *parts)


def _listed(summary: str, columns: list[str], rows: list[Any]) -> Markup:
    """Return a table, which is folded away if it is long, or nothing if it has no rows."""
    whole = table(columns, rows[:MOST_NODES], first_of(MOST_NODES, len(rows), "row"))
    return fold(summary, whole) if len(rows) > MOST_UNFOLDED else whole if rows else Markup()
