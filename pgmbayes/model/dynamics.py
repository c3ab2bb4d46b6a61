"""``time=``: from a table in long form to windows, and the arcs that a window may have."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import product
from typing import Any, cast

import numpy as np

from pgmbayes.data.clocks import still_kept
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Continuous, Discrete, Label, Schema, Variable
from pgmbayes.data.sequences import FEWEST_SEQUENCES, Slices, of_one_slice, summed_values
from pgmbayes.data.sources import Dataset, counted, frame_for_design
from pgmbayes.data.timeline import FIRST, Summary, lag, lags_among
from pgmbayes.data.typing.options import ColumnOptions
from pgmbayes.errors import Advice, DataError, PgmBayesError, StructureError, listing, warn
from pgmbayes.families.abilities import HasEquation, HasTable
from pgmbayes.families.prior import Prior
from pgmbayes.network import Network
from pgmbayes.posterior.record import Record
from pgmbayes.structure.dags import Arc
from pgmbayes.structure.methods import SearchResult, find_structure
from pgmbayes.structure.search import Parents, Search

MEMORIES = [Summary(None, None, *own) for own in product((2, 4, 8, 24), (0.0, 0.5, 1.5))]
"""The spans and shrinkages among which the rows choose a summary of the past."""

MOST_SUMMED_STATES = 12
"""A variable with more states than this gets no summaries, as each state needs one."""


def of_one_row(
    options: ColumnOptions, labels: Iterable[Label], columns: list[Any]
) -> ColumnOptions:
    """Return the options as they concern the table, which has no lagged columns.

    ``labels`` are the nodes that the caller has named, and ``columns`` all that may be lagged.
    """
    earlier = {n: own for n, own in lags_among(labels, columns).items() if n not in columns}
    if options.time is None:
        if earlier:
            raise DataError(
                f"The node {listing(earlier)} is an earlier value, so the rows need an order.",
                Advice("Name the column of their times with {time}.", time=...),
            )
        return options
    deepest = max((steps for _, steps in earlier.values()), default=1)
    if deepest > (options.lags or deepest):
        raise DataError(
            f"An arc reaches {deepest} slices back, and lags is {options.lags}.",
            Advice("Pass {lags}.", lags=deepest),
        )

    own = _summed_among(labels, columns) | {label: name for label, (name, _) in earlier.items()}

    def named(labels: Iterable[Label]) -> tuple[Label, ...]:
        return tuple(dict.fromkeys(own.get(name, name) for name in labels if name != FIRST))

    arcs = tuple(arc for arc in map(named, options.arcs) if len(arc) == 2)
    only = options.only and named(options.only)
    return replace(options, only=only, arcs=arcs, lags=options.lags or deepest)


def in_windows(
    dataset: Dataset, lags: Any, lagged: Iterable[Label] | None = None, hidden: bool = False
) -> Dataset:
    """Give a table's schema the earlier values of some variables, by default of all that change."""
    schema = dataset.schema
    assert schema.timeline is not None
    assert dataset.slices is not None
    if dataset.slices.lengths.max() <= lags:
        raise DataError(
            f"No sequence has more than {dataset.slices.lengths.max()} slices, so none shows what "
            f"follows {lags} of them.",
            Advice("Pass {lags}.", lags=int(dataset.slices.lengths.max()) - 1),
        )
    names = schema.timeline.changing(schema) if lagged is None else lagged
    earlier: Any = {lag(n, steps): (n, steps) for n in names for steps in range(1, lags + 1)}
    if not earlier:
        raise DataError(
            "No column changes within a sequence, so there is nothing to learn about time.",
            Advice("Keep one row of each sequence, and leave out {time}.", time=...),
        )
    if taken := [name for name in (*earlier, FIRST) if name in schema]:
        raise DataError(f"The column {listing(taken)} has the name of an earlier value. Rename it.")
    variables = schema.variables if hidden else (*schema.variables, Discrete(FIRST, (False, True)))
    timeline = replace(schema.timeline, earlier=earlier)
    return replace(dataset, schema=replace(schema, variables=variables, timeline=timeline))


