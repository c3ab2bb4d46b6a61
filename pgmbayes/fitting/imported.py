"""The posterior from the caller's own draws of ``to_pymc()``, or of a model that extends it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.stats import rankdata

from pgmbayes.data.schema import Array, Continuous, Label
from pgmbayes.data.statistics.sufficient import Counts
from pgmbayes.errors import DataError, PgmBayesError, kind_of, listing, warn
from pgmbayes.families.protocol import Parameter, Values
from pgmbayes.fitting.gaps import Observed, observed_data
from pgmbayes.fitting.modes import relabelled
from pgmbayes.fitting.sampler import with_cluster_errors
from pgmbayes.libraries import prepare
from pgmbayes.posterior.inference_data import (
    COMPACT,
    STACKED,
    WITHOUT,
    Names,
    container,
    groups_of,
    names,
    pymc_names,
)
from pgmbayes.posterior.record import Record
from pgmbayes.posterior.sampled import SampledPosterior

PROBES = 6
"""At how many draws the densities are compared."""

FEWEST_VALUES = 10
"""Fewer values than this could equal those of a column by chance."""


def posterior_from(record: Record, idata: Any, *, missing: str = "available") -> SampledPosterior:
    """Take the network's variables from ``idata``, by name and label."""
    groups = groups_of(idata)
    if "posterior" not in groups:
        raise DataError(
            f"posterior_from takes what pymc.sample returns, with a posterior group, and this "
            f"{kind_of(idata)} has none."
        )
    if missing == "marginalize" and record.rows is None:
        likelihood, coupled = Observed({}), list(range(len(record.parent_sets)))
    else:
        coupled = (likelihood := observed_data(record, missing)).coupled(record)
    labels, draws = pymc_names(record), groups["posterior"]
    if not any(dim in draws.dims for dim in labels.states.values()):
        labels = names(record)
    values = {name: node_values(record, labels, draws, name) for name in record.parent_sets}
    stats = {
        str(name): np.array(array.transpose("chain", "draw"))
        for name, array in groups.get("sample_stats", xr.Dataset()).items()
        if set(array.dims) == {"chain", "draw"} and array.dtype.kind in "biuf"
    }
    settings: dict[str, Any] = {"sampler": "the caller's sampler", "missing": missing}
    settings["coupled"] = coupled
    drawn, (without, observed) = _users_drawn(labels, draws), _users_observed(record, groups)
    matches = density_matches(record, labels, groups, missing)
    if (drawn or observed or without) and not matches:
        arrays = [groups["observed_data"][name].values for name in observed]
        settings |= _extended(record, drawn or observed, without, arrays)
        warn(
            settings["caveat"],
            "They are wrong if you changed a CPD's form, such as to Student's t; give that node a "
            "family instead (families=). Your variables are in idata.",
        )
    elif matches is False:
        warn(
            "The draws' log density is not this model's, so the PyMC model had another prior, "
            "likelihood or table. Answers use the network's own CPDs. Pass the data= and missing= "
            "that to_pymc had, and give a changed likelihood as a family (families=)."
        )
    # The user's own variables and potentials may tell hidden states apart, or follow their names.
    if record.schema.hidden and not (drawn or observed or without or matches is False):
        values, remarks = relabelled(record, Observed({}), values, 0)
        settings["hidden states"] = " ".join(remarks)
    if _library(groups):  # The draws of sample() have the clusters' errors already.
        own = (name for name in values if name not in without)
        values |= {n: with_cluster_errors(record, likelihood, n, values[n], 0) for n in own}
    posterior = SampledPosterior(record, values, stats, settings)
    # Only this object's idata has the user's variables. They may hold rows, so no file does.
    vars(posterior)["idata"] = _with_users(posterior, labels, groups, drawn)
    return posterior


def _library(groups: Mapping[str, xr.Dataset]) -> str | None:
    """Return the name of the library that made the draws, if it is another one and left it."""
    own = (groups[name].attrs for name in ("sample_stats", "posterior") if name in groups)
    return next(filter(None, (attrs.get("inference_library") for attrs in own)), None)


def _extended(
    record: Record, unknown: list[str], without: list[Label], observed: list[Array]
) -> dict[str, Any]:
    """Return the settings that say how the user's model differs, and what answers leave out."""
    extension = listing(unknown) if unknown else f"another likelihood for {listing(without)}"
    caveat = (
        f"The PyMC model was extended with {extension}. Answers use only the network's own CPDs, "
        "and leave that out."
    )
    times = {name: float(name not in without) for name in record.schema}
    informed = without
    for values in observed:
        # Of two equal columns, the user means the one that was left to them.
        for name in sorted(record.schema, key=times.__getitem__):
            if share := _share_held(record, name, values):
                times[name] += share
                break
        else:
            informed = list(record.schema)  # These are further data, which may bear on any node.
    if twice := [name for name, own in times.items() if own > 1]:
        caveat += (
            f" It counted rows of {listing(twice)} twice, so intervals are too narrow: sample "
            f"to_pymc(without={twice!r}) with your likelihood."
        )
    rows = record.rows
    if without and rows is not None and (rows.clustered or rows.sampling is not None):
        caveat += (
            f" Intervals about {listing(without)} allow for the clusters or sampling weights only "
            "if your likelihood does."
        )
    settings = {"extension": extension, "caveat": caveat, "coupled": list(range(len(times)))}
    settings["may be narrower"] = [record.schema.positions[name] for name in informed]
    return settings | {"times counted": list(times.values())}


