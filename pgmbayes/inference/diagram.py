"""What a network carries beside its CPDs, and the checks on a network that is typed in by hand."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pgmbayes.data.parent_set import ParentSet, dag_of, parent_sets_of, require_acyclic
from pgmbayes.data.schema import Array, Continuous, Discrete, Label, Schema, Variable, is_empty
from pgmbayes.data.timeline import Timeline, lags_among
from pgmbayes.errors import (
    Advice,
    DataError,
    PgmBayesError,
    StructureError,
    kind_of,
    listing,
    suggestion,
)
from pgmbayes.families.aligning import Labelled, align_labels, labelled_or_array, last_axis
from pgmbayes.families.cpd import Categorical, Cpd, LinearGaussian, Parametric
from pgmbayes.families.dirichlet import require_few_cells
from pgmbayes.families.elicitation import split_guesses
from pgmbayes.families.noisy_max import NoisyMax
from pgmbayes.inference.evidence import Evidence
from pgmbayes.stored import Stored

FROM_THE_TABLE = Advice(
    "Use pb.effect(table, outcome, exposure, adjust=[...]), or fit a causal DAG with pb.fit.",
    shell="Run pgmbayes effect on the table, with --adjust or --dag.",
)
"""The way to a causal question, where a network's arcs cannot answer it."""

FIXED_CASES = 1e9
"""The cases that a fixed row is worth as a prior, which are too many for any table to move it."""


@dataclass(frozen=True, eq=False)
class Utility(Stored, kind="utility"):
    """A utility node. ``table`` has an axis for each of its discrete ``parents``, in order.

    ``impossible`` marks the entries that no policy may reach. The table has a huge cost there.
    """

    parents: tuple[Label, ...]
    table: Array
    impossible: Array | None = None


@dataclass(frozen=True, eq=False)
class Diagram(Stored, kind="diagram"):
    """The parts of an influence diagram, and of its drawing, that are not probabilities.

    A decision is a discrete variable of the network that has no parents there, so that to observe
    it is to set it. A utility node is not a variable. All but ``causal`` are dicts by node.

    Attributes
    ----------
    decisions
        For each decision, the variables that are known when it is made.
    utilities
        The utility nodes. Their values add.
    experience
        The number of cases behind each row of a node's table, with an axis per discrete parent.
        A count of 0 states nothing. A negative one marks a row that cases must not change.
    titles, descriptions
        The longer name that an editor shows, and the author's remarks.
    positions, sizes
        The top left corner ``(x, y)`` in pixels, with ``y`` downwards, and ``(width, height)``.
    causal
        Whether an intervention may follow the arcs. Those of an analysis only order its columns.
    """

    decisions: Mapping[Label, tuple[Label, ...]] = field(default_factory=dict)
    utilities: Mapping[Label, Utility] = field(default_factory=dict)
    experience: Mapping[Label, Array] = field(default_factory=dict)
    titles: Mapping[Label, str] = field(default_factory=dict)
    descriptions: Mapping[Label, str] = field(default_factory=dict)
    positions: Mapping[Label, tuple[int, int]] = field(default_factory=dict)
    sizes: Mapping[Label, tuple[int, int]] = field(default_factory=dict)
    causal: bool = True

    def admitted(self, evidence: Evidence) -> Evidence:
        """Return some evidence, unless it intervenes along arcs that are not ``causal``."""
        if evidence.cut and not self.causal:
            raise PgmBayesError(
                "The arcs of an analysis are not causal, so it cannot say what setting "
                f"{listing(name for name in evidence.values if name in evidence.cut)} would do.",
                FROM_THE_TABLE,
            )
        return evidence


ROUNDING = 0.0101
"""How far from 1 a row may sum: 0.33 three times passes, and a mistyped digit before that fails."""


def checked_diagram(
    states: Any, parents: Any, tables: Any, decisions: Any, utilities: Any, constant: Any = None
) -> tuple[Schema, dict[Label, ParentSet], dict[Label, Cpd], dict, Diagram]:
    """Return the fields of a ``Network`` that may have decision and utility nodes."""
    utilities = {} if utilities is None else utilities
    given = {"states": states, "parents": parents, "tables": tables, "utilities": utilities}
    for argument, mapping in given.items():
        if not isinstance(mapping, Mapping):
            raise DataError(f"{argument} must be a dict by variable, not {kind_of(mapping)}.")
    if isinstance(decisions, Mapping):
        raise DataError("decisions takes a list of names. Put what each one knows in parents.")
    decisions, uniform = _listed(decisions), {}
    earlier = lags_among(tables, [*tables, *decisions])
    states = {**states, **{n: states[own] for n, (own, _) in earlier.items() if own in states}}
    for name in decisions:
        if name in tables:
            raise DataError(f"{name!r} is a decision, so it takes no table. Remove it from tables.")
        if name not in states:
            raise DataError(f"The decision {name!r} has no states. List its actions in states.")
        size = len(_variable(name, states[name], None))  # type: ignore[arg-type]
        uniform[name] = np.full(size, 1 / size)
    if both := [name for name in utilities if name in states or name in tables]:
        raise DataError(f"{listing(both)} is a utility, so it takes no states and no other table.")
    others = [*decisions, *utilities]
    of_chance = {name: own for name, own in parents.items() if name not in others}
    schema, parent_sets, cpds, cases = checked_tables(states, of_chance, {**tables, **uniform})
    if earlier or constant is not None:
        timeline = Timeline(earlier, tuple(_listed(constant)))
        schema = replace(schema, timeline=timeline)
        _require_forward(schema, timeline, parent_sets, utilities)
    axes = {name: _axes(schema, name, parents.get(name)) for name in others}
    names = {name: tuple(axis.name for axis in own) for name, own in axes.items()}
    if decisions:
        graph = dag_of(parent_sets).copy()
        graph.add_edges_from((parent, name) for name in decisions for parent in names[name])
        require_acyclic(graph)
    diagram = Diagram(
        {name: names[name] for name in decisions},
        {
            name: Utility(names[name], utility_table(table, axes[name], f"The utility {name!r}"))
            for name, table in utilities.items()
        },
        cases,
    )
    return schema, parent_sets, cpds, {}, diagram


