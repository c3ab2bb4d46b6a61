"""A table in memory, in files or on a cluster, as one thing: a sum over its chunks."""

import operator
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from pgmbayes.data.cells import blank_marks, frequencies, marks_for, plain
from pgmbayes.data.censoring import with_censoring
from pgmbayes.data.clocks import with_clocks
from pgmbayes.data.coding import code_training, encode
from pgmbayes.data.design import Design, design_of
from pgmbayes.data.frames import (
    MOST_ROWS,
    Reservoir,
    as_frame,
    is_dask,
    is_path,
    reduce_partitions,
    some_of,
)
from pgmbayes.data.reading.options import (
    COUNTS,
    KEYWORDS,
    SAMPLING_WEIGHTS,
    WEIGHTS,
    Options,
    warning_once,
)
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Label, Schema, Skip
from pgmbayes.data.sequences import FEWEST_SEQUENCES, Slices, of_one_slice, windows, with_timeline
from pgmbayes.data.skips import find_skips
from pgmbayes.data.statistics.clustered import with_correlations
from pgmbayes.data.typing.durations import doubt_durations
from pgmbayes.data.typing.grouping import find_clusters
from pgmbayes.data.typing.options import DESIGN, ColumnOptions, Role, names_in
from pgmbayes.data.typing.series import find_stretches
from pgmbayes.data.typing.survey import Survey, survey
from pgmbayes.data.typing.variables import infer_schema
from pgmbayes.data.weights import WeightSums, doubt_frequencies, scaled, to_effective_size
from pgmbayes.errors import Advice, DataError, listing, require_choice
from pgmbayes.errors import plain as plain_scalar
from pgmbayes.progress import progress

T = TypeVar("T")

SKIP_SAMPLE = 20_000

STREAM_FROM_BYTES = 100_000_000
"""Files that hold more than this are read in chunks."""


@dataclass(frozen=True, eq=False)
class InMemory:
    frame: pd.DataFrame
    text: tuple[Label, ...] = ()

    @property
    def columns(self) -> list[Label]:
        return list(self.frame.columns)

    @property
    def attrs(self) -> Mapping[Any, Any]:
        return self.frame.attrs

    def total(self, function: Callable[[pd.DataFrame], T], task: str) -> T:
        return function(self.frame)


@dataclass(frozen=True, eq=False)
class Streamed:
    """``chunks()`` starts a pass, which yields each chunk with the share of the table read."""

    chunks: Callable[[], Iterator[tuple[pd.DataFrame, float]]]
    text: tuple[Label, ...] = ()
    categorical: tuple[Label, ...] = ()
    warned: set[str] = field(default_factory=set)

    @cached_property
    def _start(self) -> pd.DataFrame:
        return next((as_frame(frame).iloc[:0].copy() for frame, _ in self._pass()), pd.DataFrame())

    @property
    def columns(self) -> list[Label]:
        return list(self._start.columns)

    @property
    def attrs(self) -> Mapping[Any, Any]:
        return self._start.attrs

    def total(self, function: Callable[[pd.DataFrame], T], task: str) -> T:
        return reduce(operator.add, map(function, self._with_progress(task)))

    def _pass(self) -> Iterator[tuple[pd.DataFrame, float]]:
        return warning_once(self.chunks(), self.warned)

    def _with_progress(self, task: str) -> Iterator[pd.DataFrame]:
        with progress(task, 1.0) as advance:
            before = 0.0
            for frame, done in self._pass():
                yield frame
                advance(done - before)
                before = done


@dataclass(frozen=True, eq=False)
class Distributed:
    frame: Any
    empty: Any
    text: tuple[Label, ...] = ()
    attrs: Mapping[Any, Any] = field(default_factory=dict)

    @property
    def columns(self) -> list[Label]:
        return list(self.frame.columns)

    def total(self, function: Callable[[pd.DataFrame], T], task: str) -> T:
        empty = self.empty
        return reduce_partitions(
            self.frame, lambda part: function(_blanked(part, empty)), operator.add
        )


Source = InMemory | Streamed | Distributed


def open_source(
    data: Any, empty: Any = (), stream: bool | None = None, reading: Mapping[str, Any] | None = None
) -> Source:
    """A source for the caller's data. ``reading`` holds further options of ``read_table``."""
    reading = reading or {}
    if not is_path(data) and (stream or reading):
        raise DataError("stream and reading are for files. Pass a path, or leave them out.")
    if is_dask(data):
        return Distributed(data, empty)
    if not is_path(data):
        return InMemory(_blanked(as_frame(data), empty))
    from pgmbayes.data.reading import files

    for option in reading:
        require_choice("reading option", option, KEYWORDS)
    text = names_in(reading.get("text"))
    if stream is None:
        stream = Path(data).is_dir() or files.table_bytes(data) > STREAM_FROM_BYTES
    if stream:
        chunks = partial(files.read_chunks, data, empty=empty, **reading)
        options = Options(empty, **{**reading, "text": ()})
        return Streamed(chunks, text, tuple(files.categorical_columns(data, options)))
    return InMemory(files.read_table(data, empty=empty, **reading), text)


