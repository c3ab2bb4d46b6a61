"""A table in memory, in files or on a cluster, as one thing: a sum over its chunks."""

from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import accumulate, repeat
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from pgmbayes.data.cells import blank_marks, frequencies, marks_for, plain
from pgmbayes.data.censoring import telling_rows, with_censoring
from pgmbayes.data.clocks import with_clocks
from pgmbayes.data.coding import code_training, encode
from pgmbayes.data.design import Design, design_of
from pgmbayes.data.frames import (
    MOST_ROWS,
    Reservoir,
    added,
    as_frame,
    is_dask,
    is_path,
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
from pgmbayes.data.skips import find_skips, still_holding
from pgmbayes.data.statistics.clustered import with_correlations
from pgmbayes.data.subsample import Subsample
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

SKIP_SAMPLE, FIRST_ROWS = 20_000, 10_000

STREAM_FROM_BYTES = 100_000_000
"""Files that hold more than this are read in chunks."""

IN_MEMORY = Advice("Pass {stream}, or a pandas DataFrame.", stream=False)
INDEPENDENT = Advice("Or take the rows as independent with {clusters}.", clusters=False)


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

    def held(self, most: int) -> "Source":
        return self


@dataclass(frozen=True, eq=False)
class Streamed:
    """``chunks()`` starts a pass, which yields each chunk with the share of the table read.

    The chunks' index numbers the rows of the table.
    """

    chunks: Callable[[], Iterator[tuple[pd.DataFrame, float]]]
    text: tuple[Label, ...] = ()
    categorical: tuple[Label, ...] = ()
    whole: Callable[[], pd.DataFrame] | None = None
    warned: set[str] = field(default_factory=set)

    @cached_property
    def head(self) -> pd.DataFrame:
        """The first rows."""
        first = (as_frame(frame).iloc[:FIRST_ROWS].copy() for frame, _ in self._pass())
        return next(first, pd.DataFrame())

    @property
    def columns(self) -> list[Label]:
        return list(self.head.columns)

    @property
    def attrs(self) -> Mapping[Any, Any]:
        return self.head.attrs

    def held(self, most: int) -> "Source":
        """Return the table in memory if it has at most this many rows, or else as it is."""
        lengths = accumulate(len(frame) for frame, _ in self._pass())
        if (whole := self.whole) is None or any(rows > most for rows in lengths):
            return self
        return InMemory(next(warning_once((whole() for _ in [0]), self.warned)), self.text)

    def total(self, function: Callable[[pd.DataFrame], T], task: str) -> T:
        found, before = None, 0.0
        with progress(task, 1.0) as advance:
            for frame, done in self._pass():
                found = added(found, function(frame))
                advance(done - before)
                before = done
        return found  # type: ignore[return-value]

    def _pass(self) -> Iterator[tuple[pd.DataFrame, float]]:
        return warning_once(self.chunks(), self.warned)


@dataclass(frozen=True, eq=False)
class Distributed:
    """A Dask DataFrame. Once ``starts`` is known, its partitions' index numbers the rows."""

    frame: Any
    empty: Any
    text: tuple[Label, ...] = ()
    attrs: Mapping[Any, Any] = field(default_factory=dict)
    starts: tuple[int, ...] = ()

    @property
    def columns(self) -> list[Label]:
        return list(self.frame.columns)

    @property
    def head(self) -> pd.DataFrame:
        """The first rows."""
        first = self.frame.partitions[0].map_partitions(pd.DataFrame.head, FIRST_ROWS)
        return _blanked(first.compute(), self.empty)

    def held(self, most: int) -> "Source":
        """Return the table in memory if it has at most this many rows, or else numbered."""
        starts = tuple(accumulate(self.total(lambda part: [len(part)], "Counting"), initial=0))
        if starts[-1] > most:
            return replace(self, starts=starts)
        return InMemory(_blanked(as_frame(self.frame.compute()), self.empty))

    def total(self, function: Callable[[pd.DataFrame], T], task: str) -> T:
        """Add up in a tree, so that only results travel. A lost task is simply run again."""
        from dask import delayed

        # A function may hold a large model, so it is sent once and not with every task.
        work = delayed([partial(_of_partition, function, self.empty)], traverse=False, pure=False)
        partitions = zip(self.frame.to_delayed(), self.starts or repeat(None), strict=False)
        parts = [work[0](*partition) for partition in partitions]
        while len(parts) > 1:
            pairs = zip(parts[::2], parts[1::2], strict=False)
            parts = [delayed(added)(*pair) for pair in pairs] + parts[len(parts) // 2 * 2 :]
        return parts[0].compute()


def _of_partition(function: Callable, empty: Any, part: pd.DataFrame, start: int | None) -> Any:
    part = part if start is None else part.set_axis(range(start, start + len(part)))
    return function(_blanked(part, empty))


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
    options = Options(empty, **{**reading, "text": text})
    whole = partial(files.read_whole, data, options)
    if not stream:
        return InMemory(whole(), text)
    categorical = files.categorical_columns(data, replace(options, text=()))
    return Streamed(partial(files.stream, data, options), text, tuple(categorical), whole)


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
    def surveyed(
        cls, source: Source, options: ColumnOptions, empty: Any, clustered: bool = False
    ) -> "Dataset":
        """Read a source, to decide its schema. ``empty`` is what it was opened with.

        A table in chunks may have clusters only if the caller can fit it ``clustered``.
        """
        categorical = source.categorical if isinstance(source, Streamed) else None
        options = replace(options, text=source.text, categorical=categorical)
        stated = options.weights is not None or WEIGHTS not in source.attrs
        if options.weights is None:
            options = _with_declared_weights(options, source)
        columns = [plain_scalar(name) for name in source.columns]
        names, detected = options.used(columns), options.clusters is None
        sampled: Any = None
        if isinstance(source, InMemory):
            frame = source.frame
        else:
            look = partial(survey, names=names, options=options)
            sampled = source.total(partial(Reservoir.of, function=look), "Finding states")
            frame = sampled.frame
        if detected and (sampled is None or sampled.total.weights.rows):
            share = min(len(frame) / sampled.total.weights.rows, 1) if sampled else 1.0
            options = options.with_clusters(find_clusters(frame, options.unnamed(columns), share))
            names = options.used(columns)
        design, clusters = _design_in(source, options, detected, clustered)
        slices = None
        if options.time is not None:
            table = counted(frame_for_design(source), options.weights)
            slices, options = with_clocks(table, names, options)
        found = sampled.total if sampled else survey(frame, names, options)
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
        if durations := {name: own for name, own in options.censored.items() if name in schema}:
            keep = partial(telling_rows, stated=durations, weights=options.weights)
            table = pd.concat(source.total(keep, "Finding durations"))
            schema = with_censoring(schema, durations, table, options.weights)
        elif not options.censoring_stated:
            doubt_durations(frame, schema, options.roles)
        if any(column.rows < found.rows for column in found.columns.values()):
            schema = replace(schema, skips=_skips_in(source, frame, schema, options))
        if slices is not None:
            schema = with_timeline(schema, counted(frame, options.weights), slices)
        elif detected and design is None and isinstance(source, InMemory):
            design, clusters = find_stretches(counted(frame, options.weights), schema)
        elif detected and design is None and clustered:
            _require_no_series(find_stretches(source.head, schema)[0])  # type: ignore[union-attr]
        weights, kept = (options.weights, options.sampling), frame if sampled else None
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
        target = self.target
        if self.rows is not None:
            return function(self.rows.with_class(target))
        return self._total(lambda rows, _: function(rows.with_class(target)), "Counting")

    @cached_property
    def subsample(self) -> Subsample | None:
        """The rows that stand for a table that is long or not in memory."""
        return Subsample.of(self._total) if self.rows is None else Subsample.if_long(self.rows)

    def _total(self, function: Callable[[Rows, int], T], task: str) -> T:
        schema, weights, scale, design = self.schema, self.weights, self.weight_scale, self.design

        def of_chunk(frame: pd.DataFrame) -> T:
            rows = scaled(code_training(frame, schema, weights), scale)
            if design is not None:
                rows = replace(rows, design=design, clusters=design.codes(counted(frame, weights)))
            return function(rows, frame.index[0] if len(frame) else 0)

        return self.source.total(of_chunk, task)


def frame_for_design(source: Source) -> pd.DataFrame:
    """Return a table whose clusters or strata are to be found, and refuse one in chunks."""
    if not isinstance(source, InMemory):
        raise DataError(
            "Clusters, strata and times need the rows in memory.",
            IN_MEMORY,
        )
    return source.frame


def counted(frame: pd.DataFrame, weights: Label | None) -> pd.DataFrame:
    """Return the rows whose weight is above 0."""
    return frame if weights is None else frame[frequencies(frame, weights) > 0]


def _require_no_series(found: Design | None) -> None:
    """Refuse a table that is not in memory if its rows follow each other in time."""
    if found and found.clock:
        raise DataError(
            f"The rows seem to follow each other in {found.clock.time!r}, and a series needs the "
            "rows in memory.",
            IN_MEMORY,
            Advice("Or name a column of long periods, such as years, in {clusters}.", clusters=...),
            INDEPENDENT,
        )


def _design_in(
    source: Source, options: ColumnOptions, detected: bool, clustered: bool
) -> tuple[Design | None, Array | None]:
    """Return the design that the options state, and the cluster of each row that counts."""
    if not (names := list(options.having(*DESIGN))):
        return None, None
    clusters, weights = options.clusters or (), options.weights
    if clusters and options.time is None and not isinstance(source, InMemory):
        if clustered:
            sizes = source.total(partial(_sizes_of_groups, names, weights), "Finding clusters")
            groups = pd.DataFrame(list(sizes), columns=names, dtype=object)
            rows = np.array(list(sizes.values()))
            return design_of(groups, clusters, options.strata, detected, rows)[0], None
        if detected:
            raise DataError(
                f"The rows seem to come in the groups of {listing(clusters)}, and clusters need "
                "the rows in memory.",
                IN_MEMORY,
                INDEPENDENT,
            )
    if not len(frame := counted(frame_for_design(source), weights)):
        return None, None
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


def _sizes_of_groups(names: list[Label], weights: Label | None, frame: pd.DataFrame) -> dict:
    groups = counted(frame, weights)[names].astype(object)
    return groups.value_counts(dropna=False, sort=False).to_dict()


def _skips_in(
    source: Source, frame: pd.DataFrame, schema: Schema, options: ColumnOptions
) -> tuple[Skip, ...]:
    """Find the skip patterns. A large table is searched in full only if a sample of it has one."""
    weights, step = None if options.sampling else options.weights, -(-len(frame) // SKIP_SAMPLE)
    found = find_skips(encode(frame.iloc[::step], schema, weights)[0])
    found = find_skips(encode(frame, schema, weights)[0]) if found and step > 1 else found
    if not found or isinstance(source, InMemory):
        return found
    coded = partial(encode, schema=replace(schema, skips=found), weights=weights)
    holding = source.total(lambda chunk: [still_holding(coded(chunk)[0])], "Checking gaps")
    return tuple(skip for skip in found if all(skip in own for own in holding))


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
