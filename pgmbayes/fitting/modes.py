"""The modes of a posterior with hidden nodes, draws that span them, and label switching.

The EM algorithm climbs from many starts: random ones, and then ones that give up a class of the
best mode to split another. Each mode is weighed by the approximation of Cheeseman and Stutz (1996)
to its marginal likelihood: that of its expected statistics, plus the entropy of the completions.
Chains seldom cross between modes, so each mode that matters gets its own.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import combinations, permutations
from typing import Any, TypeAlias, cast

import numpy as np
import scipy

from pgmbayes.budget import require_memory
from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Discrete, Label
from pgmbayes.data.statistics.sufficient import Counts, ratio, reduced
from pgmbayes.data.timeline import Timeline
from pgmbayes.errors import listing
from pgmbayes.families.abilities import Relabellable
from pgmbayes.families.protocol import Values
from pgmbayes.fitting.augmentation import WANTED_SIZE, Augmenter, least_effective_size
from pgmbayes.fitting.gaps import Gap, Observed, never_observed, observed_data
from pgmbayes.posterior.classes import HiddenClasses
from pgmbayes.posterior.record import Record
from pgmbayes.posterior.sampled import SWITCHING

Draws: TypeAlias = tuple[dict[Label, Values], dict[str, Array]]
"""Each node's parameters and the sampler's statistics, all as ``(chains, draws, ...)``."""

STARTS, FEWEST_STARTS, START_WORK = 48, 12, 6e6
"""The random starts. There are fewer where one step of them all would take more than this work."""

START_ROWS, SPLIT_ROWS = 3, 20
"""A start is drawn from the posterior that this many rows of each class would give."""

SHORT_RUN, KEPT = 15, 1 / 3
"""After this many steps, only this share of the starts goes on."""

MOST_STEPS, TOLERANCE = 500, 0.002
"""A climb ends when two steps in a row each gain less than this many nats."""

UNLIKELY = -1e4
"""The log probability that stands for a class that is given up."""

FIRST_SWEEPS, MOST_SWEEPS, MOST_WORK = 500, 32_000, 4e9
"""A run is doubled until it has mixed, or would pass one of these limits."""

USUAL_DRAWS = 4000
"""More draws than this raise those limits, and the effective size that is wanted, in proportion."""


def with_modes(record: Record) -> Record:
    """Return a record that has the modes of its present rows, and their expected statistics."""
    stale = any(not record.statistics[variable.name].rows for variable in record.schema.hidden)
    return find_modes(record) if stale and record.size else record


def find_modes(
    record: Record, start: Mapping[Label, Any] | None = None, effort: float = 1.0
) -> Record:
    """Search for the modes. The record takes the expected statistics at the best of them.

    Some statistics to ``start`` from, or else any earlier modes, are among the starts. ``effort``
    multiplies the number of the others. The states keep the names of an earlier best mode, or else
    come in order of size.
    """
    observed, rng = observed_data(record, "marginalize"), np.random.default_rng(0)
    augmenter, old = Augmenter(record, observed), record.attached(HiddenClasses)
    completer, families = augmenter.completer, cast(Any, record.families)
    known = np.empty((0, completer.size))
    if start is not None:
        known = completer.theta(
            {n: families[n].updated(start[n]).mean_values() for n in completer.places}
        )
    elif old and old.centres.keys() >= completer.places.keys():
        known = completer.theta(old.centres)[:1]
    theta = _climbed(augmenter, known)[0]
    count = int(effort * np.clip(START_WORK / augmenter.work(1), FEWEST_STARTS, STARTS))
    if count or not len(known):
        theta = _searched(record, augmenter, theta, max(count, 1), rng)
    theta = theta[np.argsort(-_scores(record, observed, augmenter, theta)[0][:, 1])]
    values = completer.values(theta)
    if not (old and old.centres):
        values = _by_size(record, values, completer.statistics(values, None))
    values = relabelled(record, observed, _indexed(values, None), 0)[0]
    theta = completer.theta(_indexed(values, 0))
    scores, expected = _scores(record, observed, augmenter, theta)
    values = completer.values(theta)
    kept, starts = np.unique(_same_mode(record, values, expected), return_counts=True)
    sizes = _sizes(expected[record.schema.hidden[0].name])[kept]
    found: dict[str, Any] = {
        "states": {variable.name: len(variable) for variable in record.schema.hidden},
        "found": np.column_stack([scores[kept], starts]),
        "proportions": ratio(sizes, sizes.sum(axis=1, keepdims=True)),
        "centres": _indexed(values, kept),
    }
    classes = replace(old, **found) if old else HiddenClasses(**found)
    if not classes.tried:
        free, (likelihood, marginal) = record.free_parameters, scores[0]
        row = [free, likelihood, marginal, free * math.log(record.size) - 2 * likelihood]
        classes = replace(classes, tried=(tuple(classes.states.values()),), scores=np.array([row]))
    best = {name: own[0] for name, own in expected.items()}
    return _with_expected(record, observed, best).with_attached(classes)


def _searched(
    record: Record, augmenter: Augmenter, known: Array, count: int, rng: np.random.Generator
) -> Array:
    """Return the ends of the climbs, after those that are ``known``."""
    states = max(map(len, record.schema.hidden))
    even = augmenter.step(augmenter.step(augmenter.start())[0])[0]
    if states == 1:
        return np.vstack([known, _climbed(augmenter, even)[0]])
    share = min(states / record.size, 1 / SPLIT_ROWS)
    starts = augmenter.scattered(even[0], START_ROWS * share, count, rng)
    theta = np.vstack([known, _best_climbs(augmenter, starts)])
    for _ in range(states if states > 2 else 0):
        logs = augmenter.step(theta)[1]
        best = theta[logs.argmax()]
        chosen = _moves(record, augmenter, best, rng)[: max(count // 2, states - 1)]
        noisy = augmenter.scattered(best, SPLIT_ROWS * share, 2 * len(chosen), rng)
        starts = np.array([
            _split(record, augmenter, best, noisy[2 * i : 2 * i + 2], *move)
            for i, move in enumerate(chosen)
        ])  # fmt: skip
        theta = np.vstack([theta, new := _best_climbs(augmenter, starts)])
        if augmenter.step(new)[1].max() < logs.max() + 1:
            break
    return theta


def _moves(
    record: Record, augmenter: Augmenter, best: Array, rng: np.random.Generator
) -> list[tuple[Discrete, int, int]]:
    """List each class to split with each to give up, first those whose rows miss it least."""
    states = [(variable, k) for variable in record.schema.hidden for k in range(len(variable))]
    without = np.tile(best, (len(states), 1))
    for row, (variable, lost) in zip(without, states, strict=True):
        row[augmenter.completer.places[variable.name]["log_p"][..., lost]] = UNLIKELY
    ranked = (states[place] for place in np.argsort(-augmenter.step(without)[1]))
    return [(v, k, lost) for v, lost in ranked for k in rng.permutation(len(v)) if k != lost]


def _split(
    record: Record,
    augmenter: Augmenter,
    best: Array,
    noisy: Array,
    variable: Discrete,
    split: int,
    lost: int,
) -> Array:
    """Return a start in which two states each take a ``noisy`` copy of the first of them."""
    start = best.copy()
    for name, axes in axes_of(record, variable).items():
        for places in augmenter.completer.places[name].values():
            source, first, second = (places.take(s, axes[0] - 1) for s in (split, split, lost))
            start[first], start[second] = noisy[:, source]
    return start


def _best_climbs(augmenter: Augmenter, starts: Array) -> Array:
    theta, logs = _climbed(augmenter, starts, SHORT_RUN)
    return _climbed(augmenter, theta[np.argsort(-logs)[: math.ceil(KEPT * len(logs))]])[0]


def _climbed(augmenter: Augmenter, starts: Array, steps: int = MOST_STEPS) -> tuple[Array, Array]:
    """Run the EM algorithm from each row. Return the ends, and the gaps' log likelihood at each."""
    theta, logs = starts.copy(), np.full(len(starts), -np.inf)
    quiet = np.zeros(len(starts), int)
    for _ in range(steps):
        if not len(going := np.flatnonzero(quiet < 2)):
            break
        theta[going], new = augmenter.step(theta[going])
        quiet[going] = (quiet[going] + 1) * (np.abs(new - logs[going]) < TOLERANCE)
        logs[going] = new
    return theta, logs


