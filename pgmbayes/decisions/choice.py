"""One choice among actions whose utilities depend on the states of some variables."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pgmbayes.data.schema import Array, Discrete, Label
from pgmbayes.decisions.expectations import (
    Expectations,
    by_value,
    gain,
    is_best,
    probabilities,
    values_of_observing,
)
from pgmbayes.decisions.sensitivity import Tornado, swings
from pgmbayes.display import Displayed
from pgmbayes.errors import Advice, DataError, PgmBayesError, listing, plain
from pgmbayes.families.cpd import state_index
from pgmbayes.inference.answer import Answer
from pgmbayes.inference.diagram import utility_table
from pgmbayes.inference.evidence import code_evidence
from pgmbayes.inference.queries import names_in
from pgmbayes.inference.summaries import equal_tailed, figure


def choose(
    model: Any, variable: Any, utilities: Any, given: Any, soft: Any, do: Any, **options: Any
) -> "Choice":
    """Compare actions under a network or a posterior. ``options`` go to its ``query``."""
    axes = [model.schema[name] for name in names_in(model.schema, variable)]
    if numbers := [axis.name for axis in axes if not isinstance(axis, Discrete) or axis.groups]:
        raise PgmBayesError(
            f"Utilities go by state, and {numbers[0]!r} is a number.",
            Advice("Fit the model with {bins}.", bins={numbers[0]: 5}),
            Advice("Or combine the draws of probability() and expectation()."),
        )
    actions = _actions(utilities, axes)
    table = utility_table(utilities, [actions, *axes], "The table of utilities")
    answer = model.query(variable, given, soft=soft, do=do, **options)
    asked = {"given": given, "soft": soft, "do": do}
    asked = {key: None if value is None else dict(value) for key, value in asked.items()}
    return Choice(model, answer, actions, table.reshape(len(actions), -1), asked)


def _actions(utilities: Any, axes: list[Discrete]) -> Discrete:
    if not isinstance(utilities, pd.DataFrame | Mapping) or not len(utilities):
        raise DataError(
            "utilities takes a DataFrame with a row for each action and a column for each state, "
            "or a dict such as {'treat': {'ill': 5, 'well': -1}}."
        )
    frame = utilities if isinstance(utilities, pd.DataFrame) else None
    labels = tuple(map(plain, utilities if frame is None else frame.index))
    if len(set(labels)) < len(labels):
        raise DataError(f"The actions are {listing(labels)}. Give each its own label.")
    if frame is None:
        return Discrete("action", labels)
    states, labelled = set(axes[0].states), not isinstance(frame.columns, pd.RangeIndex)
    if labelled and set(labels) == states and states.isdisjoint(frame.columns):
        raise DataError("utilities has its states in rows, where actions go. Pass utilities.T.")
    return Discrete(frame.index.name or "action", labels)


@dataclass(frozen=True, eq=False, repr=False)
class Choice(Displayed):
    """Actions compared by their expected utility.

    Attributes
    ----------
    answer : Answer
        The distribution that the utilities are averaged over.

    Examples
    --------
    >>> rows = pd.DataFrame({"part": ["good"] * 8 + ["bad"] * 2})
    >>> posterior = pb.fit(rows, {"part": []}).conjugate()
    >>> utilities = {"ship": {"good": 10, "bad": -50}, "scrap": {"good": 0, "bad": 0}}
    >>> choice = posterior.choose("part", utilities)
    >>> choice.best, round(choice.value_of_observing("part"), 2)
    ('scrap', 7.73)
    >>> list(choice.tornado().table.index)
    ['P(part=bad)']
    """

    _model: Any
    answer: Answer
    _actions: Discrete
    _utilities: Array
    """``(actions, states)``"""
    _asked: Mapping[str, Any]

    @cached_property
    def _means(self) -> Array:
        return self._utilities @ probabilities(self.answer)

    @property
    def best(self) -> Label:
        """The action with the greatest expected utility. Of equal ones, it is the first."""
        return self._actions.states[is_best(self._means, 0).argmax()]

    @property
    def draws(self) -> pd.DataFrame:
        """Each action's expected utility under each draw of a posterior."""
        drawn = self.answer.draws
        values = drawn.to_numpy() @ self._utilities.T
        return pd.DataFrame(values, drawn.index, state_index(self._actions))

    @property
    def table(self) -> pd.DataFrame:
        """By action, the ``expected_utility``.

        From a posterior it also has the credible interval, ``lower`` to ``upper``, and
        ``probability_best``: the share of draws under which the action is the best.
        """
        columns = {"expected_utility": self._means.copy()}
        if self.answer.uncertain:
            values = self.draws.to_numpy().T
            columns["lower"], columns["upper"] = equal_tailed(values, self.answer.prob)
            best = is_best(values, 0)
            columns["probability_best"] = (best / best.sum(axis=0)).mean(axis=1)
        return pd.DataFrame(columns, state_index(self._actions))

    @property
    def value_of_parameters(self) -> float:
        """The rise in expected utility if the parameters were known. No data can be worth more."""
        if not self.answer.uncertain:
            return 0.0
        values = self.draws.to_numpy()
        chosen = values[:, self._actions.codes[self.best]]
        return gain(values.max(axis=1).mean(), chosen.mean(), np.abs(self._utilities).max())

    def value_of_observing(self, variables: Any = None) -> Any:
        """Return how much the expected utility would rise if a variable were observed first.

        Parameters
        ----------
        variables : label or list, optional
            Discrete or continuous variables. The default is all that are not given.

        Returns
        -------
        float or Series
            For a list, the value of each variable on its own, with the greatest first.
        """
        schema = self._model.schema
        fixed = code_evidence(schema, **self._asked).values

        def value(name: Label) -> float:
            if name in fixed:
                return 0.0
            values = self._utilities @ by_value(self._model, self.answer, name, self._asked)
            size = np.abs(self._utilities).max()
            return gain(values.max(axis=0).sum(), values.sum(axis=1).max(), size)

        return values_of_observing(schema, variables, [n for n in schema if n not in fixed], value)

    def tornado(self, *, top: int = 10, spread: float | None = None) -> Tornado:
        """Return how far each probability alone moves the best action's lead over the next.

        Parameters
        ----------
        top, spread
            As in `Network.tornado`.

        Returns
        -------
        Tornado
            A bar that crosses 0 can change the choice.
        """
        if len(self._actions) < 2:
            raise PgmBayesError("There is only one action, so nothing can change the choice.")
        best, names = self._actions.codes[self.best], [v.name for v in self.answer.variables]
        others = np.arange(len(self._actions)) != best
        evidence = code_evidence(self._model.schema, **self._asked)

        def lead(source: Any) -> Array:
            joint = Expectations(source, evidence, by_draw=True).joint(names)
            values = self._utilities @ joint.reshape(self._utilities.shape[1], -1)
            return values[best] - values[others].max(axis=0)

        nodes = self._model._source.graph.ancestral([*names, *evidence.names], evidence.cut)
        title = f"Lead of {self.best} over the next best action"
        prob = self.answer.prob
        return swings(self._model, title, lead, nodes - evidence.cut, top, spread, prob, 0.0)

    def __repr__(self) -> str:
        head = [f"Best under {self.answer.title}: {self.best}"]
        if self.answer.uncertain:
            head.append(f"{100 * self.answer.prob:g}% credible interval")
        table = self.table.to_string(float_format=figure, max_rows=40, index_names=False)
        return "\n".join([", ".join(head), table])
