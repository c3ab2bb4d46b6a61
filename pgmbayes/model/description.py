"""A model's printed form, and the figures in it: likelihoods, description length and arc gains."""

import textwrap
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.schema import Discrete, Label, Variable
from pgmbayes.data.sequences import description_of_time
from pgmbayes.data.statistics.sufficient import Counts, LifeTable, Moments, log_units
from pgmbayes.errors import Advice, PgmBayesError, listing, worded
from pgmbayes.families.abilities import Additive, Scored
from pgmbayes.families.cpd import cpd_of
from pgmbayes.families.hazards import Hazards
from pgmbayes.families.prior import stated
from pgmbayes.families.protocol import Values
from pgmbayes.network import Network
from pgmbayes.posterior.classes import HiddenClasses
from pgmbayes.posterior.record import Elicited, Record
from pgmbayes.structure import scores
from pgmbayes.structure.durations import Durations
from pgmbayes.structure.forests import arc_table
from pgmbayes.structure.search import Search

MOST_LINES = 70


def describe(record: Record) -> str:
    """Each variable with its type, its parents and the rows that it used; the arcs; the prior."""
    scored = record.additive and not record.elicited
    size = f"{record.free_parameters:,} free parameters"
    lines = [
        f"Model of {record.title}",
        f"Description length {description_length(record):,.1f} nats, {size}" if scored else size,
        *([] if record.design is None else textwrap.wrap(str(record.design), 100)),
        *textwrap.wrap(" ".join(description_of_time(record.schema)), 100),
        "",
        *_variables(record),
        *(f"Left out: {name!r} ({reason})" for name, reason in record.left_out),
    ]
    if classes := record.attached(HiddenClasses):
        lines += ["", repr(classes)]
    arcs = arc_gains(record) if scored else pd.DataFrame()
    if len(arcs) and record.schema.timeline is not None:
        arcs = arcs[arcs["child"].isin(record.schema.timeline.changing(record.schema))]
    if len(arcs):
        table = arcs.to_string(index=False, max_rows=MOST_LINES, float_format="{:.3f}".format)
        lines += ["", "Arcs between attributes, in nats", table]
    return "\n".join([*lines, "", "Prior", *(f"  {line}" for line in prior_lines(record))])


def type_of(variable: Variable) -> str:
    if not isinstance(variable, Discrete):
        if variable.censoring:
            return "censored duration"
        if variable.transform and variable.curved:
            return variable.transform.formula("x")
        return "whole number" if variable.whole else "continuous"
    kind = "discrete" if variable.cuts is None else "grouped" if variable.groups else "binned"
    kind = "hidden" if variable.hidden else kind
    return f"{kind}, {len(variable)} {'state' if len(variable) == 1 else 'states'}"


def _variables(record: Record) -> list[str]:
    table = [("variable", "type", "rows", "parents")]
    for name, parent_set in list(record.parent_sets.items())[:MOST_LINES]:
        parents = ", ".join(str(parent.name) for parent in parent_set.parents)
        rows = f"{record.rows_used(name):,.0f}"
        if record.design is not None and isinstance(record.statistics[name], Counts | Moments):
            rows += f", worth {record.effective[name].rows:,.0f}"
        table.append((str(name), type_of(parent_set.node), rows, parents))
    a, b, c = (max(len(row[i]) for row in table) for i in range(3))
    lines = [f"{w:<{a}}  {x:<{b}}  {y:>{c}}  {z}".rstrip() for w, x, y, z in table]
    if (more := len(record.parent_sets) - MOST_LINES) > 0:
        where = worded("see model.schema and model.dag", "--json lists them all")
        lines.append(f"... and {more:,} more: {where}")
    return lines


def prior_lines(record: Record) -> list[str]:
    """The prior as it was stated, with its defaults filled in."""
    prior, lines = record.prior, []
    if elicited := record.attached(Elicited):
        return _elicited_lines(record, elicited)
    if any(variable.name not in prior.nodes for variable in record.schema.discrete):
        size = prior.equivalent_sample_size
        words = "Dirichlet, weak and centred on each variable's own shares"
        if size or prior.alpha:
            alpha = f"{size:g} / the table's cells" if size else f"{prior.alpha:g}"
            words = f"Dirichlet(alpha={alpha})"
        lines.append(f"tables: {words}")
    if any(variable.name not in prior.nodes for variable in record.schema.continuous):
        lines.append(
            f"numbers, centred and scaled: {prior.continuous!r}"
            if prior.continuous
            else "numbers: Normal-Inverse-Gamma, weak and scaled by the residual variance"
        )
    if prior.pooling:
        lines.append(f"pooling: {prior.pooling}")
    nodes = {**prior.nodes, **{name: record.families[name] for name in record.adapting}}
    return lines + [f"{name}: {nodes[name]!r}" for name in list(prior.nodes)[:MOST_LINES]]


def _elicited_lines(record: Record, elicited: Elicited) -> list[str]:
    """Group the nodes by the cases that their rows are worth."""
    groups: dict[str, list] = {}
    for name, ends in elicited.cases.items():
        if name not in record.diagram.decisions and not record.fixed(name).all():
            worth = " to ".join(dict.fromkeys(f"{n:,.{0 if n > 99 else 1}f}" for n in ends))
            groups.setdefault(worth.replace(".0", ""), []).append(name)
    lines = [f"{listing(own)}: each row is worth {worth} cases" for worth, own in groups.items()]
    fixed = sum(int(record.fixed(name).sum()) for name in record.schema)
    lines = lines[:MOST_LINES]
    return [*lines, f"{fixed:,} probabilities are fixed at 0 or 1"] if fixed else lines


