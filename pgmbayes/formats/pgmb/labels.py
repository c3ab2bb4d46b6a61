"""Labels in JSON, each keeping its type."""

import datetime as dt
import math
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from pgmbayes.data.schema import Label
from pgmbayes.errors import DataError


def encode_label(label: Label) -> Any:
    """JSON's own value where it has one, and otherwise ``{type: value}``."""
    if isinstance(label, np.generic):
        label = label.item()
    finite = type(label) is float and math.isfinite(label)
    if label is None or type(label) in (str, int, bool) or finite:
        return label
    for tag, (kind, encode, _) in _TYPES.items():
        if isinstance(label, kind):
            return {tag: encode(label)}
    raise DataError(
        f"The label {label!r} is of the type {type(label).__name__}, which cannot be saved. "
        "Turn that column's name or values into text or numbers, and learn again."
    )


def decode_label(value: Any) -> Label:
    if not isinstance(value, dict):
        return value
    ((tag, content),) = value.items()
    return _TYPES[tag][2](content)


def _encode_timestamp(moment: pd.Timestamp) -> list[str | None]:
    zone = getattr(moment.tzinfo, "key", None) or getattr(moment.tzinfo, "zone", None)
    return [moment.isoformat(), zone]


def _decode_timestamp(parts: list[str]) -> pd.Timestamp:
    moment, zone = pd.Timestamp(parts[0]), parts[1]
    return moment.tz_convert(zone) if zone else moment


# A subclass stands before the class that it extends.
_TYPES: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Label]]] = {
    "tuple": (tuple, lambda x: list(map(encode_label, x)), lambda x: tuple(map(decode_label, x))),
    "float": (float, repr, float),
    "decimal": (Decimal, str, Decimal),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "timestamp": (pd.Timestamp, _encode_timestamp, _decode_timestamp),
    "datetime": (dt.datetime, dt.datetime.isoformat, dt.datetime.fromisoformat),
    "date": (dt.date, dt.date.isoformat, dt.date.fromisoformat),
    "time": (dt.time, dt.time.isoformat, dt.time.fromisoformat),
    "duration": (pd.Timedelta, lambda x: x.value, pd.Timedelta),
    "timedelta": (
        dt.timedelta,
        lambda x: [x.days, x.seconds, x.microseconds],
        lambda x: dt.timedelta(*x),
    ),
    "period": (
        pd.Period,
        lambda x: [x.ordinal, x.freqstr],
        lambda x: pd.Period(ordinal=x[0], freq=x[1]),
    ),
    "interval": (
        pd.Interval,
        lambda x: [encode_label(x.left), encode_label(x.right), x.closed],
        lambda x: pd.Interval(*map(decode_label, x)),
    ),
}
