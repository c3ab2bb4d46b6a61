"""The answer to a query, under the user's labels and in the user's units."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pgmbayes.data.cells import count_rows
from pgmbayes.data.schema import Array, Discrete, Label, Variable
from pgmbayes.display import Displayed
from pgmbayes.errors import DataError, PgmBayesError, listing, require_share, worded
from pgmbayes.families.cpd import state_index
from pgmbayes.inference.cautions import Average, Observed, Proportions
from pgmbayes.inference.density import Density
from pgmbayes.inference.events import GroupMixture
from pgmbayes.inference.misfit import (
    Discrepancy,
    misfit_notes,
    outcome_of,
    outcome_of_states,
    spread_of,
    widening_of,
)
from pgmbayes.inference.source import EXACT, Accuracy, Computed
from pgmbayes.inference.summaries import BY_DELTA, equal_tailed, figure, figures
from pgmbayes.inference.survival import beyond, end_of, no_mean


@dataclass(frozen=True, eq=False)
class Context:
    """What the answers to one question share. The callables run only when someone asks."""

    condition: Callable[[], str]
    log_evidence: Callable[[], float]
    source: object
    """Whatever was asked: answers from the same one have draws that line up."""
    prob: float = 0.94
    caveats: tuple[str, ...] = ()
    subgroup: Callable[..., Proportions | Average | None] | None = None
    """Gives the rows' own figure for some variables, where the rows are kept."""
    discrepancy: Callable[..., Discrepancy | None] | None = None
    """Gives what the network's misfit adds to an answer about some variables."""