def _scores(
    record: Record, observed: Observed, augmenter: Augmenter, theta: Array
) -> tuple[Array, dict[Label, Any]]:
    """Return each row's log likelihood and log marginal likelihood, and its expected statistics."""
    families, rows = cast(Any, record.families), record.rows_for("A hidden node")
    expected, likelihood = augmenter.completer.completed(theta, None)
    values, marginal = augmenter.completer.values(theta), likelihood.copy()
    for name, complete in observed.statistics.items():
        marginal += families[name].log_marginal_likelihood(complete).sum()
        given = families[name].updated(complete)
        likelihood += _log_likelihood(complete, values.get(name) or given.mean_values())
        if name in expected:
            logs = given.log_marginal_likelihood(expected[name]).reshape(len(theta), -1)
            marginal += logs.sum(axis=1) - _log_likelihood(expected[name], values[name])
    for variable in record.schema.hidden:
        if is_exchangeable(record, variable, values):
            marginal += _log_copies(record, variable, values, expected)
    units = min(observed.scales.values(), default=1) * rows.frequencies @ rows.log_jacobians()
    return np.column_stack([likelihood, marginal]) + units, expected


def _log_copies(
    record: Record, variable: Discrete, values: Mapping[Label, Values], expected: Any
) -> Array:
    """Return the log of the number of distinct modes that renaming the states gives, for each end.

    Swapping two classes that are alike gives the same mode again. The overlap of the two, by
    Bhattacharyya's coefficient, is about ``exp(-loss / 4)`` for the completed rows' loss in nats.
    """
    axes, ends = axes_of(record, variable), len(values[variable.name]["log_p"])

    def fit(*swapped: int) -> Any:
        order = np.tile(np.arange(len(variable)), (ends, 1))
        order[:, swapped] = swapped[::-1]
        moved = {n: {k: renamed(a, order, axes[n]) for k, a in values[n].items()} for n in axes}
        return sum(_log_likelihood(expected[name], own) for name, own in moved.items())

    alike, best = np.ones((len(variable), ends)), fit()
    for first, second in combinations(range(len(variable)), 2):
        alike[second] += np.exp(np.minimum(fit(first, second) - best, 0) / 4)
    return math.lgamma(len(variable) + 1) - np.log(alike).sum(axis=0)


