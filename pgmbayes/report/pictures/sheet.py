"""What a diagram holds, whoever draws it: boxes, arrows and text, from the top left corner."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from pgmbayes.report.pictures.chart import INK, Mark
from pgmbayes.report.pictures.lettering import SIZE

Point: TypeAlias = tuple[float, float]
Sizes: TypeAlias = Mapping[Any, Point]

MARGIN = 3.0

POINTS = {"M": 1, "L": 1, "Q": 2, "C": 3}
"""The vertices that each of SVG's steps takes: a move, a line, and two kinds of Bézier curve."""


class Box(NamedTuple):
    left: float
    top: float
    width: float
    height: float

    @property
    def right(self) -> float:
        return self.left + self.width

    @property
    def bottom(self) -> float:
        return self.top + self.height

    @property
    def centre(self) -> Point:
        return self.left + self.width / 2, self.top + self.height / 2


class Route:
    """Vertices, and a letter of ``POINTS`` for each step. By default they are joined by lines."""

    def __init__(self, vertices: Any, steps: str = "") -> None:
        self.vertices = np.array(vertices, float)
        self.steps = steps or "M".ljust(len(self.vertices), "L")

    def svg(self, corner: Any = 0) -> str:
        """Return the route as SVG's path data, measured from a corner."""
        points = iter(f"{x:.1f} {y:.1f}" for x, y in (self.vertices - corner).tolist())
        return "".join(s + " ".join(next(points) for _ in range(POINTS[s])) for s in self.steps)


@dataclass(frozen=True)
class Layout:
    """A box per node, and a route per arc that ends in a straight piece."""

    boxes: Mapping[Hashable, Box]
    routes: Mapping[tuple[Hashable, Hashable], Route]

    @property
    def extent(self) -> Box:
        corners = [p for b in self.boxes.values() for p in ((b.left, b.top), (b.right, b.bottom))]
        points = np.vstack([corners, *(route.vertices for route in self.routes.values())])
        return Box(*(points.min(axis=0) - MARGIN), *(np.ptp(points, axis=0) + 2 * MARGIN))


class Frame(NamedTuple):
    box: Box
    fill: str
    edge: str = "none"
    radius: float = 4


class Shape(NamedTuple):
    """A route as a line of some weight. Without a weight it is filled."""

    route: Route
    color: str
    weight: float = 0

    def with_arrow(self) -> tuple["Shape", "Shape"]:
        """Return the line a little shorter, and the head that takes it to its end."""
        *points, tip = self.route.vertices
        along = (tip - points[-1]) / np.hypot(*(tip - points[-1])) * (4 + 1.1 * self.weight)
        beside = np.array([-along[1], along[0]]) * 0.52
        shorter = self._replace(route=Route([*points, tip - 0.9 * along], self.route.steps))
        return shorter, Shape(Route([tip, tip - along + beside, tip - along - beside]), self.color)


class Words(NamedTuple):
    """Lines of text whose middle is at the height ``y``."""

    x: float
    y: float
    text: str
    size: float = SIZE
    color: str = INK
    align: str = "left"
    bold: bool = False


@dataclass(eq=False)
class Sheet:
    """A diagram. Its later ``shapes`` lie over the earlier ones."""

    title: object
    note: str
    extent: Box
    shapes: list[Frame | Shape | Words] = field(default_factory=list)
    legend: Sequence[Mark] = ()

    def add(self, *shapes: Frame | Shape | Words) -> None:
        self.shapes += shapes


def elbows(corners: Sequence[Point], radius: float = 6) -> Route:
    """Return straight pieces between points, with each corner rounded."""
    points = np.array(list(dict.fromkeys(corners)), float)
    vertices = [points[0]]
    for before, corner, after in zip(points, points[1:], points[2:], strict=False):
        sides = [before - corner, after - corner]
        reach = min(radius, *(np.hypot(*side) / 2 for side in sides))
        start, end = (corner + side / np.hypot(*side) * reach for side in sides)
        vertices += [start, corner, end]
    return Route([*vertices, points[-1]], f"M{'LQ' * (len(points) - 2)}L")