@dataclass(frozen=True, eq=False, repr=False)
class Answer(Displayed, Computed):
    """The distribution of a variable, or of several together, given the evidence.

    From a posterior it is the posterior predictive, and it has ``draws`` and credible intervals.

    Examples
    --------
    >>> posterior = pb.learn(pb.load_example("penguins"), target="species").conjugate()
    >>> answer = posterior.query("species", {"island": "Biscoe"})
    >>> round(answer["Gentoo"], 2), answer.keys(), list(answer.table)
    (0.73, ('Adelie', 'Chinstrap', 'Gentoo'), ['probability', 'lower', 'upper'])
    """

    variables: tuple[Variable, ...]
    _predictive: Array | Density | GroupMixture
    """``(*states,)``, or a number's distribution."""
    _context: Context
    _drawing: Callable[[], Array] | None = None
    """Gives ``(states, draws)``."""
    _joint: bool = False
    accuracy: Accuracy = EXACT
    _delta: Callable[[], tuple[Array, Array]] | None = None
    """Gives the intervals' ends by the delta method, where that was asked for."""

    def __getstate__(self) -> dict[str, Any]:
        """Make the draws now, as the functions that would make them later cannot be pickled."""
        drawing = self._drawing and partial(np.asarray, self._drawing())
        delta = self._delta and partial(tuple, self._delta())
        return vars(self) | {"_drawing": drawing, "_delta": delta}

    @property
    def continuous(self) -> bool:
        """Whether the answer is a density, and not a probability per state."""
        return not isinstance(self._predictive, np.ndarray)

    @property
    def censored(self) -> bool:
        """Whether it is about a duration that may outlast its follow-up, and so has no mean."""
        return math.isfinite(self._end) and bool(self._mixture.cdf(np.array(self._end)) < 1 - 1e-12)

    @property
    def _end(self) -> float:
        return end_of(self.variables[0])

    def _require_mean(self) -> None:
        if self.censored:
            raise no_mean(self.variables[0])

    def _followed(self, x: ArrayLike) -> Array:
        """Return some values as an array, refusing times beyond the follow-up."""
        if self.censored and (_numbers(x) > self._end * (1 + 1e-12)).any():
            raise beyond(self.variables[0], f"what happens at {_numbers(x).max():.10g}")
        return _numbers(x)

    def _reached(self, prob: float) -> float:
        """Return a quantile, which is infinite if it lies beyond the follow-up."""
        found = float(self._mixture.quantile(prob))
        return found if found <= self._end * (1 + 1e-12) else math.inf

    @property
    def uncertain(self) -> bool:
        """Whether it comes from a posterior, and so has draws and intervals."""
        return self._drawing is not None

    @property
    def title(self) -> str:
        """The question, as in ``P(species | island = Dream)``."""
        names = ", ".join(str(variable.name) for variable in self.variables)
        condition = self._context.condition()
        return f"P({names} | {condition})" if condition else f"P({names})"

    @property
    def prob(self) -> float:
        """The probability inside the intervals of ``table``."""
        return self._context.prob

    @cached_property
    def log_evidence(self) -> float:
        """``ln P(evidence)``; from a posterior, the predictive one."""
        return self._context.log_evidence()

    @property
    def widening(self) -> float:
        """The factor by which the network's misfit has widened the credible intervals, in all."""
        return widening_of(self._ends, self._own_ends) if self._discrepancy else 1.0

    @property
    def caveats(self) -> tuple[str, ...]:
        """Reasons to distrust the posterior that gave this answer."""
        return self._context.caveats

    @property
    def observed(self) -> Observed | None:
        """The subgroup's own proportions by state, or its mean, where the rows are kept."""
        if self._figure is None:
            return None
        *figures, rows = self._figure.observed(self.prob)
        mean, lower, upper = (
            float(own[0]) if self.continuous else pd.Series(own, self._index) for own in figures
        )
        return Observed(mean, lower, upper, rows)

    @property
    def states(self) -> tuple[Label, ...]:
        """The states in order; for a joint, tuples of them with the last variable fastest."""
        own = self._discrete
        return tuple(product(*(v.states for v in own))) if self._joint else own[0].states

    def keys(self) -> tuple[Label, ...]:
        """The states, so that ``dict(answer)`` gives the probabilities."""
        return self.states

    def __iter__(self) -> Iterator[Label]:
        return iter(self.states)

    def __getitem__(self, state: Any) -> float:
        variables = self._discrete
        table: Any = self._predictive
        if not self._joint or (len(variables) == 1 and not isinstance(state, tuple)):
            return table.item(variables[0].code(state))
        if not isinstance(state, tuple) or len(state) != len(variables):
            raise DataError(
                f"This answer takes a tuple with a state of each of "
                f"{listing(v.name for v in variables)}, not {state!r}."
            )
        return table.item(*map(Discrete.code, variables, state))

    @property
    def table(self) -> pd.DataFrame:
        """By state: ``probability`` and, from a posterior, ``lower`` and ``upper``.

        A continuous answer has one row: ``mean``, ``sd`` and the ends of ``interval()``. A
        censored duration has its ``median`` instead, which is NaN if the follow-up ends before it.
        """
        if self.censored:
            median = math.nan if math.isinf(median := self._reached(0.5)) else median
            row = [median, *self.interval()]
            return pd.DataFrame([row], self._index, ["median", "lower", "upper"])
        if self.continuous:
            row = [self.mean, self.sd, *self.interval()]
            return pd.DataFrame([row], self._index, ["mean", "sd", "lower", "upper"])
        columns = {"probability": self._point}
        if self.uncertain:
            columns["lower"], columns["upper"] = self._ends
        return pd.DataFrame(columns, self._index)

    @property
    def draws(self) -> pd.DataFrame:
        """Each draw's probability of each state, or its conditional mean of a continuous variable.

        Draws line up across the queries of one posterior.
        """
        self._require_mean()
        index = pd.RangeIndex(self._draws.shape[-1], name="draw")
        return pd.DataFrame(self._draws.T, index, self._index, copy=True)

    def contrast(self, other: "Answer", prob: float | None = None) -> pd.DataFrame:
        """Return this answer less another and over it, by state or for the mean, draw by draw.

        Parameters
        ----------
        other : Answer
            An answer about the same variable, from the same posterior or network.
        prob : float, optional
            The probability inside the intervals. The default is this answer's.

        Returns
        -------
        DataFrame
            ``difference`` and ``ratio`` and, from a posterior, the two ends of each.

        Examples
        --------
        >>> posterior = pb.learn(pb.load_example("penguins"), target="species").conjugate()
        >>> first, second = (posterior.query("species", {"sex": s}) for s in ("male", "female"))
        >>> first.contrast(second, prob=0.9).shape
        (3, 6)
        """
        prob = self.prob if prob is None else prob
        require_share("prob", prob)
        if not isinstance(other, Answer) or self.variables != other.variables:
            raise PgmBayesError(f"A contrast needs two answers about one variable: {self.title}.")
        if (self.uncertain or other.uncertain) and self._context.source != other._context.source:
            raise PgmBayesError("These answers' draws do not line up. Ask one posterior both.")
        self._require_mean()
        columns = {}
        for name, compare in (("difference", np.subtract), ("ratio", np.divide)):
            with np.errstate(all="ignore"):
                columns[name] = compare(self._point, other._point)
                if self.uncertain:
                    ends = equal_tailed(compare(self._draws, other._draws), prob)
                    columns[f"{name}_lower"], columns[f"{name}_upper"] = ends
        return pd.DataFrame(columns, self._index)

    @property
    def mean(self) -> float:
        """The mean of a number."""
        self._require_mean()
        return self._mixture.mean

    @property
    def sd(self) -> float:
        """The standard deviation of a new value of a number."""
        self._require_mean()
        return self._mixture.sd

    def pdf(self, x: ArrayLike) -> Any:
        """Return a number's density or, for a count, the probability of each value.

        Parameters
        ----------
        x : number or array
            Values in the user's units.

        Returns
        -------
        float or ndarray
            In the shape of ``x``.

        Examples
        --------
        >>> answer = pb.Network.from_tables({}, {}, {"x": pb.LinearGaussian(10, 4)}).query("x")
        >>> round(float(answer.pdf(10)), 3)
        0.199
        """
        return self._mixture.pdf(self._followed(x))[()]

    def cdf(self, x: ArrayLike) -> Any:
        """Return the probability that a number is at most some values.

        Parameters
        ----------
        x : number or array
            Values in the user's units.

        Returns
        -------
        float or ndarray
            In the shape of ``x``.

        Examples
        --------
        >>> answer = pb.Network.from_tables({}, {}, {"x": pb.LinearGaussian(10, 4)}).query("x")
        >>> answer.cdf([10, 12]).round(2).tolist()
        [0.5, 0.84]
        """
        return self._mixture.cdf(self._followed(x))[()]

    def quantile(self, prob: float) -> float:
        """Return the value below which a number falls with some probability.

        Parameters
        ----------
        prob : float
            That probability, strictly between 0 and 1.

        Returns
        -------
        float
            The quantile, in the user's units.

        Examples
        --------
        >>> answer = pb.Network.from_tables({}, {}, {"x": pb.LinearGaussian(10, 4)}).query("x")
        >>> round(answer.quantile(0.975), 2)
        13.92
        """
        require_share("prob", prob)
        if math.isinf(found := self._reached(prob)) and self.censored:
            raise beyond(self.variables[0], f"its {prob:g} quantile")
        return found

    def interval(self, prob: float | None = None) -> tuple[float, float]:
        """Return the equal-tailed interval in which a new value of a number falls.

        Parameters
        ----------
        prob : float, optional
            The probability inside it. The default is this answer's.

        Returns
        -------
        tuple of float
            Its lower and upper end. For the interval of the mean, see ``mean_interval``. The upper
            end of a duration is infinite if the follow-up ends before it.

        Examples
        --------
        >>> answer = pb.Network.from_tables({}, {}, {"x": pb.LinearGaussian(10, 4)}).query("x")
        >>> [round(end, 2) for end in answer.interval(0.95)]
        [6.08, 13.92]
        """
        prob = self.prob if prob is None else prob
        require_share("prob", prob)
        return min(self._reached((1 - prob) / 2), self._end), self._reached((1 + prob) / 2)

    @property
    def mean_interval(self) -> tuple[float, float]:
        """The credible interval of a number's mean. ``interval`` is that of a new value."""
        _ = self._mixture  # This refuses a discrete answer.
        self._require_mean()
        return self._ends[0].item(), self._ends[1].item()

    def __repr__(self) -> str:
        level, observed, table = f"{100 * self.prob:g}%", self.observed, self.table
        kind, lines = "predictive" if self.continuous else "credible", []
        how = BY_DELTA if self._delta else ""
        notes = [f"{level} {kind} interval{'' if self.continuous else how}"]
        if self.censored:
            way = worded("For the curve, use survival().", "The survival command gives the curve.")
            lines.append(f"The follow-up ends at {self._end:.10g}. {way}")
        elif self.continuous and self.uncertain:
            _, lower, upper = figures(self.mean, *self.mean_interval)
            lines.append(
                f"A new value falls between lower and upper. The mean itself has the {level} "
                f"credible interval {lower} to {upper}{how}."
            )
        lines += self._misfit_notes
        if self._misfit_notes and not self.continuous:
            table["own lower"], table["own upper"] = self._own_ends
        if observed and self.continuous:
            lines.append(str(observed))
        elif observed:
            table["observed"] = observed.mean.to_numpy()
            rows = count_rows(observed.rows)
            lines.append(
                f"Observed is the share among the {rows} that match."
                if observed.is_counted
                else f"Observed is the share among the matches, whose effective size is {rows}."
            )
        text = table.to_string(float_format=figure, max_rows=40, index_names=self._joint)
        head = ", ".join([self.title, *notes * (self.continuous or self.uncertain)])
        return "\n".join([head, text, *self.accuracy.notes(), *lines, *self.caveats])

    @property
    def _misfit_notes(self) -> list[str]:
        if self.censored:
            return []
        if self.widening == 1 or not self.continuous:
            return misfit_notes(self.widening, "intervals")
        _, lower, upper = figures(self.mean, *(end.item() for end in self._own_ends))
        return misfit_notes(self.widening, f"{lower} to {upper}")

    @cached_property
    def _figure(self) -> Proportions | Average | None:
        names, subgroup = tuple(v.name for v in self.variables), self._context.subgroup
        return None if subgroup is None else subgroup(names, self.continuous)

    def _outcome(self, place: int) -> str:
        return "" if self.continuous else f" for {self.states[place]!r}"

    @property
    def _discrete(self) -> Any:
        if not isinstance(self._predictive, np.ndarray):
            raise PgmBayesError(
                f"Variable {self.variables[0].name!r} is continuous, so it has no states. "
                "Use .mean, .sd, .pdf(x), .cdf(x) or .interval(prob)."
            )
        return self.variables

    @property
    def _mixture(self) -> Density | GroupMixture:
        if isinstance(self._predictive, np.ndarray):
            raise PgmBayesError(
                f"{self.title} is discrete. Use answer[state] or .table, or ask for expectation()."
            )
        return self._predictive

    @property
    def _point(self) -> Array:
        own = self._predictive
        return own.reshape(-1) if isinstance(own, np.ndarray) else np.array([own.mean])

    @cached_property
    def _discrepancy(self) -> Discrepancy | None:
        if self._drawing is None or self._context.discrepancy is None:
            return None
        spread = partial(spread_of, self._predictive) if self.continuous else None
        return self._context.discrepancy(tuple(v.name for v in self.variables), spread)

    @cached_property
    def _draws(self) -> Array:
        if self._discrepancy is None:
            return self._own_draws
        if self.continuous:
            return self._discrepancy.added_to(self._own_draws, [outcome_of(None)])
        codes = np.arange(len(self._point))
        outcomes = [outcome_of_states(codes == code) for code in codes]
        draws = self._discrepancy.added_to(self._own_draws, outcomes)
        totals = draws.sum(axis=0)
        return np.divide(draws, totals, out=self._own_draws.copy(), where=totals > 0)

    @cached_property
    def _own_draws(self) -> Array:
        if self._drawing is None:
            raise PgmBayesError(
                "A network's answer has no draws. Ask a posterior, such as model.conjugate()."
            )
        return self._drawing()

    @cached_property
    def _ends(self) -> tuple[Array, Array]:
        """The credible interval of each state's probability, or of a number's mean."""
        if self._discrepancy is None:
            return self._own_ends
        return self._discrepancy.ends(self._point, self._own_ends, self.prob)

    @cached_property
    def _own_ends(self) -> tuple[Array, Array]:
        return self._delta() if self._delta else equal_tailed(self._own_draws, self.prob)

    @property
    def _index(self) -> pd.Index:
        if self.continuous:
            return pd.Index([self.variables[0].name], tupleize_cols=False)
        levels = [state_index(variable) for variable in self._discrete]
        return pd.MultiIndex.from_product(levels) if self._joint else levels[0]


def _numbers(x: ArrayLike) -> Array:
    try:
        return np.asarray(x, float)
    except (TypeError, ValueError):
        raise DataError(f"x must be a number or an array of numbers, not {x!r}.") from None