def window_of_dag(
    dataset: Dataset, parents: Parents, lags: Any, hidden: list[Label]
) -> tuple[Dataset, Parents]:
    """Return the windows for a caller's DAG, and the DAG with the arcs of the first slices.

    A lagged node that has no parents in the DAG takes those of its variable's that the window
    has. With few sequences, a variable that the past does not touch keeps its one CPD in the first
    slices too, since their few rows could not estimate another.
    """
    timeline, slices = dataset.schema.timeline, dataset.slices
    assert timeline is not None
    assert slices is not None
    if hidden and dataset.sampling:
        raise DataError(
            "A hidden Markov model takes no sampling weights.",
            Advice("Leave out {sampling_weights}.", sampling_weights=...),
        )
    complete = {name for name, own in parents.items() if FIRST in own}  # It is a model's DAG.
    parents = {n: tuple(p for p in own if p != FIRST) for n, own in parents.items() if n != FIRST}
    names = [*hidden, *dataset.schema]
    earlier, summed = lags_among(parents, names), _summed_among(parents, names)
    lagged = {*(name for name, _ in earlier.values()), *summed.values()}
    if not lagged:
        raise StructureError(
            "The DAG has no arc from an earlier slice.",
            Advice("Add one such as (pb.lag('x'), 'x').", shell="Add one such as lag(x) -> x."),
            Advice("Or leave out {time}.", time=...),
        )
    parents = dict.fromkeys(names, ()) | parents
    constant = [name for name in timeline.constant if name not in lagged]
    constant += [n for n in hidden if n not in lagged and any(n in parents[c] for c in constant)]
    for name, parent in ((n, p) for n in constant for p in parents[n] if p not in constant):
        raise StructureError(
            f"{name!r} is constant within every sequence, so it cannot depend on {parent!r}, "
            "which changes. Reverse the arc."
        )
    for label, parent in ((own, p) for own in earlier for p in parents[own]):
        if parent not in constant and earlier.get(parent, (parent, 0))[1] < earlier[label][1]:
            raise _backward((parent, label))
    changing = [name for name in names if name not in constant]
    lagged |= {name for name in changing if not earlier.keys().isdisjoint(parents[name])}
    lagged |= {name for name in changing if not summed.keys().isdisjoint(parents[name])}
    if len(slices.lengths) >= FEWEST_SEQUENCES and not hidden:
        lagged.update(changing)
    for _ in changing:
        lagged |= {p for name in lagged for p in parents[name] if p in changing}
    dataset = _retimed(dataset, constant=tuple(constant))
    dataset = in_windows(dataset, lags, [n for n in changing if n in lagged], bool(hidden))
    for name, steps in product(filter(lagged.__contains__, changing), range(1, lags + 1)):
        if lag(name, steps) in complete:
            continue
        moved = ((p, earlier.get(p, (p, 0))) for p in parents[name] if p not in summed)
        parents[lag(name, steps)] = parents.get(lag(name, steps)) or tuple(
            p if p in constant else lag(own, back + steps)
            for p, (own, back) in moved
            if back + steps <= lags
        )
    parents |= {label: (FIRST, lag(name)) for label, name in summed.items()}
    if summed and hidden:
        raise StructureError(f"A model with a hidden node takes no {listing(summed)}. Remove it.")
    return dataset, parents if hidden else with_first(parents, dataset.schema)


def _retimed(dataset: Dataset, variables: Any = None, **changes: Any) -> Dataset:
    """Return a dataset with some fields of its timeline changed, and perhaps other variables."""
    timeline: Any = dataset.schema.timeline
    kept = dataset.schema.variables if variables is None else tuple(variables)
    schema = replace(dataset.schema, variables=kept, timeline=replace(timeline, **changes))
    return replace(dataset, schema=schema)


def _summed_among(labels: Iterable[Label], names: Iterable[Label]) -> dict[Label, Label]:
    """Return the variable of each label that is a summary of the past of one of some ``names``."""
    names = list(names)
    pairs = product((label for label in labels if label not in names), names)
    return {
        label: name
        for label, name in pairs
        if label == f"past({name})" or str(label).startswith(f"past({name}: ")
    }


def hidden_markov(schema: Schema, hidden: Iterable[Label], search: Search, lags: Any) -> Parents:
    """Return the DAG in which a hidden chain is the one parent of every column that changes."""
    (name,), timeline = hidden, schema.timeline
    assert timeline is not None
    if search != Search(method=search.method, score=search.score):
        raise StructureError(
            "With a hidden node and time, learn gives the hidden Markov model and no other arcs.",
            Advice("For other arcs, give them to fit.", shell="For other arcs, pass --dag."),
        )
    chain = {name: tuple(lag(name, steps + 1) for steps in range(lags))}
    return chain | {own: () if own in timeline.constant else (name,) for own in schema}


