"""The adaptive family: any node on any parents, with a form that its rows choose."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from pgmbayes.budget import one_thread
from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Discrete, Label
from pgmbayes.families.abilities import Approximation
from pgmbayes.families.adaptive import learning
from pgmbayes.families.adaptive.cells import Cells
from pgmbayes.families.adaptive.distribution import Histogram, Splits, gradient
from pgmbayes.families.adaptive.drawing import draw_parameters
from pgmbayes.families.adaptive.fit import TOLERANCE, Fit, Shrinkage
from pgmbayes.families.adaptive.form import TAIL_PRIOR, Form
from pgmbayes.families.adaptive.margin import Margin
from pgmbayes.families.adaptive.propagation import Solution
from pgmbayes.families.adaptive.tree import EXCEPTION_PRIOR, MOST_STATES
from pgmbayes.families.protocol import (
    Axis,
    Columns,
    Distribution,
    Family,
    Parameter,
    PyMCNode,
    Values,
)

METHOD = "expectation propagation"


@dataclass(frozen=True, eq=False, repr=False)
class Adaptive(Family, kind="adaptive"):
    """A CPD that takes its shape from the rows: the family that `analyze` gives every node.

    It is a tree of logistic regressions, over a node's states or over the cells of a number's
    range, so a number may be skewed or tied. Its curves, interactions and shrinkage grow with the
    rows. It suits any node and any parents, and has no options. For a censored duration it is a
    model of hazards, which need not be proportional.

    Parameters
    ----------
    form : Form, optional
        The tree, the terms and the prior. Leave it out, since `fit` chooses it from the rows.

    Examples
    --------
    >>> dag = {"body_mass_g": ["species", "sex"]}
    >>> model = pb.fit(pb.load_example("penguins"), dag, families={"body_mass_g": pb.Adaptive()})
    >>> mass = model.posterior().expectation("body_mass_g", {"species": "Gentoo", "sex": "male"})
    >>> round(mass.mean, -3)
    5000.0
    """

    form: Form = None  # type: ignore[assignment]

    censors: ClassVar[bool] = True

    @property
    def periods(self) -> Cells | None:
        """The cells of a censored duration, inside which its curve is straight."""
        return self.form.cells if self.form.hazards else None

    def refusal(self, parent_set: ParentSet) -> str | None:
        if isinstance(node := parent_set.node, Discrete) and len(node) < 2:
            return f"Adaptive needs two or more states, and {node.name!r} has one. Leave it out."
        return None

    @one_thread()
    def resolved(self, parent_set: ParentSet, rows: Rows | None = None) -> Self:
        return self if rows is None else self.adapted(parent_set, rows, rows, False, False)[0]

    def adapted(
        self, parent_set: ParentSet, rows: Rows, recorded: Rows, is_target: bool, draft: bool
    ) -> tuple[Self, "_State"]:
        usual = learning.LEAN if len(rows.schema) > learning.WIDE_TABLE else learning.USUAL
        effort = learning.DRAFT if draft else learning.THOROUGH if is_target else usual
        fit = learning.learn(parent_set, rows, recorded, effort)
        form = replace(fit.form, sampling=rows.sampling is not None)
        return replace(self, form=form), _State.of(fit, fit.converged)

    def usable_rows(self, parent_set: ParentSet, recorded: Rows) -> Array:
        if self.form.trend is None:
            return np.ones(len(recorded), bool)
        return learning.rows_of_trend(self.form.trend, parent_set, recorded)

    def parameters(self, parent_set: ParentSet) -> list[Parameter]:
        form, terms = self.form, self.form.terms.names
        splits = [f"split {split + 1}" for split in range(len(form.tree))]
        own = [f"{splits[s]}: {term}" for s in form.regressions for term in terms[: form.widths[s]]]
        ends = np.array(["lower", "upper"])[form.cells.open].tolist() if form.cells else []
        described = [
            ("group_sd", _block_labels(form, parent_set, splits), "positive", 1.0),
            ("shared", terms[1 : 1 + len(form.shared_variances)], "real", 1.0),
            ("own", own, "real", 1.0),
            ("state", _state_labels(form, parent_set, splits), "real", 1.0),
            ("right", [splits[s] for s in np.flatnonzero(form.widths == 0)], "probability", 1.0),
            ("exception", [splits[s] for s in form.rules_by_split], "probability", 1.0),
            ("tail", ends, "positive", form.cells.scale if form.cells else 1.0),
        ]
        return [
            Parameter(
                name,
                (Axis(f"{name}_term", tuple(labels)),),
                support,
                scale,
                hyper=name == "group_sd",
            )
            for name, labels, support, scale in described
            if labels
        ]

    def _splits(self, parent_set: ParentSet, values: Values, parents: Columns) -> Splits:
        return Splits(self.form, values, [parents[parent.name] for parent in parent_set.parents])

    def distribution(self, parent_set: ParentSet, values: Values, parents: Columns) -> Distribution:
        return self.distribution_by_row(parent_set, values, parents, None)

    def distribution_by_row(
        self, parent_set: ParentSet, values: Values, parents: Columns, draw: Array | None
    ) -> Distribution:
        if not (parent_set.parents or self.form.cells) and len(self.form.tree) > MOST_STATES:
            return Margin(self.form.tree, values["right"], draw)
        splits = replace(self._splits(parent_set, values, parents), draw=draw)
        return Histogram(splits, self.form.cells) if self.form.cells else splits.states()

    def gradient(
        self, parent_set: ParentSet, values: Values, parents: Columns, x: Array, weights: Array
    ) -> Values:
        return gradient(self._splits(parent_set, values, parents), x, weights)

    def moderated(self, mean: Values) -> Values:
        """Return the one draw that best stands for the predictive, given the mean of many."""
        return {key: array + self.form.moderation.get(key, 0.0) for key, array in mean.items()}

    @one_thread()
    def approximate(
        self, parent_set: ParentSet, rows: Rows, draws: int, rng: np.random.Generator
    ) -> Approximation:
        return self.resumed(parent_set, rows, None, False, draws, rng)[0]

    def with_cluster_errors(
        self, parent_set: ParentSet, rows: Rows, values: Values, seed: int
    ) -> Values:
        """Return draws that count the clusters, about the mean coefficients of a sampler's."""
        if rows.design is None or rows.design.column in parent_set.names[1:]:
            return values
        rng = np.random.default_rng([seed, rows.schema.positions[parent_set.name]])
        draws = len(next(iter(values.values())))
        found = dict(self.resumed(parent_set, rows, None, False, draws, rng, seed)[0].values)
        for key in (p.key for p in self.parameters(parent_set) if p.support == "real"):
            found[key] += values[key].mean(axis=0) - found[key].mean(axis=0)
        return found

    def resumed(
        self,
        parent_set: ParentSet,
        rows: Rows,
        state: "_State | None",
        moved: bool,
        draws: int,
        rng: np.random.Generator,
        seed: int = 0,
    ) -> tuple[Approximation, "_State"]:
        fit = learning.fit_on(self.form, parent_set, learning.merged(parent_set, rows))
        if state is None:
            fit.run(60, TOLERANCE / 4)
        elif moved:
            fit.start_at(state.solution)
            fit.run(3, learning.ROUGH, fixed=True)
        else:
            fit.sites.precision[:], fit.sites.shift[:] = state.precision, state.shift
            fit.solution = state.solution
            if self.form.sampling or self.form.effects or rows.design:
                fit.run(1)  # Their draws need each site's log odds.
        converged = state.converged if state else fit.converged
        design = None if fit.clusters is None else rows.design
        fit.prior = state.prior if state else None
        values = draw_parameters(fit, draws, rng, design, seed)
        return Approximation(values, METHOD, np.nan, converged), _State.of(fit, converged)

    def stronger(self, factor: float) -> Self:
        shared, own = self.form.shared_variances / factor, self.form.own_variances / factor
        effects = self.form.effects
        effects = effects and effects.with_variances(effects.variances / factor)
        form = replace(self.form, shared_variances=shared, own_variances=own, effects=effects)
        return replace(self, form=form)

    def _priors(self, earlier: Mapping[str, Any]) -> dict[str, tuple[Any, ...]]:
        """Return the PyMC name and the arguments of each parameter's prior.

        That of the random intercepts depends on their blocks' sds, which are among the ``earlier``.
        """
        form, cells, effects = self.form, self.form.cells, self.form.effects
        sds: Any = effects and np.sqrt(effects.variances)
        if effects and "group_sd" in earlier:
            sds = (earlier["group_sd"] / effects.sds)[..., effects.blocks] * sds
        scale = (TAIL_PRIOR - 1) * cells.excess[cells.open] if cells else None
        return {
            "shared": ("Normal", 0.0, np.sqrt(form.shared_variances)),
            "own": ("Normal", 0.0, np.sqrt(form.own_variances)),
            "state": ("Normal", 0.0, sds),
            "group_sd": ("HalfNormal", effects and effects.sds),
            "right": ("Beta", *form.pseudo_counts.T[::-1]),
            "exception": ("Beta", *EXCEPTION_PRIOR),
            "tail": ("InverseGamma", TAIL_PRIOR, scale),
        }

    def draw_prior(self, parent_set: ParentSet, draws: int, rng: np.random.Generator) -> Values:
        samplers: dict[str, Any] = {
            "Normal": rng.normal,
            "HalfNormal": lambda scale, size: np.abs(rng.normal(0, scale, size)),
            "Beta": lambda a, b, size: np.clip(rng.beta(a, b, size), 1e-12, 1 - 1e-12),
            "InverseGamma": lambda shape, scale, size: scale / rng.gamma(shape, size=size),
        }
        found: dict[str, Array] = {}
        for parameter in self.parameters(parent_set):
            kind, *arguments = self._priors(found)[parameter.name]
            found[parameter.name] = samplers[kind](*arguments, (draws, *parameter.shape))
        return found

    def pymc_prior(self, parent_set: ParentSet, node: PyMCNode) -> Mapping[str, Any]:
        import pymc as pm

        from pgmbayes.families.pymc_distributions import NonCentred

        found: dict[str, Any] = {}
        for parameter in self.parameters(parent_set):
            kind, *arguments = self._priors(found)[parameter.name]
            options = {"default_transform": NonCentred(False)} if parameter.name == "state" else {}
            prior = getattr(pm, kind)
            found[parameter.name] = node.add(parameter.name, prior, *arguments, **options)
        return found

    def pymc_distribution(
        self, parent_set: ParentSet, tensors: Mapping[str, Any], parents: Mapping[Label, Any]
    ) -> tuple[Any, Mapping[str, Any]]:
        from pgmbayes.families.adaptive.symbolic import distribution

        columns = [parents[parent.name] for parent in parent_set.parents]
        return distribution(self.form, parent_set.node, tensors, columns)

    def __repr__(self) -> str:
        if self.form is None:
            return "Adaptive()"
        form = self.form
        return (
            f"Adaptive(leaves={len(form.tree.leaves)}, regressions={len(form.regressions)}, "
            f"terms={len(form.terms)}, rules={len(form.rules)}, dispersion={form.dispersion:.2f})"
        )


