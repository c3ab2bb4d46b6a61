"""Adaptive quadrature over a few hidden numbers, with the junction tree for everything else.

Each number has a rule of Gauss-Legendre panels and point masses, and each point of their grid is a
row of evidence for the tree. All draws run on the same grid. A short simulation says where the
panels should start, and they are split until halving one changes nothing.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
import scipy

from pgmbayes.budget import runs
from pgmbayes.data.schema import Array, Continuous, Label
from pgmbayes.errors import TooLarge
from pgmbayes.inference.density import MOST_COMPONENTS, Density, Histogram, Shape, lattice_step
from pgmbayes.inference.engines.sampler import Sampler
from pgmbayes.inference.engines.simulation import Particles, conditional
from pgmbayes.inference.evidence import BESIDE, Evidence
from pgmbayes.inference.factors.parameters import Parameters
from pgmbayes.inference.planning.graph import cutset_for, general_cells, needed_nodes
from pgmbayes.inference.planning.plan import Engine
from pgmbayes.inference.question import Number, Question
from pgmbayes.inference.source import Accuracy, Found, Source, with_fixed
from pgmbayes.inference.summaries import draw_weights, kish_size, quantiles
from pgmbayes.logs import log, log_sum, normalised

ORDER, SLICES = 6, 128
NODES, WEIGHTS = np.polynomial.legendre.leggauss(ORDER)
LEVELS = np.array([0.001, 0.1, 0.5, 0.9, 0.999])
TAILS = np.array([0.5, 2, 8, 64, 4096])
"""The outer panels end at these multiples of the simulated values' spread."""
FARTHEST = 12.0
"""A transformed number is clipped at this distance in standard units. A predictive has Student's
tails, under which its exponential would have no mean."""
TOLERANCES = {1: 1e-9, 2: 2e-6, 3: 5e-6}
"""By the number of dimensions: the most that halving a panel may change a probability, or a mean
in standard deviations."""
MOST_WORK, LEAST_POINTS = 2**30, 40
"""The most cells over all points and draws, and the fewest points that a dimension will need."""
PILOT_DRAWS, PILOT_PARTICLES, ROUNDS = 16, 4096, 24
SMOOTH_ROUNDS, ROUGH_TOLERANCE, MOST_ROUGH = 4, 1e-7, 8
"""A smooth integrand is done within a few rounds. After those the tolerance is eased, and one that
is still wrong in many panels, such as a histogram, is left to simulation."""
MOST_POINTS = {1: 2**11, 2: 2**15, 3: 2**19}
WORTH_THINNING, THINNING_DRAWS, THINNING_TOLERANCE = 2**24, 96, 1e-4
"""Past this work, the draws run on a subset of the points. It is chosen on some of the draws, and
must give their integrals to this tolerance."""
RANKS = np.array([8, 12, 16, 24, 32, 48, 64, 128])
MOST_ATOMS, MOST_STEPS, WIDEST_COUNT = 4, 4, 300