def _log_likelihood(statistics: Any, values: Values) -> Array:
    """Return the log likelihood of some statistics under each draw, in standard units."""
    if isinstance(statistics, Counts):
        logs = statistics.table * np.where(statistics.table > 0, values["log_p"], 0)
    else:
        squares = statistics.residual_squares(values["coef"]) / values["sigma2"]
        logs = -(statistics.count * np.log(2 * np.pi * values["sigma2"]) + squares) / 2
    return logs.reshape(len(logs), -1).sum(axis=1)


def _same_mode(record: Record, values: Mapping[Label, Values], expected: Any) -> list[int]:
    """Return for each end the first that it is no further from than a draw of the posterior is.

    A draw loses about half a nat per parameter in the likelihood of the completed rows.
    """
    found: list[int] = []
    losses: dict[int, Array] = {}
    for end in range(len(values[record.schema.hidden[0].name]["log_p"])):
        near = (first for first, loss in losses.items() if loss[end] < record.free_parameters / 2)
        found.append(next(near, end))
        if found[-1] == end:
            logs = sum(_log_likelihood(expected[name][end], own) for name, own in values.items())
            losses[end] = cast(Array, logs)[end] - logs
    return found


def _by_size(record: Record, values: dict[Label, Values], expected: Any) -> dict[Label, Values]:
    """Put the largest class first, unless the prior names the states."""
    for variable in record.schema.hidden:
        if is_exchangeable(record, variable, values):
            order = np.argsort(-_sizes(expected[variable.name]), axis=1, kind="stable")
            for name, axes in axes_of(record, variable).items():
                values[name] = {key: renamed(a, order, axes) for key, a in values[name].items()}
    return values


def _sizes(counts: Any) -> Array:
    """Return the rows in each of a node's states, for each end."""
    return counts.table.reshape(len(counts.table), -1, counts.table.shape[-1]).sum(axis=1)


def _indexed(values: Mapping[Label, Values], index: Any) -> dict[Label, Values]:
    return {name: {key: a[index] for key, a in own.items()} for name, own in values.items()}


