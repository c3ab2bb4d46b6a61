"""A column of times, as numbers in a unit of the calendar."""

import numpy as np
import pandas as pd

from pgmbayes.data.schema import Array, Label
from pgmbayes.errors import DataError, listing, suggestion


def full_column(frame: pd.DataFrame, name: Label, what: str) -> pd.Series:
    """Return the column that gives each row's time or sequence, which may have no empty cell."""
    if name not in frame.columns:
        raise DataError(
            f"The rows lack the column {name!r}, which gives each row's {what}. "
            f"{suggestion(name, frame.columns)}"
        )
    if empty := int(frame[name].isna().sum()):
        raise DataError(
            f"Column {name!r} is empty in {empty:,} of the rows, so they have no {what}. Fill it "
            "in, or drop those rows."
        )
    return frame[name]


def as_times(column: pd.Series, unit: str | None) -> tuple[Array, str]:
    """Return times as numbers of a unit. Without one given, dates take the one that suits them."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        if column.cat.ordered and pd.api.types.is_string_dtype(column.cat.categories):
            column = column.cat.codes
        else:
            column = pd.Series(np.asarray(column), name=column.name)
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if column.dtype.kind == "O":
        column = _parsed(column)
    if unit is not None and (column.dtype.kind == "M") == (unit in ("number", "elapsed second")):
        kind = "numbers" if column.dtype.kind == "M" else "dates"
        raise DataError(f"The model's times are {kind}, and {column.name!r} must hold those too.")
    if column.dtype.kind == "m":
        return column.dt.total_seconds().to_numpy(float), "elapsed second"
    if column.dtype.kind != "M":
        if not np.isfinite(times := column.to_numpy(float)).all():
            raise DataError(f"Column {column.name!r} has an infinite time. Correct it.")
        return times, "number"
    local = column.dt.tz_localize(None)
    unit = unit or _unit_of(local)
    if unit == "month":
        return (12 * local.dt.year + local.dt.month).to_numpy(float), unit
    days = local.to_numpy().astype("datetime64[D]")
    if unit == "working day":
        return np.busday_count(np.datetime64(0, "D"), days).astype(float), unit
    if unit == "day":
        return days.astype(float), unit
    return (column - pd.Timestamp(0, tz=column.dt.tz)).dt.total_seconds().to_numpy(float), unit


def _parsed(column: pd.Series) -> pd.Series:
    """Read times that are text or Python objects. A date must have its year first."""
    if (numbers := pd.to_numeric(column, errors="coerce")).notna().all():
        return numbers
    text = column.astype(str)
    dates = pd.to_datetime(text, errors="coerce", format="ISO8601", utc=True).dt.tz_localize(None)
    if dates.isna().any():
        raise DataError(
            f"Column {column.name!r} must hold numbers, or dates such as 2024-03-31, and it has "
            f"{listing(text[dates.isna()].unique(), 3)}. Convert it with pandas.to_datetime, or "
            "to an ordered categorical."
        )
    return dates


def _unit_of(dates: pd.Series) -> str:
    """Return the calendar's unit for some dates, in which their steps may be equal."""
    if (dates - dates.dt.normalize()).nunique() > 1:
        return "second"
    day, weekdays = dates.dt.day, set(dates.dt.day_of_week)
    at_end = dates.dt.days_in_month - day
    one_a_month = dates.nunique() == dates.dt.to_period("M").nunique() and len(weekdays) > 1
    if day.nunique() == 1 or not at_end.any() or (one_a_month and min(day.max(), at_end.max()) < 5):
        return "month"
    return "working day" if weekdays == set(range(5)) and dates.nunique() > 5 else "day"
