"""Warnings about an answer that is computed correctly and still should not be believed."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from pgmbayes.data.cells import count_rows
from pgmbayes.data.coding import far_outside
from pgmbayes.data.schema import Array, Continuous, Discrete, Label, Schema, Variable
from pgmbayes.errors import Advice, DataError, TooLarge, listing, warn
from pgmbayes.inference.ensemble import Ensemble
from pgmbayes.inference.events import Range, groups_of
from pgmbayes.inference.evidence import Evidence
from pgmbayes.inference.observed import Average, Proportions
from pgmbayes.inference.planning.graph import Graph
from pgmbayes.inference.planning.plan import Engine
from pgmbayes.inference.planning.pruning import cutset_for, focused, general_cells, needed_nodes
from pgmbayes.inference.question import Question
from pgmbayes.inference.source import Source
from pgmbayes.inference.summaries import figure

MOSTLY, NEARLY_COMPLETE = 0.5, 0.98
EXTRAPOLATES = "The answer extrapolates, and its interval does not show that. Check the units."


def warn_if_far(schema: Schema, evidence: Evidence) -> None:
    """Warn of evidence that lies far outside the training rows."""
    nearest = {**evidence.ranges, **evidence.grouped}
    for name in evidence.values if schema.continuous else ():
        if isinstance(variable := schema[name], Continuous):
            value = float(variable.decode(evidence.values[name]))
            nearest[name] = Range(value, value, True)
    far = [
        f"{bounds.phrase(name)}, where the rows run {_extent(schema[name])}"
        for name, bounds in nearest.items()
        if _is_far(schema[name], bounds.low, bounds.high)
    ]
    if far:
        warn(f"This evidence is far outside the training data: {'; '.join(far)}. {EXTRAPOLATES}")


def _range_of(variable: Any) -> tuple[float, float] | None:
    return (groups_of(variable) or variable).range


def _extent(variable: Variable) -> str:
    return "from {:.6g} to {:.6g}".format(*_range_of(variable) or ())


def _is_far(variable: Variable, low: float, high: float) -> bool:
    """Say whether even the nearest value from ``low`` to ``high`` is far outside."""
    seen = _range_of(variable)
    if seen is None or low > high:
        return False
    nearest = np.clip([seen[0]], low, high)
    return bool(far_outside(Continuous(variable.name, range=seen), nearest).any())


def warn_if_unsupported(
    source: Source, evidence: Evidence, names: tuple[Label, ...], engine: Engine
) -> None:
    """Warn if the parents of a node that matters are most likely in states that no row had."""
    if source.unseen is None:
        return
    graph = source.graph
    evidence, masks = focused(graph, evidence, names), {}
    for name in needed_nodes(graph, evidence, names):
        if (unseen := source.unseen(name)) is not None:
            parents = [parent.name for parent in graph.parent_sets[name].discrete]
            mask = unseen[tuple(evidence.values.get(parent, slice(None)) for parent in parents)]
            if mask.any():
                masks[name] = tuple(p for p in parents if p not in evidence.values), mask
    parts = {name: 1.0 for name, (_, mask) in masks.items() if mask.all()}
    if not engine.simulates:
        with suppress(TooLarge):
            parts |= _chances(source, evidence, {n: m for n, m in masks.items() if n not in parts})
    if mostly := {name: part for name, part in parts.items() if part > MOSTLY}:
        warn(
            "This answer rests mostly on table rows with no data: with probability "
            f"{max(mostly.values()):.2f}, the parents of {listing(mostly)} are in states that no "
            "training row had together, and there the prior alone speaks.",
            Advice(
                "Give it fewer parents, or a regression family with {families}.", families="auto"
            ),
        )


def warn_if_unvaried(ensemble: Ensemble, evidence: Evidence, names: tuple[Label, ...]) -> None:
    """Warn of an answer about a column that never varied, or given a state that never occurred."""
    source, rows = ensemble.members[0][0], ensemble.rows
    if source.draws is None:
        return
    sizes = source.graph.sizes
    if constant := [name for name in names if sizes.get(name) == 1]:
        warn(
            f"The model knows only one value of {listing(constant)}, so the answer is certain "
            "however few the rows were. If other values can occur, list them all in levels."
        )
    absent = [
        f"{name} = {variable.states[int(evidence.values[name])]}"
        for name in evidence.values
        if rows is not None
        and name in source.graph.general
        and isinstance(variable := ensemble.schema[name], Discrete)
        and variable.groups is None
        and rows.observed(name).any()
        and not (rows.columns[name] == evidence.values[name]).any()
    ]
    if absent:
        warn(
            f"No training row has {' or '.join(absent)}. The answer is carried over from the other "
            "states, and its interval may not show that. Merge the state with one that has rows."
        )


def _chances(
    source: Source, evidence: Evidence, masks: Mapping[Label, tuple[tuple[Label, ...], Array]]
) -> dict[Label, float]:
    """Return the probability of each node's marked configurations, where that is quick."""
    graph, scopes = source.graph, tuple(scope for scope, _ in masks.values())
    names = [name for scope in scopes for name in scope]
    if cutset_for(graph, evidence, names):
        evidence = evidence.only(graph.sizes.keys())
    if (
        not masks
        or cutset_for(graph, evidence, names)
        or general_cells(graph, evidence, names) > 2**16
    ):
        return {}
    parameters = source.main.mean if graph.general else source.point or source.main.mean
    tables = Question(graph, evidence, scopes).solve(parameters)[1]
    pairs = zip(masks.items(), tables, strict=True)
    return {name: float((table[..., 0] * mask).sum()) for (name, (_, mask)), table in pairs}


