"""A network in packed form: blocks that are independent in the posterior, each with its density.

The steps that NUTS needs for a draw grow with the dimension, and the hardest coordinate sets the
step size of all. Blocks of a bounded size keep the cost in proportion to the parameters. A CPD's
rows are independent of each other unless they are pooled, or tied by rows with empty cells.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pgmbayes.compiling import compiled
from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.schema import Array, Label
from pgmbayes.errors import PgmBayesError
from pgmbayes.families.protocol import Values
from pgmbayes.families.semi_conjugate import PrincipalAxes, principal_axes
from pgmbayes.fitting.gaps import Observed
from pgmbayes.fitting.packed.circuit import INTEGRAL, SLOT, SUM, Places, observe, unroll
from pgmbayes.fitting.packed.gaussians import GROUP, pack_gaussian, regress, regress_backward
from pgmbayes.fitting.packed.kernels import WARP, Layout, kernel, stamped, warp
from pgmbayes.fitting.packed.tables import (
    CELL,
    FUNNEL,
    NORMAL,
    POOLED_COUNT,
    POOLED_ROW,
    break_sticks,
    break_sticks_backward,
    observe_pooled_counts,
    pack_pooled_table,
    pack_table,
    place_hyperparameters,
    place_hyperparameters_backward,
    place_rows,
    place_rows_backward,
)
from pgmbayes.posterior.record import Record

SECTIONS = {
    "warps": WARP,
    "cells": CELL,
    "groups": GROUP,
    "axes": np.float64,
    "funnels": FUNNEL,
    "normals": NORMAL,
    "pooled_counts": POOLED_COUNT,
    "rows": POOLED_ROW,
    "counts": np.float64,
    "integrals": INTEGRAL,
    "slots": SLOT,
    "sums": SUM,
    "inputs": np.int64,
}
"""The arrays of a model, in the order in which its buffer holds them."""

HEADER = 3 + len(SECTIONS)

BLOCK_SIZE = 250
"""About how many numbers a block has. In smaller ones, the sampler's own work per draw prevails."""

LEAST_SHAPE = 0.05
"""An Inverse-Gamma with a smaller shape gives variances whose squares overflow."""


def to_buffer(layout: Layout) -> Array:
    """A model as one block of bytes, which a C function can be pointed at.

    It opens with its own length, the length of ``theta``, and the bounds of its sections.
    """
    sections = [layout.array(name, dtype).view(np.uint8) for name, dtype in SECTIONS.items()]
    bounds = np.cumsum([8 * HEADER, *map(len, sections)])
    header = np.array([bounds[-1], layout.places, *bounds], np.int64)
    return np.concatenate([header.view(np.uint8), *sections])


@kernel
def _section(model: Array, number: int) -> Array:
    header = model[: 8 * HEADER].view(np.int64)
    return model[header[2 + number] : header[3 + number]]


@compiled(error_model="numpy")
@stamped
def evaluate(model: Array, z: Array) -> tuple[float, Array, Array]:
    """The log density less a constant, its gradient, and ``theta``."""
    warps, cells = _section(model, 0).view(WARP), _section(model, 1).view(CELL)
    groups, axes = _section(model, 2).view(GROUP), _section(model, 3).view(np.float64)
    funnels, normals = _section(model, 4).view(FUNNEL), _section(model, 5).view(NORMAL)
    pooled_counts, rows = _section(model, 6).view(POOLED_COUNT), _section(model, 7).view(POOLED_ROW)
    counts, integrals = _section(model, 8).view(np.float64), _section(model, 9).view(INTEGRAL)
    slots, sums = _section(model, 10).view(SLOT), _section(model, 11).view(SUM)
    inputs = _section(model, 12).view(np.int64)

    size, places = len(z), model[:16].view(np.int64)[1]
    x, slope, fractions, by_x = np.empty(size), np.empty(size), np.empty(size), np.empty(size)
    gradient, theta, by_theta = np.empty(size), np.empty(places), np.zeros(places)

    total = warp(warps, z, x, slope, gradient)
    total += place_hyperparameters(funnels, normals, x, theta)
    total += break_sticks(cells, x, theta, fractions)
    total += regress(groups, axes, x, theta)
    total += place_rows(rows, counts, x, theta)
    total += observe_pooled_counts(pooled_counts, theta, by_theta)
    if len(sums):
        total += observe(integrals, slots, sums, inputs, theta, by_theta)
    place_rows_backward(rows, counts, x, theta, by_theta, by_x)
    regress_backward(groups, axes, x, theta, by_theta, by_x)
    break_sticks_backward(cells, fractions, by_theta, by_x)
    place_hyperparameters_backward(funnels, normals, x, by_theta, by_x)
    for i in range(size):
        gradient[i] += by_x[i] * slope[i]
    return total, gradient, theta


@dataclass(frozen=True, eq=False)
class Packed:
    """A density over ``size`` numbers. The first ``parameters`` of ``theta`` are the model's."""

    buffer: Array
    size: int
    parameters: int

    def evaluate(self, z: Array) -> tuple[float, Array, Array]:
        """The log density less a constant, its gradient, and the parameters."""
        total, gradient, theta = evaluate(self.buffer, np.array(z, float))
        return total, gradient, theta[: self.parameters]


