"""From a table to a posterior whose intervals hold, with its report and its explorer."""

from argparse import ArgumentParser, Namespace
from typing import Any

import pgmbayes as pb
from pgmbayes.cli import flags
from pgmbayes.cli.streams import progress

SUMMARY = "describe a table by a network whose intervals hold on real data"
EXAMPLES = [
    "analyze survey.csv --target smokes --out survey",
    "analyze survey.sav --sampling-weights weight --ignore id --out survey",
]


def add_flags(command: ArgumentParser) -> None:
    add = command.add_argument
    command.usage = "%(prog)s TABLE [--target COLUMN] [--out FOLDER] [options]"
    flags.add_table(command)
    add("--target", metavar="COLUMN", help="the column of most interest, of states or numbers")
    flags.add_files(command, "model.pgmb, report.html and explorer.html")
    add("--draws", type=int, metavar="N", help="behind each interval (500)")
    add("--seed", type=int, metavar="N", help="of the draws (0)")
    flags.add_prob(command)
    flags.add_reading(command)
    flags.add_columns(command)
    flags.add_constraints(command.add_argument_group("structure").add_argument)


def run(options: Namespace) -> int:
    from pgmbayes.cli import job, output

    options.explorer = bool(options.out)
    job.check_file_flags(options)
    keywords = flags.given(options, "target", "require", "forbid", "max_parents", "draws", "seed")
    keywords["stream"] = False if options.rows else None
    folder = job.make_folder(options.out)
    progress(f"Analysing {options.table}.")
    posterior: Any = pb.analyze(options.table, **keywords, **flags.columns(options))
    verdicts = job.Verdicts.of(posterior)
    files = job.write_files(posterior, verdicts, folder, options)
    if options.json:
        run = {"seed": posterior.seed, "notes": posterior.notes, "files": files}
        print(output.as_json(output.of_structure(posterior.model) | verdicts.document | run))
    else:
        print(f"{posterior}\n\n{verdicts}")
    return verdicts.status