def _share_held(record: Record, node: Label, values: Array) -> float:
    """Return the share of a column's recorded rows that an observed variable of the user's holds.

    It holds them if it is their table of counts, or has their values: in any order, or else in
    their own order and under any change of units or of codes.
    """
    statistics, rows = record.statistics[node], record.rows
    if isinstance(statistics, Counts) and np.array_equal(values, statistics.table):
        return 1.0
    values = values.ravel()[pd.notna(values.ravel())]
    if rows is None or len(values) < FEWEST_VALUES or len(distinct := np.unique(values)) < 2:
        return 0.0
    number = node in rows.numbers or isinstance(record.schema[node], Continuous)
    column, weights = rows.values(node) if number else rows.columns[node], rows.frequencies
    members = [parent.name for parent in record.parent_sets[node].parents]
    for others in ([], members, [*members, record.target or node], list(record.schema)):
        which = np.flatnonzero(rows.complete([node, *others]) & (weights > 0))
        repeats = weights[which].astype(int) if weights[which].sum() == len(values) else 1
        if len(own := np.repeat(column[which], repeats)) != len(values):
            continue
        if not number:
            same = np.array_equal(pd.factorize(own)[0], pd.factorize(values)[0])
        else:
            ranks = rankdata(own)
            same = any(np.array_equal(ranks, rankdata(sign * values)) for sign in (1.0, -1.0))
            same |= len(distinct) > FEWEST_VALUES and np.allclose(np.sort(own), np.sort(values))
        if same:
            return float(weights[which].sum() / weights[rows.observed(node) & (weights > 0)].sum())
    return 0.0


def _with_users(
    posterior: SampledPosterior, labels: Names, groups: Mapping[str, xr.Dataset], drawn: list[str]
) -> Any:
    """Return the posterior's ``idata`` with the user's ``drawn`` variables and other groups."""
    ours, usual = groups_of(posterior.idata), names(posterior.record)
    theirs, renamed = groups["posterior"], {}
    for name, dim in labels.states.items():
        if dim in theirs[drawn].dims and usual.states[name] not in theirs[drawn].variables:
            renamed[dim] = usual.states[name]
    draws = ours["posterior"].assign_coords(chain=theirs["chain"], draw=theirs["draw"])
    for name, variable in theirs[drawn].rename(renamed).items():
        # Where a name of the user's is one of the network's dimensions, it gets a prime.
        draws[f"{name}'" if name in draws.dims else name] = variable
    return container({**groups, "posterior": draws})


def node_values(record: Record, labels: Names, group: xr.Dataset, node: Label) -> Values:
    """Return a node's draws in standard units. Its hyperparameters may all be absent."""
    hyper = all(labels.of(node, p.name) in group for p in record.parameters(node, hyper=True))
    values = {}
    for parameter in record.parameters(node, None if hyper else False):
        name = labels.of(node, parameter.name)
        shown = _array(group, name, labels.dims[name], labels)
        _require_supported(parameter, name, shown)
        values[parameter.key] = parameter.in_standard_units(shown)
    return values


def _require_supported(parameter: Parameter, name: str, draws: Array) -> None:
    if parameter.support == "simplex":
        if (draws < 0).any() or (np.abs(draws.sum(axis=-1) - 1) > 1e-4).any():
            raise DataError(
                f"The draws of {name!r} are not probabilities that sum to 1 over the states. Pass "
                "the draws of the variable itself, not of its transform."
            )
    elif parameter.support == "positive" and (draws <= 0).any():
        raise DataError(f"The draws of {name!r} are variances or scales, so they must be above 0.")