def require_mass(graph: Graph, event: Evidence, evidence: Evidence) -> None:
    """Refuse to give the probability of one value of a Gaussian, which is always zero."""
    for name, bounds in event.ranges.items():
        variable: Any = graph.schema[name]
        if bounds.low == bounds.high and bounds.holds(bounds.low) and name not in evidence.values:
            low, high = evidence.within(event).ends(variable, False)
            if low == high and name not in graph.general and variable.affine:
                raise DataError(
                    f"Variable {name!r} is Gaussian, so no single value has a probability.",
                    Advice(
                        "Ask about a range such as pgmbayes.between(low, high).",
                        shell=f"Ask about a range such as 'LOW<{name}<=HIGH'.",
                    ),
                    Advice(
                        "If it is a count or has many ties, fit with {transform}.", transform="auto"
                    ),
                )


def is_comparable(ensemble: Ensemble, names: Iterable[Label]) -> bool:
    """Say whether the rows that have all of some columns are a fair check on the model.

    Where cells are missing at random, the model may be right and the complete rows biased.
    """
    rows = ensemble.rows
    if rows is None or not len(rows):
        return False
    return bool(np.all([rows.observed(name) for name in names], 0).mean() >= NEARLY_COMPLETE)


def compare_with_rows(
    title: str,
    answer: Array,
    own: Proportions | Average | None,
    graph: Graph,
    widened: Callable[[], Any],
    outcome: Callable[[int], str] | None = None,
) -> None:
    """Warn if an answer plainly disagrees with the subgroup's own figure.

    ``widened`` gives the ends of the interval if that includes misfit. Then those must disagree.
    """
    if own is None or (place := own.at_odds(answer)) is None:
        return
    if (ends := widened()) is not None:
        place = own.at_odds(np.clip(own.observed(0.94).mean, *ends))
    if place is None:
        return
    place = place if outcome else 0
    observed, flexible = own.observed(0.94), len(graph.general) == len(graph.parents)
    warn(
        f"The model and its rows plainly disagree on {title}{outcome(place) if outcome else ''}: "
        f"the model says {figure(answer[place])}, and the {count_rows(observed.rows)} of that "
        f"subgroup say {figure(observed.mean[place])}. The interval does not allow for that "
        "much.",
        Advice("See pgmbayes.check_fit.", shell="See the check command."),
        ""
        if flexible
        else Advice(
            "pgmbayes.analyze is more flexible.", shell="The analyze command is more flexible."
        ),
    )