def unpacked(
    record: Record, observed: Observed, places: Places, theta: Array, rng: np.random.Generator
) -> dict[Label, Values]:
    """Split ``theta``, ``(chains, draws, parameters)``, by node. Large tables stay views."""
    families: Any = record.families
    return {
        name: families[name].unpacked(
            observed.statistics[name], {k: _view(theta, at) for k, at in own.items()}, rng
        )
        for name, own in places.items()
    }


@dataclass(eq=False)
class _Packer:
    """The ``Kernels`` that add a ``node`` to the last of the blocks, or spread it over several.

    They return places among the parameters of all the blocks. A node is ``tied`` if rows with empty
    cells need its CPD, and ``nodes`` has by block the places of those within it.
    """

    size: float
    layouts: list[Layout] = field(default_factory=list)
    nodes: list[dict[Label, Any]] = field(default_factory=list)
    before: int = 0
    node: ParentSet = field(init=False)
    tied: bool = False

    def make_room(self) -> None:
        """Open another block if the last is full."""
        if not self.layouts or self.layouts[-1].length("warps") >= self.size:
            self.before = sum(layout.places for layout in self.layouts)
            self.layouts.append(Layout())
            self.nodes.append({})

    def table(self, prior: Any, counts: Any) -> Any:
        *cells, states = shape = counts.table.shape
        alpha = np.broadcast_to(prior.alpha, shape).reshape(-1, states)
        table = counts.table.reshape(-1, states)
        return self._in_pieces(
            lambda layout, rows: pack_table(layout, alpha[rows], table[rows]), cells, states - 1
        )

    def pooled_table(self, prior: Any, counts: Any) -> Any:
        places = pack_pooled_table(self.layouts[-1], prior, counts, keep_rows=self.tied)
        return {kind: at + self.before for kind, at in places.items()}

    def regression(self, prior: Any, moments: Any, root: Array, spread: str) -> Any:
        if (shape := (prior.alpha + moments.count / 2).min()) < LEAST_SHAPE:
            raise PgmBayesError(
                f"{self.node} has a group with no rows, where the prior's alpha of {shape:g} gives "
                f"variances too large for a computer's numbers. Raise alpha to {LEAST_SHAPE:g} or "
                "more."
            )
        axes, (*cells, width) = principal_axes(moments, prior.mean, root), moments.mean.shape
        alpha, beta = (np.broadcast_to(a, cells).ravel() for a in (prior.alpha, prior.beta))

        def piece(layout: Layout, rows: slice) -> dict[str, Array]:
            own = PrincipalAxes(*(array[rows] for array in vars(axes).values()))
            return pack_gaussian(layout, own, alpha[rows], beta[rows], spread)

        return self._in_pieces(piece, cells, 0 if spread == "pooled" else width + 1)

    def _in_pieces(self, pack: Callable, cells: Sequence[int], width: int) -> dict[str, Array]:
        """Add as many configurations at a time as fill a block. With no ``width``, add them all."""
        start, count, pieces = 0, math.prod(cells), []
        while start < count:
            room = count - start
            if width and not self.tied:
                self.make_room()
                room = math.ceil(min(room, (self.size - self.layouts[-1].length("warps")) / width))
            own = pack(self.layouts[-1], slice(start, start := start + room))
            pieces.append({kind: at + self.before for kind, at in own.items()})
        found = dict(pieces[0])
        for kind in found.keys() & {"log_p", "coef", "log_sigma2"}:
            joined = np.concatenate([piece[kind] for piece in pieces])
            found[kind] = joined.reshape((*cells, *joined.shape[1:]))
        return found


def in_blocks(
    record: Record, observed: Observed, components: Sequence[Sequence[Label]], size: int | None
) -> tuple[list[Packed], Places]:
    """Pack some components in blocks of about ``size`` numbers, or without it in one.

    Also return where each node's parameters are, by kind, when those of all the blocks are joined.
    A pooled table whose rows were integrated out has no ``log_p``.
    """
    free = sum(p.free for own in components for name in own for p in record.parameters(name))
    count = 1 if size is None else round(free / size)
    packer, places, touched = _Packer(free / count if count > 1 else math.inf), {}, observed.touched
    families: Any = record.families
    for component in components:
        packer.make_room()
        for name in component:
            packer.node, packer.tied = record.parent_sets[name], name in touched
            places[name] = families[name].packed(packer, observed.statistics[name])
            if packer.tied:
                packer.nodes[-1][name] = {k: at - packer.before for k, at in places[name].items()}
    blocks = []
    for layout, tied in zip(packer.layouts, packer.nodes, strict=True):
        parameters = layout.places
        unroll(layout, tied, observed.of(tied).gaps)
        blocks.append(Packed(to_buffer(layout), layout.length("warps"), parameters))
    return blocks, places


def _view(theta: Array, places: Array) -> Array:
    first, last = places.flat[0], places.flat[-1]
    own = theta[..., first : last + 1] if last - first < places.size else theta[..., places]
    return own.reshape(*theta.shape[:2], *places.shape)
