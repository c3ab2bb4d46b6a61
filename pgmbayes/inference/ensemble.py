"""One source of answers, or the weighted sources of an average over structures."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Schema
from pgmbayes.inference import routes
from pgmbayes.inference.density import Density
from pgmbayes.inference.evidence import Evidence
from pgmbayes.inference.misfit import Misfit
from pgmbayes.inference.planning.plan import TREE, Engine
from pgmbayes.inference.question import impossible
from pgmbayes.inference.source import Accuracy, Ask, Found, Source
from pgmbayes.inference.summaries import weighted_residuals
from pgmbayes.logs import log_sum, normalised


@dataclass(frozen=True, eq=False)
class Ensemble:
    """Sources, the rows that they were fitted to, and reasons for doubt.

    Each source comes with its log weight: that of the number of times its structure was drawn.
    """

    members: Sequence[tuple[Source, float]]
    rows: Rows | None = None
    caveats: tuple[str, ...] = ()
    misfit: Callable[[], Misfit] | None = None
    """Gives what widens the intervals. It runs only when one is read."""

    @property
    def schema(self) -> Schema:
        return self.members[0][0].schema

    @property
    def size(self) -> int:
        return sum(source.main.size for source, _ in self.members)

    def _log_joint(self, evidence: Evidence, engine: Engine) -> Array:
        """Return ``ln P(member, evidence)`` for each member."""
        sources, weights = zip(*self.members, strict=True)
        logs = np.array([routes.log_evidence(source, evidence, engine) for source in sources])
        return logs + (weights - log_sum(np.array(weights), 0))

    def log_evidence(self, evidence: Evidence, engine: Engine = TREE) -> float:
        """Return ``ln E[P(evidence | parameters)]``: minus infinity for impossible evidence."""
        return float(log_sum(self._log_joint(evidence, engine), 0))

    def require_possible(self, evidence: Evidence, engine: Engine = TREE) -> float:
        """Return the log of the evidence's probability, refusing it if that is 0."""
        total = self.log_evidence(evidence, engine)
        if not total > -math.inf:
            raise impossible(self.members[0][0].main, evidence)
        return total

    def weights(self, evidence: Evidence, engine: Engine = TREE) -> Array:
        """Return each member's probability given the evidence."""
        if len(self.members) == 1:
            return np.ones(1)
        return normalised(self._log_joint(evidence, engine), 0)

    def answer(
        self, evidence: Evidence, ask: Ask, engine: Engine = TREE, solve: Any = routes.answer
    ) -> Found:
        """Return the members' answers to one question, mixed."""
        return self.mixed(evidence, engine, lambda *a, **k: [solve(*a, ask=ask, **k)])[0]

    def mixed(
        self, evidence: Evidence, engine: Engine, solve: Callable[..., list[Found]]
    ) -> list[Found]:
        """Ask each member. Predictives are mixed by ``weights``, and draws put side by side."""
        found = [solve(source, evidence, engine=engine) for source, _ in self.members]
        if len(found) == 1:
            return found[0]
        weights = self.weights(evidence, engine)
        counts = np.exp([log_count for _, log_count in self.members])
        return [_mixture(weights, counts, answers) for answers in zip(*found, strict=True)]


def _mixture(weights: Array, counts: Array, answers: Sequence[Found]) -> Found:
    predictives, drawings, accuracies = zip(*answers, strict=True)
    if isinstance(predictives[0], Density):
        predictive: Array | Density = Density.mixed(list(zip(weights, predictives, strict=True)))
    else:
        predictive = np.tensordot(weights, predictives, 1)
    drawing = drawings[0] and (lambda: np.hstack([own() for own in drawings]))
    outputs = np.array([own.mean if isinstance(own, Density) else own for own in predictives])
    between = weighted_residuals(outputs.reshape(len(outputs), -1).T, weights) / np.sqrt(counts)
    accuracy = Accuracy.mixed(list(zip(weights, accuracies, strict=True)), between)
    return Found(predictive, drawing, accuracy)
