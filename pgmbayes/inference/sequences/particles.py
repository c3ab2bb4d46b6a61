"""A particle filter, for the slices that cannot be summed and integrated exactly.

Each place among a sequence's particles follows one draw of the parameters throughout. Resampling
moves values between places, and never happens past the last recorded cell, so all the steps of a
forecast share each draw. Smoothing looks ``LOOK_AHEAD`` slices ahead.
"""

from collections import deque
from collections.abc import Iterator
from itertools import count

import numpy as np

from pgmbayes.budget import runs
from pgmbayes.data.schema import Array, Continuous
from pgmbayes.inference.engines.row_intervals import sorted_ends
from pgmbayes.inference.engines.simulation import Cells, Particles, conditional, is_known
from pgmbayes.inference.factors.parameters import Parameters
from pgmbayes.inference.sequences.steps import Answers, Batch, Cell
from pgmbayes.inference.summaries import kish_size, lattice, resampled
from pgmbayes.logs import normalised

PARTICLES, MOST_PARTICLES = 512, 2**14
"""For each sequence. A table with few sequences gets more, up to ``AT_ONCE`` in all."""

AT_ONCE = 2**16

DRAWS = 100
"""A credible interval comes from this many draws, each with a filter of its own."""

LOOK_AHEAD = 20


def simulate(batch: Batch, answers: Answers, smooth: bool, sequences: int, seed: int) -> None:
    """Answer a batch of a table that has a number of ``sequences``."""
    parameters = batch.steps.parameters
    busy = np.any(list(batch.active.values()), axis=(0, 1)).sum()
    size = int(np.clip(AT_ONCE // (sequences * busy), PARTICLES, MOST_PARTICLES))
    for some in map(batch.take, runs(len(batch), size, AT_ONCE)):
        for slices, values, weights in _filtered(some, parameters, 1, size, smooth, seed):
            if isinstance(answers.variable, Continuous):
                answers.sample(slices, values[:, 0], weights[:, 0])
            else:
                shares = _shares(values, weights, len(answers.variable))
                answers.found[0][:, slices] = shares[..., 0]
    if not answers.credible or isinstance(answers.variable, Continuous):
        return
    few, each = parameters.thinned(DRAWS), int(np.clip(size // 16, 48, 256))
    for some in map(batch.take, runs(len(batch), few.size * each, AT_ONCE)):
        for slices, values, weights in _filtered(some, few, few.size, each, smooth, seed):
            # The draws' filters use the same random numbers, so their common error is taken out.
            drawn = np.arcsin(np.sqrt(_shares(values, weights, len(answers.variable)).clip(0, 1)))
            centre = np.arcsin(np.sqrt(answers.found[0][:, slices].clip(0, 1)))
            ends = sorted_ends(drawn - drawn.mean(axis=-1, keepdims=True), answers.prob) + centre
            answers.found[1:, :, slices] = np.sin(ends.clip(0, np.pi / 2)) ** 2


def _shares(values: Array, weights: Array, states: int) -> Array:
    """Return ``(states, sequences, filters)``, from the particles' probabilities or their states.

    A state that no particle has is still possible, so half a particle is spread over them all.
    """
    if values.ndim > weights.ndim:
        return (values * weights).sum(axis=-1)
    counted = np.array([(weights * (values == state)).sum(axis=-1) for state in range(states)])
    return (counted * weights.shape[-1] + 0.5 / states) / (weights.shape[-1] + 0.5)


def _filtered(
    batch: Batch, parameters: Parameters, filters: int, size: int, smooth: bool, seed: int
) -> Iterator[tuple[Array, Array, Array]]:
    """Yield asked slices, with values and weights that are ``(sequences, filters, size)``.

    Past the last recorded cell, a discrete variable has its probabilities in front instead.
    """
    steps, shape, rng = batch.steps, (filters, size, len(batch)), np.random.default_rng(seed)
    draw = np.repeat(np.arange(filters * size) * parameters.size // (filters * size), len(batch))
    cells, logs = dict[Cell, Array](), np.zeros(shape)
    waiting, strata = deque[tuple[int, Array]](), lattice(size)
    recorded = np.any([own & is_known(batch.columns[n]) for n, own in batch.active.items()], (0, 1))
    settled = np.flatnonzero(recorded).max(initial=-1) + 1

    def spread(mask: Array) -> Array | bool:
        return bool(mask[0]) if mask.all() or not mask.any() else np.tile(mask, filters * size)

    def levels(node: object, which: Array | slice) -> Array:
        return np.broadcast_to(shuffled[:, None], shape).ravel()[which]

    def by_sequence(array: Array, asked: Array) -> Array:
        return np.moveaxis(array.reshape(*array.shape[:-1], *shape)[..., asked], -1, -3)

    for t in count():
        wanted, chances = steps.cell(batch.variable, t), None
        for family in batch.families(t):
            node, cell = next(iter(family.items()))
            for own in (own for own in family.values() if own not in cells):
                cells[own] = np.tile(batch.values(own), filters * size)
            active = batch.active[cell.name][:, t]
            masks = {node: spread(active)}, {node: spread(active & ~is_known(batch.values(cell)))}
            columns = {member: cells[own] for member, own in family.items()}
            if cell == wanted and t >= settled and node in parameters.graph.sizes and active.all():
                chances = conditional(parameters, node, columns, draw).probabilities[..., 0]
                chances = np.broadcast_to(chances, (len(chances), len(draw)))
            shuffled = rng.permutation(strata)
            particles = Particles(Cells(columns), *masks, logs.ravel())
            logs = particles.fill(parameters, [node], levels, draw).log_weights.reshape(shape)
        if batch.asked[:, t].any():
            waiting.append((t, cells[wanted] if chances is None else chances))
        weights = normalised(logs, 1)
        is_final = not smooth or t + 1 >= settled
        while waiting and (is_final or waiting[0][0] + LOOK_AHEAD <= t):
            asked, values = batch.asked[:, waiting[0][0]], waiting[0][1]
            marked = np.where(weights.any(1, keepdims=True), weights, np.nan).ravel()
            slices = batch.slices[asked, waiting.popleft()[0]]
            yield slices, by_sequence(values, asked), by_sequence(marked, asked)
        if not waiting and not batch.asked[:, t + 1 :].any():
            return
        cells = {cell: own for cell, own in cells.items() if steps.outlasts(cell, t)}
        if (uneven := (kish_size(weights, 1) < size / 2) & weights.any(axis=1)).any():
            picks = resampled(np.moveaxis(weights, 1, -1) + 1e-300, size)
            picks = np.where(uneven[..., None], picks, np.arange(size)).swapaxes(1, 2)
            places = np.take_along_axis(np.arange(len(draw)).reshape(shape), picks, 1).ravel()
            cells = {cell: own[places] for cell, own in cells.items()}
            waiting = deque((when, values[places]) for when, values in waiting)
            logs = np.where(uneven[:, None], 0.0, logs)
