"""The commands that put one question to a saved model or a network file."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import pandas as pd

import pgmbayes as pb
from pgmbayes.cli import commands, flags, inputs, output
from pgmbayes.data.schema import Schema
from pgmbayes.errors import PgmBayesError
from pgmbayes.inference.summaries import figure


def query(options: Namespace) -> int:
    """A distribution, a probability or a mean, from a saved model or a network file."""
    source = inputs.answering(options.model, **flags.network_reading(options))
    schema, asked = inputs.askable(source), options.variables
    evidence = inputs.evidence_in(options, schema)
    keywords = evidence | flags.interval_for(options, source) | flags.given(options, "engine")
    if isinstance(source, pb.Network):
        flags.warn_if_given(options, "interval", "on a network file, which has no intervals")
    else:
        keywords |= flags.given(options, "interval")
    events = [text for text in asked if inputs.is_event(text, schema)]
    if options.mean and (events or len(asked) > 1):
        raise PgmBayesError("--mean takes the name of one variable.")
    if options.up_to is not None and not options.mean:
        raise PgmBayesError("--up-to restricts a mean, so it needs --mean.")
    if events and events != asked:
        raise PgmBayesError(
            f"{events[0]!r} is an event, so every variable needs a value or a range. To take it "
            "as known, put it after --given."
        )
    tabulation = _tabulation(options, schema)
    if tabulation and not events and not options.mean:
        raise PgmBayesError(
            f"{commands.flag(next(iter(tabulation)))} needs an event such as vote=yes, or --mean."
        )
    keywords |= tabulation
    if events:
        event = inputs.assignments("An event", events, schema)
        found = source.probability(event, **keywords)
        document = {"event": event} | output.of_number(found)
    elif options.mean:
        name = inputs.variable_named(schema, asked[0]).name
        found = source.expectation(name, **keywords, up_to=options.up_to)
        document = {"variables": [name]} | output.of_number(found)
    else:
        names = [inputs.variable_named(schema, text).name for text in asked]
        found = source.query(names if len(names) > 1 else names[0], **keywords)
        document = output.of_answer(found)
    text = found.to_string(float_format=figure) if options.by else found
    print(output.as_json(evidence | document) if options.json else text)
    return 0


def _tabulation(options: Namespace, schema: Schema) -> dict[str, Any]:
    by = {"by": inputs.subgroups_in(options.by, schema)} if options.by else {}
    return flags.given(options, "population", "counts") | by


def survival(options: Namespace) -> int:
    """The survival curves of a saved model, as text, a table or a picture."""
    if options.plot and Path(options.plot).suffix.lower() not in commands.PICTURES:
        raise PgmBayesError(f"--plot takes a name that ends in {', '.join(commands.PICTURES)}.")
    source = inputs.answering(options.model)
    schema = inputs.askable(source)
    name = options.variable and inputs.variable_named(schema, options.variable).name
    keywords = inputs.evidence_in(options, schema) | flags.interval(options)
    curves = source.survival(name, **keywords, **_tabulation(options, schema))
    table = (curves.at(options.at) if options.at else curves.table).reset_index()
    if options.plot:
        from pgmbayes.report.pictures.kinds import save

        save(curves, options.plot)
    if options.out or options.json or options.at:
        output.write_out([table], Namespace(**vars(options), table=options.model))
    if options.out or not (options.json or options.at):
        print(curves)
    return 0


def decide(options: Namespace) -> int:
    """The best policy of an influence diagram, or the best action under a table of utilities."""
    if (options.about is None) != (options.utilities is None):
        raise PgmBayesError("--about and --utilities go together. Give both, or neither.")
    source = inputs.answering(options.model, **flags.network_reading(options))
    keywords = inputs.evidence_in(options, source.schema) | flags.interval_for(options, source)
    if options.about is None:
        found = source.decide(**keywords)
        policy = {name: output.with_index(table) for name, table in found.tables.items()}
        document = {"expected_utility": output.of_number(found.expected_utility), "policy": policy}
    else:
        variable = inputs.variable_named(source.schema, options.about)
        found = source.choose(variable.name, _utilities(options.utilities, variable), **keywords)
        document = {"best": found.best, "actions": output.with_index(found.table)}
    print(output.as_json(document) if options.json else found)
    return 0


def _utilities(path: str, variable: Any) -> pd.DataFrame:
    table = pb.read_table(path, header=1)
    table = table.set_index(table.columns[0]).rename_axis("action")
    if not hasattr(variable, "states"):
        return table
    return table.rename(columns=lambda text: inputs.state_named(variable, str(text)))
