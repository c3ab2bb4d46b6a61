"""The commands that describe a saved model or a network file, or write it in another format."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import pgmbayes as pb
from pgmbayes.atomic import together
from pgmbayes.cli import flags, inputs, output
from pgmbayes.cli.streams import progress
from pgmbayes.errors import PgmBayesError


def arcs(options: Namespace) -> int:
    """How sure each arc of a saved model is."""
    flags.require_apart(options, "bootstrap", ("over", "max_parents"))
    model = inputs.model_of(inputs.saved(options.model))
    data = inputs.table_in(options, "data")
    keywords = flags.given(options, "seed", "max_parents")
    if options.bootstrap is not None:
        name, found = "share", model.arc_stability(options.bootstrap, data=data, **keywords)
    else:
        over = options.over or "dags"
        name, found = "probability", model.arc_probabilities(data=data, over=over, **keywords)
    matrix = found.to_numpy()
    either = matrix if options.over == "forests" else matrix + matrix.T
    larger = (matrix > matrix.T) | ((matrix == matrix.T) & np.triu(either >= 0, 1))
    parents, children = np.nonzero(larger & (either >= options.least))
    table = pd.DataFrame({"from": found.index[parents], "to": found.columns[children]})
    table[name] = either[parents, children]
    if options.over != "forests":
        table["in_this_direction"] = matrix[parents, children]
    table = table.sort_values(name, ascending=False, kind="stable")
    output.write_table([table], sys.stdout, options.json)
    return 0


def show(options: Namespace) -> int:
    """What a saved model or a network file holds."""
    interval = flags.interval(options)
    if not (options.parameters or options.report or options.explorer):
        flags.warn_if_given(options, "prob", "without --parameters or --report or --explorer")
    if not (pages := flags.given(options, "report", "explorer")):
        flags.warn_if_given(options, "small_cells", "without --report or --explorer")
    for name, path in pages.items():
        if Path(path).suffix.lower() not in (".html", ".htm", ""):
            raise PgmBayesError(f"The {name} is a web page, so end its name in .html: not {path}.")
    found = inputs.opened(options.model, **flags.network_reading(options))
    structure = found if isinstance(found, pb.Network | pb.Model) else pb.Model(found.record)
    document, texts = output.of_structure(structure), [str(structure)]
    if options.parameters:
        table: pd.DataFrame = _posterior(found, "--parameters").summary(**interval)
        document["parameters"] = output.with_index(table)
        texts.append(table.to_string(float_format="{:.4g}".format))
    elif found is not structure:
        texts.append(str(found))
    kept = {"small_cells": options.small_cells}
    with together():
        if options.report:
            _posterior(found, "--report").write_report(options.report, **interval, **kept)
        if options.explorer:
            source = inputs.answering(found)
            keywords = {} if isinstance(source, pb.Network) else kept
            source.write_explorer(
                options.explorer, **flags.interval_for(options, source), **keywords
            )
    if pages:
        progress(f"Wrote {' and '.join(pages.values())}.")
    print(output.as_json(document) if options.json else "\n\n".join(texts))
    return 0


def _posterior(found: Any, flag: str) -> pb.Posterior:
    if isinstance(found, pb.Network):
        raise PgmBayesError(f"{flag} needs a model that was fitted to a table, not a network.")
    return inputs.answering(found)


def convert(options: Namespace) -> int:
    """A network, or a saved model's posterior mean, in another program's format."""
    found = inputs.answering(options.source, **flags.network_reading(options))
    network = found.mean() if isinstance(found, pb.Posterior) else found
    network.write(options.result)
    progress(f"Wrote {options.result}.")
    if options.json:
        print(output.as_json({"files": [options.result]}))
    return 0