def unrecorded(network: Network, columns: list[Label]) -> dict[Label, list[Discrete]]:
    """Return the variables of a network that a table lacks, which link its slices as hidden."""
    absent = [own for name, own in of_one_slice(network.schema).items() if name not in columns]
    if numbers := [own.name for own in absent if not isinstance(own, Discrete)]:
        raise DataError(
            f"The table has no column {listing(numbers)}, and a hidden node of a dynamic network "
            "must have states. Add the column, or take the number out of the network."
        )
    return {v.name: [replace(v, hidden=True)] for v in absent if isinstance(v, Discrete)}


def continued(old: Record, dataset: Dataset) -> tuple[Record, Dataset]:
    """Return a record and further rows, both of which know where every sequence has ended."""
    slices: Any = dataset.slices
    known, ends = slices.timeline.ends, slices.ends
    seen = [label for label in ends if label in (known or ())]
    if FIRST not in old.schema and seen:
        raise DataError(
            "A hidden Markov model takes in only whole new sequences. To go on with one that it "
            "has, fit it to all the rows."
        )
    dataset = replace(dataset, continued=True)
    begin = dict(zip(ends, slices.begin, strict=True))
    if not len(dataset.rows or ()) or any(begin[label] > known[label] for label in seen):
        lesson = (
            f"A sequence that goes on must bring its last {slices.timeline.lags} of the old rows "
            "too, or the step from those to the new ones is lost. No row counts twice."
        )
        if not len(dataset.rows or ()):
            raise DataError("These rows show no new step.", lesson)
        warn(lesson)
    if known is not None:
        known = {**ends, **known} | {label: max(ends[label], known[label]) for label in seen}
    clocks = still_kept(counted(frame_for_design(dataset.source), dataset.weights), slices)
    learned = slices.timeline.learned + len(dataset.rows or ())
    schema = _retimed(dataset, ends=known, clocks=clocks, learned=learned).schema
    later = replace(dataset, schema=schema)
    vars(later)["rows"] = replace(dataset.rows, schema=schema)  # type: ignore[type-var]
    rows = None if old.rows is None else replace(old.rows, schema=schema)
    return replace(old, schema=schema, rows=rows), later


def _backward(arc: Arc) -> StructureError:
    return StructureError(
        f"The arc {arc[0]!r} -> {arc[1]!r} points backward in time. Reverse it, or remove it."
    )


def with_first(parents: Parents, schema: Schema) -> Parents:
    """Make ``FIRST`` a parent of all that describes the start of a window."""
    if (timeline := schema.timeline) is None:
        return parents
    found: Parents = {FIRST: ()}
    for name, own in parents.items():
        at_start = name != FIRST and (timeline.is_past(name) or name in timeline.constant)
        found[name] = (FIRST, *own) if at_start and FIRST not in own else own
    return found


def with_lagged_families(families: Any, schema: Schema) -> Any:
    """Give the first slices of a variable that has a regression one of the same kind."""
    if schema.timeline is None or not isinstance(families, Mapping):
        return families
    found = dict(families)
    for label, (name, _) in schema.timeline.earlier.items():
        if name in families and not isinstance(own := families[name], HasTable | HasEquation):
            # The options of the package's own families may name parents, which differ there.
            found.setdefault(
                label, type(own)() if type(own).__module__.startswith("pgmbayes.") else own
            )
    return found


def method_in_time(method: str) -> str:
    """Return the search for a dynamic network. The default becomes a search over all DAGs."""
    if method not in ("abn", "hill-climb", "exact"):
        raise PgmBayesError(
            f"The method {method!r} cannot tell the slices of a dynamic network apart.",
            Advice("Use {method}, or leave the method out.", method="hill-climb"),
        )
    return "hill-climb" if method == "abn" else method


