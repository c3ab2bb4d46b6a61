"""What the regression families share: their rows, their options, their prior, and fitting."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from itertools import chain, combinations
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np

from pgmbayes.data.design import Design, sum_by
from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Continuous, Discrete, Label
from pgmbayes.errors import Advice, DataError, PgmBayesError, TooLarge, listing, plain, suggestion
from pgmbayes.families.abilities import Approximation
from pgmbayes.families.protocol import (
    Axis,
    Columns,
    Distribution,
    Family,
    Parameter,
    PyMCNode,
    Values,
)
from pgmbayes.families.regression.groups import fit_groups, metropolis
from pgmbayes.families.regression.importance import resample, skewed
from pgmbayes.families.regression.laplace import (
    ROUGH,
    TOLERANCE,
    Laplace,
    Mode,
    carried,
    cluster_scores,
    excess_errors,
    fit_scales,
    laplace,
)
from pgmbayes.families.regression.likelihood import (
    Extra,
    Likelihood,
    LogPosterior,
    NumericLikelihood,
    Sample,
)
from pgmbayes.families.terms import MOST_INDICATORS, Block, Curve, Terms

STEP = 1e-5

MAX_COEFFICIENTS = 3_000
"""The most coefficients in one regression. The work of a Newton step grows with their cube."""


@dataclass(frozen=True, kw_only=True, repr=False)
class TermOptions:
    """The fields that every regression family has. ``Logistic`` documents them."""

    smooth: Any = False
    interactions: Any = False
    asinh: Any = ()
    groups: Any = ()
    shrink: bool = False
    exempt: Any = ()
    coefficient_sd: float = 2.5
    intercept_sd: float = 5.0
    shrinkage_sd: float = 0.5

    offset: ClassVar[Label | None] = None
    """The parent to which the mean is in proportion, in a family that takes one."""

    def __post_init__(self) -> None:
        for entry in fields(self):
            if (value := getattr(self, entry.name)) is entry.default:
                continue
            is_scale = entry.compare and isinstance(entry.default, float)
            if is_scale and not (isinstance(value, Real) and 0 < float(value) < math.inf):
                raise PgmBayesError(
                    f"{entry.name} must be a positive number, not {plain(value)!r}."
                )
            if entry.type is bool and not isinstance(value, bool | np.bool_):
                raise PgmBayesError(f"{entry.name} must be True or False, not {plain(value)!r}.")
        for option in ("exempt", "asinh", "groups"):
            object.__setattr__(self, option, _names(getattr(self, option)))
        if not isinstance(self.smooth, bool):
            object.__setattr__(self, "smooth", _names(self.smooth))
        if not isinstance(self.interactions, bool):
            pairs = tuple(_names(pair) for pair in _names(self.interactions, distinct=False))
            if any(len(pair) != 2 for pair in pairs):
                raise PgmBayesError(
                    "interactions must be True, False or a list of pairs of different parents, "
                    f"such as [('age', 'sex')], not {self.interactions!r}."
                )
            distinct = {frozenset(pair): pair for pair in pairs}
            object.__setattr__(self, "interactions", tuple(distinct.values()))

    def misnamed(self, parent_set: ParentSet) -> str | None:
        """Say which option names something that is no suitable parent, if one does."""
        parents = [parent.name for parent in parent_set.parents]
        named = {
            "smooth": self.smoothed(parent_set),
            "interactions": [name for pair in self.pairs(parent_set) for name in pair],
            "asinh": self.asinh,
            "groups": self.groups,
            "offset": [] if self.offset is None else [self.offset],
            "exempt": [name for name in self.exempt if not self._is_pair(name, parent_set)],
        }
        for option, names in named.items():
            for name in names:
                if name not in parents:
                    advice = suggestion(name, parents) if parents else "It has no parents."
                    return f"{option} names {name!r}, no parent of {parent_set.name!r}. {advice}"
                if option != "offset" and name == self.offset:
                    return f"{name!r} is the offset, which has no terms. Leave it out of {option}."
                if option != "groups" and name in self.groups:
                    return (
                        f"{name!r} has a random intercept, and no other terms. Leave it out of "
                        f"{option}, or out of groups."
                    )
        if numbers := [p.name for p in parent_set.continuous if p.name in self.groups]:
            return Advice(
                f"groups is for states, and {numbers[0]!r} is a number. Pass {{discrete}}.",
                discrete=numbers,
            )
        for option in ("smooth", "asinh"):
            if discrete := [p.name for p in parent_set.discrete if p.name in named[option]]:
                return (
                    f"{option} is for numbers, and {discrete[0]!r} is discrete. Leave it out of "
                    f"{option}: each of its states has a coefficient already."
                )
        return None

    def restricted(self, parent_set: ParentSet) -> Self:
        """Return the options without the names that are not among these parents."""
        if not self.in_words():
            return self
        names = {parent.name for parent in parent_set.parents}
        kept: dict[str, Any] = {}
        kept["asinh"] = [name for name in self.asinh if name in names]
        kept["groups"] = [name for name in self.groups if name in names]
        if not isinstance(self.smooth, bool):
            kept["smooth"] = [name for name in self.smooth if name in names]
        if not isinstance(self.interactions, bool):
            kept["interactions"] = [pair for pair in self.interactions if set(pair) <= names]
        family = replace(self, **kept)
        exempt = [one for one in self.exempt if one in names or family._is_pair(one, parent_set)]
        return replace(family, exempt=exempt)

    def with_groups(self, parent_set: ParentSet, design: Design | None) -> Self:
        """Add to ``groups`` the parents that name clusters or have many states."""
        named = [design.column, *design.inner] if design else []
        pairs = () if self.interactions is True else self.pairs(parent_set)
        fixed = {*self.exempt, *chain(*pairs)}
        found = [p.name for p in parent_set.discrete if p.name in named or len(p) > MOST_INDICATORS]
        found = [name for name in found if name not in fixed]
        return replace(self, groups=[*self.groups, *found]) if found else self

    def with_terms(self, parent_set: ParentSet) -> ParentSet:
        """Return the node with those of its parents that have columns in the design."""
        others = (*self.groups, self.offset)
        parents = tuple(parent for parent in parent_set.parents if parent.name not in others)
        return replace(parent_set, parents=parents)

    @property
    def parent_types(self) -> Mapping[Label, type]:
        """What the options need some parents to be."""
        offset = {} if self.offset is None else {self.offset: Continuous}
        return {**dict.fromkeys(self.groups, Discrete), **offset}

    def smoothed(self, parent_set: ParentSet) -> tuple[Label, ...]:
        """Return the parents that have a curve."""
        if self.smooth is True:
            return tuple(parent.name for parent in self.with_terms(parent_set).continuous)
        return self.smooth or ()

    def pairs(self, parent_set: ParentSet) -> tuple[tuple[Label, Label], ...]:
        """Return the pairs of parents that interact."""
        if self.interactions is True:
            return tuple(combinations(self.with_terms(parent_set).names[1:], 2))
        return self.interactions or ()

    def shrunk_blocks(self, terms: Terms) -> list[Block]:
        """Return the blocks of terms whose prior scales are fitted."""
        if not (self.shrink or self.smooth or self.interactions):
            return []
        return [block for block in terms.blocks if self._is_shrunk(block)]

    def starting_sds(self, terms: Terms) -> Array:
        """Return each column's prior standard deviation, before any scale is fitted."""
        sds = np.array([self.intercept_sd, *[self.coefficient_sd] * (len(terms) - 1)], float)
        for _, place in self.shrunk_blocks(terms):
            sds[place] = self.shrinkage_sd
        return sds

    def in_words(self) -> list[str]:
        """Return a phrase for each option that is in use."""
        phrases = [f"{listing(self.asinh)} on an asinh scale"] if self.asinh else []
        if self.smooth:
            names = "every number" if self.smooth is True else listing(self.smooth)
            phrases.append(f"smooth in {names}")
        if self.interactions is True:
            phrases.append("every two parents interact")
        elif self.interactions:
            phrases.append(", ".join(f"{a!r} interacts with {b!r}" for a, b in self.interactions))
        if self.groups:
            phrases.append(f"a random intercept for {listing(self.groups)}")
        if self.offset is not None:
            phrases.append(f"in proportion to {self.offset!r}")
        if self.shrink:
            phrases.append("main effects are shrunk")
        if self.exempt:
            phrases.append(f"no shrinkage of {listing(self.exempt)}")
        return phrases

    def _is_pair(self, named: Any, parent_set: ParentSet) -> bool:
        return any(named in (pair, pair[::-1]) for pair in self.pairs(parent_set))

    def _is_shrunk(self, block: Block) -> bool:
        if block.kind is None:
            return block.parents not in self.exempt and block.parents[::-1] not in self.exempt
        return (self.shrink or block.kind is Curve) and block.parents[0] not in self.exempt