def declared_weights(source: Source, others: Container[Label]) -> tuple[Label | None, bool]:
    """Return the column that the table's file declares to be weights, and if they are a survey's.

    A column among ``others`` has another use, and is not taken.
    """
    keys = (COUNTS, WEIGHTS, SAMPLING_WEIGHTS)
    name = next((source.attrs[key] for key in keys if key in source.attrs), None)
    if name is None or name in others or name not in source.columns:
        return None, False
    return name, SAMPLING_WEIGHTS in source.attrs


def _blanked(frame: pd.DataFrame, empty: Any) -> pd.DataFrame:
    return frame if isinstance(empty, tuple) and not empty else blank_marks(frame, empty)


@dataclass(frozen=True, eq=False)
class Dataset:
    """A source with the schema that its rows are coded by.

    If ``sampling`` is set, ``weights`` are a survey's. The coded rows then carry them rescaled, so
    that those with a class sum to Kish's effective sample size.
    """

    source: Source
    schema: Schema
    target: Label | None
    weights: Label | None
    sampling: bool = False
    survey: Survey | None = None
    """What an earlier pass has found, if one decided the schema."""
    reservoir: pd.DataFrame | None = None
    """The random rows that that pass has kept of a table that is not in memory."""
    design: Design | None = None
    clusters: Array | None = None
    """The cluster of each row whose weight is above 0."""
    continued: bool = False
    """Whether the rows follow those that a dynamic model has learned from."""

    @classmethod
    def surveyed(cls, source: Source, options: ColumnOptions, empty: Any) -> "Dataset":
        """Read a source once, to decide its schema. ``empty`` is what it was opened with."""
        categorical = source.categorical if isinstance(source, Streamed) else None
        options = replace(options, text=source.text, categorical=categorical)
        stated = options.weights is not None or WEIGHTS not in source.attrs
        if options.weights is None:
            options = _with_declared_weights(options, source)
        columns = [plain_scalar(name) for name in source.columns]
        names, detected = options.used(columns), options.clusters is None
        if detected and isinstance(source, InMemory):
            options = options.with_clusters(find_clusters(source.frame, options.unnamed(columns)))
            names = options.used(columns)
        design, clusters = _design_in(source, options, detected)
        slices = None
        if options.time is not None:
            table = counted(frame_for_design(source), options.weights)
            slices, options = with_clocks(table, names, options)
        look, kept = partial(survey, names=names, options=options), None
        if isinstance(source, InMemory):
            found = look(source.frame)
        else:
            sampled = source.total(partial(Reservoir.of, function=look), "Finding states")
            found, kept = sampled.total, sampled.frame
            if detected and found.weights.rows:
                share = min(len(kept) / found.weights.rows, 1)
                _require_no_clusters(find_clusters(kept, options.unnamed(columns), share))
        schema = infer_schema(found, names, options)
        if options.weights is not None and not options.sampling:
            doubt_frequencies(options.weights, found.weights, schema, stated)
        marks = {name: tuple(map(plain, own)) for name in schema if (own := marks_for(empty, name))}
        roles = [name for name in options.having(*DESIGN) if name not in schema]
        named = tuple(
            (name, f"it names {options.roles[name].phrase}; discrete keeps it as a variable")
            for name in roles
        )
        schema = replace(schema, marks=marks, left_out=schema.left_out + named)
        frame: Any = source.frame if isinstance(source, InMemory) else kept
        if options.censored:
            weights = options.weights
            counts = np.ones(len(frame)) if weights is None else frequencies(frame, weights)
            schema = with_censoring(schema, options.censored, frame, counts)
        elif not options.censoring_stated:
            doubt_durations(frame, schema, options.roles)
        if any(column.rows < found.rows for column in found.columns.values()):
            schema = replace(schema, skips=_skips_in(frame, schema, options))
        if slices is not None:
            schema = with_timeline(schema, counted(frame, options.weights), slices)
        elif detected and design is None and isinstance(source, InMemory):
            design, clusters = find_stretches(counted(frame, options.weights), schema)
        weights = options.weights, options.sampling
        return cls(source, schema, options.target, *weights, found, kept, design, clusters)

    @cached_property
    def weight_scale(self) -> float | None:
        """The factor by which a survey's weights are multiplied, and None for frequencies."""
        if not self.sampling:
            return None
        if self.survey is not None:
            return self.survey.weights.kish_scale
        return replace(self, sampling=False).total(_weight_sums).kish_scale

    @cached_property
    def slices(self) -> Slices | None:
        """The order of the rows in time, if they have one."""
        if (timeline := self.schema.timeline) is None:
            return None
        return Slices.of(counted(frame_for_design(self.source), self.weights), timeline)

    @cached_property
    def rows(self) -> Rows | None:
        """All the rows in codes, if the source is in memory. Those of sequences are windows."""
        if not isinstance(self.source, InMemory):
            return None
        rows = code_training(self.source.frame, of_one_slice(self.schema), self.weights)
        rows = replace(rows, design=self.design, clusters=self.clusters)
        rows = (
            rows if self.slices is None else windows(rows, self.slices, self.schema, self.continued)
        )
        return with_correlations(to_effective_size(rows, self.target) if self.sampling else rows)

    def sample(self, most: int = MOST_ROWS) -> Rows:
        """Return a random sample of the rows, in codes. A small table is taken whole."""
        if self.slices is not None and self.rows is not None:
            return self.rows.take(some_of(len(self.rows), most))
        frame = self.source.frame if isinstance(self.source, InMemory) else self.reservoir
        if frame is None:
            frame = self.source.total(Reservoir.of, "Sampling").frame
        frame = frame.iloc[some_of(len(frame), most)]
        rows = code_training(frame, self.schema, self.weights)
        return scaled(rows, self.weight_scale)

    def total(self, function: Callable[[Rows], T]) -> T:
        """Return the sum, over the chunks, of a function of their rows that have a class."""
        schema, target, weights = self.schema, self.target, self.weights
        if self.rows is not None:
            return function(self.rows.with_class(target))
        scale = self.weight_scale

        def of_chunk(frame: pd.DataFrame) -> T:
            rows = code_training(frame, schema, weights).with_class(target)
            return function(scaled(rows, scale))

        return self.source.total(of_chunk, "Counting")


