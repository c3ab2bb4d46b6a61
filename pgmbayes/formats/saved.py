"""Models and posteriors in one versioned file, without pickle.

The keys of the documents are the file format, which docs/saved-models.md states. They stay as they
are when a class or a field is renamed.
"""

import os
import zipfile
import zlib
from dataclasses import fields, replace
from typing import Any, TypeAlias

import numpy as np

from pgmbayes.data.design import Design
from pgmbayes.data.parent_set import ParentSet, parent_sets_of
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Continuous, Discrete, Schema
from pgmbayes.data.statistics.pairs import Attributes, Pairs
from pgmbayes.data.statistics.sufficient import Moments, is_transformed
from pgmbayes.disclosure.cells import Handover, RawKnots
from pgmbayes.errors import Advice, DataError, PgmBayesError, TooLarge, kind_of, listing, warn
from pgmbayes.families.prior import Prior
from pgmbayes.formats.archive import (
    CannotOpen,
    Document,
    decode,
    decode_fields,
    encode,
    encode_fields,
    read_archive,
    write_archive,
)
from pgmbayes.model import Model
from pgmbayes.model.inheriting import no_rows
from pgmbayes.model.quick import with_estimated_misfit
from pgmbayes.model.unused_cells import marked, warn_if_lost
from pgmbayes.posterior.average import Average
from pgmbayes.posterior.nodewise import NodewisePosterior
from pgmbayes.posterior.posterior import Posterior
from pgmbayes.posterior.record import Record
from pgmbayes.posterior.sampled import SampledPosterior
from pgmbayes.posterior.unrolled import UnrolledPosterior
from pgmbayes.structure.search import Search

Saved: TypeAlias = Model | Posterior

_POSTERIORS: dict[str, Any] = {
    "nodewise": NodewisePosterior,
    "sampled": SampledPosterior,
    "dag-average": Average,
}
"""The class of each ``kind`` of posterior."""

_PRIOR = ("alpha", "equivalent_sample_size", "pooling", "continuous", "nodes")

_DAMAGE = (
    *(OSError, EOFError, zipfile.BadZipFile, zlib.error, RuntimeError, MemoryError),
    *(AssertionError, AttributeError, LookupError, TypeError, ValueError),
)
"""What a broken zip raises, and what a document with the wrong contents does."""

_MOMENTS = ("count", "mean", "scatter")


def save(
    result: Saved, path: str | os.PathLike[str], *, rows: bool = False, small_cells: bool = False
) -> None:
    """Write a model or a posterior. With ``rows``, the data's rows go into the file too."""
    write_archive(_document(result, rows, small_cells), path)


def _document(result: Saved, rows: bool, small_cells: bool) -> Document:
    from pgmbayes.disclosure.files import for_file, groups_for_file  # Loading does not need it.

    if isinstance(result, UnrolledPosterior):
        return _document(result.window, rows, small_cells) | {"slices": int(result.slices)}
    if rows and result.record.rows is None:
        raise DataError(
            "This model keeps no rows to save: it was streamed, or loaded from a file without "
            "them.",
            Advice("Leave out {rows}.", rows=True),
        )
    if not rows and isinstance(result, Model):
        warn_if_lost(result.record)
    by_group = groups_for_file(result, rows or small_cells)
    inner = {"by_group": _document(by_group, rows, small_cells)} if by_group else {}
    result = with_estimated_misfit(result)
    if not rows:
        result = for_file(replace(result, record=marked(result.record)), small_cells)  # type: ignore[type-var]
    return _encode_result(result) | _encode_record(result.record) | inner


def load(path: str | os.PathLike[str]) -> Any:
    """Read a file that ``save`` wrote. Nothing in it is run as code.

    Parameters
    ----------
    path : path
        The file.

    Returns
    -------
    Model or Posterior
        Whichever was saved.

    Examples
    --------
    >>> pb.learn(pb.load_example("penguins"), "species").save("penguins.pgmb")
    >>> pb.load("penguins.pgmb").target
    'species'
    """
    try:
        document = read_archive(path)
        result = _decode_result(document, _decode_record(document))
        if "by_group" in document:
            inner = document["by_group"] | {"version": document["version"]}
            vars(result)["by_group"] = _decode_result(inner, _decode_record(inner))
    except (CannotOpen, TooLarge):
        raise
    except FileNotFoundError:
        raise DataError(f"There is no file {path}. Check the name and the folder.") from None
    except (PermissionError, IsADirectoryError) as error:
        raise DataError(f"{path} cannot be read: {error.strerror}. Name a .pgmb file.") from error
    except _DAMAGE as error:
        raise DataError(
            f"{path} is damaged, or is not a saved pgmbayes model ({error}). "
            "Restore it from a copy, or fit the model again."
        ) from error
    if nodes := Handover.of(vars(result).get("by_group", result).record).withheld:
        warn(
            f"To protect individuals, {path} was saved without the statistics of {listing(nodes)} "
            "that came from one or two rows or people. Answers about them come from the prior."
        )
    if isinstance(result, Posterior) and "slices" in document:
        return result.unroll(document["slices"])
    return result


