"""The networks that a page computes with: their nodes, mean parameters and as many draws as fit.

The arrays go into the page as compressed bytes, which ``script/engine/model.js`` reads back.
"""

import base64
import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import networkx as nx
import numpy as np

from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Discrete, Label
from pgmbayes.errors import Advice, TooLarge
from pgmbayes.explorer.forms import Grid, Json, in_formulas
from pgmbayes.families.abilities import HasEquation, HasTable
from pgmbayes.families.adaptive.rounding import Steps
from pgmbayes.families.cpd import Cpd, Parametric
from pgmbayes.families.noisy_max import HasGate
from pgmbayes.families.normal_inverse_gamma import NormalInverseGamma
from pgmbayes.families.protocol import Family
from pgmbayes.inference.factors.parameters import SMALLEST_DRAW
from pgmbayes.network import Network
from pgmbayes.posterior.posterior import Posterior

POSITIVE = frozenset({"table", "variance", "right", "exception", "tail"})
"""Draws of these arrays are kept as logs, since single precision would round tiny ones to zero."""

COARSE = frozenset({"shared", "own", "state"})
"""An adaptive CPD has thousands of these. A page holds their ``Steps`` or, where the draws were not
rounded, 65,536 levels across each one's range."""

MOST_VARIABLES, MOST_STATES = 1000, 20_000
USUAL_BYTES, MOST_BYTES = 5_200_000, 32_000_000
"""What the parameters may take before they are thinned, and before they are refused."""

FEWEST_DRAWS, GRID_DRAWS = 100, 200
"""The fewest draws that thinning leaves, and the most that are kept of a tabulated family."""

GOLDEN = (math.sqrt(5) - 1) / 2

MOST_STRATA = 500_000
"""The most numbers, over all nodes, in the points that stand for closed-form Gaussians."""


def deflated(content: bytes | bytearray) -> str:
    """Return the shorter of two codings. Random digits take less without a search for repeats."""
    runs = zlib.compressobj(strategy=zlib.Z_RLE)
    codings = zlib.compress(content, 1), runs.compress(content) + runs.flush()
    return base64.b64encode(min(codings, key=len)).decode()