def _require_forward(
    schema: Schema, timeline: Timeline, parent_sets: Mapping[Label, ParentSet], utilities: Any
) -> None:
    """Refuse a constant that has lags, and an arc that points backward in time."""
    for name in (name for name in timeline.constant if name not in utilities):
        if schema[name].name in {own for own, _ in timeline.earlier.values()}:
            raise StructureError(f"{name!r} is constant, so it has no lag. Choose one of the two.")
    for name, (_, steps) in timeline.earlier.items():
        for parent in parent_sets[name].names[1:]:
            if parent not in timeline.constant and timeline.earlier.get(parent, (0, 0))[1] < steps:
                raise StructureError(
                    f"The arc {parent!r} -> {name!r} points backward in time. Reverse it or, if "
                    f"{parent!r} never changes, name it in constant."
                )


def utility_table(given: Any, axes: Sequence[Discrete], what: str) -> Array:
    """Return finite numbers with an axis for each of some variables, matched by label."""
    shape = tuple(map(len, axes))
    try:
        found = labelled_or_array(given)
    except (TypeError, ValueError) as error:
        raise DataError(f"{what} must be a table of numbers, but {error}.") from None
    table = np.array(found.along(axes, what) if isinstance(found, Labelled) else found)
    if table.shape != shape:
        raise DataError(
            f"{what} has shape {table.shape}, and needs {shape}: an axis for each of "
            f"{listing(axis.name for axis in axes) or 'its parents, which are none'}."
        )
    if not np.isfinite(table).all():
        raise DataError(f"{what} must be finite. To rule an action out, give it a large cost.")
    table.flags.writeable = False
    return table


def _axes(schema: Schema, name: Label, given: Any) -> list[Discrete]:
    """Return the parents of a decision or a utility."""
    parents: list[Any] = [schema[parent] for parent in _parents(schema, name, given)]
    for parent in parents:
        if not isinstance(parent, Discrete) or parents.count(parent) > 1:
            raise StructureError(
                f"The parents of {name!r} must be discrete and named once, and {parent.name!r} "
                "is not."
            )
    return parents


def _listed(given: Any) -> list[Label]:
    single = isinstance(given, str) or not isinstance(given, Iterable | None)
    return [given] if single else [] if given is None else list(given)


def checked_tables(
    states: Mapping[Label, Any], parents: Mapping[Label, Any], tables: Mapping[Label, Any]
) -> tuple[Schema, dict[Label, ParentSet], dict[Label, Cpd], dict[Label, Array]]:
    """Return the variables in the order of ``states``, their CPDs, and their guesses' cases."""
    if not tables:
        raise DataError("A network needs at least one variable with a table.")
    for name in [*states, *parents]:
        if name not in tables:
            raise DataError(f"Variable {name!r} has no table. {suggestion(name, tables)}")
    names = {**states, **tables}
    schema = Schema(tuple(_variable(name, states.get(name), tables[name]) for name in names))
    listed = {name: _parents(schema, name, given) for name, given in parents.items()}
    parent_sets = parent_sets_of(schema, listed)
    split = {name: split_guesses(tables[name], own) for name, own in parent_sets.items()}
    cpds = {name: _cpd(parent_sets[name], table) for name, (table, _) in split.items()}
    cases = {name: own for name, (_, own) in split.items() if own is not None}
    return schema, parent_sets, cpds, cases


def _cpd(parent_set: ParentSet, given: Any) -> Cpd:
    if not isinstance(parent_set.node, Discrete):
        return _gaussian(parent_set, given)
    if parent_set.continuous:
        raise StructureError(
            f"Discrete {parent_set.name!r} cannot have the continuous parent "
            f"{parent_set.continuous[0].name!r} in a table. Reverse the arc, or give that states."
        )
    if isinstance(given, NoisyMax):
        family = given.stated_in_full(parent_set)
        return Parametric(family, parent_set, {"effect": family.mean_values()["effect"][0]})
    require_few_cells(parent_set)
    return _categorical(parent_set, given)


