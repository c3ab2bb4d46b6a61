"""The commands, their flags and their help."""

from argparse import Action, ArgumentParser, RawDescriptionHelpFormatter
from typing import Any

_MANY: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
_ARC: dict[str, Any] = {"nargs": 2, "action": "append", "default": [], "metavar": ("FROM", "TO")}

EXAMPLES = {
    "demo": ["demo", "demo --out penguins"],
    "fit": [
        "fit penguins.csv --target species --out penguins",
        "fit survey.xlsx --target smokes --empty bmi=-9 --ignore id --closed-form",
        "fit cells.csv --method hill-climb --max-parents 3 --out cells",
        "fit penguins.csv --target species --prior 'mass=SemiConjugate(4000, 500, 2, 1e5)'",
    ],
    "query": [
        "query penguins/model.pgmb species --given bill_length_mm=45 island=Dream",
        "query asia.bif lung bronc --soft xray=yes:0.8,no:0.2 --do smoke=no --json",
    ],
    "predict": [
        "predict penguins/model.pgmb new.csv > predictions.csv",
        "predict penguins/model.pgmb new.csv --intervals --keep id --out predictions.csv",
    ],
    "check": ["check penguins/model.pgmb"],
    "show": ["show penguins/model.pgmb --parameters", "show asia.bif --json"],
    "convert": ["convert asia.bif asia.xdsl", "convert votes/model.pgmb votes.net"],
}


class _Version(Action):
    """Looks the version up only when asked, which keeps every other call quick."""

    def __call__(self, parser: ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print(f"pgmbayes {version('pgmbayes')}")
        parser.exit()


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="pgmbayes",
        description="Bayesian networks with a checked posterior and an interval on every query.",
        epilog=_examples([EXAMPLES[name][0] for name in ("demo", "fit", "query", "predict")])
        + "\n\nExit status: 0, or 1 for a failed check, or 2 for bad input.",
        formatter_class=RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the installed version")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, add_flags, summary in (
        ("demo", _demo, "learn, sample, check and query the Palmer penguins"),
        ("fit", _fit, "learn a network from a table, sample its posterior and check it"),
        ("query", _query, "ask a saved model or a network file for a distribution"),
        ("predict", _predict, "give the class probabilities of a table's rows, as CSV"),
        ("check", _check, "test a saved posterior's draws against the exact answers"),
        ("show", _show, "describe a saved model or a network file"),
        ("convert", _convert, "write a network or a model as BIF, XMLBIF, NET or XDSL"),
    ):
        command = commands.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog=_examples(EXAMPLES[name]),
            formatter_class=RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        add_flags(command.add_argument, command)
        command.add_argument("--json", action="store_true", help="give the results as JSON")
    return parser


def _examples(lines: list[str]) -> str:
    return "examples:\n" + "\n".join(f"  pgmbayes {line}" for line in lines)


def _demo(add: Any, command: ArgumentParser) -> None:
    add("--out", metavar="FOLDER", help="also write model.pgmb and report.html there")


def _fit(add: Any, command: ArgumentParser) -> None:
    command.usage = "%(prog)s TABLE [--target COLUMN] [--out FOLDER] [options]"
    add("table", metavar="TABLE", help="a CSV, TSV, Excel or Parquet file, or a folder of parts")
    add("--target", metavar="COLUMN", help="the class; hill-climb and notears need none")
    add("--out", metavar="FOLDER", help="where to write model.pgmb and report.html")
    add("--closed-form", action="store_true", help="take the exact posterior, without sampling")
    add("--no-report", action="store_true", help="write only model.pgmb")
    add("--rows", action="store_true", help="keep the table's rows in model.pgmb")
    _reading(command.add_argument_group("reading the table").add_argument)
    _columns(command.add_argument_group("columns").add_argument)
    _structure(command.add_argument_group("structure").add_argument)
    _priors(command.add_argument_group("priors").add_argument)
    _sampling(command.add_argument_group("sampling").add_argument)


def _reading(add: Any) -> None:
    add("--empty", **_MANY, metavar="MARK", help="further marks for an empty cell: -9 or bmi=-9")
    add("--encoding", metavar="NAME", help="of a text file (utf-8)")
    add("--separator", metavar="CHARACTER", help="between cells, or the word tab (found)")
    add("--decimal", metavar="MARK", help="a point or a comma, where 1.234 could be either")
    add("--sheet", help="a workbook's sheet, by name or number (the largest)")
    add("--header", type=int, metavar="ROW", help="the row of the column names, from 1 (found)")
    add("--no-header", dest="header", action="store_const", const=False, help="there are no names")
    add("--text", **_MANY, metavar="COLUMN", help="keep as written, even NA and numbers")


