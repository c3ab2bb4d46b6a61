"""How sure a model's structure is: the other arcs and structures that its rows allow."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pgmbayes.budget import require_memory
from pgmbayes.data.parent_set import parent_sets_of
from pgmbayes.data.rows import Rows
from pgmbayes.data.sources import Dataset
from pgmbayes.data.statistics.pairs import Attributes, Pairs
from pgmbayes.data.statistics.sufficient import Tally
from pgmbayes.errors import (
    Advice,
    DataError,
    PgmBayesError,
    StructureError,
    listing,
    require_choice,
    require_whole,
    seed_of,
)
from pgmbayes.families.counting import statistics_of
from pgmbayes.families.prior import stated
from pgmbayes.model.hidden import Completed
from pgmbayes.model.unused_cells import LEAVE_OUT, nodes_that_matter, why_they_matter
from pgmbayes.model.updating import dataset_for, relearned, replaced, tally_of
from pgmbayes.posterior.average import Average
from pgmbayes.posterior.record import Record
from pgmbayes.structure.forests import candidate_table
from pgmbayes.structure.search import Search

BYTES_PER_NODE = 2_000
"""About how much memory each node of each structure takes once it has been asked about."""

MOST_TESTED = 3
"""This many of an average's structures are tested for unused cells that matter."""


def candidate_arcs(record: Record, data: Any) -> pd.DataFrame:
    if record.schema.hidden and record.target is not None:
        # The rows are completed at the best mode, as they were for the search.
        record = record if data is None else relearned(replaced(record, data))
        pairs = Completed.by(record).total(partial(Pairs.of, target=record.target))
    else:
        pairs = _pairs(record, "Scoring every pair", data)
    return candidate_table(
        pairs, (record.search or Search()).score, record.prior, record.dag, record.design
    )


def arc_probabilities(
    record: Record, over: str, data: Any, options: Mapping[str, Any]
) -> pd.DataFrame:
    from pgmbayes.structure.forests import directed_probabilities, log_weights

    if _is_over_dags(over, options):
        return over_dags(record, data, options).arc_probabilities()
    _require_no_clusters(record, "The posterior over forests", "model.arc_stability()")
    pairs = _pairs(record, "Weighing forests", data)
    directed = directed_probabilities(log_weights(pairs, record.search or Search(), record.prior))
    names = pd.Index([variable.name for variable in pairs.attributes.all], tupleize_cols=False)
    return pd.DataFrame(np.minimum(directed + directed.T, 1), names, names)


def arc_stability(record: Record, replicates: int, seed: Any, data: Any) -> pd.DataFrame:
    from pgmbayes.structure import comparison
    from pgmbayes.structure.dags import arcs_from

    _require_recorded(record, "The bootstrap")
    rows = record.rows_for("The bootstrap", data)
    search = record.target, record.search, record.prior
    dags = comparison.bootstrap_dags(rows, *search, replicates, seed)
    return comparison.proportions((arcs_from("dag", dag) for dag in dags), rows.schema)


def average(
    record: Record,
    count: int,
    over: str,
    draws: int,
    seed: Any,
    data: Any,
    options: Mapping[str, Any],
) -> Average:
    """Draw ``count`` structures from their posterior, and return the average over them."""
    from pgmbayes.structure.forests import draw_forests, log_weights

    _require_affordable(record, count, draws)
    _require_no_clusters(record, "An average over structures", "model.posterior()")
    draws = max(draws, count)
    if _is_over_dags(over, options):
        record = record if data is None else record.with_rows(record.rows_for("This", data))
        weighed = over_dags(record, None, {**options, "seed": seed})
        schema, drawn = record.schema, weighed.draw(count)
        times = Counter(tuple(tuple(dag.get(name, ())) for name in schema) for dag in drawn)
        dags = [(dict(zip(schema, dag, strict=True)), n) for dag, n in times.items()]
        return _counted(Average(record, dags, None, draws, weighed.seed, tuple(weighed.doubts)))
    pairs, seed = _pairs(record, "Averaging over forests", data), seed_of(seed)
    record = replace(record, pairs=pairs)
    if dataset := None if data is None else dataset_for(record, data):
        record = replace(record, rows=dataset.rows, **vars(tally_of(record, dataset)))
    weights = log_weights(pairs, record.search or Search(), record.prior)
    forests = draw_forests(weights, count, np.random.default_rng(seed))
    found = Average.of_forests(record, forests, draws, seed)
    if all(own is record.statistics[name] for name, own in record.effective.items()):
        return found
    # A survey's forests are counted again, as the pairs have no squared weights.
    return _counted(found, dataset)


def _counted(average: Average, dataset: Dataset | None = None) -> Average:
    """Count the statistics of an average's structures, in a ``dataset`` or the record's rows."""
    record = average.record
    used = [own for dag, _ in average.dags for own in parent_sets_of(record.schema, dag).values()]
    used = list(dict.fromkeys([*used, *(own.baseline(record.target) for own in used)]))

    def count(rows: Rows) -> Tally:
        return Tally(
            {own: statistics_of(stated(record.prior, own), own, rows) for own in used}, {}, 0.0
        )

    if dataset is None:
        total: Any = count(record.rows_for("This average").with_class(record.target))
    else:
        total = dataset.total(count)
    return average._with_statistics(total.statistics)


