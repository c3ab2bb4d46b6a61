"""What ``analyze`` looks for in a table before it fits it.

Too wide a table is refused at once. Numbers with few values or that may be codes, and skipped
questions, get a warning. A small count gets its next value as a state, unseen but possible.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from pgmbayes.budget import require_memory
from pgmbayes.data.rounding import FEWEST_ROWS, copies
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Discrete, Label, Schema, Variable
from pgmbayes.data.skips import described, has_empty_state
from pgmbayes.errors import Advice, TooLarge, listing, warn
from pgmbayes.families.adaptive.cells import FEW_ROWS
from pgmbayes.families.adaptive.clustering import follows_clusters
from pgmbayes.families.adaptive.terms import JUMPS, LEAST_SHARE, MOST_GROUPS, column_scores
from pgmbayes.families.terms import mean_and_sd
from pgmbayes.structure.ordering import MOST_COMPARED

MOST_COLUMNS = 1000

MEDIAN_SQUARE = 0.455
"""The median of a standard normal variable's square."""

RARE_ROWS, RARE_SHARE, MOST_SHARE = 8, 0.02, 0.1
"""A count's largest value is rare: it has at most these rows or this share, and under the last."""


def require_few_columns(columns: int) -> None:
    """Refuse a table that has too many columns."""
    if columns > MOST_COLUMNS:
        raise TooLarge(
            f"The table has {columns:,} columns, and analyze takes at most {MOST_COLUMNS:,}.",
            Advice("Leave some out with {ignore}.", ignore=...),
            Advice("Or use learn.", shell="Or use the fit command."),
        )


def require_room(rows: Rows, draws: int) -> None:
    """Refuse an analysis that needs too much memory, given the rows that are fitted together."""
    # A fit holds about three copies of its terms, and a node has four coefficients for each term.
    terms = min(250, 20 * len(rows.schema))
    needed = terms * (12 * len(rows) + 32 * draws * len(rows.schema))
    require_memory(needed, "This analysis", "Leave out some columns, or take fewer draws.")


def doubt_few_values(rows: Rows) -> None:
    """Warn of numbers that are recorded too seldom for a histogram."""
    copies = np.maximum(rows.frequencies, 1)
    counts = {v.name: copies @ rows.observed(v.name) for v in rows.schema.continuous}
    if few := [name for name, count in counts.items() if 0 < count < FEW_ROWS]:
        warn(
            f"Fewer than {FEW_ROWS} values of {listing(few)} are recorded. That is too few to "
            "learn a shape from, so intervals about them assume tails that fall exponentially. "
            "Doubt those intervals if a column may be very skewed."
        )


def doubt_skipped_groups(schema: Schema, target: Label | None) -> None:
    """Warn of a column that is never recorded in some state of another, as a skipped question."""
    if skips := [skip for skip in schema.skips if not has_empty_state(schema, skip)]:
        more = f"; and {len(skips) - 5} more" if len(skips) > 5 else ""
        gates = list(dict.fromkeys(skip.gate for skip in skips if skip.gate != target))
        advice = Advice("If they do apply, pass {ignore} to guess them from others.", ignore=gates)
        warn(
            "Some columns are never recorded in a whole group: "
            f"{'; '.join(described(schema, skip) for skip in skips[:5])}{more}. They are taken not "
            "to apply there. Answers about them are of the other rows, and impute leaves those "
            "cells empty.",
            advice if gates else "",
        )


def doubt_codes(rows: Rows) -> None:
    """Warn of numbers that stand for more groups than a number's terms can follow.

    The table cannot say whether values between theirs mean anything, as they do for a fee.
    """
    rows = rows.take(slice(None, None, 1 + len(rows) // 100_000))
    scores, found = {name: column_scores(rows, name) for name in rows.schema}, []
    for name in (v.name for v in rows.schema.continuous if not follows_clusters(rows, v.name)):
        known = rows.observed(name)
        others = [own for other, own in scores.items() if other != name][: MOST_COMPARED // 2]
        outcomes = (own[known] for scores in others for own in scores.T)
        if _jumps(rows.columns[name][known], outcomes, rows.frequencies[known]):
            found.append(name)
    if found:
        warn(
            f"Other columns jump from one value of {listing(found)} to the next, as between "
            "codes. An answer about one value of a number is an average over its neighbours.",
            Advice("To give each value its own estimate, pass {discrete}.", discrete=found),
        )


def _jumps(x: Array, outcomes: Iterable[Array], weights: Array) -> bool:
    """Say whether the mean of any outcome at a typical value is far from those on either side."""
    which = np.unique(x, return_inverse=True)[1]
    shared = np.bincount(which, copies(weights)) >= FEWEST_ROWS
    if shared.sum() <= MOST_GROUPS or np.average(shared[which], weights=weights) < LEAST_SHARE:
        return False
    counts = np.bincount(which, weights)[shared]
    variances = np.bincount(which, weights**2 / copies(weights))[shared] / counts**2
    noise = np.convolve(variances, [1, 4, 1], "valid")
    for own in outcomes:
        bends = np.diff(np.bincount(which, weights * own)[shared] / counts, 2)
        chance = MEDIAN_SQUARE * mean_and_sd(own, weights)[1] ** 2
        if np.median(bends**2 / noise) > chance * (JUMPS + 10 / np.sqrt(len(counts))):
            return True
    return False


def with_next_counts(rows: Rows, target: Label | None) -> Schema:
    """Give one more state to each column of whole numbers that starts at 0 and tapers off.

    A target keeps its classes, and so does a column whose states the caller declared.
    """

    def extended(variable: Variable) -> Variable:
        if not isinstance(variable, Discrete) or not variable.open_ended:
            return variable
        if variable.name == target or variable.empty_as_state or variable.states[0] != 0:
            return variable
        known = rows.observed(variable.name)
        top = rows.columns[variable.name][known] == len(variable) - 1
        share = np.average(top, weights=rows.frequencies[known])
        if share >= MOST_SHARE or (share > RARE_SHARE and top.sum() > RARE_ROWS):
            return variable
        states: Any = variable.states
        return replace(variable, states=(*states, states[-1] + 1))

    variables = tuple(map(extended, rows.schema.variables))
    same = variables == rows.schema.variables
    return rows.schema if same else replace(rows.schema, variables=variables)