@dataclass(frozen=True, eq=False)
class Rule:
    """``panels`` is ``(panels, 2)``. An atom's weight turns its density into its probability."""

    panels: Array
    atoms: Array = field(default_factory=lambda: np.zeros(0))
    log_atom_weight: Array | float = 0.0

    @staticmethod
    def around(values: Array, weights: Array, low: float, high: float, cuts: Array) -> "Rule":
        """Return panels between two ends that follow some simulated values, and break at cuts."""
        edges = quantiles(values, weights, LEVELS)
        if kish_size(weights) < 50:
            edges = np.append(edges, np.quantile(values, LEVELS))
        spread = max(np.ptp(edges) / 3, 1e-6 * max(1.0, np.abs(edges).max()))
        edges = np.hstack([edges, edges.min() - spread * TAILS, edges.max() + spread * TAILS, cuts])
        edges = np.unique(np.clip(edges, low, high))
        return Rule(np.column_stack([edges[:-1], edges[1:]]))

    def __len__(self) -> int:
        return ORDER * len(self.panels) + len(self.atoms)

    @cached_property
    def points(self) -> Array:
        inner = self.panels.mean(axis=1)[:, None] + np.diff(self.panels) / 2 * NODES
        return np.append(inner, self.atoms)

    @cached_property
    def log_weights(self) -> Array:
        atoms = np.broadcast_to(self.log_atom_weight, len(self.atoms))
        return np.append(np.log(np.diff(self.panels) / 2 * WEIGHTS), atoms)

    def by_panel(self, terms: Array) -> Array:
        """Sum an array whose first axis runs over the points into one entry for each panel."""
        inner = terms[: ORDER * len(self.panels)]
        return inner.reshape(len(self.panels), ORDER, *terms.shape[1:]).sum(axis=1)

    def halved(self, which: Array | bool = True) -> "Rule":
        """Return the rule with some panels split in two, in the same order."""
        which = np.broadcast_to(which, len(self.panels))
        panels, middles = np.repeat(self.panels, 1 + which, axis=0), self.panels[which].mean(axis=1)
        second = np.cumsum(1 + which)[which] - 1
        panels[second - 1, 1] = panels[second, 0] = middles
        return replace(self, panels=panels)

    def histogram(self, masses: Array, step: float | None) -> Histogram:
        """Spread the points' masses over thin slices, by the polynomial through each panel's."""
        legendre, edges = np.polynomial.legendre, np.linspace(-1, 1, SLICES + 1)
        basis = legendre.legint(np.linalg.inv(legendre.legvander(NODES, ORDER - 1)) / WEIGHTS)
        inner = masses[: ORDER * len(self.panels)].reshape(-1, ORDER)
        sliced = np.maximum(inner @ np.diff(legendre.legval(edges, basis)), 0.0)
        ends = self.panels.mean(axis=1)[:, None] + np.diff(self.panels) / 2 * edges
        lows, highs = (np.append(end, self.atoms) for end in (ends[:, :-1], ends[:, 1:]))
        reach = step / 2 if step else np.average(np.diff(ends), weights=sliced + 1e-300) / 2
        return Histogram(lows, highs, np.append(sliced, masses[inner.size :]), float(reach))


