"""The exceptions and the warning that pgmbayes raises, and how their messages name things."""

import difflib
import inspect
import os
import sys
import warnings
from collections.abc import Iterable
from contextvars import ContextVar
from numbers import Integral, Real
from typing import Any, Self


class Advice(str):
    """A sentence that gives a way out, with the keywords that it recommends kept as data.

    Each keyword has a field in the sentence: ``Advice("Pass {bins}.", bins={"age": 5})`` reads
    ``Pass bins={'age': 5}.`` in Python and ``Pass --bins age=5.`` on the command line. The value
    ``...`` names a keyword without a value. ``shell`` is the command line's own sentence, where
    that differs. Advice with neither keywords nor ``shell`` is for Python alone.
    """

    template: str
    shell: str | None
    keywords: dict[str, Any]

    def __new__(cls, template: str, /, shell: str | None = None, **keywords: Any) -> Self:
        text = template
        for name, value in keywords.items():
            shown = "" if value is ... else repr(plain(value)).replace("Ellipsis", "...")
            text = text.replace(f"{{{name}}}", f"{name}={shown}")
        advice = super().__new__(cls, text)
        advice.template, advice.shell, advice.keywords = template, shell, keywords
        return advice


class _Message(Exception):
    """A message whose ``args`` are its sentences, some of which may be ``Advice``."""

    @property
    def advice(self) -> list[Advice]:
        """The ways out. Each is a sentence, whose ``keywords`` are those that it recommends."""
        return [part for part in self.args if isinstance(part, Advice)]

    def __str__(self) -> str:
        return joined(self.args)


def joined(parts: Iterable[object], /) -> str:
    """Join sentences with spaces, except where one starts a new line."""
    return " ".join(filter(None, map(str, parts))).replace(" \n", "\n")


WORDING = ContextVar("wording", default=joined)
"""Joins the sentences of printed results and notices. The command line's names its flags."""


def worded(python: str, shell: str = "") -> str:
    """Return a printed sentence that names a call, or what the command line says in its place."""
    return WORDING.get()([Advice(python, shell)])


class PgmBayesError(_Message, ValueError):
    """Something that the caller can mend. The message names the cause and the way out."""


class DataError(PgmBayesError):
    """A table, a file or a value that cannot be used as given."""


class StructureError(PgmBayesError):
    """A graph, or a constraint on one, that no network can satisfy."""


class ImpossibleEvidence(PgmBayesError):
    """Evidence to which the network gives probability zero."""


class TooLarge(PgmBayesError):
    """Work past a stated limit, refused before it starts."""


class PgmBayesWarning(_Message, UserWarning):
    """The result stands, but the caller should know how it came about."""


def warn(*sentences: str) -> None:
    """Warn from the caller's own line, however deep in the package the cause was found."""
    package = os.path.dirname(__file__) + os.sep
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(PgmBayesWarning(*sentences), stacklevel=level)


def plain(value: Any) -> Any:
    """Return a NumPy scalar as Python's own, so that a message shows ``0`` for ``np.int64(0)``."""
    return value.item() if type(value).__module__ == "numpy" and value.ndim == 0 else value


def kind_of(value: object) -> str:
    """Name a value's class. A class of this package goes by the public one that it extends."""
    public = vars(sys.modules["pgmbayes"])["__all__"]
    own = type(value)
    return next((cls for cls in own.__mro__ if cls.__name__ in public), own).__name__


def listing(labels: Iterable[object], most: int = 8) -> str:
    """``'a', 'b' and 3 more``: labels for a message, cut to a readable length."""
    labels = list(labels)
    shown = ", ".join(repr(plain(label)) for label in labels[:most])
    return f"{shown} and {len(labels) - most:,} more" if len(labels) > most else shown


def suggestion(wrong: object, choices: Iterable[object]) -> str:
    """A sentence with the choices nearest to a mistyped one, or else the first few of them."""
    choices = list(choices)
    by_text = {str(choice).casefold(): choice for choice in choices}
    near = difflib.get_close_matches(str(wrong).casefold(), by_text)
    if near:
        return f"Did you mean {' or '.join(repr(plain(by_text[text])) for text in near)}?"
    return f"Choose from {listing(choices)}."


def require_choice(option: str, value: object, choices: Iterable[object]) -> None:
    """Refuse a value that an option does not have."""
    choices = list(choices)
    if value not in choices:
        raise PgmBayesError(f"There is no {option} {value!r}. Choose from {listing(choices)}.")


def require_whole(option: str, value: object, least: int) -> None:
    """Refuse anything but a whole number from ``least`` up."""
    if not isinstance(value, Integral) or int(value) < least:
        raise PgmBayesError(
            f"{option} must be a whole number from {least} up, not {plain(value)!r}."
        )


def seed_of(seed: Any) -> int:
    """Return a seed as a whole number. A NumPy ``Generator`` gives its next one."""
    if hasattr(seed, "bit_generator"):
        return int(seed.integers(2**32))
    require_whole("seed", seed, 0)
    return int(seed)


def require_share(option: str, value: object) -> None:
    """Refuse anything but a number strictly between 0 and 1."""
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise PgmBayesError(
            f"{option} must lie between 0 and 1, as 0.94 does, not {plain(value)!r}."
        )
