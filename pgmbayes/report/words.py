"""Numbers and labels as pictures, views and the report all write them."""

import math
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from pgmbayes.data.schema import Label, Schema
from pgmbayes.data.timeline import FIRST

_SENTENCE = re.compile(r"""(?:(?<!\w)'.*?'(?!\w)|"[^"]*"|.)+?(?:\.(?= +[A-Za-z])|$)""", re.DOTALL)
_QUOTED = re.compile(r"""(?<!\w)'.*?'(?!\w)|"[^"]*\"""")
_CODE = re.compile(
    r"\w\((\.\.\.)?\)|\w=|\b(pb|pgmbayes|model|posterior)\.\w|\battribute \w+\.|CPDs"
)


def number(value: float, digits: int = 4) -> str:
    """Write a number to ``digits`` significant digits, or to all those before the point."""
    if not math.isfinite(value):
        return "–" if math.isnan(value) else "−∞" if value < 0 else "∞"
    if value and not 1e-4 <= abs(value) < 10.0 ** max(9, digits):
        return f"{value:.{digits - 1}e}".replace("-", "−")
    magnitude = math.floor(math.log10(abs(float(f"{value:.{digits - 1}e}")))) if value else digits
    return f"{value + 0.0:,.{max(0, digits - 1 - magnitude)}f}".replace("-", "−")


def apart(*values: float) -> list[str]:
    """Numbers with the digits that it takes to tell them from each other."""
    finite = [value for value in values if math.isfinite(value)] or [0.0]
    span, size = max(finite) - min(finite), max(map(abs, finite))
    digits = math.floor(math.log10(size)) - math.floor(math.log10(span)) + 2 if span else 4
    return [number(value, min(max(digits, 3), 15)) for value in values]


def share(value: float, places: int = 3) -> str:
    """A probability, which is never rounded to impossible or certain."""
    step = 10.0**-places
    if 0 < value < step / 2:
        return f"<{step:.{places}f}"
    return f">{1 - step:.{places}f}" if 1 - step / 2 <= value < 1 else f"{value:.{places}f}"


def percent(prob: float) -> str:
    return f"{100 * prob:g}%"


def percentage(probability: float) -> str:
    """Write a probability as a percentage, with a decimal only near the ends."""
    if not 0.001 <= probability <= 0.999:
        return "under 0.1%" if probability < 0.5 else "over 99.9%"
    return f"{probability:.{0 if 0.1 <= probability <= 0.9 else 1}%}"


def interval(mean: float, low: float, high: float, prob: float, shares: bool = False) -> str:
    """Write an estimate with its interval. ``shares`` are written as percentages."""
    texts = list(map(percentage, (mean, low, high))) if shares else apart(mean, low, high)
    end = "or more" if math.isinf(high) else f"to {texts[2]}"
    return f"{texts[0]} ({percent(prob)} interval {texts[1]} {end})"


def plain_name(schema: Schema, label: Label) -> str:
    """Name a node for a reader. A dynamic network's lags are named by their columns."""
    timeline = schema.timeline
    if timeline is not None and label in timeline.earlier:
        name, steps = timeline.earlier[label]
        return f"the previous {name}" if steps == 1 else f"{name} {steps} steps earlier"
    if timeline is not None and label in timeline.summaries:
        own, states = timeline.summaries[label], getattr(schema[label], "states", None)
        if own.state is not None:
            return f"the past share of {own.name} being {schema[own.name].states[own.state]}"  # type: ignore[union-attr]
        return f"the {'history' if states else 'past average'} of {own.name}"
    return "start of sequence" if timeline is not None and label == FIRST else str(label)


def for_reader(*texts: object) -> str:
    """Join messages without their sentences about calls and keywords, which a page cannot follow.

    Users' names stand in quotes, and are never taken for code. They come out bare, as they are in
    a page's own sentences.
    """
    kept = []
    for sentence in (own.strip() for text in texts for own in _SENTENCE.findall(str(text))):
        if _CODE.search(_QUOTED.sub("", sentence)):  # What comes before its last colon may stand.
            head = sentence.rpartition(": ")[0]
            kept.append(head and for_reader(f"{head}."))
        else:
            kept.append(_QUOTED.sub(lambda name: name[0][1:-1].strip() or name[0], sentence))
    return " ".join(filter(None, kept))


def series(names: Sequence[object]) -> str:
    """Write ``a, b and c``."""
    return " and ".join(filter(None, [", ".join(map(str, names[:-1])), str(names[-1])]))


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def first_of(shown: int, total: int, noun: str) -> str:
    """Return a sentence that says how many are shown, or nothing if all are."""
    return f"These are the first {shown:,} of {counted(total, noun)}." if shown < total else ""


def state_name(state: object) -> str:
    """One state, or the states of a joint."""
    return ", ".join(map(str, state)) if isinstance(state, tuple) else str(state)


def likeliest(table: pd.DataFrame, most: int) -> pd.DataFrame:
    """An answer's most probable rows, in their own order."""
    return table.iloc[np.sort(np.argsort(-table["probability"].to_numpy(), kind="stable")[:most])]
