"""Which person each of a model's rows is about, where one person may have many."""

from dataclasses import replace
from typing import Any

import numpy as np

from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array
from pgmbayes.data.sequences import FEWEST_SEQUENCES
from pgmbayes.data.timeline import FIRST
from pgmbayes.data.typing.identifiers import may_be_people
from pgmbayes.families.distributions import States
from pgmbayes.inference.engines.rows import completed
from pgmbayes.inference.sequences.tables import smoothed
from pgmbayes.logs import log
from pgmbayes.posterior.nodewise import NodewisePosterior
from pgmbayes.posterior.posterior import Posterior
from pgmbayes.posterior.record import Record


def person_of_row(record: Record) -> Array | None:
    """Return a code for each kept row's person, or None if nobody is known to have several."""
    rows, design, timeline = _kept_rows(record), record.design, record.schema.timeline
    if rows is None or not len(rows):
        return None
    if timeline is None:
        if design is None or not design.ties() or design.stretches:
            return None
        count = record.subsample.count if record.subsample else len(rows)
        return rows.clusters if may_be_people(design.column, design.labels, count) else None
    found = _sequence_of_row(rows)
    count = len(np.unique(found))
    labels = list(timeline.ends or range(count))
    are_people = count >= FEWEST_SEQUENCES or may_be_people(timeline.sequence, labels, len(rows))
    return found if count > 1 and are_people else None


def _kept_rows(record: Record) -> Any:
    """Return a model's rows. A subsample has the rare ones, and can only show too few people."""
    return record.subsample.rows if record.subsample else record.rows


def _sequence_of_row(rows: Rows) -> Any:
    if rows.slices is not None:
        return np.cumsum(rows.slices == 0)
    if rows.design is None:
        return np.cumsum(rows.columns[FIRST])
    if not rows.design.stretches:
        return rows.clusters
    # The label of a stretch is that of its sequence, and then its first time.
    sequences = [str(label).rpartition(" ")[0] for label in rows.design.labels]
    return np.unique(sequences, return_inverse=True)[1][rows.clusters]


def with_hidden_states(source: Any) -> Rows:
    """Return a model's rows, in each of which the hidden nodes have states that are drawn."""
    record, rng = source.record, np.random.default_rng(0)
    rows, hidden = _kept_rows(record), [variable.name for variable in record.schema.hidden]
    if not hidden:
        return rows
    posterior = source if isinstance(source, Posterior) else NodewisePosterior(record, 1)
    network = posterior._at_means()._source.main
    if (timeline := record.schema.timeline) is None:
        drawn = completed(network, rows, rng)[0][0]
    else:
        drawn = {}
        for name in (name for name in hidden if name not in timeline.earlier):
            chances = States(log(smoothed(network, rows, name))[..., None])
            drawn[name] = chances.ppf(rng.random((len(rows), 1)))[:, 0]
        for label, (name, steps) in timeline.earlier.items():
            if label in hidden:
                drawn[label] = np.roll(drawn[name], steps)
    return replace(rows, columns={**rows.columns, **{name: drawn[name] for name in hidden}})
