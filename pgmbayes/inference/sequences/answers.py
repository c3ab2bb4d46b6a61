"""The answers for a table's slices, gathered from the draws as the passes produce them."""

from dataclasses import dataclass, field

import numpy as np

from pgmbayes.data.schema import Array, Continuous, Variable
from pgmbayes.families.distributions import Student
from pgmbayes.inference.density import mean_of
from pgmbayes.inference.engines.row_intervals import mixture_ends, sorted_ends
from pgmbayes.inference.summaries import FEWEST_EFFECTIVE_DRAWS, kish_size, quantiles
from pgmbayes.logs import normalised


@dataclass(eq=False)
class Answers:
    """``found`` is ``(3, outputs, slices)``: an estimate, and the two ends of its interval.

    A number has one output, whose interval is of its value. The outputs of a discrete variable are
    its states' probabilities, which have credible intervals only if ``credible`` is set. An answer
    about impossible evidence is NaN.
    """

    variable: Variable
    slices: int
    prob: float
    credible: bool
    found: Array = field(init=False)
    totals: list[tuple[Array, Array]] = field(init=False, default_factory=list)
    """If nothing is asked: some sequences' last slices, and their log likelihoods by draw."""

    def __post_init__(self) -> None:
        outputs = 1 if isinstance(self.variable, Continuous) else len(self.variable)
        self.found = np.zeros((3, outputs, self.slices))

    @property
    def levels(self) -> Array:
        return np.array([1 - self.prob, 1 + self.prob]) / 2

    def states(self, slices: Array | slice, probabilities: Array, weights: Array) -> None:
        """Take probabilities ``(states, slices, draws)``, and weights that sum to 1 over draws."""
        self.found[0][:, slices] = np.einsum("ksd,sd->ks", probabilities, weights)
        if self.credible:
            self.found[1:, :, slices] = sorted_ends(np.array(probabilities), self.prob)

    def mixture(self, slices: Array, weights: Array, parts: Student) -> None:
        """Take Gaussians in standard units, with weights. All are ``(slices, components)``."""
        assert isinstance(self.variable, Continuous)
        self.found[0, 0, slices] = (weights * mean_of(self.variable, parts)).sum(axis=-1)
        stacked = np.stack(np.broadcast_arrays(weights, parts.location, parts.scale, parts.dof))
        self.found[1:, 0, slices] = self.variable.decode(mixture_ends(stacked, self.levels))

    def sample(self, slices: Array, values: Array, weights: Array) -> None:
        """Take values in standard units, with weights. Both are ``(slices, particles)``."""
        assert isinstance(self.variable, Continuous)
        self.found[0, 0, slices] = (weights * self.variable.for_mean(values)).sum(axis=-1)
        self.found[1:, 0, slices] = self.variable.decode(quantiles(values, weights, self.levels))


def weights_of_draws(log_likelihood: Array, weighted: bool) -> Array:
    """Return each draw's weight in a sequence's predictive, from ``(sequences, draws)``.

    It is how well the draw explains the sequence, as in the unrolled posterior. A long sequence
    can leave too few draws with any weight to stand for the posterior, and they then count
    equally, as they do unless ``weighted``.
    """
    draws = log_likelihood.shape[-1]
    logs = log_likelihood if weighted else np.where(log_likelihood > -np.inf, 0, log_likelihood)
    weights = normalised(logs, -1)
    size = kish_size(weights)[:, None]
    weights = np.where(size < min(FEWEST_EFFECTIVE_DRAWS, draws / 20), 1 / draws, weights)
    return np.where(size > 0, weights, np.nan)