def _require_affordable(record: Record, structures: int, draws: int) -> None:
    """Refuse an average with no closed form, or one whose structures and draws would not fit."""
    record.require_conjugate("An average over structures")
    require_whole("forests", structures, 1)
    require_whole("draws", draws, 1)
    require_memory(
        BYTES_PER_NODE * int(structures) * len(record.schema)
        + 8 * int(max(draws, structures)) * record.free_parameters,
        f"An average over {structures:,} structures",
        "Take fewer: a few hundred are enough for an interval.",
    )


def require_no_cells_that_matter(average: Average) -> None:
    """Refuse an average if its own structure or a likely one leaves out cells that matter."""
    likeliest = sorted(average._members, key=lambda member: -member[1])[:MOST_TESTED]
    for record in (average.record, *(member.record for member, _ in likeliest)):
        if nodes := nodes_that_matter(record):
            raise DataError(
                why_they_matter(nodes),
                "An average over structures cannot sum the empty cells out.",
                Advice("Use model.posterior(), which does.", shell="Leave out --average."),
                LEAVE_OUT,
            )


def over_dags(record: Record, data: Any, options: Mapping[str, Any]) -> Any:
    """Return the posterior over all DAGs that keep to the model's constraints."""
    from pgmbayes.structure.dag_posterior import dag_posterior

    _require_recorded(record, "Weighing DAGs")
    _require_no_durations(record, "Weighing DAGs")
    if record.elicited:
        raise StructureError(
            "A prior from as_prior suits that network's arcs alone, so other DAGs cannot be "
            "weighed under it.",
            Advice(
                "Weigh those of learn(cases, {method}) instead.",
                shell="Weigh those of a fit to the cases with {method}.",
                method="hill-climb",
            ),
        )
    if record.adaptive:
        raise StructureError(
            "An analysis has no closed-form marginal likelihood by which to weigh other DAGs.",
            Advice(
                "Weigh those of learn(data, {method}) instead.",
                shell="Weigh those of a model made with {method}.",
                method="hill-climb",
            ),
        )
    _require_no_clusters(record, "The posterior over all DAGs", "model.arc_stability()")
    rows = record.rows_for("Weighing DAGs", data)
    return dag_posterior(rows, record.target, record.search, record.prior, **options)


def _require_recorded(record: Record, purpose: str) -> None:
    if record.schema.hidden:
        raise StructureError(
            f"{purpose} needs every variable recorded, and {record.schema.hidden[0].name!r} is "
            "hidden.",
            Advice(
                "Fit the structures in question, and compare their log_marginal_likelihood.",
                shell="Fit each structure in question with --dag, and compare description lengths.",
            ),
        )


def _require_no_durations(record: Record, purpose: str) -> None:
    if record.schema.durations:
        raise StructureError(
            f"{purpose} cannot take the censored duration {listing(record.schema.durations)}.",
            Advice(
                "Use model.arc_stability() for the arcs, and model.posterior() for answers.",
                shell="For the arcs of a learned model, use arcs --bootstrap. For answers, leave "
                "out --average.",
            ),
        )


def _require_no_clusters(record: Record, purpose: str, instead: str) -> None:
    if record.design is not None and record.design.ties():
        raise StructureError(
            f"{purpose} needs independent rows, and these come in the clusters of "
            f"{record.design.column!r}.",
            Advice(
                f"Use {instead}, which counts clusters.",
                shell="For the arcs of a learned model, use arcs --bootstrap, which draws whole "
                "clusters. For answers, leave out --average.",
            ),
            Advice("If the rows are independent, fit them with {clusters}.", clusters=False),
        )


def _is_over_dags(over: str, options: Mapping[str, Any]) -> bool:
    require_choice("over", over, ["forests", "dags"])
    for name in options:
        require_choice("option", name, ["max_parents", "chains", "sweeps", "seed"])
        if over == "forests":
            raise PgmBayesError(
                Advice(f"{name} is an option of {{over}}. Pass that, or leave it out.", over="dags")
            )
    return over == "dags"


def _pairs(record: Record, purpose: str, data: Any) -> Pairs:
    _require_recorded(record, purpose)
    _require_no_durations(record, purpose)
    if record.target is None:
        raise StructureError(
            f"{purpose} needs a class.",
            Advice(
                "Pass {target} to learn or fit.", shell="Fit the model with {target}.", target=...
            ),
            Advice(
                "For all DAGs, which need none, pass over='dags'.",
                shell="Or write dags in place of forests, since DAGs need none.",
            ),
        )
    if data is None and record.pairs is not None:
        return record.pairs
    Attributes(record.schema, record.target).require_countable()
    count = partial(Pairs.of, target=record.target)
    if data is None:
        return count(record.rows_for(purpose).with_class(record.target))
    return dataset_for(record, data).total(count)
