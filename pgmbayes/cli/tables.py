"""The commands that give rows of output for the rows of a table."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import pandas as pd

import pgmbayes as pb
from pgmbayes.cli import flags, inputs, output
from pgmbayes.cli.streams import progress
from pgmbayes.data.cells import require_columns
from pgmbayes.data.coding import near_columns
from pgmbayes.data.reading.files import read_whole, stream
from pgmbayes.data.schema import Discrete, Label, Schema, Variable, is_number
from pgmbayes.errors import DataError, PgmBayesError, listing, warn
from pgmbayes.inference.survival import duration_in

COUNTER = "imputation"


def predict(options: Namespace) -> int:
    """A prediction for each row of a table, a chunk at a time."""
    posterior = inputs.answering(options.model)
    if options.risk_by is not None and options.variable is None:
        options.variable = str(duration_in(posterior.schema, None).name)
    if isinstance(posterior, pb.Network) or (posterior.target is None and options.variable is None):
        raise PgmBayesError(
            f"{options.model} has no class to predict. Name a fitted model's --variable, fit one "
            "with --target and --dag, or ask about one case with the query command."
        )
    schema = posterior.schema
    asked = (
        schema[posterior.target]
        if options.variable is None
        else inputs.variable_named(schema, options.variable)
    )
    whole = schema.timeline is not None  # A chunk could end in the middle of a sequence.
    chunks = [inputs.table_in(options, "table")] if whole else _chunks(options, schema, asked.name)
    output.write_out((_predicted(posterior, asked, rows, options) for rows in chunks), options)
    return 0


def _chunks(options: Namespace, schema: Schema, asked: Label) -> Iterator[pd.DataFrame]:
    attributes = [str(name) for name in schema if name != asked]
    reading = inputs.reading_for(
        options, (v for v in schema.values() if v.name != asked), predicting=True
    )
    for place, (rows, done) in enumerate(stream(options.table, reading)):
        if place == 0:
            _require_attributes(options.table, rows, schema, attributes)
        yield rows
        if done < 1:
            progress(f"Predicted {done:.0%} of the rows.")


def _require_attributes(
    table: str, rows: pd.DataFrame, schema: Schema, attributes: list[str]
) -> None:
    """Report absent columns, since a misspelled header would pass for a column of empty cells."""
    columns = list(rows.columns)
    absent = [name for name in attributes if name not in columns]
    if absent and absent == attributes:
        raise DataError(
            f"{table} has none of the model's columns, {listing(attributes)}. "
            f"Its own are {listing(columns)}: rename them, or name another table."
        )
    # The library itself warns of a column that is there under a similar name.
    if absent := [name for name in absent if not near_columns(rows, schema, [name])]:
        warn(f"{table} has no column {listing(absent)}, so those cells count as empty.")


def _predicted(
    posterior: Any, asked: Variable, rows: pd.DataFrame, options: Namespace
) -> pd.DataFrame:
    """Return the kept columns, and then a number's mean and interval or a class's columns."""
    require_columns("keep", options.keep, rows.columns)
    parts = [rows[options.keep].convert_dtypes()]
    if options.risk_by is not None:
        keywords = flags.interval(options)
        parts.append(posterior.predict_risk(rows, options.risk_by, asked.name, **keywords))
    elif isinstance(asked, Discrete) and asked.groups is None:
        parts += _classified(posterior, asked, rows, options)
    else:
        flags.warn_if_given(options, "class_prior", f"on {asked.name!r}, which is a number")
        parts.append(
            posterior.predict(
                rows, asked.name, past_only=options.past_only, **flags.interval(options)
            )
        )
    table = pd.concat([part.rename(columns=str) for part in parts], axis="columns")
    if clashes := [name for name in options.keep if list(table.columns).count(name) > 1]:
        raise PgmBayesError(
            f"The output already has a column {clashes[0]!r}, so it cannot be kept."
        )
    return table


def _classified(
    posterior: Any, classes: Discrete, rows: pd.DataFrame, options: Namespace
) -> list[pd.DataFrame]:
    """Return a probability per class, any intervals, and the most probable class."""
    pairs = (flags.pair("--class-prior", text, "ill=0.01") for text in options.class_prior)
    prior = {inputs.state_named(classes, c): flags.number("--class-prior", s) for c, s in pairs}
    keywords = {
        "class_prior": prior or None,
        "variable": classes.name,
        "past_only": options.past_only,
    }
    parts = [posterior.predict_proba(rows, **keywords)]
    if options.intervals:
        lower, upper = posterior.predict_interval(rows, **keywords, **flags.interval(options))
        parts += [lower.add_suffix("_lower"), upper.add_suffix("_upper")]
    else:
        flags.warn_if_given(options, "prob", "without --intervals")
    return [*parts, parts[0].idxmax(axis="columns").rename("predicted").to_frame()]


def forecast(options: Namespace) -> int:
    """The next steps of each sequence in a table, from a dynamic model."""
    source = inputs.answering(options.model)
    asked = inputs.variable_named(source.schema, options.variable)
    arguments = inputs.table_in(options, "table"), asked.name, options.steps
    table = source.forecast(*arguments, **flags.interval(options)).rename(columns=str)
    if is_number(asked) or isinstance(source, pb.Network):
        flags.warn_if_given(options, "intervals", "on a number, or on a network file")
    elif options.intervals:
        lower, upper = source.forecast_interval(*arguments, **flags.interval(options))
        table = table.join([lower.add_suffix("_lower"), upper.add_suffix("_upper")])
    output.write_out([table.reset_index(allow_duplicates=True)], options)
    return 0


def impute(options: Namespace) -> int:
    """A table with its empty cells filled several times over."""
    output.write_out(_completed(options), options)
    return 0


def _completed(options: Namespace) -> Iterator[pd.DataFrame]:
    posterior = inputs.answering(inputs.saved(options.model))
    table = read_whole(options.table, inputs.reading_for(options, posterior.schema.values()))
    if COUNTER in table.columns:
        raise PgmBayesError(f"The output adds a column {COUNTER!r}. Rename the table's own.")
    tables = posterior.impute(table, **flags.given(options, "draws", "seed"))
    for number, own in enumerate(tables, 1):
        yield own.assign(**{COUNTER: number})
