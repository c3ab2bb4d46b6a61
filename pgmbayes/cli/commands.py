"""Each command's summary, examples and flags.

Help reads these and must stay quick, so nothing here loads a numerical library. The work of a
command is in another module, which is imported only to run it.
"""

from argparse import ArgumentParser
from collections.abc import Callable
from typing import Any, NamedTuple

from pgmbayes.cli import flags
from pgmbayes.cli.flags import MANY

PICTURES = (".png", ".pdf", ".svg")

_BY = "subgroups: sex, a number's cuts age=40,60 or a range 'age<40'"
_OUT = "write there: .csv, .tsv, .json, .parquet or .csv.gz"


class Command(NamedTuple):
    """Its ``module`` has a function of the command's name, which returns the exit status."""

    module: str
    summary: str
    examples: tuple[str, ...]
    add_flags: Callable[[ArgumentParser], None]


COMMANDS: dict[str, Command] = {}


def _command(module: str, summary: str, *examples: str) -> Callable[[Any], None]:
    """Declare the command that a function is named for, and adds the flags of."""

    def declare(add_flags: Any) -> None:
        name = add_flags.__name__.removeprefix("_")
        COMMANDS[name] = Command(f"pgmbayes.cli.{module}", summary, examples, add_flags)

    return declare


@_command(
    "fitting", "learn, sample, check and query the Palmer penguins", "demo", "demo --out penguins"
)
def _demo(command: ArgumentParser) -> None:
    add = command.add_argument
    add("--out", metavar="FOLDER", help="also write model.pgmb and report.html there")
    add("--backend", help="packed (the default), or pymc to run pymc.sample")
    flags.add_prob(command)
    command.set_defaults(rows=False, small_cells=False, no_report=False, explorer=False)


@_command(
    "fitting",
    "describe a table by a network whose intervals hold on real data",
    "analyze survey.csv --target smokes --out survey",
    "analyze survey.sav --sampling-weights weight --ignore id --out survey",
)
def _analyze(command: ArgumentParser) -> None:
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


@_command(
    "fitting",
    "learn a network from a table, sample its posterior and check it",
    "fit penguins.csv --target species --out penguins",
    "fit survey.xlsx --target smokes --empty bmi=-9 --ignore id --closed-form",
    "fit items.csv --hidden kind=2..6 --out kinds",
    "fit cells.csv --method hill-climb --max-parents 3 --out cells",
    "fit penguins.csv --target species --prior 'mass=SemiConjugate(4000, 500, 2, 1e5)'",
    "fit study.csv --dag '[age][smokes|age][died|age:smokes]' --families auto --quick",
)
def _fit(command: ArgumentParser) -> None:
    add = command.add_argument
    command.usage = "%(prog)s TABLE [--target COLUMN] [--out FOLDER] [options]"
    flags.add_table(command)
    add("--target", metavar="COLUMN", help="the class; a search over all DAGs needs none")
    flags.add_files(command, "model.pgmb and report.html")
    add("--explorer", action="store_true", help="write explorer.html there too")
    add("--closed-form", action="store_true", help="take the exact posterior, without sampling")
    add("--quick", action="store_true", help="the same, with checked approximations where needed")
    add("--average", metavar="OVER", help="average in closed form over forests, or over dags")
    flags.add_prob(command)
    flags.add_reading(command)
    add = flags.add_columns(command)
    add(
        "--transform",
        **MANY,
        metavar="SCALE",
        help="auto (the default), none, or for one column income=log",
    )
    add(
        "--hidden",
        **MANY,
        metavar="NODE=STATES",
        help="a node that is no column: kind=3, or kind=2..6 to choose the number",
    )
    add("--no-misfit", action="store_true", help="leave the network's misfit out of intervals")
    add("--families", **MANY, metavar="FAMILY", help="auto, or for one column died=Logistic")
    _add_structure(command.add_argument_group("structure").add_argument)
    _add_priors(command.add_argument_group("priors").add_argument)
    _add_sampling(command.add_argument_group("sampling").add_argument)