def within_time(search: Search, schema: Schema, augmented: Label | None = None) -> Search:
    """Forbid the arcs that point backward in time, into a constant, or to and from ``FIRST``.

    A summary of the past may be a parent only of the variable that it sums up. The class of an
    ``augmented`` network is a parent of every other column that changes.
    """
    if (timeline := schema.timeline) is None:
        return search

    def age(name: Label) -> float:
        if name in timeline.constant:
            return math.inf
        return 0.5 if name in timeline.summaries else timeline.earlier.get(name, (name, 0))[1]

    def is_allowed(parent: Label, child: Label) -> bool:
        if parent in timeline.summaries:
            return timeline.summaries[parent].name == child
        if child in timeline.summaries:
            return timeline.earlier.get(parent, (None,))[0] == timeline.summaries[child].name
        return FIRST not in (parent, child) and age(parent) >= age(child)

    forbid = [arc for arc in product(schema, schema) if arc[0] != arc[1] and not is_allowed(*arc)]
    for arc in set(search.require).intersection(forbid):
        raise _backward(arc)
    require = list(search.require)
    if augmented is not None:
        children = (name for name in timeline.changing(schema) if name != augmented)
        require += [(augmented, n) for n in children if (augmented, n) not in search.forbid]
    return replace(search, forbid=(*search.forbid, *forbid), require=tuple(dict.fromkeys(require)))


def searched(
    dataset: Dataset, search: Search, prior: Prior, augmented: Label | None
) -> tuple[Dataset, Search, SearchResult]:
    """Search the arcs of a window. A variable's whole past is offered to it as a parent."""
    dataset = with_past(dataset, regressions=False)
    search = replace(search, forbid=(*search.forbid, *_into_determined(dataset, search)))
    found = find_structure(dataset, within_time(search, dataset.schema, augmented), prior)
    if against := _against_the_order(found.parents, dataset.schema):
        again = replace(
            search, forbid=(*search.forbid, *(a for a in against if a not in search.require))
        )
        found = find_structure(dataset, within_time(again, dataset.schema, augmented), prior)
    used = {parent for own in found.parents.values() for parent in own}
    dataset = with_past(dataset, named=used)
    parents = {name: own for name, own in found.parents.items() if name in dataset.schema}
    found = replace(found, parents=with_first(parents, dataset.schema))
    return dataset, within_time(search, dataset.schema, augmented), found


def _against_the_order(parents: Parents, schema: Schema) -> list[Arc]:
    """Return the arcs to forbid, if the slices do not agree on an order of their variables.

    Other programs need one order. That of the last slice is taken, since it has the transition.
    """
    import networkx as nx

    timeline: Any = schema.timeline
    places = {name: (name, 0) for name in timeline.changing(schema)} | timeline.earlier
    pairs = ((places.get(p), places.get(child)) for child, own in parents.items() for p in own)
    within = [(a[0], b[0], a[1]) for a, b in pairs if a and b and a[1] == b[1]]
    if nx.is_directed_acyclic_graph(nx.DiGraph(arc[:2] for arc in within)):
        return []
    last = nx.DiGraph(arc[:2] for arc in within if not arc[2])
    last.add_nodes_from(timeline.changing(schema))
    ranks = {
        name: (isinstance(v, Continuous), schema.positions[name]) for name, v in schema.items()
    }
    order = {n: i for i, n in enumerate(nx.lexicographical_topological_sort(last, ranks.get))}
    return [
        (parent, child)
        for (parent, a), (child, b) in product(places.items(), repeat=2)
        if a[1] == b[1] and order[a[0]] > order[b[0]]
    ]


def _into_determined(dataset: Dataset, search: Search) -> list[Arc]:
    """Return the other arcs into a number that its lag determines, as it does an age.

    A search would take the rounding errors of such a regression for something to explain.
    """
    rows, found = cast(Rows, dataset.rows), list[Arc]()
    for name in (own.name for own in rows.schema.continuous if lag(own.name) in rows.schema):
        used = rows.complete([name, lag(name)])
        if used.sum() > 2 and np.ptp((rows.columns[name] - rows.columns[lag(name)])[used]) < 1e-9:
            found += [(other, name) for other in rows.schema if other not in (name, lag(name))]
    return [arc for arc in found if arc not in search.require]


