"""Users' names as text that fits a width, in any script."""

import unicodedata
from bisect import bisect_right
from collections.abc import Callable
from contextvars import ContextVar
from functools import lru_cache

SIZE, SMALL = 9.0, 8.0
LONGEST = 400
"""No picture has room for more characters, so no more are measured."""

ADVANCES = {
    0.28: "'ijl",
    0.32: " ,.IJ",
    0.40: "/:;\\f|()-[]t",
    0.44: "!r",
    0.56: '"*_`?Lcsz',
    0.60: "Fkvxy",
    0.64: "$0123456789EPSTYabdeghnopqu{}",
    0.72: "KABCRVXZ",
    0.80: "HNU&DGOQ",
    0.88: "#+<=>^w~M−±≤≥→",
    1.00: "%@Wm…",
}
"""Widths at size 1 in DejaVu Sans, rounded up. Browsers' usual fonts are narrower."""
OTHER_LETTER, BOLDER = 0.76, 0.075

has_glyph = ContextVar[Callable[[str], bool]]("has_glyph", default=str.isprintable)
"""Says whether a character can be drawn. One that cannot is written as its code point."""


def width(text: str, size: float = SIZE, bold: bool = False) -> float:
    """Return the width of the widest line of text that ``shortened`` or ``wrapped`` gave."""
    lines = text.split("\n")
    return size * max(sum(map(_advance, line)) + BOLDER * bold * len(line) for line in lines)


def shortened(label: object, room: float, size: float = SIZE, bold: bool = False) -> str:
    """Return one line that fits ``room``. The middle is cut, since names differ at their ends."""
    text = _legible(label)
    if width(text, size, bold) <= room:
        return text

    def kept(count: int) -> str:
        return f"{text[: (count + 1) // 2].rstrip()}…{text[len(text) - count // 2 :].lstrip()}"

    fits = bisect_right(range(len(text)), room, key=lambda count: width(kept(count), size, bold))
    return kept(max(fits - 1, 1))


def wrapped(
    label: object, room: float, lines: int = 2, size: float = SIZE, bold: bool = False
) -> str:
    """Return at most ``lines`` lines, broken after a space or a joining mark where there is one."""
    text, done = _legible(label), list[str]()
    while len(done) < lines - 1 and width(text, size, bold) > room:
        fits = bisect_right(range(1, len(text)), room, key=lambda n: width(text[:n], size, bold))
        fits = max(fits, 1)
        breaks = (text.rfind(mark, fits // 3, fits + (mark == " ")) + 1 for mark in " _-/")
        end = next(filter(None, breaks), fits)
        done.append(text[:end].rstrip())
        text = text[end:].lstrip()
    return "\n".join([*done, shortened(text, room, size, bold)])


def _legible(label: object) -> str:
    text, drawable = unicodedata.normalize("NFC", " ".join(str(label).split())), has_glyph.get()
    if len(text) > LONGEST:
        text = f"{text[: LONGEST // 2]}…{text[1 - LONGEST // 2 :]}"
    return "".join(c if drawable(c) else f"<U+{ord(c):04X}>" for c in text)


@lru_cache(maxsize=8192)
def _advance(character: str) -> float:
    """Return a character's width at size 1. An accent adds nothing, and an ideograph is square."""
    if unicodedata.combining(character):
        return 0.0
    if unicodedata.east_asian_width(character) in ("W", "F"):
        return 1.05
    letter = unicodedata.normalize("NFD", character)[0]
    return next((advance for advance, own in ADVANCES.items() if letter in own), OTHER_LETTER)