class Packer:
    """Collects arrays in one buffer, and says where each one is."""

    def __init__(self) -> None:
        self.buffer = bytearray()

    def add(self, arrays: Mapping[str, Array]) -> dict[str, Any]:
        """Pack arrays that have the draws in front. A single draw keeps all its digits."""
        count = max(map(len, arrays.values()), default=1)
        packed = {
            name: self._encoded(name, array.reshape(count, array.size // count).T)
            for name, array in arrays.items()
        }
        return {"count": count, "arrays": packed}

    def _encoded(self, name: str, rows: Array) -> dict[str, Any]:
        if rows.shape[1] == 1:
            return self._appended("double", rows.astype("<f8"))
        if name in POSITIVE:
            return self._appended("log", np.log(np.maximum(rows, SMALLEST_DRAW)).astype("<f4"))
        if name not in COARSE:
            return self._appended("single", rows.astype("<f4"))
        rows = rows.astype(float)
        low, step = rows.min(axis=1, keepdims=True), np.ptp(rows, axis=1, keepdims=True) / 65_535
        steps = np.rint((rows - low) / np.where(step > 0, step, 1)).astype("<u2")
        ranges = self._appended("double", np.hstack([low, step]).astype("<f8"))
        return {**self._appended("short", steps), "ranges": ranges}

    def add_steps(self, steps: Steps, kept: Array) -> dict[str, Any]:
        """Pack the rows of digits from which some rounded draws follow exactly."""
        needed, places = np.unique(steps.sources[:, kept].T, return_inverse=True)
        ranges = self._appended("single", np.column_stack([steps.origin, steps.step]).astype("<f4"))
        digits = self._appended("steps", steps.digits[:, needed])
        return {**digits, "ranges": ranges, "rows": len(needed), "places": places.ravel()}

    def _appended(self, encoding: str, array: Array) -> dict[str, Any]:
        self.buffer += bytes(-len(self.buffer) % 8)
        start = len(self.buffer)
        self.buffer += array.tobytes()
        return {"encoding": encoding, "start": start, "length": array.size}


def kept_draws(source: Network | Posterior) -> Array:
    """Return evenly spaced draws, in an order of which every start is evenly spread too."""
    variables, states = len(source.schema), sum(map(len, source.schema.discrete))
    if variables > MOST_VARIABLES or states > MOST_STATES:
        raise _refusal(
            f"{variables:,} variables with {states:,} states in all, and a page shows at most "
            f"{MOST_VARIABLES:,} and {MOST_STATES:,}"
        )
    if isinstance(source, Network):
        _require_room(8 * sum(a.size for cpd in source.cpds.values() for a in cpd.arrays.values()))
        return np.arange(0)
    total = sum(
        member.size * _bytes(member.record.families[name], parent_set)
        for member, _ in source._members
        for name, parent_set in member.record.parent_sets.items()
    )
    each = total // source.size
    count = min(source.size, max(FEWEST_DRAWS, USUAL_BYTES // max(each, 1)))
    if any(_needs_grid(source._members[0][0], name) for name in source.schema):
        count = min(count, GRID_DRAWS)
    _require_room(each * count)
    return (np.arange(count) * source.size // count)[np.argsort(np.arange(count) * GOLDEN % 1)]


def _bytes(family: Family, parent_set: ParentSet) -> int:
    """Return what one draw of a CPD takes."""
    if isinstance(family, HasTable):
        return 4 * math.prod(parent_set.shape)
    if isinstance(family, HasGate):
        return 4 * parent_set.shape[-1] ** 2 * sum(parent_set.configurations)
    parameters = family.parameters(parent_set)
    return sum((2 if own.key in COARSE else 4) * math.prod(own.shape) for own in parameters)


def _needs_grid(posterior: Any, node: Label) -> bool:
    if isinstance(posterior.record.families[node], HasTable | HasEquation | HasGate):
        return False
    return in_formulas([posterior._mean_cpd(node).take(None)]) is None


def _require_room(size: int) -> None:
    if size > MOST_BYTES:
        raise _refusal(f"{size / 1e6:,.0f} MB of parameters, and a page holds {MOST_BYTES / 1e6:g}")


def _refusal(reason: str) -> TooLarge:
    return TooLarge(
        f"This model is too large for the explorer: it has {reason}. Fit fewer columns or parents, "
        "or merge rare states.",
        Advice(
            "For a posterior, mean().write_explorer(path) takes far less room, has no intervals, "
            "and withholds no small group."
        ),
    )


@dataclass
class Member:
    """One network. After the variables, ``nodes`` has the hidden links of its noisy-MAX gates."""

    source: Network | Posterior
    packer: Packer
    sample: Rows
    kept: Array
    """The draws that the page holds."""
    nodes: list[Json] = field(default_factory=list)

    def exported(self, with_strata: bool) -> Json:
        source = self.source
        parent_sets = (source if isinstance(source, Network) else source.record).parent_sets
        self.nodes = [{} for _ in source.schema]
        for place, name in enumerate(source.schema):
            self.nodes[place] = self._node(parent_sets[name], *self._cpds(name))
        if isinstance(source, Posterior):
            self._add_closed_forms(source, with_strata)
        dag = nx.DiGraph({place: node["parents"] for place, node in enumerate(self.nodes)})
        # The parameters of one gate depend on each other, so its links cannot be averaged alone.
        independent = getattr(source, "_independent", True) and len(dag) == len(source.schema)
        return {
            "nodes": self.nodes,
            "order": list(nx.lexicographical_topological_sort(dag.reverse())),
            "independent": independent,
            "draws": len(self.kept),
        }

    def _cpds(self, name: Label) -> list[Cpd]:
        """Return a node's CPD at its mean and, for a posterior, under the kept draws."""
        source = self.source
        if isinstance(source, Network):
            return [source._source.main.drawn(name)]
        return [source._mean_cpd(name).take(None), source._drawn_at(name, self.kept)]

    def _node(self, parent_set: ParentSet, *cpds: Any) -> Json:
        parents = [self.source.schema.positions[parent.name] for parent in parent_set.parents]
        size, mean = len(parent_set.node) if isinstance(parent_set.node, Discrete) else 0, cpds[0]
        if found := in_formulas(cpds):
            steps = self._steps(parent_set.name, cpds[-1])
            for key in steps:
                del found[1][-1][key]
            node = self._packed(parents, size, *found)
            for key, own in steps.items():
                node["sets"]["draws"]["arrays"][key] = self.packer.add_steps(own, self.kept)
                node["sets"]["draws"]["count"] = len(self.kept)
            return node
        if isinstance(mean.family, HasGate):
            chains = [mean.family.gate(parent_set, cpd.values).chain() for cpd in cpds]
            before: list[int] = []
            for parent, *tables in zip(parents, *chains, strict=True):
                self.nodes.append(self._table([*before, parent], size, tables))
                before = [len(self.nodes) - 1]
            return self.nodes.pop()
        assert isinstance(mean, Parametric)
        grid = Grid(mean, self.sample)
        if grid.is_table:
            drawn = np.exp(grid.tabulated(cpds[-1]))
            averaged = drawn.mean(axis=0, keepdims=True)
            return self._table(parents, size, [averaged, drawn][: len(cpds)])
        return self._packed(parents, size, grid.form, [grid.arrays(cpd) for cpd in cpds])

    def _steps(self, name: Label, drawn: Any) -> dict[str, Steps]:
        """Return the steps of a node's coefficients, where its draws are made of those."""
        found: Any = getattr(self.source, "approximations", {}).get(name)
        return {
            key: own
            for key, own in getattr(found and found.values, "steps", {}).items()
            if key in COARSE and np.array_equal(found.values[key][self.kept], drawn.values[key])
        }

    def _table(self, parents: list[int], size: int, tables: list[Array]) -> Json:
        return self._packed(parents, size, {"kind": "Table"}, [{"table": one} for one in tables])

    def _packed(self, parents: list[int], size: int, form: Json, arrays: list[Any]) -> Json:
        sets = dict(zip(("mean", "draws"), map(self.packer.add, arrays), strict=False))
        return {"parents": parents, "size": size, "form": form, "sets": sets}

    def _add_closed_forms(self, posterior: Posterior, with_strata: bool) -> None:
        """Add what makes the predictive of a conjugate Gaussian node the same as Python's."""
        if (point := posterior._source.point) is None:
            return
        forms = {node.name: posterior._exact(node.name) for node in posterior.schema.continuous}
        exact = {name: own for name, own in forms.items() if isinstance(own, NormalInverseGamma)}
        size = sum(point.depth(n) * (own.mean.size + own.alpha.size) for n, own in exact.items())
        for name, own in exact.items():
            sets = self.nodes[posterior.schema.positions[name]]["sets"]
            student = {"alpha": own.alpha, "beta": own.beta, "mean": own.mean}
            student["covariance"] = np.linalg.inv(own.kappa)
            sets["student"] = self.packer.add({key: a[None] for key, a in student.items()})
            if with_strata and size <= MOST_STRATA:
                slopes, variance = point.regression(name)
                slopes, variance = slopes.swapaxes(0, -1), np.moveaxis(variance, -1, 0)
                sets["strata"] = self.packer.add({"coefficients": slopes, "variance": variance})


def members_of(
    source: Network | Posterior, packer: Packer, sample: Rows, kept: Array
) -> list[Json]:
    """Return each network that has some of the kept draws, with its share of all of them."""
    if isinstance(source, Network):
        return [Member(source, packer, sample, kept).exported(False) | {"logWeight": 0, "first": 0}]
    found, start, first = [], 0, 0
    for member, log_weight in source._members:
        own = kept[(start <= kept) & (kept < start + member.size)] - start
        if len(own):
            exported = Member(member, packer, sample, own).exported(len(source._members) == 1)
            log_weight += math.log(len(own) / member.size)
            found.append({**exported, "logWeight": log_weight, "first": first})
        start, first = start + member.size, first + len(own)
    return found
