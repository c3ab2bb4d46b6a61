"""What a reader would object to in a figure: text that is cut off, or lies on other text."""

from itertools import combinations

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text


def drawn_texts(figure):
    """Each piece of text that reaches the page, with its box in pixels."""
    found, canvas = {}, FigureCanvasAgg(figure)
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    for text in figure.findobj(Text):
        text.draw = _recording(text, found)
    canvas.draw()
    return list(found.values())


def faults(figure):
    texts, page = drawn_texts(figure), figure.bbox.padded(1)
    cut = [
        f"cut off: {w!r}" for w, box in texts if not all(page.contains(*p) for p in box.corners())
    ]
    inner = [(words, box.padded(-1.5)) for words, box in texts]
    pairs = combinations(inner, 2)
    return cut + [f"{a!r} lies on {b!r}" for (a, one), (b, other) in pairs if one.overlaps(other)]


def _recording(text, found):
    draw = text.draw

    def recording(renderer):
        draw(renderer)
        if text.get_visible() and text.get_text().strip():
            found[id(text)] = (text.get_text(), Text.get_window_extent(text, renderer))

    return recording