def _variable(name: Label, states: Any, table: object) -> Variable:
    if isinstance(states, str | set | frozenset) or not isinstance(states, Iterable | None):
        raise DataError(f"The states of {name!r} must be a list of labels, not {states!r}.")
    labels = (
        () if states is None else tuple(states.tolist() if hasattr(states, "tolist") else states)
    )
    if isinstance(table, LinearGaussian):
        if labels:
            raise DataError(f"Variable {name!r} has a LinearGaussian, so it can have no states.")
        return Continuous(name)
    if not labels:
        raise DataError(
            f"Variable {name!r} has no states. List them or, if it is continuous, give a "
            "LinearGaussian for its table."
        )
    usable = {label for label in labels if isinstance(label, Hashable) and not is_empty(label)}
    if len(usable) < len(labels):
        raise DataError(f"The states of {name!r} are {listing(labels)}. Give each its own label.")
    return Discrete(name, labels)


def _parents(schema: Schema, name: Label, given: Any) -> list[Label]:
    if isinstance(given, set | frozenset) and len(given) > 1:
        raise StructureError(f"The parents of {name!r} order its table's axes, so give a list.")
    parents = _listed(given)
    for parent in parents:
        if parent not in schema and lags_among([parent], schema):
            raise StructureError(
                f"The parent {parent!r} of {name!r} needs a table too, which is its variable's "
                "distribution in the first slice."
            )
        if parent not in schema:
            raise StructureError(
                f"The parent {parent!r} of {name!r} is no variable. {suggestion(parent, schema)}"
            )
    return parents


def _categorical(parent_set: ParentSet, given: Any) -> Categorical:
    try:
        table = np.array(align_labels(given, parent_set), float, order="C")
    except DataError:
        raise
    except (TypeError, ValueError):
        raise DataError(
            f"The table of {parent_set} must be an array of numbers with shape {parent_set.shape}."
        ) from None
    if table.shape != parent_set.shape:
        raise DataError(
            f"The table of {parent_set} has shape {table.shape}, and needs {parent_set.shape}: "
            "an axis for each parent in order, then one for the variable itself."
        )
    valid = ((table >= 0) & np.isfinite(table)).all(axis=-1)
    if not valid.all():
        raise DataError(f"{_row(parent_set, ~valid)} must be finite and not negative.")
    sums = table.sum(axis=-1)
    wrong = np.abs(sums - 1) > ROUNDING
    if wrong.any():
        raise DataError(
            f"{_row(parent_set, wrong)} sum to {np.asarray(sums)[wrong][0]:.6g}, not 1. "
            "The variable's own states run along the table's last axis."
        )
    return Categorical(table / sums[..., None])


def _gaussian(parent_set: ParentSet, given: LinearGaussian) -> LinearGaussian:
    coefficients, variance = _by_label(parent_set, given)
    if not parent_set.continuous and coefficients.shape == parent_set.configurations:
        coefficients = coefficients[..., None]
    try:
        if coefficients.shape[-1] != parent_set.shape[-1]:
            raise ValueError
        coefficients = np.broadcast_to(coefficients, parent_set.shape).copy()
        variance = np.broadcast_to(variance, parent_set.configurations).copy()
    except ValueError:
        raise DataError(
            f"The LinearGaussian of {parent_set} has coefficients of shape "
            f"{coefficients.shape} and variances of shape {variance.shape}. It needs "
            f"{parent_set.shape} and {parent_set.configurations}: an axis for each discrete "
            "parent, and for the coefficients one more, with the intercept and then a slope for "
            "each continuous parent."
        ) from None
    if not (np.isfinite(coefficients).all() and ((variance > 0) & np.isfinite(variance)).all()):
        raise DataError(
            f"The LinearGaussian of {parent_set} needs finite coefficients, and finite variances "
            "above 0."
        )
    return LinearGaussian(coefficients, variance)


def _by_label(parent_set: ParentSet, given: LinearGaussian) -> tuple[Array, Array]:
    """Return the coefficients and the variances, along the CPD's axes where they have labels."""
    coefficients, variance, what = given.coefficients, given.variance, f"the CPD of {parent_set}"
    if isinstance(coefficients, Labelled):
        axes = (*parent_set.discrete, last_axis(parent_set))
        coefficients = coefficients.along(axes, f"The coefficients in {what}")
    if isinstance(variance, Labelled):
        variance = variance.along(parent_set.discrete, f"The variance in {what}")
    return coefficients, variance


def _row(parent_set: ParentSet, wrong: Array) -> str:
    """Names the first row at fault."""
    codes = np.argwhere(np.atleast_1d(wrong))[0]
    pairs = zip(parent_set.discrete, codes, strict=False)
    given = ", ".join(f"{parent.name} = {parent.states[code]}" for parent, code in pairs)
    return f"The probabilities of {parent_set.name!r}" + (f" given {given}" if given else "")