def _with_expected(record: Record, observed: Observed, expected: Mapping[Label, Any]) -> Record:
    statistics, baselines = dict(record.statistics), dict(record.baselines)
    for name, parent_set in record.parent_sets.items():
        if name in expected and parent_set.has_hidden:
            own = statistics[name] = observed.statistics[name] + expected[name]
            baseline = parent_set.baseline(record.target)
            if baseline.has_hidden:
                fewer = reduced(own, parent_set, baseline)
                baselines[name] = fewer.reshaped(baseline.configurations)
    return replace(record, statistics=statistics, baselines=baselines)


def across_modes(
    record: Record, sampler: Callable[[dict[Label, Values], float], Draws], rng: np.random.Generator
) -> Draws:
    """Run a sampler around each mode, given its share. Take each draw from a mode at random."""
    classes = cast(HiddenClasses, record.attached(HiddenClasses))
    shares = classes.shares[classes.shares > 0]
    runs = [sampler(_indexed(classes.centres, [i]), share) for i, share in enumerate(shares)]
    if len(runs) == 1:
        return runs[0]
    shape = next(iter(runs[0][0][record.schema.hidden[0].name].values())).shape[:2]
    picks = (rng.choice(len(runs), shape, p=shares), *np.indices(shape))

    def mixed(parts: list[Any]) -> dict[str, Array]:
        return {key: np.stack([part[key] for part in parts])[picks] for key in parts[0]}

    values: Any = {name: mixed([run[0][name] for run in runs]) for name in runs[0][0]}
    return values, mixed([run[1] for run in runs])


