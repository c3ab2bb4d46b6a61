"""``learn`` and ``fit``: from a table to the record of a model."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

from pgmbayes.data.cells import by_column
from pgmbayes.data.frames import is_path
from pgmbayes.data.parent_set import parent_sets_of
from pgmbayes.data.schema import Label
from pgmbayes.data.sources import Dataset, open_source
from pgmbayes.data.statistics.pairs import Pairs
from pgmbayes.data.statistics.sufficient import Tally, is_transformed
from pgmbayes.data.typing.options import ColumnKeywords, ColumnOptions, takes_column_keywords
from pgmbayes.errors import StructureError
from pgmbayes.families.abilities import Adapting, Additive, Packable, Stepwise
from pgmbayes.families.counting import tally
from pgmbayes.families.prior import Prior, needed, require_applicable, stated, with_families
from pgmbayes.inference.misfit import Misfit
from pgmbayes.libraries import prepare
from pgmbayes.model import dynamics
from pgmbayes.model.durations import with_default_families, with_life_tables
from pgmbayes.model.grouped import with_group_terms
from pgmbayes.model.hidden import (
    Hidden,
    among_columns,
    best_states,
    class_of_search,
    hidden_nodes,
    learned_with_classes,
    of_columns,
    with_classes,
    with_variables,
)
from pgmbayes.model.inheriting import (
    inherited_attachments,
    inherited_states,
    inherited_types,
    types_of_families,
    with_hidden_nodes,
)
from pgmbayes.model.model import Model
from pgmbayes.model.scales import transformed
from pgmbayes.model.unused_cells import marked_if_streamed
from pgmbayes.model.updating import relearned, require_possible
from pgmbayes.network import Network
from pgmbayes.posterior.record import AutomaticScales, Record
from pgmbayes.structure.dags import Arc, as_dag
from pgmbayes.structure.methods import find_structure
from pgmbayes.structure.search import Parents, Search

KEPT_PAIR_BYTES = 8_000_000
"""A model keeps pair statistics up to this size, and otherwise counts them again when asked."""


@takes_column_keywords
def learn(
    data: Any,
    target: Label | None = None,
    *,
    method: str = "abn",
    score: str = "mdl",
    prior: Prior | None = None,
    root: Label | None = None,
    require: Iterable[Arc] = (),
    forbid: Iterable[Arc] = (),
    max_parents: int | None = None,
    start: Any = None,
    l1: float | None = None,
    threshold: float | None = None,
    significance: float | None = None,
    hidden: Mapping[Label, Any] | None = None,
    families: Any = None,
    transform: str | Mapping[Label, str | None] | None = "auto",
    misfit: bool = True,
    stream: bool | None = None,
    **columns: Unpack[ColumnKeywords],
) -> Model:
    """Learn a network's structure from a table, and return the model on it.

    Parameters
    ----------
    data : DataFrame or path
        A pandas, Polars or Dask DataFrame, a table file, or a folder of files.
    target : label, optional
        The class column. The four methods that learn a forest need one.
    method : str, default "abn"
        ``"abn"`` finds the augmented Bayes network with the best score, and ``"abn-cmi"`` ranks
        the same eligible arcs by conditional mutual information. ``"tan"`` joins the attributes
        in one tree, and ``"naive"`` not at all. Over all DAGs, ``"hill-climb"`` is a tabu search,
        ``"exact"`` finds the best score, ``"pc"`` uses tests of independence, and ``"notears"``
        optimises a linear model of numbers. With ``time``, the default is hill climbing, in which
        a target is a parent of every other column that changes.
    score : {"mdl", "aic", "bayes"}, default "mdl"
        The description length, Akaike's criterion, or the marginal likelihood under ``prior``.
    prior : Prior, optional
        The prior on every CPD.
    root : label, optional
        A variable that gets no attribute as a parent.
    require, forbid : list of (parent, child) pairs
        Arcs that the network must have, and arcs that it may not have.
    max_parents : int, optional
        The most parents of a node, in hill climbing and the exact search.
    start : DAG or Model, optional
        Where hill climbing starts.
    l1, threshold : float, optional
        The penalty (0.1) and the smallest weight that is kept (0.3), in NOTEARS.
    significance : float, optional
        The level (0.05) of each test in the PC algorithm.
    hidden : dict, optional
        One node that is no column, as in `fit`. Its arcs are learned along with its states. For a
        forest it is the class, unless ``target`` names another.
    families : dict or "auto", optional
        As in `fit`, for a search that scores regression CPDs.
    transform, misfit, stream
        As in `fit`.

    Returns
    -------
    Model
        The structure, the prior and the statistics of the rows.

    Examples
    --------
    >>> model = pb.learn(pb.load_example("penguins"), target="species")
    >>> list(model.dag.predecessors("body_mass_g"))
    ['species', 'sex']
    """
    families, in_time = by_column(families), columns["time"] is not None
    augmented = target if in_time and method == "abn" else None
    method = dynamics.method_in_time(method) if in_time else method
    if method == "abn" and isinstance(censored := columns["censored"], Mapping) and censored:
        method = "hill-climb" if target is None or target in list(censored) else method
    search = Search.of(
        method=method, score=score, root=root, require=require, forbid=forbid, start=start,
        max_parents=max_parents, families=families, significance=significance, l1=l1,
        threshold=threshold,
    )  # fmt: skip
    latent = hidden_nodes(hidden)
    target = class_of_search(latent, search, target)
    search.require_target(target)
    if (search.needs_rows or latent or _has_design(columns)) and is_path(data):
        stream = stream or False
    automatic = transform == "auto"
    if method == "notears" and automatic:  # Its linear model has no place for groups.
        transform = None
    options = ColumnOptions.of(target, columns, transform, arcs=() if families else search.require)
    source = open_source(data, columns["empty"], stream, columns["reading"])
    arcs = [name for arc in (*search.require, *search.forbid) for name in arc]
    options = dynamics.of_one_row(options, arcs, [*source.columns, *latent])
    options = of_columns(options, latent, source)
    as_read = Dataset.surveyed(source, types_of_families(options, families), columns["empty"])
    if in_time and latent:
        dag = dynamics.hidden_markov(as_read.schema, latent, search, options.lags)
        kept: Any = {"prior": prior, "hidden": hidden, "transform": transform, "misfit": misfit}
        return fit(
            data, dag, target=next(iter(latent)) if target is None else target, **kept, **columns
        )
    if in_time:
        as_read = dynamics.in_windows(as_read, options.lags)
        families = dynamics.with_lagged_families(families, as_read.schema)
    prior = _checked(prior, as_read, latent)
    dataset = transformed(as_read, options, prior, families, None)

    earlier: dict[tuple, list[Parents]] = {}

    def with_arcs(own: Dataset) -> Record | None:
        record_of = partial(model_of, own, prior=prior, families=families, search=search)
        known = earlier.setdefault(own.schema.continuous, [])
        return learned_with_classes(own, search, prior, lambda arcs: record_of(arcs).record, known)

    if latent:
        record = best_states(latent, target, as_read, dataset, options, with_arcs)
    elif in_time:
        dataset, search, found = dynamics.searched(
            dataset, replace(search, families=families), prior, augmented
        )
        record = model_of(dataset, found.parents, prior, found.families, search).record
    else:
        found = find_structure(dataset, search, prior)
        record = model_of(dataset, found.parents, prior, found.families, search, found.pairs).record
    record = _with_automatic(marked_if_streamed(record, dataset), options, automatic)
    return Model(_with_misfit(record, dataset) if misfit else record)


@takes_column_keywords
def fit(
    data: Any,
    dag: Any,
    *,
    target: Label | None = None,
    prior: Prior | None = None,
    hidden: Mapping[Label, Any] | None = None,
    families: Any = None,
    transform: str | Mapping[Label, str | None] | None = "auto",
    misfit: bool = True,
    stream: bool | None = None,
    **columns: Unpack[ColumnKeywords],
) -> Model:
    """Fit exactly the given DAG to a table.

    Parameters
    ----------
    data : DataFrame or path
        A pandas, Polars or Dask DataFrame, a table file, or a folder of files.
    dag : DAG
        A list of (parent, child) pairs, a dict of each node's parents, a model string such as
        ``"[a][b|a]"``, a ``networkx.DiGraph``, a model or a network. Its nodes are the columns
        used. A model or a network also brings its states and durations. A network's variables
        that the table lacks are hidden. To start from its numbers too, use ``network.as_prior``.
    target : label, optional
        The class column, for predictions.
    prior : Prior, optional
        The prior on every CPD.
    hidden : dict, optional
        The nodes that are no columns. ``{"kind": 3}`` has three states, numbered from 0 with the
        commonest first. ``{"kind": range(2, 7)}`` takes the number with the best marginal
        likelihood, and ``model.hidden`` shows the comparison. A list of text names the states.
    families : dict or "auto", optional
        A family by node, such as ``{"died": pb.Logistic()}``. ``"auto"`` chooses for each column.
    transform : "auto", dict or None, default "auto"
        Puts skewed or bounded numbers on a scale where they are Gaussian, and gives point masses
        and tied counts a Dirichlet prior. None keeps every number as it is. By column it is
        ``"auto"``, None, ``"log"``, ``"sqrt"``, ``"logit"``, ``"asinh"`` or ``"groups"``.
    misfit : bool, default True
        Whether an answer's interval also says how far this network may be from the population, by
        an amount that is estimated from the rows. With False it is the posterior's own.
    stream : bool, optional
        Whether to read files in chunks. By default a folder or a large file is.

    Returns
    -------
    Model
        The structure, the prior and the statistics of the rows.

    Examples
    --------
    >>> penguins = pb.load_example("penguins")
    >>> model = pb.fit(penguins, {"sex": ["body_mass_g"]}, families={"sex": pb.Logistic()})
    >>> model.posterior().query("sex", {"body_mass_g": 5500})["male"] > 0.75
    True
    """
    graph, families = as_dag("dag", dag), by_column(families)
    latent = hidden_nodes(hidden, dag)
    if columns["censored"] is None and (
        own := getattr(getattr(dag, "schema", None), "durations", {})
    ):
        columns["censored"] = {name: censoring.when for name, censoring in own.items()}
    if (families or latent or _has_design(columns) or columns["time"] is not None) and is_path(
        data
    ):
        stream = stream or False
    if not len(graph) or (target is not None and target not in graph):
        missing = "has no nodes" if target is None else f"lacks the target {target!r}"
        raise StructureError(
            f"The DAG {missing}. Add an arc or, for a node with none, pass a networkx.DiGraph."
        )
    automatic = transform == "auto"
    if isinstance(dag, Network) and automatic:
        transform = "auto" if any(map(is_transformed, dag.schema.variables)) else None
    options = ColumnOptions.of(
        target,
        columns,
        transform,
        only=tuple(graph),
        arcs=tuple(arc for arc in graph.edges if not _has_family(families, arc[1])),
        grouped=getattr(getattr(dag, "dag", dag), "graph", {}).get("grouped", ()),
    )
    source = open_source(data, columns["empty"], stream, columns["reading"])
    if columns["time"] is not None and isinstance(dag, Network):
        latent = dynamics.unrecorded(dag, source.columns) | latent
    options = dynamics.of_one_row(options, graph, [*source.columns, *latent])
    options = of_columns(options, latent, source)
    if isinstance(dag, Network):
        source, options = with_hidden_nodes(source, options, dag, latent)
    dataset = Dataset.surveyed(
        source, inherited_types(types_of_families(options, families), dag), columns["empty"]
    )
    dataset = replace(dataset, schema=inherited_states(dataset.schema, options, dag))
    parents = {name: tuple(graph.predecessors(name)) for name in graph}
    if options.time is not None:
        dataset, parents = dynamics.window_of_dag(dataset, parents, options.lags, list(latent))
        families = dynamics.with_lagged_families(families, dataset.schema)
    prior, as_read = _checked(prior, dataset, latent), dataset
    prior = with_default_families(prior, families, dataset, parents)
    dataset = transformed(
        as_read, options, prior, families, among_columns(parents, latent, as_read.schema)
    )
    dataset = dynamics.with_past(dataset, named=parents)

    def record_of(own: Dataset) -> Record:
        record = model_of(own, parents, prior, families).record
        record = replace(record, attachments=inherited_attachments(dag))
        return with_classes(record) if latent else record

    if latent:
        record = best_states(latent, target, as_read, dataset, options, record_of)
    else:
        record = record_of(dataset)
    record = marked_if_streamed(record, dataset)
    record = _with_automatic(record, options, automatic)
    # The windows that a hidden node links are no sample to compare the network with.
    return Model(
        _with_misfit(record, dataset) if misfit and not (latent and dataset.slices) else record
    )


def _with_automatic(record: Record, options: ColumnOptions, every: bool) -> Record:
    """Note the numbers for which the fit check must not advise ``transform="auto"``."""
    numbers = (variable.name for variable in record.schema.continuous)
    names = tuple(name for name in numbers if every or options.transform_of(name) == "auto")
    return record.with_attached(AutomaticScales(names)) if names else record


def _with_misfit(record: Record, dataset: Dataset) -> Record:
    """Mark a model as one whose misfit is estimated when an interval is first read."""
    sample = dataset.sample() if record.rows is None else None
    return replace(record, sample=sample).with_attached(Misfit())


def _has_design(columns: Mapping[str, Any]) -> bool:
    """Say whether clusters, strata or durations are stated, which need the rows in memory."""
    keys = "clusters", "strata", "censored"
    return any(columns[key] is not None and columns[key] is not False for key in keys)


def _has_family(families: Any, node: Label) -> bool:
    return isinstance(families, str) or (isinstance(families, Mapping) and node in families)


def _checked(prior: Prior | None, dataset: Dataset, hidden: Hidden) -> Prior:
    prior = Prior() if prior is None else prior
    require_applicable(prior, with_variables(dataset.schema, [own[0] for own in hidden.values()]))
    return prior


def model_of(
    dataset: Dataset,
    parents: Parents,
    prior: Prior,
    families: Any = None,
    search: Search | None = None,
    pairs: Pairs | None = None,
    sampled: bool = False,
) -> Model:
    """Count a structure's statistics. Those of a forest's pairs spare a second pass.

    With ``sampled``, all families adapt, and a table in chunks gives them its subsample.
    """
    schema, target = dataset.schema, dataset.target
    parent_sets = parent_sets_of(schema, parents)
    rows = None if dataset.rows is None else dataset.rows.with_class(target)
    # "auto" fits its families to these rows, and only a survey's posterior weighs them otherwise.
    chosen = isinstance(families, str) and not (prior.nodes or dataset.sampling)
    prior = with_life_tables(with_families(prior, families, parent_sets, rows), parent_sets, rows)
    grouped, prior = with_group_terms(dataset, prior, parent_sets)
    if grouped is not dataset:
        return model_of(grouped, parents, prior, None, search)
    subsample = dataset.subsample if sampled and rows is None else None
    own = {name: stated(prior, parent_set) for name, parent_set in parent_sets.items()}
    for name in prior.nodes:
        if not isinstance(own[name], Additive):
            needed(subsample.rows if subsample else rows, own[name], parent_sets[name])
            pairs = None
    if pairs is None or dataset.sampling or dataset.design:  # Pairs have no effective sizes.
        total = dataset.total(partial(tally, parent_sets=parent_sets, families=own, target=target))
    else:
        total = Tally.gathered(pairs.statistics, parent_sets, target, float(pairs.classes.sum()))
    pairs = pairs if pairs and pairs.attributes.pair_bytes <= KEPT_PAIR_BYTES else None
    kept = {"weights": dataset.weights, "search": search, "pairs": pairs, "rows": dataset.rows}
    as_they_are = (Adapting, Stepwise) if chosen else Adapting
    final = {name for name, family in own.items() if isinstance(family, as_they_are)}
    kept |= {"sampling": dataset.sampling, "subsample": subsample}
    record = relearned(Record.of(schema, parent_sets, target, total, prior, final, **kept))
    require_possible(record, dataset.rows, dataset.source, dataset.weights)
    _compare_forms(record)
    return Model(record)


def _compare_forms(record: Record) -> None:
    """Refuse a family of the user's own that is one thing in NumPy and another in PyMC."""
    for name in record.lacking(Packable):
        if not type(record.families[name]).__module__.startswith("pgmbayes."):
            prepare()
            from pgmbayes.fitting.forms import require_equal_forms

            require_equal_forms(record, name)
