"""Which pictures each kind of result has, and drawing one with Matplotlib."""

import inspect
import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from pgmbayes.atomic import replacing
from pgmbayes.errors import PgmBayesError, kind_of, listing, require_choice
from pgmbayes.report.pictures import (
    answers,
    arcs,
    cards,
    checks,
    columns,
    dynamics,
    effects,
    graphs,
    parameters,
)
from pgmbayes.report.pictures.figures import draw

_DYNAMIC: Mapping[str, Callable] = {"slices": dynamics.slices, "forecast": dynamics.forecast}

_POSTERIOR: Mapping[str, Callable] = {
    "marginals": cards.marginals,
    "findings": answers.strongest,
    "network": graphs.network,
    "classes": columns.profiles,
    "parameters": parameters.densities,
    "weight-of-evidence": answers.weight_of_evidence,
    **_DYNAMIC,
}

KINDS: Mapping[str, Mapping[str, Callable]] = {
    "Model": {
        "network": graphs.network,
        "arcs": arcs.arcs,
        "arc-probabilities": arcs.arc_probabilities,
        "consensus": arcs.consensus,
        "slices": dynamics.slices,
    },
    "Network": {"marginals": cards.marginals, "network": graphs.network, **_DYNAMIC},
    "SampledPosterior": {**_POSTERIOR, "trace": parameters.traces},
    "Posterior": _POSTERIOR,
    "Answer": {"answer": answers.answer},
    "Survival": {"survival": answers.survival, "risk": partial(answers.survival, risk=True)},
    "Choice": {"utilities": answers.choice},
    "Strategy": {"policy": answers.policy},
    "Tornado": {"tornado": answers.tornado},
    "Effect": {
        "effect": effects.effect,
        "means": effects.means,
        "overlap": effects.overlap,
        "survival": effects.survival,
    },
    "CPD": {"table": answers.cpd},
    "HiddenClasses": {"comparison": columns.comparison},
    "JunctionTree": {"tree": graphs.junction_tree},
    "CheckReport": {"scores": checks.scores, "convergence": checks.convergence},
    "FitReport": {"fit": checks.fit},
    "PredictiveCheck": {"replicates": checks.predictive},
    "Calibration": {"ranks": checks.ranks},
}
"""By the name of a result's class. The first of each is its default."""

DPI = 200


def plot(result: Any, kind: str | None = None, *, ax: Any = None, **options: Any) -> Any:
    """Draw on ``ax`` or on a new pyplot figure. Return the axes, or an array of several."""
    import matplotlib.pyplot as plt

    return draw(_describing(result, kind, options), ax, plt.figure)


def save(result: Any, path: str | os.PathLike[str]) -> None:
    """Write a result's default picture in the format that the path's extension names."""
    figure = draw(_describing(result, None, {})).figure
    with replacing(path) as draft:
        figure.savefig(draft, format=Path(path).suffix[1:].lower(), dpi=DPI)


def _describing(result: Any, kind: str | None, options: Mapping[str, Any]) -> Callable[[], Any]:
    """Return the function that describes a picture, or refuse the kind or its options."""
    names = (own.__name__ for own in type(result).__mro__)
    if (kinds := next(filter(None, map(KINDS.get, names)), None)) is None:
        raise PgmBayesError(f"A {kind_of(result)} has no picture. Print it instead.")
    kind = _default(result, kinds) if kind is None else kind
    require_choice("picture", kind, kinds)
    signature = inspect.signature(kinds[kind])
    try:
        signature.bind(result, **options)
    except TypeError as error:
        takes = listing([*list(signature.parameters)[1:], "ax"])
        raise PgmBayesError(f"plot({kind!r}): {error}. It takes {takes}.") from None
    return partial(kinds[kind], result, **options)


def _default(result: Any, kinds: Mapping[str, Callable]) -> str:
    if "slices" in kinds and result.schema.timeline is not None:
        return "slices"
    if "convergence" in kinds:
        verdicts = result.verdicts
        if verdicts.pop("convergence") == "failed" or set(verdicts.values()) == {"not run"}:
            return "convergence"
    return next(iter(kinds))
