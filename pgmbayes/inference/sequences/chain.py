"""The forward-backward algorithm, compiled, for long sequences with few unobserved states.

The factors of many slices are made at once, as rows, by the same elimination as in ``interface``.
Only the recursion over the slices is compiled, and it knows no family. Filtering holds one chunk
of slices at a time. Smoothing keeps the message at the start of each chunk, and repeats the rest.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pgmbayes.compiling import compiled
from pgmbayes.data.schema import EMPTY, Array, Label
from pgmbayes.data.sequences import Slices
from pgmbayes.inference.engines.simulation import is_known
from pgmbayes.inference.factors.factor import Factor
from pgmbayes.inference.sequences.interface import Message, absorbed, aligned, message_of
from pgmbayes.inference.sequences.steps import Answers, Cell, NotExact, Steps, weights_of_draws
from pgmbayes.logs import LOWEST

MOST_STATES = 1024
"""The most configurations of the unobserved cells that join a slice to those before it."""

CELLS_AT_ONCE = 2**21


class Tables(NamedTuple):
    """The factors ``(kinds, configurations, draws)``, their log scales, and each slice's kind."""

    factors: Array
    log_scales: Array
    kinds: Array


@dataclass(frozen=True, eq=False)
class Chain:
    """A table's ``columns``, by slice. A cell's ``t`` here is counted from the present slice."""

    steps: Steps
    slices: Slices
    columns: Mapping[Label, Array]
    sizes: Mapping[Label, int]
    variable: Label

    @cached_property
    def _gappy(self) -> list[Label]:
        """The variables that are empty in some slice. A summary has no value in the first."""
        later, summaries = self.slices.t > 0, self.steps.timeline.summaries
        columns = ((n, own[later] if n in summaries else own) for n, own in self.columns.items())
        return [name for name, own in columns if not is_known(own).all()]

    @cached_property
    def _scope(self) -> tuple[Cell, ...]:
        steps, found = self.steps, []
        for name in self._gappy:
            if steps.is_constant(name):
                found.append(Cell(name, None))
            elif steps.reach[name] or name == self.variable:
                found += [Cell(name, -back) for back in range(steps.reach[name] + 1)]
        if any(cell.name not in self.sizes for cell in found):
            raise NotExact
        if math.prod(self.sizes[cell.name] for cell in found) > MOST_STATES:
            raise NotExact
        return tuple(found)

    @cached_property
    def _maps(self) -> tuple[Array, Array, Array, Array]:
        """Each configuration's old message entry, its new one and its answer; the first message."""
        shape = [self.sizes[cell.name] for cell in self._scope]
        codes = dict(zip(self._scope, np.indices(shape).reshape(len(shape), -1), strict=True))
        old = new = np.zeros(math.prod(shape), np.intp)
        unused = np.ones(math.prod(shape), bool)
        for cell in (cell for cell in self._scope if cell.t != 0):
            size = self.sizes[cell.name]
            old, new = old * size + codes[cell], new * size + codes[cell.moved(1)]
            unused &= (codes[cell] == 0) | (cell.t is None)
        start = (np.bincount(old, unused) > 0).astype(float)
        return old, new, codes.get(self.steps.cell(self.variable, 0), 0 * old), start

    def _kinds(self, places: Array) -> tuple[Array, Array]:
        """Return one of each kind of slice among some, and the kind of each."""
        if any(name not in self.sizes for name in self.columns):
            return places, np.arange(len(places))
        t = self.slices.t[places]
        kinds = np.minimum(t, self.steps.steady)
        for name, column in self.columns.items():
            for back in range(1 if name in self._gappy else self.steps.reach[name] + 1):
                kinds = kinds * (self.sizes[name] + 1) + column[places - np.minimum(back, t)] + 1
                kinds = pd.factorize(kinds)[0] if kinds.max() > 2**40 else kinds
        kinds = pd.factorize(kinds)[0]
        one = np.empty(kinds.max() + 1, np.intp)
        one[kinds] = places
        return one, kinds

    def _tables(self, places: Array, kinds: Array) -> Tables:
        steps, draws = self.steps, self.steps.parameters.size
        shape = [self.sizes[cell.name] for cell in self._scope]
        factors, scales = np.empty((len(places), *shape, draws)), np.empty((len(places), draws))
        phases = np.minimum(self.slices.t[places], steps.steady)
        patterns = phases
        for name in (name for name in self._gappy if name not in self.sizes):
            seen = is_known(self.columns[name][places])
            patterns = pd.factorize(2 * patterns + seen)[0]
        for group in (np.flatnonzero(patterns == own) for own in pd.unique(patterns)):
            is_run = group[-1] - group[0] < len(group)
            at: Any = slice(group[0], group[-1] + 1) if is_run else group
            product, scale = np.ones(()), np.zeros(())
            for own in self._factors(places[group], phases[group[0]]):
                logs = aligned(own.logs, own.scope, self._scope)
                peaks = logs.max(axis=tuple(range(len(shape))), initial=LOWEST)
                product, scale = product * np.exp(logs - peaks), scale + peaks
            factors[at], scales[at] = np.moveaxis(product, -2, 0), scale
        return Tables(factors.reshape(len(places), -1, draws), scales, kinds)

    def _factors(self, places: Array, t: int) -> list[Factor]:
        """Return the CPDs of some slices, which have the same numbers empty.

        The last factor is the product of all that differ between those slices.
        """
        parameters, messages = self.steps.parameters, []
        for family in self.steps.families(t):
            family = {member: cell.moved(-t) for member, cell in family.items()}
            node, cell = next(iter(family.items()))
            columns = {n: self.columns[c.name][places + c.place] for n, c in family.items()}
            values = {
                member: own
                for member, own in columns.items()
                if family[member].name not in self._gappy
                or (family[member].name not in self.sizes and is_known(own[0]))
            }
            recorded = is_known(columns[node]).any()
            barren = not (recorded or cell in self._scope or parameters.graph.children[node])
            is_derived = cell.name in self.steps.timeline.summaries and node in values
            if not barren and not is_derived:
                messages.append(message_of(parameters, family, values))
            if recorded and node not in values:
                codes = columns[node]
                allowed = (codes == np.arange(self.sizes[cell.name])[:, None]) | (codes == EMPTY)
                messages.append(Message([Factor((cell,), allowed[..., None].astype(float))]))
        fixed = [
            own
            for own in messages
            if own.factors
            and own.factors[0].table.shape[-2] < len(places)
            and set(own.factors[0].scope) <= set(self._scope)
        ]
        varied = (own for own in messages if own not in fixed)
        others = absorbed(varied, self._scope.__contains__, self.sizes)
        return [*(own.factors[0] for own in fixed), *others.factors]

    def run(self, answers: Answers, asked: Array, smooth: bool, weighted: bool) -> None:
        """Answer the slices that are ``asked``, from blocks of whole sequences."""
        old, _, _, start = self._maps
        slices, draws = self.slices, self.steps.parameters.size
        states = self.sizes.get(self.variable, 1)
        first, width = np.append(slices.t == 0, True), draws if draws > 1 else None
        one, kinds = self._kinds(np.arange(len(asked)))
        shared = self._tables(one, kinds) if len(one) * len(old) * draws <= CELLS_AT_ONCE else None
        cells = draws * (len(old) if shared is None else max(len(start), states))

        def forward(part: slice, alpha: Array, total: Array) -> tuple[Tables, Array, Array]:
            if shared is None:
                tables = self._tables(*self._kinds(np.arange(part.start, part.stop)))
            else:
                tables = shared._replace(kinds=kinds[part])
            alphas, totals = _forward(*tables, first[part], self._maps, alpha, total, width)
            return tables, alphas, totals

        def backward(
            part: slice, tables: Tables, alphas: Array, beta: Array, weights: Array
        ) -> None:
            last = first[part.start + 1 : part.stop + 1] | (not smooth)
            found = np.empty((states, len(last), draws))
            _backward(tables.factors, tables.kinds, last, self._maps, alphas, beta, found, width)
            if asked[part].all():
                answers.states(part, found, weights)
            else:
                which = np.flatnonzero(asked[part])
                answers.states(part.start + which, found[:, which], weights[which])

        step, is_total = max(CELLS_AT_ONCE // cells, 1), not asked.any()
        edges = slices.starts[np.unique(slices.starts // step, return_index=True)[1]]
        for begin, end in zip(edges, [*edges[1:], len(asked)], strict=True):
            parts = [slice(at, min(at + step, end)) for at in range(begin, end, step)]
            (alpha, beta), total = np.ones((2, len(start), draws)), np.zeros(draws)
            entries, finals = [], []
            for part in parts:
                entries += [alpha.copy()] if smooth else []
                tables, alphas, totals = forward(part, alpha, total)
                if smooth:
                    finals.append(totals[first[part.start + 1 : part.stop + 1]])
                elif asked[part].any():
                    backward(part, tables, alphas, beta, weights_of_draws(totals, weighted))
                elif is_total:
                    last = np.flatnonzero(first[part.start + 1 : part.stop + 1])
                    answers.totals.append((part.start + last, totals[last]))
            weights = weights_of_draws(np.concatenate(finals), weighted) if smooth else total
            for part in reversed(parts) if smooth else ():
                if part != parts[-1]:
                    tables, alphas, _ = forward(part, entries[-1], total[:0])
                entries.pop()
                own = weights[slices.sequence[part] - slices.sequence[begin]]
                backward(part, tables, alphas, beta, own)


@compiled(error_model="numpy", nogil=True)
def _forward(
    factors: Array,
    log_scales: Array,
    kinds: Array,
    first: Array,
    maps: tuple[Array, Array, Array, Array],
    alpha: Array,
    total: Array,
    width: int | None,
) -> tuple[Array, Array]:
    """Return the message into each slice, and the log likelihood of its sequence so far.

    ``alpha`` and ``total`` are carried on in place. An empty ``total`` skips the logarithms.
    ``width`` is the number of draws. None stands for one, and is compiled without those loops.
    """
    (old, new, _, start), draws = maps, 1 if width is None else width
    alphas = np.empty((len(kinds), len(alpha), draws))
    totals, inverse = np.empty((len(kinds), len(total))), np.empty(draws)
    for t, kind in enumerate(kinds):
        for i in range(len(alpha)):
            for d in range(draws):
                alphas[t, i, d], alpha[i, d] = start[i] if first[t] else alpha[i, d], 0.0
        for j in range(len(old)):
            source, target = old[j], new[j]
            for d in range(draws):
                alpha[target, d] += alphas[t, source, d] * factors[kind, j, d]
        _normalise(alpha, inverse, draws)
        for d in range(draws if len(total) else 0):
            step = log_scales[kind, d] - np.log(inverse[d]) if inverse[d] else -np.inf
            total[d] = totals[t, d] = step if first[t] else total[d] + step
    return alphas, totals


@compiled(error_model="numpy", nogil=True)
def _backward(
    factors: Array,
    kinds: Array,
    last: Array,
    maps: tuple[Array, Array, Array, Array],
    alphas: Array,
    beta: Array,
    found: Array,
    width: int | None,
) -> None:
    """Fill the probabilities ``found``. Nothing later counts for a ``last`` slice."""
    (old, new, outputs, _), draws = maps, 1 if width is None else width
    later, joint, inverse = np.empty_like(beta), np.zeros((len(found), draws)), np.empty(draws)
    for t in range(len(kinds) - 1, -1, -1):
        kind = kinds[t]
        for i in range(len(beta)):
            for d in range(draws):
                later[i, d], beta[i, d] = 1.0 if last[t] else beta[i, d], 0.0
        for j in range(len(old)):
            source, target, output = old[j], new[j], outputs[j]
            for d in range(draws):
                term = factors[kind, j, d] * later[target, d]
                beta[source, d] += term
                joint[output, d] += alphas[t, source, d] * term
        _normalise(beta, inverse, draws)
        _normalise(joint, inverse, draws)
        for i in range(len(found)):
            for d in range(draws):
                found[i, t, d], joint[i, d] = joint[i, d], 0.0


@compiled(error_model="numpy", inline="always")
def _normalise(array: Array, inverse: Array, draws: int) -> None:
    """Scale each column to sum to 1, and put its factor in ``inverse``. That of zeros is 0."""
    for d in range(draws):
        inverse[d] = array[0, d]
    for i in range(1, len(array)):
        for d in range(draws):
            inverse[d] += array[i, d]
    for d in range(draws):
        inverse[d] = 1 / inverse[d] if inverse[d] > 1e-308 else 0.0
    for i in range(len(array)):
        for d in range(draws):
            array[i, d] *= inverse[d]