def most_likely(record: Record, node: Label) -> Values:
    """Return a node's maximum-likelihood parameters, as one draw."""
    family = record.families[node]
    if isinstance(family, Additive):
        return family.most_likely(record.effective[node])
    return _maximum(record, record.parent_sets[node])[0]


def most_likely_network(record: Record) -> Network:
    cpds = {
        name: cpd_of(record.families[name], parent_set, most_likely(record, name)).take(0)
        for name, parent_set in record.parent_sets.items()
    }
    unseen = {name: np.asarray(own.count == 0) for name, own in record.statistics.items()}
    diagram = replace(record.diagram, experience={})
    return Network(record.schema, record.parent_sets, cpds, unseen=unseen, diagram=diagram)


def description_length(record: Record) -> float:
    """Return ``-loglik + (k / 2) ln N`` in nats, with densities in the user's units."""
    if classes := record.attached(HiddenClasses):
        penalty = scores.penalty("mdl", record.free_parameters, record.size)
        return float(penalty - classes.found[0, 0])
    counted = _counted(record)
    total = scores.description_length(counted, record.target, record.statistics, record.baselines)
    for name, own in counted.items():
        total += scores.surcharge("mdl", record.design, record.statistics[name].rows, own, None)
    for name in record.uncounted:
        _, log_likelihood, free = _maximum(record, record.parent_sets[name])
        rows = record.rows_of(name, "The description length")
        log_likelihood += rows.frequencies @ rows.log_jacobian(name)
        total += scores.penalty("mdl", free, record.statistics[name].rows) - log_likelihood
    return float(total)


def log_marginal_likelihood(record: Record) -> float:
    """Return the log density of the rows in the user's units, under the prior."""
    record.require_conjugate("The marginal likelihood")
    if classes := record.attached(HiddenClasses):
        return float(classes.found[0, 1])
    total = 0.0
    for name, parent_set in record.parent_sets.items():
        family: Any = record.families[name]
        statistics = record.statistics[name]
        if record.prior.is_default(parent_set.node):
            total += scores.log_evidence(record.prior, record.target, statistics, parent_set)
        else:
            total += family.log_marginal_likelihood(statistics).sum()
        if isinstance(statistics, LifeTable):  # A censored row has a probability, and no units.
            total -= statistics.counts.table[..., 0].sum() * parent_set.log_scale
        else:
            total += log_units(statistics, parent_set)
    return float(total)


def arc_gains(record: Record) -> pd.DataFrame:
    """Return what each arc between attributes gains, against its child without it.

    An analysis has measured the strength of its own arcs, and that table stands in.
    """
    if (strengths := record.strengths) is not None:
        return strengths
    score = (record.search or Search()).score
    counted = _counted(record), record.statistics
    table = arc_table(*counted, record.target, score, record.prior, record.design)
    more = []
    for name in record.uncounted:
        for parent, added, cost, rows in _gains(record, record.parent_sets[name], score):
            found = {"parent": parent, "child": name, "rows": rows, "gain": added - cost}
            more.append(found | {"cmi": added / rows, "threshold": cost / rows})
    if not more:
        return table
    joined = pd.DataFrame(table.to_dict("records") + more, columns=table.columns)
    return joined.sort_values("gain", ascending=False, ignore_index=True, kind="stable")


def _gains(record: Record, parent_set: ParentSet, score: str) -> Iterator[tuple[Any, ...]]:
    """Yield each parent but the class, what it adds to the log likelihood, its cost and rows."""
    name, parents = parent_set.name, [p for p in parent_set.parents if p.name != record.target]
    if isinstance(family := record.families[name], Hazards):
        durations = Durations.of(record.rows_for("The gain of an arc"), name, score)
        cuts = {p.name: family.cuts.get(p.name, ()) for p in parent_set.parents}
        for parent in parents:
            rest = {other: own for other, own in cuts.items() if other != parent.name}
            yield parent.name, *durations.gain(cuts, rest)
        return
    rows, (_, whole, free) = record.statistics[name].rows, _maximum(record, parent_set)
    for parent in parents:
        others = tuple(other for other in parent_set.parents if other != parent)
        _, without, fewer = _maximum(record, ParentSet(parent_set.node, others))
        first, second = (
            scores.between_clusters(record.design, v) for v in (parent, parent_set.node)
        )
        cost = scores.cluster_penalty(score, first * second, rows, record.design)
        yield parent.name, whole - without, cost + scores.penalty(score, free - fewer, rows), rows


def _counted(record: Record) -> dict[Label, ParentSet]:
    return {name: own for name, own in record.parent_sets.items() if name not in record.uncounted}


def _maximum(record: Record, parent_set: ParentSet) -> tuple[Values, float, float]:
    """Fit a node on its own rows, with all of its parents or with only some."""
    name = parent_set.name
    family: Any = record.families[name]
    if not isinstance(family, Scored):
        own = not type(family).__module__.startswith("pgmbayes.")
        raise PgmBayesError(
            f"The CPD of {name!r} has no maximum-likelihood fit, which mle, the description length "
            "and the gains of arcs all need.",
            Advice("To judge the model, pass its posterior to pgmbayes.check_fit."),
            Advice("For a network with fixed numbers, take model.posterior().mean()."),
            Advice(f"Or give {type(family).__name__} the method maximum().") if own else "",
        )
    rows = record.rows_of(name, f"The maximum-likelihood fit of {name!r}")
    if parent_set != record.parent_sets[name]:
        family = stated(record.prior, parent_set).resolved(parent_set, rows)
    return family.maximum(parent_set, rows)