def _array(group: xr.Dataset, name: str, dims: tuple[str, ...], labels: Names) -> Array:
    """A variable as ``(chains, draws, *dims)``. Dimensions under other names keep their order."""
    if name not in group or not {"chain", "draw"} <= set(group[name].dims):
        raise DataError(
            f"The draws have no variable {name!r} over chains and draws; they have "
            f"{listing(group.data_vars)}. Sample this model's own to_pymc(), keeping them all."
        )
    array = group[name].transpose("chain", "draw", ...)
    if set(array.dims[2:]) == set(dims):
        array = array.transpose("chain", "draw", *dims)
    shape = tuple(len(labels.coords[dim]) for dim in dims)
    if array.shape[2:] != shape or array.size == 0:
        raise DataError(
            f"The draws of {name!r} have shape {array.shape}, and this model needs chains and "
            f"draws of shape {shape}. Sample this model's own to_pymc()."
        )
    for dim in (dim for dim in dims if dim in array.indexes):
        order = array.indexes[dim].get_indexer_for(labels.coords[dim])
        if (order < 0).any():
            raise DataError(
                f"The draws of {name!r} label {dim!r} with {listing(array.indexes[dim])}, and this "
                f"model has {listing(labels.coords[dim])}. Sample this model's own to_pymc()."
            )
        array = array.isel({dim: order})
    return np.array(array, dtype=float)


def _users_drawn(labels: Names, draws: xr.Dataset) -> list[str]:
    """Return the drawn variables that ``to_pymc`` does not make."""
    known = {*labels.dims, *(f"standard_{name}" for name in labels.dims)}
    known |= {labels.of(node, "hidden") for node in labels.stems}
    found = [name for name in map(str, draws) if not name.endswith("__")]
    return [name for name in found if name not in known and not name.startswith(STACKED)]


def _users_observed(
    record: Record, groups: Mapping[str, xr.Dataset]
) -> tuple[list[Label], list[str]]:
    """Return the nodes that lack the network's likelihood, and the user's observed variables."""
    observed, constants = (groups.get(g, xr.Dataset()) for g in ("observed_data", "constant_data"))
    positions = constants[WITHOUT].values.tolist() if WITHOUT in constants else []
    columns = pymc_names(record).columns
    kept = [name for position, name in enumerate(record.schema) if position not in positions]
    # In the compact model, a variable that is named like a column is the user's.
    compact = COMPACT in constants
    ours = [n for n in kept if columns[n] in observed and observed[columns[n]].dims == ("row",)]
    if ours and not compact:
        kept, observed = ours, observed.drop_vars(columns[name] for name in ours)
    return [name for name in record.schema if name not in kept], list(map(str, observed))


def density_matches(
    record: Record, labels: Names, groups: Mapping[str, xr.Dataset], missing: str
) -> bool | None:
    """Say whether the sampler's log density is the network's, up to a constant.

    Draws do not say which of their variables were free. If the densities agree, the unknown ones
    are only functions of the others. The result is None where there is nothing to compare.
    """
    draws, stats = groups["posterior"], groups.get("sample_stats", xr.Dataset())
    theirs = stats.get("lp", stats.get("logp"))
    if theirs is None or set(theirs.dims) != {"chain", "draw"}:
        return None
    if _library(groups) not in ("pymc", "nutpie") or any(
        theirs.sizes[d] != draws.sizes[d] for d in theirs.dims
    ):
        return None
    prepare()
    import pytensor
    from pytensor.graph.replace import graph_replace

    from pgmbayes.fitting.compiler import compact_model

    try:
        observed = observed_data(record, missing)
        model = compact_model(record, observed, record.families, missing, stacked=False)[0]
    except PgmBayesError:
        return None
    if any(rv.name not in draws for rv in model.free_RVs):
        return None
    shown, replaced = [rv.type() for rv in model.free_RVs], {}
    for rv, value in zip(model.free_RVs, shown, strict=True):
        transform = model.rvs_to_transforms[rv]
        free = transform.forward(value, *rv.owner.inputs) if transform else value
        replaced[model.rvs_to_values[rv]] = free
    density = graph_replace(model.logp(), replaced, strict=False)
    ours = pytensor.function(shown, density, mode="FAST_COMPILE", on_unused_input="ignore")
    gaps = []
    for flat in np.linspace(0, theirs.size - 1, PROBES).astype(int):
        chain, draw = divmod(flat, draws.sizes["draw"])
        point = draws.isel(chain=chain, draw=draw)
        arrays = [_aligned(point[rv.name], labels) for rv in model.free_RVs]
        if any(not v.type.is_valid_value(a) for a, v in zip(arrays, shown, strict=True)):
            return None
        with np.errstate(all="ignore"):
            gaps.append(float(theirs.isel(chain=chain, draw=draw)) - ours(*arrays))
    if not np.isfinite(gaps).all():
        return None
    return bool(np.ptp(gaps) < 1e-3 + 1e-8 * float(abs(theirs).max()))


def _aligned(array: xr.DataArray, labels: Names) -> np.ndarray:
    dims = labels.dims.get(str(array.name), ())
    if set(dims) == set(array.dims):
        array = array.sel({d: labels.coords[d] for d in dims if d in array.indexes})
        array = array.transpose(*dims)
    return np.array(array, float)
