"""A picture as part of a page."""

import base64
import io
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from pgmbayes.errors import PgmBayesError
from pgmbayes.report.blocks import Block, Paragraph, Picture
from pgmbayes.report.pictures.canvas import Canvas
from pgmbayes.report.pictures.kinds import draw
from pgmbayes.report.pictures.lettering import NO_FONT

SHOWN, STORED, MOST_PIXELS = 100, 200, 3000
"""Pixels per inch on the page and in the file, and the most that the file has on a side."""


def picture(result: Any, kind: str, description: str, **options: Any) -> list[Block]:
    """The picture or, if this result cannot have it, the reason. pyplot takes no part."""
    try:
        axes, complete = draw(Canvas(None, Figure), result, kind, **options)
    except PgmBayesError as error:
        return [Paragraph(f"{description}: not drawn. {error}", "note")]
    figure = np.ravel(axes)[0].figure
    across, down = (SHOWN * figure.get_size_inches()).astype(int)
    shown = Picture(base64.b64encode(_png(figure)).decode(), across, down, description)
    return [shown] if complete else [shown, Paragraph(NO_FONT, "note")]


def _png(figure: Figure) -> bytes:
    """A palette of 256 colours makes the file a third of the size."""
    full, small = io.BytesIO(), io.BytesIO()
    dpi = min(STORED, MOST_PIXELS / figure.get_size_inches().max())
    figure.savefig(full, format="tiff", dpi=dpi, facecolor="white")
    Image.open(full).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(small, "png")
    return small.getvalue()