def with_past(dataset: Dataset, regressions: bool = False, named: Any = None) -> Dataset:
    """Find the variables that depend on more of their past than their lags.

    They get summaries of that past: running means for numbers and ``regressions``, and a discrete
    summary for tables. With ``named``, just those summaries are made. The timeline notes how much
    is omitted of a variable that has no running mean, and its intervals are widened by that.
    """
    schema, slices = dataset.schema, dataset.slices
    if slices is None or FIRST not in schema:
        return dataset
    table: Any = replace(dataset, schema=of_one_slice(schema), design=None, clusters=None).rows
    rows, timeline = slices.laid_out(table), slices.timeline
    summaries, omitted = dict[Variable, Summary](), dict[Label, float]()
    for name in (name for name in rows.schema if lag(name) in timeline.earlier):
        if not (offered := _summaries_of(rows, name)):
            continue
        values = np.column_stack([summed_values(rows, own, v) for v, own in offered.items()])
        memory, share = _best_memory(values, slices, timeline.lags)
        own: dict[Variable, Summary] = {
            v: replace(memory, name=name, state=s.state) for v, s in offered.items()
        }
        if isinstance(variable := schema[name], Discrete) and not regressions:
            stayed = Discrete(f"past({name})", (*(f"only {s}" for s in variable.states), "several"))
            own = ({} if named is None else own) | {stayed: Summary(name, None)}
        own = {v: s for v, s in own.items() if (share if named is None else v.name in named)}
        summaries |= own
        if share and not any(isinstance(v, Continuous) for v in own):
            omitted[name] = share
    made = {variable.name: own for variable, own in summaries.items()}
    if unknown := _summed_among(named or (), rows.schema).keys() - made.keys():
        raise StructureError(
            f"There is no summary {listing(unknown)}. A column's is written 'past(wage)'. The "
            "running share of a state, other than the commonest, is written 'past(union: yes)'."
        )
    kept = [own for name, own in schema.items() if name not in timeline.summaries]
    return _retimed(dataset, [*kept, *summaries], summaries=made, omitted=omitted)


def _summaries_of(rows: Rows, name: Label) -> dict[Continuous, Summary]:
    """Return a number's summary, or one for each state but the commonest."""
    variable = rows.schema[name]
    if isinstance(variable, Continuous):
        scale = variable.transform and replace(variable.transform, whole=False)
        own = replace(variable, name=f"past({name})", transform=scale, integers=False)
        return {own: Summary(name, None)}
    codes = rows.columns[name][rows.observed(name)]
    if len(variable) > MOST_SUMMED_STATES or not len(codes):
        return {}
    shares, found = np.bincount(codes, minlength=len(variable)) / len(codes), {}
    for code, share in enumerate(shares.tolist()):
        if share and code != shares.argmax():
            label, sd = f"past({name}: {variable.states[code]})", math.sqrt(share * (1 - share))
            found[Continuous(label, share, sd, (0.0, 1.0))] = Summary(name, code)
    return found


def _best_memory(values: Array, slices: Slices, lags: int) -> tuple[Summary, float]:
    """Return the best memory for some columns, and the share of the residual variance it explains.

    Each column is regressed on its own lags, without and with its summary. The share is 0 unless
    the gain passes the Bayesian information criterion, with the summary's coefficient tested by
    a variance that allows for unequal errors.
    """
    before, gains, scores = 0.0, np.zeros(len(MEMORIES)), np.zeros(len(MEMORIES))
    for column in values.T:
        earlier = [slices.shifted(column, steps) for steps in range(1, lags + 1)]
        design = np.column_stack([np.ones(len(column)), *earlier])
        both = np.column_stack([column, *(slices.past(column, memory) for memory in MEMORIES)])
        used = ~np.isnan(design.sum(axis=1) + column)
        if used.sum() <= 2 * (lags + 2):
            continue
        design, both = design[used], both[used]
        residuals = both - design @ np.linalg.lstsq(design, both, rcond=None)[0]
        own, pasts = residuals[:, :1], residuals[:, 1:]
        floor = 1e-10 * used.sum()  # A column that its lags determine leaves only rounding.
        products = (own * pasts).sum(axis=0)
        before += (own**2).sum() + floor
        gains += products**2 / ((pasts**2).sum(axis=0) + floor)
        scores += products**2 / (((own * pasts) ** 2).sum(axis=0) + floor) - math.log(used.sum())
    best = int(gains.argmax())
    charge = math.log(len(MEMORIES))
    return MEMORIES[best], float(gains[best] / before) if scores[best] > charge else 0.0