def _encode_result(result: Saved) -> Document:
    if isinstance(result, Model):
        return {"kind": "model"}
    for kind, cls in _POSTERIORS.items():
        if type(result) is cls:
            names = [f.name for f in fields(_POSTERIORS[kind]) if f.init and f.name != "record"]
            return {"kind": kind, "fields": {name: encode(getattr(result, name)) for name in names}}
    raise PgmBayesError(f"A {kind_of(result)} cannot be saved. Save the model that it came from.")


def _decode_result(document: Document, record: Record) -> Saved:
    kind = "nodewise" if document["kind"] == "closed-form" else document["kind"]
    if kind == "model":
        return Model(record)
    if kind == "average":
        return Average.of_forests(record, document["forests"], document["draws"], document["seed"])
    if kind not in _POSTERIORS:
        raise ValueError(f"it holds the unknown kind {kind!r}")
    if "fields" in document:
        own = {name: decode(value) for name, value in document["fields"].items()}
    else:
        own = _earlier_fields(document, record)
    result = _POSTERIORS[kind](record, **own)
    if kind == "sampled":
        for name in record.schema:
            for parameter in record.parameters(name, hyper=False):
                _require_shape(
                    own["values"][name][parameter.key], (*result._shape, *parameter.shape)
                )
    return result


def _earlier_fields(document: Document, record: Record) -> Document:
    """Return a posterior's fields from the top level, where versions 1 and 2 may have them."""
    if document["kind"] != "sampled":
        return {key: document[key] for key in ("draws", "seed") if key in document}
    values = dict(zip(record.schema, document["values"], strict=True))
    return {"values": values, "stats": document["sample_stats"], "settings": document["settings"]}


def _encode_record(record: Record) -> Document:
    return {
        "target": encode(record.target),
        "size": float(record.size),
        "weights": encode(record.weights),
        "nodes": [_encode_node(record, parent_set) for parent_set in record.parent_sets.values()],
        "left_out": encode(record.schema.left_out),
        "marks": encode(tuple(record.schema.marks.items())),
        "skips": encode(record.schema.skips),
        "timeline": encode(record.schema.timeline),
        "prior": {name: encode(getattr(record.prior, name)) for name in _PRIOR},
        "search": record.search and encode_fields(record.search),
        "pairs": record.pairs and encode_pairs(record.pairs),
        "rows": None if record.rows is None else _encode_rows(record.rows),
        "sampling_weights": record.sampling,
        "attachments": encode(record.attachments),
        "design": encode(record.design),
    }


def _decode_record(document: Document) -> Record:
    variables = tuple(
        decode_fields(Discrete if "states" in node else Continuous, node)
        for node in document["nodes"]
    )
    marks, skips = dict(decode(document["marks"])), decode(document.get("skips", []))
    schema = Schema(
        variables, decode(document["left_out"]), marks, skips, decode(document.get("timeline"))
    )
    prior = {name: decode(value) for name, value in document["prior"].items()}
    prior["nodes"] = dict(prior["nodes"])
    nodes = dict(zip(schema, document["nodes"], strict=True))
    parents = {name: decode(node["parents"]) for name, node in nodes.items()}
    target = decode(document["target"])
    design = decode(document.get("design"))
    record = Record(
        schema=schema,
        parent_sets=parent_sets_of(schema, parents),
        target=target,
        families={name: decode(node["prior"]) for name, node in nodes.items()},
        statistics={name: decode(node["statistics"]) for name, node in nodes.items()},
        baselines={name: decode(node["baseline"]) for name, node in nodes.items()},
        size=float(document["size"]),
        prior=Prior(**prior),
        weights=decode(document["weights"]),
        search=document["search"] and decode_fields(Search, document["search"]),
        pairs=document["pairs"] and decode_pairs(document["pairs"], Attributes(schema, target)),
        rows=document["rows"] and _decode_rows(document["rows"], schema, design),
        design=design,
        sampling=document.get("sampling_weights", False),
        attachments=decode(document.get("attachments", [])),
    )
    if document["version"] < 3:
        record = replace(record, attachments=(*record.attachments, RawKnots()))
    if record.rows is None and record.elicited and not record.size:
        record = replace(record, rows=no_rows(schema))
    for name, parent_set in record.parent_sets.items():
        shaped = [a for key, a in nodes[name]["statistics"].items() if key in ("table", "mean")]
        for array in shaped:
            _require_shape(array, parent_set.shape)
    return record


