"""Expected utilities, and the joint distributions behind the value of observing a variable."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from pgmbayes.data.schema import Array, Discrete, Label, Schema
from pgmbayes.inference import routes
from pgmbayes.inference.answer import Answer
from pgmbayes.inference.diagram import Utility
from pgmbayes.inference.evidence import Evidence, is_name
from pgmbayes.inference.queries import names_in
from pgmbayes.inference.source import Ask, Source
from pgmbayes.inference.survival import end_of

ROUNDING = 1e-12
"""Expected utilities that differ by less than this share of their size count as equal."""

EDGES = 64
"""A number is cut this many times across its distribution under each state, in each of two ranges.
A decision that knows only the interval is hardly worse than one that knows the number."""


@dataclass(frozen=True, eq=False)
class Expectations:
    """Results have a last axis of length 1 for the predictive, or ``by_draw`` one of draws."""

    source: Source
    evidence: Evidence
    by_draw: bool = False

    def joint(self, names: Sequence[Label]) -> Array:
        """Return the distribution of some discrete variables, ``(*names, draws)``."""
        shape = [self.source.graph.sizes[name] for name in names]
        if not names:
            return np.ones(1)
        found = routes.answer(self.source, self.evidence, Ask(tuple(names)))
        drawing: Callable[[], Array] | None = found.drawing if self.by_draw else None
        return np.reshape(drawing() if drawing else found.predictive, (*shape, -1))  # type: ignore[arg-type]

    def weighted(self, utilities: Iterable[Utility], names: Sequence[Label] = ()) -> Array:
        """Return ``P(names)`` times the expected sum of the utilities given them."""
        total = np.zeros((*(self.source.graph.sizes[name] for name in names), 1))
        for utility in utilities:
            scope = list(dict.fromkeys([*names, *utility.parents]))
            axes, own = list(range(len(scope) + 1)), [scope.index(p) for p in utility.parents]
            kept = [*axes[: len(names)], len(scope)]
            total = total + np.einsum(self.joint(scope), axes, utility.table, own, kept)
        return total


def is_best(values: Array, axis: int) -> Array:
    """Mark the greatest values along an axis, with all that equal them but for rounding."""
    slack = ROUNDING * np.abs(values).max(axis=axis, keepdims=True)
    return values >= values.max(axis=axis, keepdims=True) - slack


def gain(more: float, less: float, size: float) -> float:
    """Return a difference that cannot be negative, without rounding error in numbers of a size."""
    return float(more - less) if more - less > ROUNDING * size else 0.0


def values_of_observing(
    schema: Schema, variables: Any, usual: Sequence[Label], value: Callable[[Label], float]
) -> Any:
    """Return the value of one variable, or a sorted Series of the values of several."""
    names = usual if variables is None else names_in(schema, variables)
    values = [value(name) for name in names]
    if variables is not None and is_name(schema, variables):
        return values[0]
    index = pd.Index(names, name="variable", tupleize_cols=False)
    return pd.Series(values, index, float, "value").sort_values(ascending=False, kind="stable")


def probabilities(answer: Answer) -> Array:
    """Return a discrete answer's probabilities, flat."""
    return np.array([answer[state] for state in answer.states])


def by_value(model: Any, answer: Answer, name: Label, asked: Mapping[str, Any]) -> Array:
    """Return the joint ``(states, values)`` of an answer's variables with one more."""
    axes: Any = answer.variables
    names, other, prior = [axis.name for axis in axes], model.schema[name], probabilities(answer)
    if name in names:
        codes = np.indices([len(axis) for axis in axes])[names.index(name)].ravel()
        return prior[:, None] * np.eye(len(other))[codes]
    if isinstance(other, Discrete):
        return probabilities(model.query([*names, name], **asked)).reshape(len(prior), -1)
    soft = {key: weights for key, weights in (asked["soft"] or {}).items() if key not in names}
    answers = {}
    for place, states in enumerate(product(*(axis.states for axis in axes))):
        if prior[place] > 0:
            pairs = zip(names, states, strict=True)
            known = {key: state for key, state in pairs if key not in (asked["do"] or {})}
            given = {**(asked["given"] or {}), **known}
            answers[place] = model.query(name, given, soft=soft, do=asked["do"])
    ranges = [own.interval(prob) for own in answers.values() for prob in (0.9, 0.9999)]
    # All times beyond a duration's follow-up are one observation.
    edges = np.unique([np.linspace(low, min(high, end_of(other)), EDGES) for low, high in ranges])
    joint = np.zeros((len(prior), len(edges) + 1))
    for place, own in answers.items():
        joint[place] = prior[place] * np.diff(own.cdf(edges), prepend=0.0, append=1.0)
    return joint
