"""What ``--json`` says of a network, a check and an answer."""

from typing import Any

import pandas as pd

from pgmbayes.data.schema import Discrete, Variable
from pgmbayes.inference.answer import Answer
from pgmbayes.inference.network import Network
from pgmbayes.model import Model


def of_structure(found: Network | Model) -> dict[str, Any]:
    document: dict[str, Any] = {
        "variables": [_of_variable(v) for v in found.schema.variables],
        "arcs": list(found.dag.edges),
    }
    if isinstance(found, Network):
        return document
    return document | {
        "target": found.target,
        "rows": found.record.size,
        "left_out": [{"name": name, "reason": why} for name, why in found.schema.left_out],
        "description_length": found.description_length,
    }


def _of_variable(variable: Variable) -> dict[str, Any]:
    if not isinstance(variable, Discrete):
        return {"name": variable.name, "type": "continuous"}
    binned = {} if variable.cuts is None else {"cuts": variable.cuts}
    return {"name": variable.name, "type": "discrete", "states": variable.states, **binned}


def of_check(report: Any) -> dict[str, Any]:
    return {"passed": report.passed, "comparisons": with_index(report.table)}


def of_answer(answer: Answer) -> dict[str, Any]:
    document: dict[str, Any] = {"variables": [variable.name for variable in answer.variables]}
    if answer.uncertain:
        document["prob"] = answer.prob
    rows = answer.table.to_dict("records")
    if answer.continuous:
        return document | rows[0]
    states = [{"state": state} | row for state, row in zip(answer.states, rows, strict=True)]
    return document | {"states": states}


def with_index(table: pd.DataFrame) -> pd.DataFrame:
    """A table whose index, unless it only counts the rows, is its first column."""
    return table.reset_index(drop=isinstance(table.index, pd.RangeIndex))