@dataclass(frozen=True, eq=False)
class Grid:
    """A rule for each number of a cutset, for a question about ``names`` (perhaps none)."""

    evidence: Evidence
    names: tuple[Label, ...]
    rules: dict[Label, Rule]
    engine: Engine
    subset: tuple[Array, Array] | None = None
    """The few points that stand for all, if some do, and the logs of their weights' factors."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.rules.values()))

    def question(self, parameters: Parameters, rows: slice) -> tuple[Question, Array]:
        """Return the question at some points, and their log weights as ``(points, 1)``."""
        points, factors = (a[rows] for a in self.subset) if self.subset else (np.r_[rows], 0.0)
        places = np.unravel_index(points, self.shape)
        pairs = list(zip(self.rules.items(), places, strict=True))
        values = {name: rule.points[at] for (name, rule), at in pairs}
        known = {n: np.full(len(places[0]), value) for n, value in self.evidence.values.items()}
        ranges = {n: bounds for n, bounds in self.evidence.ranges.items() if n not in values}
        evidence = replace(self.evidence, values=known | values, ranges=ranges)
        group = tuple(name for name in self.names if name not in evidence.values)
        question = Question(parameters.graph, evidence, (group,), self.engine, whole=True)
        log_weights = np.sum([rule.log_weights[at] for (_, rule), at in pairs], axis=0)
        return question, (log_weights + factors)[:, None]

    def cells(self, parameters: Parameters) -> int:
        return self.question(parameters, slice(0, 1))[0].cells(parameters)

    def terms(self, parameters: Parameters) -> Iterator[tuple[Array, Array, Number | None]]:
        """Yield by runs the log masses ``(points, draws)`` and outputs ``(k, points, draws)``."""
        graph, width = parameters.graph, parameters.width
        variable = graph.schema[self.names[0]] if self.names else None
        count = len(self.subset[0]) if self.subset else math.prod(self.shape)
        for rows in runs(count, self.cells(parameters) * width, 2**21):
            question, log_weights = self.question(parameters, rows)
            (log_total, array), number = question.run(parameters), None
            if not isinstance(variable, Continuous):
                outputs = array.reshape(-1, *array.shape[-2:])
            elif variable.name in self.rules:
                outputs = variable.moments(question.evidence.values[variable.name], 0.0)[0]
                outputs = outputs[None, :, None]
            else:
                number = Number(question, 0, parameters, array)
                outputs = number.means()[None]
            if isinstance(variable, Continuous) and not variable.affine:
                low, high = variable.decode(np.array([-FARTHEST, FARTHEST]))
                outputs = np.fmin(np.maximum(outputs, low), high)  # An overflow may be NaN.
            logs = np.broadcast_to(log_total + log_weights, (len(log_weights), width))
            logs = np.where(np.isnan(logs), -np.inf, logs)
            # A point far out in a tail has no mass, whatever its output may overflow to.
            yield logs, np.where(logs > -700 + logs.max(axis=0), outputs, 0.0), number

    @np.errstate(over="ignore", invalid="ignore")
    def integrals(self, parameters: Parameters) -> tuple[Array, Array]:
        """Return ``ln P(evidence)`` as ``(draws,)``, and the outputs' means as ``(k, draws)``."""
        found, work = [], math.prod(self.shape) * self.cells(parameters) * parameters.width
        is_long = work > WORTH_THINNING and parameters.width > 4 * THINNING_DRAWS
        grid = _thinned(self, parameters.thinned(THINNING_DRAWS)) if is_long else self
        room = 2**17 if grid.subset else 2**15
        for part in parameters.parts(max(1, room // self.cells(parameters))):
            sums = [
                (log_sum(logs, 0), (outputs * normalised(logs, 0)).sum(axis=1))
                for logs, outputs, _ in grid.terms(part)
            ]
            logs, means = map(np.array, zip(*sums, strict=True))
            weights = normalised(logs, 0)[:, None]
            found.append((log_sum(logs, 0), np.where(weights > 0, means * weights, 0).sum(axis=0)))
        log_total, means = (np.concatenate(a, axis=-1) for a in zip(*found, strict=True))
        return log_total, means


def grid_for(
    source: Source, evidence: Evidence, names: tuple[Label, ...], engine: Engine
) -> Grid | None:
    """Return a grid that meets the tolerance, or None if there is none within the limits."""
    graph, draws = source.graph, source.draws or source.main
    cutset = cutset_for(graph, evidence, names)
    if len(cutset) not in TOLERANCES or (len(cutset) == 3 and draws.size > 1):
        return None
    cells, needed = general_cells(graph, evidence, names), needed_nodes(graph, evidence, names)
    # A CPD with very many parameters is slow to evaluate, and its density need not be smooth.
    large = draws.first_order(cutset) or (cells > 16 and draws.first_order(needed))
    if large or cells > 2**14:
        return None
    grid = Grid(evidence, names, dict.fromkeys(cutset, Rule(np.array([[0.0, 1.0]]))), engine)
    try:
        most = min(MOST_POINTS[len(cutset)], MOST_WORK // (grid.cells(draws) * draws.size))
    except TooLarge:
        return None
    if LEAST_POINTS ** len(cutset) > most:
        return None
    pilot = draws.thinned(PILOT_DRAWS)
    sampler = Sampler(pilot, evidence, kept=cutset)
    levels = np.random.default_rng(0).uniform(1e-9, 1, (len(sampler.nodes), PILOT_PARTICLES))
    draw = np.arange(PILOT_PARTICLES) * pilot.size // PILOT_PARTICLES
    particles = sampler.forward(pilot, levels, draw)
    if particles.ess == 0:
        return None
    for name in cutset:
        if (rule := _first_rule(pilot, evidence, name, particles, draw)) is None:
            return None
        grid.rules[name] = rule
    return _refined(grid, pilot, most)


def _refined(grid: Grid, pilot: Parameters, most: int) -> Grid | None:
    """Split the panels that matter until every one is within the tolerance."""
    tolerance, several = TOLERANCES[len(grid.rules)], len(grid.rules) > 1
    for round_ in range(ROUNDS):
        if round_ == SMOOTH_ROUNDS:
            tolerance = max(tolerance, ROUGH_TOLERANCE)
        if math.prod(grid.shape) > 2 * most:
            return None
        log_total, terms = _by_point(grid, pilot)
        if not np.isfinite(log_total).all():
            return None
        rules, done = {}, True
        for axis, (name, rule) in enumerate(grid.rules.items()):
            halved = rule.halved()
            finer = replace(grid, rules={**grid.rules, name: halved})
            fine = _along(_by_point(finer, pilot, log_total)[1], axis)
            split = halved.by_panel(fine).reshape(len(rule.panels), 2, *fine.shape[1:]).sum(axis=1)
            own = _along(terms, axis)
            wrong = ~(np.abs(split - rule.by_panel(own)).max(axis=(1, 2)) <= tolerance)
            done &= not wrong.any()
            if round_ >= SMOOTH_ROUNDS and wrong.sum() > MOST_ROUGH // len(grid.rules) ** 2:
                return None
            if not len(rule.panels) and _is_cut_short(grid.evidence, pilot, name, rule, own):
                return None
            rules[name] = _without_empty(rule, wrong, split, own, 1e-3 * tolerance * several)
        grid = replace(grid, rules=rules)
        if done:
            return grid if math.prod(grid.shape) <= most else None
    return None


def _thinned(grid: Grid, pilot: Parameters) -> Grid:
    """Return the grid with the fewest reweighted points that still give some draws' integrals.

    The draws' integrands are nearly combinations of a few, their leading singular vectors, and
    non-negative least squares integrates those on as many points. A third of the draws check it.
    """
    log_total, terms = _by_point(grid, pilot)
    if not np.isfinite(log_total).all():
        return grid
    terms = terms.reshape(-1, *terms.shape[-2:])
    sizes = np.sqrt(terms[:, 0].mean(axis=1) + 1e-12)
    fitted = terms[..., pilot.size // 3 :].reshape(len(terms), -1)
    vectors = np.linalg.svd(fitted / sizes[:, None], full_matrices=False).U.T
    for rank in RANKS[min(len(vectors), len(terms) / 2) >= RANKS]:
        with suppress(RuntimeError):
            factors = scipy.optimize.nnls(vectors[:rank], vectors[:rank] @ sizes)[0] / sizes
            if np.abs(np.tensordot(factors - 1, terms, 1)).max() < THINNING_TOLERANCE:
                return replace(grid, subset=(np.flatnonzero(factors), np.log(factors[factors > 0])))
    return grid


def _without_empty(rule: Rule, wrong: Array, panels: Array, points: Array, least: float) -> Rule:
    """Return the rule with its wrong panels halved, and without what holds under ``least``."""
    kept = wrong | (np.abs(panels).max(axis=(1, 2)) >= least)
    atoms = np.abs(points[len(rule) - len(rule.atoms) :]).max(axis=(1, 2)) > max(least, 1e-15)
    weights = np.broadcast_to(rule.log_atom_weight, len(atoms))[atoms]
    return Rule(rule.panels[kept], rule.atoms[atoms], weights).halved(wrong[kept])


def _is_cut_short(
    evidence: Evidence, pilot: Parameters, name: Label, rule: Rule, terms: Array
) -> bool:
    """Say whether a count still has mass at the last of its values, short of any bound on it."""
    variable = pilot.graph.schema[name]
    assert isinstance(variable, Continuous)
    high = pilot.graph.ends(evidence, name)[1] if name in evidence.ranges else np.inf
    return bool(rule.atoms[-1] + 1 / variable.scale <= high and terms[-1, 0].max() > 1e-6)


@np.errstate(over="ignore", invalid="ignore")
def _by_point(grid: Grid, pilot: Parameters, log_total: Array | None = None) -> tuple[Array, Array]:
    """Return the log evidence, and each point's part of it and of each output.

    The parts have the shape ``(*grid, 1 + outputs, draws)``.
    """
    logs, outputs, _ = zip(*grid.terms(pilot), strict=True)
    masses, values = np.concatenate(logs), np.concatenate(outputs, axis=1)
    log_total = log_sum(masses, 0) if log_total is None else log_total
    if grid.names and isinstance(variable := pilot.graph.schema[grid.names[0]], Continuous):
        centre, variance = variable.moments(0.0, 1.0)
        values = (values - centre) / np.sqrt(variance)
    masses = np.exp(masses - log_total)
    terms = np.concatenate([masses[None], np.where(masses > 0, values * masses, 0.0)])
    return log_total, terms.swapaxes(0, 1).reshape(*grid.shape, len(terms), -1)


def _along(terms: Array, axis: int) -> Array:
    return terms.sum(axis=tuple(other for other in range(terms.ndim - 2) if other != axis))


def answer(source: Source, evidence: Evidence, grid: Grid) -> Found:
    """Return the answer about the grid's variables."""
    graph, names = source.graph, grid.names
    log_total, means = grid.integrals(source.main)
    weights, ess = draw_weights(log_total) if source.point is None else (np.ones(1), None)

    def fixed(table: Array) -> Array:
        shape = [graph.sizes[name] for name in names if name not in evidence.values]
        return with_fixed(source, evidence, names, table.reshape(*shape, -1))

    def solve(parameters: Parameters) -> tuple[Array, Array]:
        logs, own = (log_total, means) if parameters is source.main else grid.integrals(parameters)
        return logs, fixed(own).reshape(-1, own.shape[-1]) if names[0] in graph.sizes else own

    def drawing() -> Array:
        assert source.draws is not None
        return solve(source.draws)[1]

    if isinstance(variable := graph.schema[names[0]], Continuous):
        shapes = partial(_shapes, source.main, grid, variable, float(log_sum(log_total, 0)))
        predictive: Array | Density = Density(variable, float(means[0] @ weights), shapes)
    else:
        predictive = fixed(means) @ weights
    errors = source.errors(solve, needed_nodes(graph, evidence, names))
    return Found(predictive, drawing if source.draws else None, Accuracy("quadrature", errors, ess))


@np.errstate(over="ignore", invalid="ignore")
def _shapes(
    parameters: Parameters, grid: Grid, variable: Continuous, log_total: float
) -> list[tuple[float, Shape]]:
    """Return a number's distribution: from its own rule, or else as a mixture over the points."""
    name = variable.name
    if name in grid.rules:
        parts = [np.exp(logs - log_total).sum(axis=1) for logs, _, _ in grid.terms(parameters)]
        masses = np.concatenate(parts).reshape(grid.shape)
        own = np.moveaxis(masses, list(grid.rules).index(name), 0)
        rule = grid.rules[name]
        step = None if len(rule.panels) else 1 / variable.scale
        return [(1.0, rule.histogram(own.reshape(len(own), -1).sum(axis=1), step))]
    if len(grid.rules) == 1 and parameters.graph.is_gaussian(name):
        # A mixture of narrow normals needs closer points than their mean does.
        grid = replace(grid, rules={n: rule.halved().halved() for n, rule in grid.rules.items()})
    found = []
    for logs, _, number in grid.terms(parameters):
        assert number is not None
        if (total := float((masses := np.exp(logs - log_total)).sum())) > 1e-12:
            found.append((total, number.shape(masses, max(64, int(MOST_COMPONENTS * total)))))
    whole = sum(total for total, _ in found)
    return [(total / whole, shape) for total, shape in found]


def _first_rule(
    pilot: Parameters, evidence: Evidence, name: Label, particles: Particles, draw: Array
) -> Rule | None:
    """Return panels around the simulated values, or None if the number does not suit panels.

    Values that repeat are point masses. If all are whole, every whole number near them is one.
    """
    graph, values, weights = pilot.graph, particles.columns[name], particles.weights
    variable = graph.schema[name]
    assert isinstance(variable, Continuous)
    low, high = graph.ends(evidence, name) if name in evidence.ranges else (-np.inf, np.inf)
    if graph.is_gaussian(name):
        return Rule.around(values, weights, low, high, np.zeros(0))
    distinct, first, times = np.unique(values, return_index=True, return_counts=True)
    atoms, step = distinct[times > 1], lattice_step(variable, distinct)
    log_weights = _log_atom_weights(pilot, name, particles, draw, first[times > 1])
    if not np.isfinite(log_weights).all():
        return None
    if step is None or not len(atoms):
        if len(atoms) > MOST_ATOMS or _steps(pilot, name, particles) > MOST_STEPS:
            return None
        return Rule(Rule.around(values, weights, low, high, atoms).panels, atoms, log_weights)
    if (span := round(np.ptp(distinct) / step)) > WIDEST_COUNT:
        return None
    atoms = variable.encode(
        np.round(variable.decode(distinct[0])) + np.arange(-span - 16, 3 * span + 17)
    )
    weight = log_weights[times[times > 1].argmax()]
    return Rule(np.zeros((0, 2)), atoms[(low < atoms) & (atoms <= high)], weight)


@np.errstate(invalid="ignore")
def _log_atom_weights(
    pilot: Parameters, name: Label, particles: Particles, draw: Array, which: Array
) -> Array:
    """Return the log of some particles' point mass over their density."""
    if not len(which):
        return np.zeros(0)
    order = np.sort(which)
    columns = particles.take(order).columns
    found, values = conditional(pilot, name, columns, draw[order]), columns[name][:, None]
    mass = np.maximum(found.cdf(values + BESIDE) - found.cdf(values - BESIDE), 0.0)
    return (log(mass) - found.logpdf(values))[np.searchsorted(order, which), 0]


@np.errstate(invalid="ignore")
def _steps(pilot: Parameters, name: Label, particles: Particles) -> int:
    """Count the jumps in a node's log density, given one particle's parents."""
    found = conditional(pilot.take(slice(1)), name, particles.take(np.zeros(2048, int)).columns)
    low, high = (found.ppf(level).flat[0] for level in (0.02, 0.98))
    logs = found.logpdf(np.linspace(low, high, 2048)[:, None])[:, 0]
    return int((np.abs(np.diff(logs, 2)) > 0.005).sum()) // 2