def _require_shape(array: np.ndarray, shape: tuple[int, ...]) -> None:
    if array.shape != shape:
        raise ValueError(f"an array has the shape {array.shape} where {shape} is needed")


def _encode_node(record: Record, parent_set: ParentSet) -> Document:
    node = parent_set.node
    return {
        **encode_fields(node),
        "parents": [encode(parent.name) for parent in parent_set.parents],
        "prior": encode(record.families[node.name]),
        "statistics": encode(record.statistics[node.name]),
        "baseline": encode(record.baselines[node.name]),
    }


def _encode_rows(rows: Rows) -> Document:
    columns = [rows.columns[name] for name in rows.schema]
    weights = {"weights": rows.weights, "sampling": rows.sampling, "slices": rows.slices}
    return {
        "columns": columns,
        **weights,
        "numbers": encode(rows.numbers),
        "clusters": rows.clusters,
        "censored": encode(rows.censored),
    }


def _decode_rows(document: Document, schema: Schema, design: Design | None) -> Rows:
    columns = dict(zip(schema, document["columns"], strict=True))
    numbers, sampling = decode(document.get("numbers")) or {}, document.get("sampling")
    clusters = document.get("clusters")
    design = None if clusters is None else design
    weights, censored = document["weights"], decode(document.get("censored")) or {}
    marks = design, clusters, censored, document.get("slices")
    return Rows(schema, columns, weights, (), numbers, sampling, *marks)


def encode_pairs(pairs: Pairs) -> Document:
    """Return the document of some pair statistics. Lists follow the order of the attributes."""
    document: Document = {"classes": pairs.classes, "counts": pairs.counts}
    for key, moments in (("mixed", pairs.mixed), ("continuous", pairs.continuous)):
        document[key] = {part: getattr(moments, part) for part in _MOMENTS}
    document["wide"] = list(pairs.wide.values())
    document["log_jacobians"] = list(pairs.log_jacobians.values())
    return document


def decode_pairs(document: Document, attributes: Attributes) -> Pairs:
    """Return the pair statistics of a document, or raise ValueError if they do not fit."""
    counts, wide = document["counts"], document.get("wide", [])
    if attributes.wide and not wide:
        counts, wide = _split(_square(counts, attributes), attributes)
    for table, axes in zip(wide, attributes.wide_tables.values(), strict=True):
        _require_shape(table, tuple(map(len, axes)))
    mixed, continuous = (
        Moments(*(document[key][part] for part in _MOMENTS)) for key in ("mixed", "continuous")
    )
    transformed = [variable.name for variable in attributes.all if is_transformed(variable)]
    return Pairs(
        attributes,
        document["classes"],
        _square(counts, attributes.narrow),
        mixed,
        continuous,
        dict(zip(attributes.wide_tables, wide, strict=True)),
        dict(zip(transformed, document.get("log_jacobians", []), strict=True)),
    )


def _split(counts: Any, attributes: Attributes) -> tuple[Any, list[Any]]:
    """Take the wide attributes' tables out of a square array over all states, as version 1 has."""
    places, wide = attributes.places, []
    for names in attributes.wide_tables:
        table = counts[:, places[names[0]], places[names[-1]]]
        wide.append(table.astype(float) if names[1:] else table.sum(axis=1, dtype=float))
    narrow = np.ones(counts.shape[-1], bool)
    for variable in attributes.wide:
        narrow[places[variable.name]] = False
    return counts[:, narrow][:, :, narrow], wide


def _square(counts: Any, attributes: Attributes) -> Any:
    states = int(attributes.starts[-1])
    _require_shape(counts, (len(attributes.classes), states, states))
    return counts
