"""The command ``effect``: from a table, or by intervention in a saved model."""

import re
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

import pgmbayes as pb
from pgmbayes.atomic import replacing, together
from pgmbayes.cli import flags, inputs, output
from pgmbayes.cli.commands import COLUMNS
from pgmbayes.cli.parser import in_flags
from pgmbayes.cli.streams import progress
from pgmbayes.data.schema import Discrete, Schema
from pgmbayes.data.sources import Dataset, open_source
from pgmbayes.data.typing.options import ColumnOptions
from pgmbayes.disclosure.cells import SmallCells
from pgmbayes.disclosure.posteriors import withheld
from pgmbayes.effects.estimating import require_columns
from pgmbayes.effects.survival import require_no_status
from pgmbayes.errors import PgmBayesError

_FOR_A_TABLE = ("adjust", "dag", "within", "missing", "draws", "seed", *COLUMNS, "empty")


def effect(options: Namespace) -> int:
    """The effect of an exposure on an outcome, from a table or by intervention in a saved model."""
    asked = flags.interval(options) | flags.given(options, "up_to")
    folder = output.make_folder(options.out)
    path = Path(options.table).expanduser()
    if path.suffix == ".pgmb" or (path / inputs.MODEL_FILE).is_file():
        for name in _FOR_A_TABLE:
            flags.warn_if_given(options, name, "on a saved model")
        posterior = inputs.answering(inputs.saved(options.table))
        question = _question(options, posterior.schema) | asked
        found = shown = posterior.effect(**question)
        if folder is not None and not options.small_cells:
            kept = withheld(SmallCells(posterior, on_page=True))
            shown = kept.result.effect(**question) if kept.nodes else found
    else:
        found = shown = _from_table(options, asked)
    if folder is not None:
        _write(found, shown, folder, options.small_cells)
    found = replace(found, caveats=tuple(in_flags([caveat]) for caveat in found.caveats))
    print(output.as_json(_document(found)) if options.json else found)
    return 0


def _from_table(options: Namespace, asked: dict[str, Any]) -> pb.Effect:
    keywords = flags.columns(options)
    source: Any = open_source(options.table, keywords["empty"], False, keywords.pop("reading"))
    labels = {str(name): name for name in source.columns}
    # The columns' types and states say how to read the values that were typed.
    texts = [options.exposure, *options.outcome, *options.given, *options.by]
    named = [_column_in(text, labels) for text in texts]
    require_columns({"the question": named}, source.columns)
    require_no_status(keywords, named)
    alone = keywords | {"ignore": (), "clusters": False, "strata": None}
    alone["censored"] = keywords["censored"] or False
    typing = ColumnOptions.of(None, alone, only=tuple(named), regressions=True)
    schema = Dataset.surveyed(source, typing, keywords["empty"]).schema
    keywords["discrete"] = [*options.discrete, *options.text]
    if options.adjust is not None:
        keywords["adjust"] = [labels.get(text, text) for text in options.adjust]
    if options.dag:
        keywords["dag"] = inputs.graph_of(options.dag)
    if options.within is not None:
        keywords["within"] = labels.get(options.within, options.within)
    keywords |= flags.given(options, "missing", "draws", "seed") | asked
    return pb.effect(source.frame, **_question(options, schema), **keywords)


def _column_in(text: str, labels: dict[str, Any]) -> Any:
    """Return the column that a name or an event speaks of."""
    whole = [name for name in labels if re.match(rf"{re.escape(name)}\s*([<=>]|$)", text)]
    parts = re.split(r"\s*[<=>]+\s*", text)
    name = max(whole, key=len, default=parts[1] if len(parts) > 2 else parts[0])
    return labels.get(name, name)


def _question(options: Namespace, schema: Schema) -> dict[str, Any]:
    exposure, texts = inputs.variable_named(schema, options.exposure), options.outcome
    if all(inputs.is_event(text, schema) for text in texts):
        outcome: Any = inputs.assignments("--outcome", texts, schema)
    elif len(texts) == 1:
        outcome = inputs.variable_named(schema, texts[0]).name
    else:
        raise PgmBayesError("--outcome takes one column, or an event such as died=yes 'age<70'.")
    compared = [
        inputs.state_named(exposure, text)
        if isinstance(exposure, Discrete)
        else _number("--values", text)
        for text in options.values
    ]
    by = inputs.subgroups_in(options.by, schema)
    given = inputs.assignments("--given", options.given, schema)
    asked = {"outcome": outcome, "exposure": exposure.name, "values": compared or None}
    return asked | {"by": by, "given": given}


def _number(flag: str, text: str) -> float:
    found = flags.number(flag, text)
    return int(found) if found.is_integer() else found


def _document(found: pb.Effect) -> dict[str, Any]:
    asked = ("outcome", "exposure", "values", "adjusted", "within", "statistic", "prob")
    said = ("sentence", "notes", "assumptions", "caveats")
    return (
        {name: getattr(found, name) for name in asked}
        | _figures(found)
        | {"subgroups": {label: _figures(part) for label, part in found.subgroups.items()}}
        | {"interactions": found.interactions.rename_axis("by").reset_index()}
        | {name: getattr(found, name) for name in said}
    )


def _figures(found: pb.Effect) -> dict[str, Any]:
    contrasts = {name: output.of_number(getattr(found, name)) for name in found.measures}
    table = found.table.rename_axis("value").reset_index()
    figures = {"rows": found.rows, **contrasts, "table": table}
    if found.curves is not None:
        figures["survival"] = _curves(found).reset_index()
        reached = max(found.curves.median.means) < float("inf")
        figures["median"] = _figures(found.curves.median) if reached else None
    return figures


def _curves(found: pb.Effect) -> Any:
    return found.survival.table.rename_axis(["value", "time"])


def _write(found: pb.Effect, shown: pb.Effect, folder: Path, small_cells: bool) -> None:
    """Write the table of the effect that was found, and the pages of the one that may be shown."""
    from pgmbayes.report.views import effect_page, save_picture  # It loads Matplotlib.

    parts = {"all": found, **found.subgroups}
    table = pd.concat({label: part.table for label, part in parts.items()})
    tables = {"effect.csv": table.rename_axis(["subgroup", "value"])}
    if found.curves is not None:
        curves = {label: _curves(part) for label, part in parts.items()}
        tables["survival.csv"] = pd.concat(curves, names=["subgroup"])
    texts = {name: output.as_csv(own.reset_index(), True) for name, own in tables.items()}
    with together():
        for name, text in (texts | {"effect.html": effect_page(shown, small_cells)}).items():
            with replacing(folder / name) as draft:
                draft.write_text(text, encoding="utf-8")
        with replacing(folder / "effect.pdf") as draft:
            save_picture(shown, draft, small_cells)
    progress(f"Wrote {', '.join(tables)}, effect.pdf and effect.html in {folder}.")