def _columns(add: Any) -> None:
    add("--discrete", **_MANY, metavar="COLUMN", help="treat as categories")
    add("--continuous", **_MANY, metavar="COLUMN", help="treat as measurements")
    add("--ignore", **_MANY, metavar="COLUMN", help="leave out")
    add("--empty-as-state", **_MANY, metavar="COLUMN", help="an empty cell here is a state")
    add("--levels", **_MANY, metavar="COLUMN=STATES", help="states in order: size=S,M,L")
    add("--bins", **_MANY, help="for all numbers, 5 or auto; for one, age=5 or cuts, age=18,65")
    add("--weights", metavar="COLUMN", help="how many times each row counts")


def _structure(add: Any) -> None:
    add("--method", help="abn (the default), abn-cmi, tan, naive, hill-climb or notears")
    add("--score", help="mdl (the default), aic or bayes")
    add("--root", metavar="COLUMN", help="the attribute that gets no other as a parent")
    add("--require", **_ARC, help="an arc that must be there; may be repeated")
    add("--forbid", **_ARC, help="an arc that must not be there; may be repeated")
    add("--max-parents", type=int, metavar="N", help="for hill-climb")
    add("--start", metavar="FILE", help="for hill-climb: a model or network to start from")
    add("--l1", type=float, metavar="X", help="for notears: the penalty (0.1)")
    add("--threshold", type=float, metavar="X", help="for notears: the smallest weight (0.3)")
    add("--dag", metavar="FILE", help="search nothing: take the arcs of a model or network")


def _priors(add: Any) -> None:
    add("--alpha", type=float, metavar="X", help="the pseudo-count of each cell (1)")
    add("--equivalent-sample-size", type=float, metavar="X", help="or that of each whole table")
    add("--pooling", help="backoff or hierarchical: share strength between a table's rows")
    add(
        "--prior",
        **_MANY,
        metavar="COLUMN=PRIOR",
        help="one node's own, in its units: Dirichlet(alpha), "
        "NormalInverseGamma(mean, kappa, alpha, beta) or SemiConjugate(mean, sd, alpha, beta)",
    )
    add("--continuous-prior", metavar="PRIOR", help="of every continuous node, once standardised")


def _sampling(add: Any) -> None:
    add("--draws", type=int, metavar="N", help="per chain (1000), or in closed form in all (4000)")
    add("--chains", type=int, metavar="N", help="how many (4)")
    add("--tune", type=int, metavar="N", help="warm-up steps per chain")
    add("--target-accept", type=float, metavar="X", help="nearer 1 for fewer divergences")
    add("--seed", type=int, metavar="N", help="to repeat a run")
    add("--missing", help="available (the default), or marginalize to sum out empty cells")


def _query(add: Any, command: ArgumentParser) -> None:
    command.usage = "%(prog)s MODEL VARIABLE ... [--given NAME=VALUE ...] [options]"
    add("model", metavar="MODEL", help="a saved model or a network file")
    add("variables", nargs="+", metavar="VARIABLE", help="several give their joint distribution")
    add("--given", **_MANY, metavar="NAME=VALUE", help="what was observed")
    add("--soft", **_MANY, metavar="NAME=LIKELIHOODS", help="soft evidence: test=yes:0.8,no:0.2")
    add("--do", **_MANY, metavar="NAME=VALUE", help="what was set by intervention")
    _prob(add)
    _network_encoding(add)


def _predict(add: Any, command: ArgumentParser) -> None:
    command.usage = "%(prog)s MODEL TABLE [options]"
    add("model", metavar="MODEL", help="a saved model that has a class")
    add("table", metavar="TABLE", help="the rows to classify")
    add("--out", metavar="FILE", help="write there, and not to standard output")
    add("--keep", **_MANY, metavar="COLUMN", help="copy to the output, such as an identifier")
    add("--intervals", action="store_true", help="add each probability's credible interval")
    _prob(add)
    add("--class-prior", **_MANY, metavar="CLASS=SHARE", help="the classes' shares in these rows")
    _reading(command.add_argument_group("reading the table").add_argument)


def _prob(add: Any) -> None:
    add("--prob", type=float, default=0.94, metavar="X", help="the mass of an interval (0.94)")


def _check(add: Any, command: ArgumentParser) -> None:
    add("model", metavar="MODEL", help="a saved sampled posterior")


def _show(add: Any, command: ArgumentParser) -> None:
    add("model", metavar="MODEL", help="a saved model or a network file")
    add("--parameters", action="store_true", help="list every parameter")
    add("--report", metavar="FILE", help="write a saved model's HTML report")
    _network_encoding(add)


def _convert(add: Any, command: ArgumentParser) -> None:
    add("source", metavar="SOURCE", help="a network file, or a saved model for its posterior mean")
    add("result", metavar="RESULT", help="ends in .bif, .xmlbif, .net or .xdsl, and perhaps .gz")
    _network_encoding(add)


def _network_encoding(add: Any) -> None:
    add("--encoding", metavar="NAME", help="of a network file (utf-8)")