def _names(given: Any, distinct: bool = True) -> tuple[Any, ...]:
    if given is None:
        return ()
    if isinstance(given, str) or not isinstance(given, Iterable):
        return (given,)
    return tuple(dict.fromkeys(given) if distinct else given)


@dataclass(frozen=True, kw_only=True, repr=False)
class Regression(TermOptions, Family, kind="regression"):
    """A CPD that depends on its parents through linear predictors.

    A subclass must give ``description``, ``given_predictors`` and ``pymc_distribution``, and names
    any other parameters in ``extras``. With one predictor, everything else follows from those.

    ``resolved`` fills in ``terms``, and ``sds``: the prior standard deviation of each coefficient.
    """

    terms: Terms = field(default=Terms(), compare=False)
    sds: Array | None = field(default=None, compare=False)

    node_type: ClassVar[type] = Discrete
    first_column: ClassVar[int] = 0
    """It is 1 in a family that has no use for the design's intercept."""

    @property
    @abstractmethod
    def description(self) -> str:
        """The kind of regression, in words."""

    @property
    def has_log_link(self) -> bool:
        """Whether the node's mean grows as the exponential of the predictor."""
        return False

    @property
    def extras(self) -> tuple[Extra, ...]:
        """The parameters beside the coefficients, with their priors."""
        return ()

    @abstractmethod
    def given_predictors(self, parent_set: ParentSet, values: Values, found: Array) -> Distribution:
        """Return the node's distribution at predictors ``(predictors, rows, draws)``."""

    def parameters(self, parent_set: ParentSet) -> Sequence[Parameter]:
        extras = [Parameter(extra.name, support=extra.support) for extra in self.extras]
        return [self.coefficients(parent_set), *extras, *self.group_parameters(parent_set)]

    def parts(self, parent_set: ParentSet) -> tuple[Axis, list[str]]:
        """Return the axis of the predictors, and what each is called in a parameter's label."""
        return Axis("part", ("mean",)), [str(parent_set.name)]

    def user_units(self, parent_set: ParentSet) -> tuple[float, float]:
        """Return the centre and scale with which the user sees a predictor."""
        return 0.0, 1.0

    def log_offset(self, parents: Any, xp: Any = np) -> Any:
        """Return what any offset adds to the first predictor in each row, or None."""
        return None

    @property
    def group_keys(self) -> dict[Label, tuple[str, str]]:
        """The names of the standard deviation and of the intercepts, for each of ``groups``."""
        ends = ["", *(f"_{place + 1}" for place in range(1, len(self.groups)))]
        pairs = zip(self.groups, ends, strict=False)
        return {name: (f"group_sd{end}", f"group_effect{end}") for name, end in pairs}

    def group_parameters(self, parent_set: ParentSet) -> list[Parameter]:
        """Describe the standard deviations between groups, and then the random intercepts."""
        (axis, parts), scale = self.parts(parent_set), self.user_units(parent_set)[1]
        parents, sds, effects = {own.name: own for own in parent_set.discrete}, [], []
        for name, (sd, effect) in self.group_keys.items():
            title = f"group_sd({parent_set.name} | {name})"
            sds.append(Parameter(sd, (), "positive", scale, titles=[title]))
            axes = (parents[name], axis) if len(axis) > 1 else (parents[name],)
            titles = partial(_effect_labels, parents[name], parts)
            effects.append(Parameter(effect, axes, "real", scale, titles=titles))
        return [*sds, *effects]

    def values(self, parent_set: ParentSet, coefficients: Array, extras: Array) -> Values:
        """Name the parameters, given ``(draws, predictors, columns)`` and ``(draws, extras)``."""
        named = coefficients[:, 0] if coefficients.shape[1] == 1 else coefficients
        return {"coefficient": named, **self._extra_values(extras)}

    def unbounded(self, values: Values) -> Array:
        """Return the extras from which ``values`` came, ``(draws, extras)``."""
        found = [own.unbounded(values[own.name]) for own in self.extras]
        return np.reshape(found, (-1, len(values["coefficient"]))).T

    def _group_values(self, parent_set: ParentSet, sds: Array, effects: Array) -> Values:
        """Name ``(draws, parents)``, and the intercepts ``(draws, all groups, predictors)``."""
        described = self.group_parameters(parent_set)
        ends = np.cumsum([own.shape[0] for own in described[len(self.groups) :]])
        arrays = [*sds.T, *np.split(effects, ends, axis=1)]
        return {p.key: x.reshape(-1, *p.shape) for p, x in zip(described, arrays, strict=False)}

    def at_mode(self, parent_set: ParentSet, fit: Laplace) -> Values:
        """Return a fit's mode, with the means of any random intercepts, as one draw."""
        values = self.values(parent_set, *fit.target.split(fit.mode[None]))
        if fit.groups is None:
            return values
        found = fit.groups.intercepts
        return {**values, **self._group_values(parent_set, found.sds[None], found.means[None])}

    def _extra_values(self, extras: Array) -> Values:
        return {own.name: own.value(x) for own, x in zip(self.extras, extras.T, strict=True)}

    def likelihood(self, parent_set: ParentSet, column: Array, weights: Array) -> Likelihood:
        """Return the likelihood of the node's codes or standard units.

        This one follows from ``given_predictors``. One with analytic derivatives is faster.
        """

        def distribution(found: Array, extras: Array) -> Distribution:
            return self.given_predictors(parent_set, self._extra_values(extras), found)

        likelihood = NumericLikelihood(column, weights, distribution, extras=self.extras)
        if len(outside := column[likelihood.impossible()]):
            node, wrong = parent_set.node, outside[0]
            value = node.states[wrong] if isinstance(node, Discrete) else node.decode(wrong)
            raise DataError(
                f"{type(self).__name__} cannot give {node.name!r} the value {plain(value)!r}, "
                "which it has in the table. Mend that value, or use another family."
            )
        return likelihood

    def refusal(self, parent_set: ParentSet) -> str | None:
        node, name, kind = parent_set.node, parent_set.name, type(self).__name__
        if isinstance(node, Discrete) and self.node_type is not Discrete:
            return Advice(
                f"{kind} is for a number, and {name!r} was read as states. Pass "
                "{continuous}, or use Ordinal or Logistic.",
                continuous=[name],
            )
        if not isinstance(node, self.node_type):
            return Advice(
                f"{kind} is for a node with states, and {name!r} is a number. Pass "
                "{discrete}, or use Linear or Count.",
                discrete=[name],
            )
        if isinstance(node, Discrete) and len(node) < 2:
            return f"{kind} needs two or more states, and {name!r} has one. Leave it out."
        return self.misnamed(parent_set)

    def resolved(self, parent_set: ParentSet, rows: Rows | None = None) -> Self:
        if rows is None and self.sds is not None:
            return self
        sample = Sample.for_posterior(parent_set, rows)
        family = self.with_groups(parent_set, sample.design).prepared(parent_set, sample)
        if not len(sample.weights) or not self.shrunk_blocks(family.terms):
            return family
        return replace(family, sds=family.shrunk_fit(parent_set, sample, None, ROUGH).target.sds)

    def prepared(self, parent_set: ParentSet, sample: Sample) -> Self:
        """Return the family with its terms, and with prior scales that are not yet fitted."""
        smooth, pairs = self.smoothed(parent_set), self.pairs(parent_set)
        parents = self.with_terms(parent_set).parents
        terms = Terms.of(parents, sample.parents, sample.weights, smooth, self.asinh)
        terms = terms.with_interactions(pairs)
        size = len(terms) * self.likelihood(parent_set, sample.node, sample.weights).predictors
        if size > MAX_COEFFICIENTS:
            raise TooLarge(
                f"The regression of {parent_set.name!r} would have {size:,} coefficients, and the "
                f"limit is {MAX_COEFFICIENTS:,}. Give it fewer parents or interactions, or merge "
                "rare states."
            )
        return replace(self, terms=terms, sds=self.starting_sds(terms)[self.first_column :])

    def shrunk_fit(
        self,
        parent_set: ParentSet,
        sample: Sample,
        start: Array | None = None,
        tolerance: float = TOLERANCE,
    ) -> Laplace:
        """Return the Laplace approximation, after fitting the scales of the shrunk terms."""
        target, blocks = self.log_posterior(parent_set, sample), self.shrunk_blocks(self.terms)
        columns = [np.r_[block.place] - self.first_column for block in blocks]
        pools = [block.kind for block in blocks]
        scales = self.shrinkage_sd, 4 * self.coefficient_sd
        return fit_scales(target, columns, pools, *scales, start, tolerance)

    def log_posterior(self, parent_set: ParentSet, sample: Sample) -> LogPosterior:
        """Return prior times likelihood, as a function of the coefficients and the extras."""
        design = self._design(parent_set, sample.parents)
        if not parent_set.parents:
            design = np.ones((len(sample.node), design.shape[1]))
        likelihood = self.likelihood(parent_set, sample.node, sample.weights)
        if (offset := self.log_offset(sample.parents)) is not None:
            offset = np.eye(likelihood.predictors, 1) * offset
        sizes = {parent.name: len(parent) for parent in parent_set.discrete}
        groups = tuple((sample.parents[name], sizes[name]) for name in self.groups)
        clusters = None if sample.design is None else (sample.design, np.asarray(sample.clusters))
        return LogPosterior(
            likelihood, design, self.prior_sds, offset, groups, self.coefficient_sd, clusters
        )

    @property
    def prior_sds(self) -> Array:
        assert self.sds is not None, "The family must be resolved first."
        return self.sds

    def approximate(
        self, parent_set: ParentSet, rows: Rows, draws: int, rng: np.random.Generator
    ) -> Approximation:
        sample = Sample.for_posterior(parent_set, rows)
        if not len(sample.weights):
            return Approximation(self.draw_prior(parent_set, draws, rng), "prior", 0.0, True)
        fit, groups = laplace(self.log_posterior(parent_set, sample)), dict[str, Array]()
        if fit.groups is None:
            found = skewed(fit, draws, rng) or resample(fit, draws, rng)
        else:
            found = metropolis(fit.groups, draws, rng)
            groups |= self._group_values(parent_set, found.values["sds"], found.values["effects"])
        # In the order in which a file holds them, the draws give the same sums after loading.
        points = np.ascontiguousarray(found.values["points"])
        values = self.values(parent_set, *fit.target.split(points))
        return replace(found, values={**values, **groups})

    def with_cluster_errors(
        self, parent_set: ParentSet, rows: Rows, values: Values, seed: int
    ) -> Values:
        sample = Sample.for_posterior(parent_set, rows)
        if sample.design is None or not len(sample.weights):
            return values
        fit, extras = laplace(self.log_posterior(parent_set, sample)), self.unbounded(values)
        own = fit if rows.sampling is None else self._of_population(parent_set, rows, fit)
        root = fit.root if own is fit else np.linalg.solve(fit.root, own.covariance).T
        scores = cluster_scores(own.target, own.derivatives, root)
        errors = excess_errors(fit.target, scores, len(extras), seed) @ fit.root.T
        steps, extra_steps = fit.target.split(errors + own.mode - fit.mode)
        steps = steps + values.get("coefficient", steps).reshape(steps.shape)
        moved = {**values, **self.values(parent_set, steps, extras + extra_steps)}
        if fit.groups is not None and own.groups is not None:
            # Each group's own rows hold its level, so its intercept takes back part of the error.
            unchanged = np.zeros((len(errors), len(self.groups)))
            shifts = own.groups.intercepts.means - fit.groups.intercepts.means
            back = self._group_values(parent_set, unchanged, own.groups.followed(errors) + shifts)
            moved |= {key: values[key] + change for key, change in back.items()}
        return moved

    def _of_population(self, parent_set: ParentSet, rows: Rows, fit: Laplace) -> Laplace:
        """Return a survey's fit again, with each group of a random intercept at its own weight.

        The posterior takes each group at its effective size, so that it is pooled rightly. But it
        is then pooled toward the sample's groups, and not toward the population's.
        """
        if fit.groups is None:
            return fit
        target, weights = self.log_posterior(parent_set, Sample.of(parent_set, rows)), []
        for name, (_, count) in zip(self.groups, target.groups, strict=True):
            sums = (sum_by(rows.columns[name], w, count) for w in (rows.squares, rows.frequencies))
            weights.append((next(sums) + 1e-12) / (next(sums) + 1e-12))
        found = fit_groups(target, fit.mode, fit.groups.intercepts, np.concatenate(weights))
        return Laplace(target, found.mode, found.root, found)

    def maximum(self, parent_set: ParentSet, rows: Rows) -> tuple[Values, float, float]:
        """Return the posterior mode, which is finite even where the classes are separated.

        A shrunk term counts for as many parameters as the rows determine.
        """
        fit = laplace(self.log_posterior(parent_set, Sample.of(parent_set, rows)))
        return self.at_mode(parent_set, fit), fit.log_likelihood, self._free(fit)

    def _free(self, fit: Laplace) -> float:
        free, first = len(fit.target.precision) + fit.others, self.first_column
        for _, place in self.shrunk_blocks(self.terms):
            determined = fit.determined[place.start - first : place.stop - first]
            free -= (fit.target.likelihood.predictors - determined).sum()
        return float(free)

    def mode(self, parent_set: ParentSet, rows: Rows, near: Mode | None = None) -> Mode:
        """Resolve and fit the family. The log evidence is Laplace's, in standard units."""
        sample = Sample.of(parent_set, rows)
        family = self.with_groups(parent_set, sample.design).prepared(parent_set, sample)
        start = carried(near.family, near.coefficients, near.extras, family) if near else None
        fit = family.shrunk_fit(parent_set, sample, start, ROUGH)
        (coefficients,), (extras,) = fit.target.split(fit.mode[None])
        scores = fit.log_likelihood, family._free(fit), fit.log_evidence
        return Mode(family, parent_set, coefficients, extras, *scores)

    def stronger(self, factor: float) -> Self:
        names = [entry.name for entry in fields(self) if entry.name.endswith(("_sd", "sds"))]
        sds = {name: getattr(self, name) for name in names}
        return replace(self, **{n: sd / factor**0.5 for n, sd in sds.items() if sd is not None})

    def predictors(self, parent_set: ParentSet, values: Values, parents: Columns) -> Array:
        """Return the linear predictors, ``(predictors, rows, draws)``."""
        coefficients = values["coefficient"]
        stacked = coefficients[:, None] if coefficients.ndim == 2 else coefficients
        found = self._design(parent_set, parents) @ stacked.transpose(1, 2, 0)
        for name, (_, key) in self.group_keys.items():
            found = found + values[key].T[..., parents[name], :]
        if (offset := self.log_offset(parents)) is not None:
            found = found + np.eye(len(found), 1)[:, :, None] * offset[:, None]
        return found

    def distribution(self, parent_set: ParentSet, values: Values, parents: Columns) -> Distribution:
        found = self.predictors(parent_set, values, parents)
        return self.given_predictors(parent_set, values, found)

    def gradient(
        self, parent_set: ParentSet, values: Values, parents: Columns, x: Array, weights: Array
    ) -> Values:
        found = self.predictors(parent_set, values, parents)
        found = np.broadcast_to(found, (len(found), len(x), 1))
        slopes, others = self.scores(parent_set, values, found, x)
        gradient = {key: weights @ score for key, score in others.items()}
        if "coefficient" in values:
            design = self._design(parent_set, parents)
            parts = np.stack([weights @ (design * slope[:, None]) for slope in slopes], axis=1)
            gradient["coefficient"] = parts.reshape(-1, *values["coefficient"].shape[1:])
        for name, (_, key) in self.group_keys.items():
            by_row = weights.T[:, :, None] * slopes.T[:, None]
            parts = sum_by(parents[name], by_row, values[key].shape[1])
            gradient[key] = parts.swapaxes(0, 1).reshape(-1, *values[key].shape[1:])
        return gradient

    def scores(
        self, parent_set: ParentSet, values: Values, found: Array, x: Array
    ) -> tuple[Array, Values]:
        """Differentiate each row's log density at one draw, by central differences.

        Return the derivatives in the predictors, ``(predictors, rows)``, and those in the positive
        parameters, with the rows in front. A row that is impossible has the derivative 0.
        """

        def slope(up: tuple[Values, Array], down: tuple[Values, Array], step: float) -> Array:
            ends = (self.given_predictors(parent_set, *at) for at in (up, down))
            high, low = (end.logpdf(x[:, None]) for end in ends)
            change = np.subtract(high, low, out=np.zeros(high.shape), where=np.isfinite(high))
            return change[:, 0] / (2 * step)

        others, described = {}, self.parameters(parent_set)
        for key in (p.key for p in described if p.support != "real" and not p.hyper):
            value, columns = values[key], []
            for step in np.diag(STEP * value.ravel()).reshape(-1, *value.shape):
                up, down = (({**values, key: end}, found) for end in (value + step, value - step))
                columns.append(slope(up, down, step.sum()))
            others[key] = np.stack(columns, axis=1).reshape(-1, *value.shape[1:])
        steps = STEP * np.eye(len(found))[:, :, None, None]
        slopes = [slope((values, found + step), (values, found - step), STEP) for step in steps]
        return np.array(slopes), others

    def _design(self, parent_set: ParentSet, parents: Columns) -> Array:
        columns = {parent.name: parents[parent.name] for parent in parent_set.parents}
        return self.terms.design(columns)[:, self.first_column :]

    def _empty(self, parent_set: ParentSet) -> Likelihood:
        """Return the likelihood of no rows, which knows the prior's form."""
        return self.likelihood(parent_set, Sample.of(parent_set, None).node, np.zeros(0))

    def draw_prior(self, parent_set: ParentSet, draws: int, rng: np.random.Generator) -> Values:
        likelihood = self._empty(parent_set)
        white = rng.standard_normal((draws, likelihood.predictors, len(self.prior_sds)))
        root = np.linalg.cholesky(likelihood.correlation)
        extras = likelihood.draw_extras(draws, rng)
        sizes = {parent.name: len(parent) for parent in parent_set.discrete}
        sds = self.coefficient_sd * np.abs(rng.standard_normal((draws, len(self.groups))))
        spread = sds.repeat([sizes[name] for name in self.groups], axis=1)[:, :, None]
        effects = spread * rng.standard_normal((*spread.shape[:2], len(root))) @ root.T
        values = self.values(parent_set, root @ white * self.prior_sds, extras)
        return {**values, **self._group_values(parent_set, sds, effects)}

    def coefficients(self, parent_set: ParentSet) -> Parameter:
        """Describe the coefficients, with an axis for the predictors if there are several."""
        kept, (axis, parts) = slice(self.first_column, None), self.parts(parent_set)
        terms = Axis("term", self.terms.labels(parent_set)[kept])
        (shift, scale), matrix = self.user_units(parent_set), self.terms.to_user(parent_set)
        units = scale * matrix[kept, kept], shift * (np.arange(len(terms)) == 0)
        titles = [f"coefficient({part} | {term})" for part in parts for term in terms.states]
        axes = (axis, terms) if len(axis) > 1 else (terms,)
        return Parameter("coefficient", axes, "real", *units, titles=titles)

    def pymc_prior(self, parent_set: ParentSet, node: PyMCNode) -> Mapping[str, Any]:
        import pymc as pm

        from pgmbayes.families.pymc_distributions import NonCentred

        tensors = {}
        if len(self.prior_sds):
            tensors["coefficient"] = self.pymc_coefficients(parent_set, node)
        for extra in self.extras:
            prior = pm.LogNormal if extra.support == "positive" else pm.LogitNormal
            tensors[extra.name] = node.add(extra.name, prior, extra.mean, extra.sd)
        scale, correlation = self.user_units(parent_set)[1], self._empty(parent_set).correlation
        widest = scale * self.coefficient_sd
        for sd, effect in self.group_keys.values():
            tensors[sd] = node.add(sd, pm.HalfNormal, widest, in_user_units=True)
            spread = scale * tensors[sd]
            options = {"default_transform": NonCentred(len(correlation) > 1), "in_user_units": True}
            if len(correlation) == 1:
                tensors[effect] = node.add(effect, pm.Normal, 0.0, spread, **options)
            else:
                mean, covariance = np.zeros(len(correlation)), spread**2 * correlation
                tensors[effect] = node.add(effect, pm.MvNormal, mean, covariance, **options)
        return tensors

    def pymc_coefficients(self, parent_set: ParentSet, node: PyMCNode) -> Any:
        """Add the coefficients to the PyMC model, and return their tensor."""
        import pymc as pm

        return node.add("coefficient", pm.Normal, 0.0, self.prior_sds)

    def pymc_predictor(self, tensors: Any, parents: Mapping[Label, Any]) -> Any:
        """Return the predictors as a tensor, with the rows in front if there are parents.

        ``tensors`` are the node's parameters. Without groups, the coefficients alone will do.
        """
        import pytensor.tensor as pt

        if not isinstance(tensors, Mapping):
            if self.groups:
                raise PgmBayesError(
                    f"{type(self).__name__} must pass all its tensors to pymc_predictor, since "
                    f"{listing(self.groups)} has a random intercept."
                )
            tensors = {"coefficient": tensors}
        if self.terms.bases:
            design = self.terms.tensor([parents[basis.parent] for basis in self.terms.bases])
            found = design[:, self.first_column :] @ tensors["coefficient"].T
        else:
            found = 0.0 if self.first_column else tensors["coefficient"][..., 0]
        for name, (_, key) in self.group_keys.items():
            found = found + tensors[key][parents[name]]
        if (offset := self.log_offset(parents, pt)) is not None:
            first = offset if tensors["coefficient"].ndim == 1 else offset[:, None] * [1, 0]
            found = found + first
        return found

    def __repr__(self) -> str:
        priors = [
            f"{entry.name}={getattr(self, entry.name):.3g}"
            for entry in fields(self)
            if entry.compare and isinstance(entry.default, float)
            if getattr(self, entry.name) != entry.default
        ]
        return f"{type(self).__name__}({'; '.join([self.description, *self.in_words(), *priors])})"


def _effect_labels(parent: Discrete, parts: Sequence[str]) -> list[str]:
    return [f"group_effect({part} | {parent.name}={s})" for s in parent.states for part in parts]