def _add_structure(add: Any) -> None:
    add("--method", help="abn (the default), abn-cmi, tan, naive, hill-climb, exact, pc or notears")
    add("--score", help="mdl (the default), aic or bayes")
    add("--root", metavar="COLUMN", help="the attribute that gets no other as a parent")
    flags.add_constraints(add)
    add("--start", metavar="FILE", help="for hill-climb: a model or network to start from")
    add("--l1", type=float, metavar="X", help="for notears: the penalty (0.1)")
    add("--threshold", type=float, metavar="X", help="for notears: the smallest weight (0.3)")
    add("--significance", type=float, metavar="X", help="for pc: the level of each test (0.05)")
    add("--dag", metavar="FILE", help="search nothing: take a model, a network, or 'a -> b'")


def _add_priors(add: Any) -> None:
    add("--alpha", type=float, metavar="X", help="the pseudo-count of each cell")
    add("--equivalent-sample-size", type=float, metavar="X", help="or that of each whole table")
    add("--pooling", help="backoff or hierarchical: share strength between a table's rows")
    add(
        "--prior",
        **MANY,
        metavar="COLUMN=PRIOR",
        help="one node's own, in its units: Dirichlet(alpha), "
        "NormalInverseGamma(mean, kappa, alpha, beta) or SemiConjugate(mean, sd, alpha, beta)",
    )
    add("--continuous-prior", metavar="PRIOR", help="of every continuous node, once standardised")


def _add_sampling(add: Any) -> None:
    add("--draws", type=int, metavar="N", help="per chain (1000), or in closed form in all (4000)")
    add("--chains", type=int, metavar="N", help="how many (4)")
    add("--tune", type=int, metavar="N", help="warm-up steps per chain")
    add("--target-accept", type=float, metavar="X", help="nearer 1 for fewer divergences")
    add("--max-treedepth", type=int, metavar="N", help="a draw takes up to 2^N steps (10)")
    add("--cores", type=int, metavar="N", help="how many chains run at once (all that fit)")
    add("--seed", type=int, metavar="N", help="to repeat a run")
    add("--backend", help="packed (the default), or pymc to run pymc.sample on the PyMC model")
    add(
        "--missing",
        metavar="WAY",
        help="for empty cells: auto (the default), marginalize or available",
    )


@_command(
    "fitting",
    "teach a network file or a saved model from a table of cases",
    "update expert.xdsl cases.csv --confidence 10 --out taught --rows",
    "update taught more-cases.csv --out taught-again",
)
def _update(command: ArgumentParser) -> None:
    add = command.add_argument
    add("model", metavar="MODEL", help="a network file, which becomes the prior, or a saved model")
    flags.add_table(command)
    flags.add_files(command, "model.pgmb and report.html")
    add("--explorer", action="store_true", help="write explorer.html there too")
    add("--draws", type=int, metavar="N", help="behind each interval (4000)")
    add("--seed", type=int, metavar="N", help="of the draws (0)")
    add("--missing", metavar="WAY", help="for empty cells, as in fit (auto)")
    flags.add_prob(command)
    flags.add_network_reading(command, encoding=False)
    flags.add_reading(command)


@_command(
    "asking",
    "ask a saved model or a network file for a distribution, a probability or a mean",
    "query penguins/model.pgmb species --given bill_length_mm=45 island=Dream",
    "query survey/model.pgmb 'visits>0' --given '40<age<=60' region=south,west",
    "query survey/model.pgmb income --mean --given sex=female",
    "query survey/model.pgmb vote=yes --by state --population census.csv --counts n",
    "query asia.bif lung bronc --soft xray=yes:0.8,no:0.2 --do smoke=no --json",
)
def _query(command: ArgumentParser) -> None:
    add = command.add_argument
    command.usage = "%(prog)s MODEL VARIABLE ... [--given EVENT ...] [options]"
    add("model", metavar="MODEL", help="a saved model or a network file")
    add("variables", nargs="+", metavar="VARIABLE", help="names, or events such as 'age>60'")
    flags.add_evidence(command)
    add("--mean", action="store_true", help="give the variable's mean, with its credible interval")
    add("--up-to", type=float, metavar="TIME", help="with --mean: a duration's restricted mean")
    add("--by", **MANY, metavar="COLUMN", help=_BY)
    flags.add_population(command)
    add("--engine", help="junction-tree (the default), elimination or simulation")
    add("--interval", help="draws (the default), or delta for a quick first-order interval")
    flags.add_prob(command)
    flags.add_network_reading(command)