def augmented_modes(
    record: Record, observed: Observed, shape: tuple[int, int], seed: int
) -> tuple[dict[Label, Values], list[str]]:
    """Return aligned draws of every node by data augmentation, and any remarks on their names."""
    (chains, draws), rng = shape, np.random.default_rng(seed)
    augmenter, families = Augmenter(record, observed), cast(Any, record.families)
    completer, cost = augmenter.completer, augmenter.work(chains)
    require_memory(48 * completer.size * chains * draws, "The hidden classes", "Take fewer draws.")

    def around(mode: dict[Label, Values], share: float) -> Draws:
        theta, sweeps = completer.theta(mode).repeat(chains, 0), FIRST_SWEEPS
        theta = augmenter.run(theta, sweeps // 4, 0, rng)[0]
        theta, kept = augmenter.run(theta, sweeps, draws, rng)
        effort = share * max(chains * draws / USUAL_DRAWS, 1)
        wanted = min(effort * WANTED_SIZE, share * chains * draws / 4)
        while 2 * sweeps <= effort * min(MOST_SWEEPS, MOST_WORK / cost):
            aligned = relabelled(record, observed, completer.values(kept), seed)[0]
            if min(map(least_effective_size, aligned.values())) >= wanted:
                break
            theta, more = augmenter.run(theta, sweeps, draws, rng)
            kept, sweeps = np.hstack([kept, more])[:, 1::2], 2 * sweeps
        return completer.values(kept), {}

    values = across_modes(record, around, rng)[0]
    for name in (name for name in record.schema if name not in values):
        update = families[name].updated(observed.statistics[name])
        drawn = update.draw_prior(record.parent_sets[name], chains * draws, rng)
        values[name] = {key: a.reshape(*shape, *a.shape[1:]) for key, a in drawn.items()}
    return relabelled(record, observed, {name: values[name] for name in record.schema}, seed)


def centred_on(record: Record, observed: Observed, mode: Mapping[Label, Values]) -> Observed:
    """Return the same likelihood in a form that starts NUTS at a mode, and in its coordinates.

    The sampler fits its coordinates to the statistics. So the expected ones are added to these,
    and taken away again by rows of negative weight.
    """
    statistics, gaps = dict(observed.statistics), list(observed.gaps)
    for name, own in Augmenter(record, observed).completer.statistics(mode, None).items():
        parent_set = record.parent_sets[name]
        statistics[name] += own[0]
        gaps.append(Gap((), (parent_set,), _negative_rows(record, parent_set, own[0])))
    return replace(observed, statistics=statistics, gaps=gaps)


def _negative_rows(record: Record, parent_set: ParentSet, statistics: Any) -> Rows:
    """Return weighted rows whose statistics cancel the given ones exactly."""
    names = [parent.name for parent in parent_set.discrete]
    if isinstance(statistics, Counts):
        codes = np.nonzero(statistics.table)
        columns = dict(zip([*names, parent_set.name], codes, strict=True))
        return Rows(record.schema, columns, -statistics.table[codes])
    width, cells = statistics.mean.shape[-1], np.argwhere(statistics.count > 0)
    own = statistics.reshaped((-1,))[np.flatnonzero(statistics.count > 0)]
    sizes, axes = np.linalg.eigh(own.scatter / own.count[:, None, None])
    # Two points on each principal axis have a group's mean and covariance.
    steps = (axes * np.sqrt(width * np.maximum(sizes, 0))[:, None]).mT
    points = (own.mean[:, None] + np.hstack([steps, -steps])).reshape(-1, width)
    names += [variable.name for variable in (*parent_set.continuous, parent_set.node)]
    columns = dict(zip(names, [*cells.repeat(2 * width, 0).T, *points.T], strict=True))
    return Rows(record.schema, columns, -own.count.repeat(2 * width) / (2 * width))


MOST_STATES = 6
"""A prior that tells the states apart is evaluated under every naming, up to this many states."""

ROUNDS, FEWEST_DRAWS = 5, 50
"""The rounds of alignment, and the draws from which each parameter's spread is estimated."""

DOUBT = 0.1
"""Namings other than a draw's likeliest are reported if on average they have this probability."""

_SENTENCES = {
    "aligned": "Nothing in the prior or the rows says which state of the hidden {} is which. The "
    "draws were aligned, so the classes are distinct but their names are arbitrary. To name them, "
    "give them different priors.",
    "switching": "The prior barely tells the states of the hidden {} apart, "
    f"{SWITCHING}, and the intervals about them span both readings. Record it in some cases, or "
    "state a firmer prior.",
    "unaligned": "The states of the hidden {} may switch between draws, and cannot be aligned for "
    "these families or so many states. If R-hat is high, trust only answers about other variables.",
}


def relabelled(
    record: Record, observed: Observed, values: Mapping[Label, Values], seed: int
) -> tuple[dict[Label, Values], list[str]]:
    """Return the draws, ``(chains, draws, ...)``, and what a user must know of hidden states.

    The likelihood is the same under every renaming of a hidden node's states. Only the prior tells
    the names apart, and a chain rarely crosses from one naming to another. So each draw takes a
    naming with probability in proportion to the prior's density there, which is an exact Gibbs
    step. Among namings that the prior cannot tell apart, it takes the one nearest the others, or
    nearest the model's best mode if it has one.
    """
    found, rng = dict(values), np.random.default_rng([seed, 1])
    classes, outcomes = record.attached(HiddenClasses), dict[str, list[Label]]()
    for variable in record.schema.hidden or never_observed(record, observed):
        if not isinstance(variable, Discrete) or len(variable) == 1:
            continue
        axes = axes_of(record, variable)
        if not found.keys() >= axes.keys():
            continue
        shape = next(iter(found[variable.name].values())).shape[:2]
        flat = {n: {k: a.reshape(-1, *a.shape[2:]) for k, a in found[n].items()} for n in axes}
        order, same, outcome = _namings(record, variable, flat, rng)
        if outcome == "aligned":
            centre = _features(classes.centres, axes)[0] if classes and classes.centres else None
            order = _aligned(_features(flat, axes), order, same, centre)
        if not (variable.hidden if outcome == "aligned" else record.elicited and same is None):
            outcomes.setdefault(outcome, []).append(variable.name)
        for name, own in flat.items():
            moved = {key: renamed(array, order, axes[name]) for key, array in own.items()}
            found[name] = {key: a.reshape(*shape, *a.shape[1:]) for key, a in moved.items()}
    return found, [_SENTENCES[k].format(listing(names)) for k, names in outcomes.items() if k]


def axes_of(record: Record, variable: Discrete) -> dict[Label, list[int]]:
    """Return the axes that run over a variable's states, in the draws of each node that has any."""
    found, timeline = {}, record.schema.timeline or Timeline()
    names = {variable.name, *(n for n, own in timeline.earlier.items() if own[0] == variable.name)}
    for name, own in record.parent_sets.items():
        members = enumerate((*own.discrete, own.node), 1)
        if axes := [axis for axis, member in members if member.name in names]:
            found[name] = axes
    return found


def renamed(array: Array, order: Array, axes: list[int]) -> Array:
    """Rename the states in each draw. ``order`` has, by draw, the old state of each place."""
    rows = np.arange(len(order))[:, None]
    for axis in axes:
        array = np.moveaxis(np.moveaxis(array, axis, 1)[rows, order], 1, axis)
    return array


def is_exchangeable(record: Record, variable: Discrete, draws: Mapping[Label, Values]) -> bool:
    """Say whether the prior is the same under every naming. Any draws serve to probe it."""
    places = np.arange(len(variable))
    # A swap and a rotation generate all the namings.
    orders = np.array([places, np.roll(places, 1), [*places[1::-1], *places[2:]]])
    for name, axes in axes_of(record, variable).items():
        family: Any = record.families[name]
        probe = {key: renamed(a[[0, 0, 0]], orders, axes) for key, a in draws[name].items()}
        logs = family.log_prior(probe).reshape(len(orders), -1).sum(axis=1)
        if not np.allclose(logs, logs[0], rtol=1e-9):
            return False
    return True


def _namings(
    record: Record, variable: Discrete, draws: Mapping[Label, Values], rng: np.random.Generator
) -> tuple[Array, Array | None, str]:
    """Return for each draw the old state that takes each place, and the kind of outcome.

    Between them come the namings that are all the same to the prior, if they were enumerated.
    """
    places, size = np.arange(len(variable)), len(next(iter(draws[variable.name].values())))
    known = set(draws).isdisjoint(record.lacking(Relabellable))
    if known and is_exchangeable(record, variable, draws):
        return np.tile(places, (size, 1)), None, "aligned"
    axes = axes_of(record, variable)
    if not known or len(places) > MOST_STATES or max(map(len, axes.values())) > 1:
        return np.tile(places, (size, 1)), None, "unaligned"
    every = np.array(list(permutations(places)))
    # The log prior is a sum over the places, so the cyclic shifts give all its terms.
    terms = np.zeros((size, len(places), len(places)))
    for name, (axis,) in axes.items():
        family: Any = record.families[name]
        for shift in (np.roll(places, step) for step in places):
            logs = family.log_prior({key: a.take(shift, axis) for key, a in draws[name].items()})
            terms[:, places, shift] += _by_state(logs, axis).sum(axis=-1)
    logs = terms[:, places, every].sum(axis=-1)
    same = every[np.isclose(logs, logs[:, :1], rtol=1e-9).all(axis=0)]
    order = every[(logs + rng.gumbel(size=logs.shape)).argmax(axis=1)]
    if len(same) > 1:
        return order, same, "aligned"
    switching = scipy.special.softmax(logs, axis=1).max(axis=1).mean() < 1 - DOUBT
    return order, same, "switching" if switching else ""


def _features(draws: Mapping[Label, Values], axes: Mapping[Label, list[int]]) -> Array:
    """Return what describes each state, as ``(draws, states, features)``."""
    scales: Any = {"log_p": np.exp, "sigma2": np.sqrt}
    parts = [
        _by_state(scales.get(key, np.asarray)(draws[name][key]), own[0])
        for name, own in axes.items()
        for key in sorted(draws[name])
        if len(own) == 1
    ]
    return np.concatenate(parts, axis=-1)


def _aligned(features: Array, order: Array, same: Array | None, centre: Array | None) -> Array:
    """Move each draw nearest to the centre, by any naming or by one of the ``same``.

    Among many draws, the centre becomes their median, and a feature counts by its precision.
    """
    rows, precision = np.arange(len(order))[:, None], np.ones(1)
    centre = features[0, order[0]] if centre is None else centre
    for _ in range(ROUNDS):
        nearness = centre * precision @ features[rows, order].mT
        if same is None:
            best = nearness.argmax(axis=-1)
            for row in np.flatnonzero((np.sort(best) != np.arange(len(centre))).any(axis=1)):
                best[row] = scipy.optimize.linear_sum_assignment(nearness[row], maximize=True)[1]
        else:
            totals = sum(nearness[:, place, own] for place, own in enumerate(same.T))
            best = same[np.argmax(totals, axis=1)]
        order, settled = order[rows, best], (best == np.arange(len(centre))).all()
        if settled or len(order) < FEWEST_DRAWS:
            break
        centre = np.median(moved := features[rows, order], axis=0)
        precision = 1 / np.maximum(np.mean((moved - centre) ** 2, axis=(0, 1)), 1e-12)
    return order


def _by_state(array: Array, axis: int) -> Array:
    return np.moveaxis(array, axis, 1).reshape(len(array), array.shape[axis], -1)