def frame_for_design(source: Source) -> pd.DataFrame:
    """Return a table whose clusters or strata are to be found, and refuse one in chunks."""
    if not isinstance(source, InMemory):
        raise DataError(
            "Clusters, strata and times need the rows in memory.",
            Advice("Pass {stream}, or a pandas DataFrame.", stream=False),
        )
    return source.frame


def counted(frame: pd.DataFrame, weights: Label | None) -> pd.DataFrame:
    """Return the rows whose weight is above 0."""
    return frame if weights is None else frame[frequencies(frame, weights) > 0]


def _require_no_clusters(found: tuple[Label, ...]) -> None:
    """Refuse a table that is not in memory if some of its columns seem to name groups."""
    if found:
        raise DataError(
            f"The rows seem to come in the groups of {listing(found)}, and clusters need the rows "
            "in memory.",
            Advice("Pass {stream}, or a pandas DataFrame.", stream=False),
            Advice("Or take the rows as independent with {clusters}.", clusters=False),
        )


def _design_in(
    source: Source, options: ColumnOptions, detected: bool
) -> tuple[Design | None, Array | None]:
    """Return the design that the options state, and the cluster of each row that counts."""
    if not options.having(*DESIGN):
        return None, None
    if not len(frame := counted(frame_for_design(source), options.weights)):
        return None, None
    clusters = options.clusters or ()
    if options.time is not None and (
        not clusters or frame[clusters[0]].nunique() < FEWEST_SEQUENCES
    ):
        if options.strata is not None:
            raise DataError(
                f"Strata need at least {FEWEST_SEQUENCES} sequences.",
                Advice("Leave out {strata}.", strata=...),
            )
        return None, None  # Stretches of time take the place of clusters.
    return design_of(frame, clusters, options.strata, detected and bool(clusters))


def _skips_in(frame: pd.DataFrame, schema: Schema, options: ColumnOptions) -> tuple[Skip, ...]:
    """Find the skip patterns. A large table is searched in full only if a sample of it has one."""
    weights, step = None if options.sampling else options.weights, -(-len(frame) // SKIP_SAMPLE)
    found = find_skips(encode(frame.iloc[::step], schema, weights)[0])
    return find_skips(encode(frame, schema, weights)[0]) if found and step > 1 else found


def _weight_sums(rows: Rows) -> WeightSums:
    return WeightSums.of(rows.frequencies)


def _with_declared_weights(options: ColumnOptions, source: Source) -> ColumnOptions:
    """Take the file's own weights, unless the caller has another use for that column."""
    typed = [
        name for name in source.columns if options.is_discrete(name) or options.is_number(name)
    ]
    named = {options.target, *options.roles, *(options.only or ()), *typed}
    weights, sampling = declared_weights(source, named)
    role = Role.SAMPLING_WEIGHT if sampling else Role.FREQUENCY_WEIGHT
    return options if weights is None else replace(options, roles={**options.roles, weights: role})