@_command(
    "asking",
    "give a censored duration's survival curves, with their bands and medians",
    "survival trial/model.pgmb --by arm --plot curves.pdf",
    "survival trial/model.pgmb days --given 'age>60' --at 365 1826 --out curves.csv",
)
def _survival(command: ArgumentParser) -> None:
    add = command.add_argument
    command.usage = "%(prog)s MODEL [DURATION] [--by COLUMN ...] [options]"
    add("model", metavar="MODEL", help="a saved model that was made with --censored")
    add("variable", nargs="?", metavar="DURATION", help="its name, if the model has several")
    flags.add_evidence(command)
    add("--by", **MANY, metavar="COLUMN", help=_BY)
    add("--at", **MANY, type=float, metavar="TIME", help="give the table at these times")
    flags.add_population(command)
    add("--out", metavar="FILE", help="write the table there: .csv, .tsv, .json or .parquet")
    add("--plot", metavar="FILE", help=f"draw the curves there: {', '.join(PICTURES)}")
    flags.add_prob(command)


@_command(
    "tables",
    "predict a class or a number for each row of a table, as CSV",
    "predict penguins/model.pgmb new.csv > predictions.csv",
    "predict penguins/model.pgmb new.csv --intervals --keep id --out predictions.csv",
)
def _predict(command: ArgumentParser) -> None:
    add = command.add_argument
    command.usage = "%(prog)s MODEL TABLE [options]"
    add("model", metavar="MODEL", help="a saved model")
    add("table", metavar="TABLE", help="the rows to predict")
    add("--variable", metavar="NAME", help="what to predict (the model's target)")
    add("--out", metavar="FILE", help=_OUT)
    add("--keep", **MANY, metavar="COLUMN", help="copy to the output, such as an identifier")
    add(
        "--risk-by", type=float, metavar="TIME", help="for a duration: its chance of ending by then"
    )
    add("--intervals", action="store_true", help="add each probability's credible interval")
    add("--past-only", action="store_true", help="of sequences: use no later row (filtering)")
    flags.add_prob(command)
    add("--class-prior", **MANY, metavar="CLASS=SHARE", help="the classes' shares in these rows")
    flags.add_reading(command)


@_command(
    "tables",
    "forecast a variable for each sequence in a table, as CSV",
    "forecast panel/model.pgmb panel.csv wage --steps 3",
    "forecast panel/model.pgmb panel.csv union --intervals --out forecasts.csv",
)
def _forecast(command: ArgumentParser) -> None:
    add = command.add_argument
    command.usage = "%(prog)s MODEL TABLE VARIABLE [options]"
    add("model", metavar="MODEL", help="a model that was made with --time")
    add("table", metavar="TABLE", help="the sequences so far, in long form")
    add("variable", metavar="VARIABLE", help="what to forecast")
    add("--steps", type=int, default=1, metavar="N", help="how many slices ahead (1)")
    add("--out", metavar="FILE", help=_OUT)
    add("--intervals", action="store_true", help="add each probability's credible interval")
    flags.add_prob(command)
    flags.add_reading(command)


@_command(
    "tables",
    "fill a table's empty cells several times over, as CSV",
    "impute survey/model.pgmb survey.csv --draws 20 --out completed.csv",
)
def _impute(command: ArgumentParser) -> None:
    add = command.add_argument
    add("model", metavar="MODEL", help="a saved model")
    flags.add_table(command)
    add("--draws", type=int, metavar="N", help="how many completed copies (20)")
    add("--seed", type=int, metavar="N", help="of the draws (0)")
    add("--out", metavar="FILE", help=_OUT)
    flags.add_reading(command)


