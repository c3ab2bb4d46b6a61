"""The log density that NUTS explores, and its gradient. Numba caches the compiled code on disk."""

from typing import NamedTuple

import numpy as np
from numba import njit

from pgmbayes.data.schema import Array
from pgmbayes.sampling.packed.circuit import Circuit, observe
from pgmbayes.sampling.packed.pooled_rows import place_rows, place_rows_backward
from pgmbayes.sampling.packed.pools import (
    draw_from_urns,
    place_hyperparameters,
    place_hyperparameters_backward,
)
from pgmbayes.sampling.packed.regressions import regress, regress_backward
from pgmbayes.sampling.packed.sticks import break_sticks, break_sticks_backward
from pgmbayes.sampling.packed.warps import warp


class Pools(NamedTuple):
    """The arrays that only a hierarchical prior has."""

    funnels: Array
    normals: Array
    urns: Array
    rows: Array
    counts: Array


@njit(cache=True, nogil=True, error_model="numpy")
def evaluate(
    warps: Array,
    cells: Array,
    groups: Array,
    axes: Array,
    pools: Pools | None,
    circuit: Circuit | None,
    places: int,
    z: Array,
) -> tuple[float, Array, Array]:
    """The log density less a constant, its gradient, and ``theta``.

    Numba drops the branches whose argument is None, so a model compiles only what it uses.
    """
    size = len(z)
    x, slope, shares, by_x = np.empty(size), np.empty(size), np.empty(size), np.empty(size)
    gradient, theta, by_theta = np.empty(size), np.empty(places), np.zeros(places)
    total = warp(warps, z, x, slope, gradient)
    if pools is not None:
        total += place_hyperparameters(pools.funnels, pools.normals, x, theta)
    total += break_sticks(cells, x, theta, shares)
    total += regress(groups, axes, x, theta)
    if pools is not None:
        total += draw_from_urns(pools.urns, theta, by_theta)
        total += place_rows(pools.rows, pools.counts, x, theta)
    if circuit is not None:
        total += observe(circuit, theta, by_theta)
    if pools is not None:
        place_rows_backward(pools.rows, pools.counts, x, theta, by_theta, by_x)
    regress_backward(groups, axes, x, theta, by_theta, by_x)
    break_sticks_backward(cells, shares, by_theta, by_x)
    if pools is not None:
        place_hyperparameters_backward(pools.funnels, pools.normals, x, by_theta, by_x)
    for i in range(size):
        gradient[i] += by_x[i] * slope[i]
    return total, gradient, theta