@dataclass(frozen=True, eq=False)
class _State:
    """What a later fit needs of an earlier one: its posterior and its sites, but not its design."""

    solution: Solution
    precision: Array
    shift: Array
    converged: bool
    prior: Shrinkage | None

    @classmethod
    def of(cls, fit: Fit, converged: bool) -> Self:
        return cls(fit.solution, fit.sites.precision, fit.sites.shift, converged, fit.prior)


def _block_labels(form: Form, parent_set: ParentSet, splits: list[str]) -> list[str]:
    """Name the standard deviation of each block of random intercepts by its split and parent."""
    if form.effects is None or not form.effects.sds.size:
        return []
    places = [*(f"{split}: " for split in splits), ""]
    owners = (own[form.effects.starts].tolist() for own in form.effects.owners)
    return [f"{places[s]}{parent_set.parents[p].name}" for s, p in zip(*owners, strict=True)]


def _state_labels(form: Form, parent_set: ParentSet, splits: list[str]) -> list[str]:
    """Name each random intercept by its split, its parent and its state."""
    if form.effects is None:
        return []
    places, found = [*(f"{split}: " for split in splits), ""], []
    owners = (own.tolist() for own in (*form.effects.owners, form.effects.states))
    for split, parent, code in zip(*owners, strict=True):
        variable: Any = parent_set.parents[parent]
        state = variable.states[code] if code < len(variable) else "(any other state)"
        found.append(f"{places[split]}{variable.name}={state}")
    return found