@_command(
    "effects",
    "estimate how much an exposure changes an outcome",
    "effect study.csv --outcome weight --exposure quit --adjust age sex --by sex --out quitting",
    "effect study.csv --outcome died=yes --exposure dose --dag '[age][dose|age][died|dose:age]'",
    "effect trial.csv --outcome days --exposure arm --adjust --censored days died=0 --up-to 730",
    "effect study/model.pgmb --outcome 'weight>80' --exposure quit --values no yes",
)
def _effect(command: ArgumentParser) -> None:
    add = command.add_argument
    command.usage = "%(prog)s TABLE --outcome OUTCOME --exposure COLUMN [options]"
    add("table", metavar="TABLE", help="a table, or a saved model in which to intervene")
    add("--outcome", **MANY, required=True, help="a column, for its mean, or an event: died=yes")
    add("--exposure", metavar="COLUMN", required=True, help="the column whose effect is wanted")
    add("--adjust", nargs="*", action="extend", metavar="COLUMN", help="none, for a trial")
    add("--dag", help="a causal DAG that says what to adjust for: a file, or 'dag { a -> b }'")
    add("--values", **MANY, metavar="VALUE", help="the exposures to compare, the reference first")
    add("--by", **MANY, metavar="COLUMN", help=_BY)
    add("--given", **MANY, metavar="EVENT", help="narrows the population: sex=male or 'age>60'")
    add("--within", metavar="COLUMN", help="compare only rows of one group, such as one person")
    add("--up-to", type=float, metavar="TIME", help="the horizon of a censored duration's mean")
    add("--missing", metavar="WAY", help="for rows with empty cells: impute (the default) or drop")
    add("--out", metavar="FOLDER", help="where to write effect.csv, effect.pdf and effect.html")
    flags.add_small_cells(command)
    add("--draws", type=int, metavar="N", help="behind each interval (4000)")
    add("--seed", type=int, metavar="N", help="of the draws (0)")
    flags.add_prob(command)
    flags.add_reading(command)
    flags.add_columns(command)


@_command(
    "asking",
    "find the best policy of an influence diagram, or the best of some actions",
    "decide wildcatter.net --given test=yes",
    "decide clinic/model.pgmb --about disease --utilities costs.csv --given fever=yes",
)
def _decide(command: ArgumentParser) -> None:
    add = command.add_argument
    add("model", metavar="MODEL", help="a saved model or a network file")
    add("--about", metavar="VARIABLE", help="what the utilities depend on")
    add("--utilities", metavar="TABLE", help="a row per action, named first; a column per state")
    flags.add_evidence(command)
    flags.add_prob(command)
    flags.add_network_reading(command)


@_command(
    "describing",
    "say how sure each arc is, over all structures or by the bootstrap",
    "arcs penguins/model.pgmb --data penguins.csv",
    "arcs cells/model.pgmb --data cells.csv --bootstrap 200 --least 0.5",
)
def _arcs(command: ArgumentParser) -> None:
    add = command.add_argument
    add("model", metavar="MODEL", help="a saved model")
    flags.add_data(command)
    add("--over", help="the structures to weigh: dags (the default) or forests")
    add("--max-parents", type=int, metavar="N", help="of a node, in the DAGs that are weighed")
    add("--bootstrap", type=int, metavar="N", help="repeat the model's search on N samples instead")
    add("--least", type=float, default=0.05, metavar="X", help="the least to be listed (0.05)")
    add("--seed", type=int, metavar="N", help="of the sampler or the bootstrap (0)")
    flags.add_reading(command)


@_command(
    "fitting",
    "check a saved posterior's computation and, given rows, its fit",
    "check penguins/model.pgmb",
    "check penguins/model.pgmb --data new.csv",
)
def _check(command: ArgumentParser) -> None:
    command.add_argument("model", metavar="MODEL", help="a saved model")
    flags.add_data(command)
    flags.add_reading(command)


@_command(
    "describing",
    "describe a saved model or a network file",
    "show penguins/model.pgmb --parameters",
    "show asia.bif --json",
)
def _show(command: ArgumentParser) -> None:
    add = command.add_argument
    add("model", metavar="MODEL", help="a saved model or a network file")
    add("--parameters", action="store_true", help="list every parameter")
    add("--report", metavar="FILE", help="write a saved model's HTML report")
    add("--explorer", metavar="FILE", help="write a page on which a reader can set evidence")
    flags.add_small_cells(command)
    flags.add_network_reading(command)
    flags.add_prob(command)


@_command(
    "describing",
    "write a network or a model as BIF, XMLBIF, NET or XDSL",
    "convert asia.bif asia.xdsl",
    "convert votes/model.pgmb votes.net",
)
def _convert(command: ArgumentParser) -> None:
    add = command.add_argument
    add("source", metavar="SOURCE", help="a network file, or a saved model for its posterior mean")
    add("result", metavar="RESULT", help="ends in .bif, .xmlbif, .net or .xdsl, and perhaps .gz")
    flags.add_network_reading(command)
