"""The container of a saved model: a zip of ``model.json`` and ``.npy`` files.

``encode`` turns labels, collections and dataclasses into JSON's values, so that each keeps its
type. docs/saved-models.md states the layout.
"""

import datetime as dt
import io
import json
import math
import os
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from decimal import Decimal
from importlib import import_module
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from pgmbayes.atomic import replacing
from pgmbayes.budget import total_memory
from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.schema import Continuous, Discrete, Label
from pgmbayes.data.statistics.sufficient import Counts, Moments
from pgmbayes.errors import Advice, DataError, TooLarge
from pgmbayes.families.registry import FAMILIES, family_class
from pgmbayes.families.terms import Terms
from pgmbayes.stored import Stored

FORMAT = "pgmbayes"
VERSION = 3

Document: TypeAlias = dict[str, Any]

_INDEX = "model.json"
_DEFLATE_BELOW = 2**16

_PLAIN: dict[str, type] = {"discrete": Discrete, "continuous": Continuous, "parent-set": ParentSet}
_KINDS = {cls: kind for kind, cls in _PLAIN.items()}

_COLLECTIONS: dict[str, Any] = {"tuple": tuple, "list": list, "set": frozenset}


class CannotOpen(DataError):
    """A file that is sound, but needs a later version or a class of its user's."""


def write_archive(document: Document, path: str | os.PathLike[str]) -> None:
    """Write a document. Each array becomes a member, and ``{"array": name}`` in the JSON."""
    arrays: dict[str, np.ndarray] = {}
    names: dict[object, str] = {}

    def reference(value: np.ndarray | np.generic) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        # Small arrays that are equal share a member, as the terms of one parent in many nodes do.
        is_small = value.nbytes < _DEFLATE_BELOW
        key = (value.dtype, value.shape, value.strides, value.tobytes()) if is_small else object()
        arrays[name := names.setdefault(key, f"arrays/{len(arrays)}.npy")] = value
        return {"array": name}

    head = {"format": FORMAT, "version": VERSION}
    text = json.dumps(head | document, default=reference, allow_nan=False, indent=1)
    with replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_INDEX), text, zipfile.ZIP_DEFLATED)
        for name, array in arrays.items():
            member = zipfile.ZipInfo(name)
            # Large arrays of floats are draws, which take long to compress and hardly shrink.
            if array.dtype.kind != "f" or array.nbytes < _DEFLATE_BELOW:
                member.compress_type = zipfile.ZIP_DEFLATED
            with archive.open(member, "w", force_zip64=array.nbytes > 2**30) as file:
                np.lib.format.write_array(file, array, allow_pickle=False)


def read_archive(path: str | os.PathLike[str]) -> Document:
    """Return the document with its arrays in place. Every member's checksum is tested."""
    with zipfile.ZipFile(Path(path).expanduser()) as archive:
        size = sum(member.file_size for member in archive.infolist())
        if size > total_memory() // 2:
            raise TooLarge(
                f"{path} unpacks to {size / 2**30:,.1f} GiB, more than half of this machine's "
                "memory. Open it on a larger one."
            )
        text = archive.read(_INDEX)
        _require_known(json.loads(text), path)

        def resolved(value: Document) -> Any:
            if value.keys() != {"array"}:
                return value
            member = io.BytesIO(archive.read(value["array"]))
            return np.lib.format.read_array(member, allow_pickle=False)

        return json.loads(text, object_hook=resolved)


def _require_known(document: Document, path: str | os.PathLike[str]) -> None:
    if document["format"] != FORMAT:
        raise ValueError(f"its format is {document['format']!r}")
    if document["version"] > VERSION:
        raise CannotOpen(
            f"{path} has format version {document['version']}, from a newer pgmbayes. "
            f"This one reads up to version {VERSION}: upgrade it."
        )


def encode(value: Any) -> Any:
    """Return JSON's values, with arrays left in place."""
    if isinstance(value, np.ndarray):
        return value
    if isinstance(value, Advice):
        return str(value)
    if type(value) in _KINDS or (isinstance(value, Stored) and is_dataclass(value)):
        own = {f.name: getattr(value, f.name) for f in fields(value) if f.init}
        if isinstance(value, Counts | Moments):
            own = {k: x for k, x in own.items() if x is not None}
            own = {k: x if k == "log_jacobian" else np.asarray(x) for k, x in own.items()}
        kind = _KINDS.get(type(value)) or value.kind
        return {"kind": kind} | {name: encode(content) for name, content in own.items()}
    if isinstance(value, Stored):
        raise DataError(f"{type(value).__name__} cannot be saved. Make it a frozen dataclass.")
    if isinstance(value, Mapping):
        return {"mapping": [[encode(key), encode(content)] for key, content in value.items()]}
    if isinstance(value, tuple):
        return list(map(encode, value))
    for tag, collection in _COLLECTIONS.items():
        if isinstance(value, collection):
            return {tag: list(map(encode, value))}
    return encode_label(value)


def decode(value: Any) -> Any:
    """Return the value that ``encode`` was given."""
    if isinstance(value, list):
        return tuple(map(decode, value))
    if not isinstance(value, dict):
        return value
    if value.get("kind") == "terms":  # Version 2 listed a regression's interactions as terms.
        groups = value["groups"]["tuple"] if "tuple" in value["groups"] else value["groups"]
        pairs = [(own["first"], own["second"]) for own in groups if "first" in own]
        terms = Terms(tuple(decode(own) for own in groups if "first" not in own))
        return terms.with_interactions((decode(a).parent, decode(b).parent) for a, b in pairs)
    if "kind" in value:
        return decode_fields(_class_of(value["kind"]), value)
    ((tag, content),) = value.items()
    if tag == "mapping":
        return {decode(key): decode(own) for key, own in content}
    return _COLLECTIONS[tag](map(decode, content)) if tag in _COLLECTIONS else decode_label(value)


def encode_fields(value: Any) -> Document:
    """Return the fields of a dataclass."""
    return {f.name: encode(getattr(value, f.name)) for f in fields(value) if f.init}


def decode_fields(cls: Any, document: Document) -> Any:
    """Build a dataclass. A field that the file lacks keeps its default."""
    return cls(**{f.name: decode(document[f.name]) for f in fields(cls) if f.name in document})


def _class_of(kind: str) -> type:
    """Find a class among those defined. Only modules of this package are imported to find it."""
    known: Mapping[str, type] = _PLAIN if kind in _PLAIN else Stored.by_kind
    if kind.startswith("class ") and kind not in known:
        raise CannotOpen(
            f"This file needs the {kind}, which is not part of pgmbayes. Define that class, or "
            "import its module, before you load the file."
        )
    for name in FAMILIES:
        if kind not in known:
            family_class(name)
    if kind not in known:
        import_module("pgmbayes.families.adaptive.rounding")  # No family imports its rounded draws.
    return known[kind]


def encode_label(label: Label) -> Any:
    """Return JSON's own value where it has one, and otherwise ``{type: value}``."""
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
