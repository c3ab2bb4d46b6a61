"""Each command's summary, examples and arguments.

Help reads these and must stay quick, so nothing here loads a numerical library. The work of a
command is in another module, which is imported only to run it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

Arguments = dict[str, dict[str, Any]]
"""The settings of ``add_argument``, by name. A name in capitals is positional, and no flag."""


@dataclass(frozen=True)
class Command:
    """Its ``module`` has a function of the command's name, which returns the exit status."""

    module: str
    summary: str
    examples: list[str]
    arguments: Arguments
    groups: Mapping[str, Arguments] = field(default_factory=dict)
    """Further flags, under the headings that help gives them."""
    usage: str | None = None


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _one(metavar: Any, about: str, **more: Any) -> dict[str, Any]:
    return {"metavar": metavar, "help": about, **more}


def _many(metavar: str | None, about: str, **more: Any) -> dict[str, Any]:
    """A flag that takes several values, and may be repeated."""
    return _one(metavar, about, nargs="+", action="extend", default=[], **more)


def _pairs(about: str, metavar: tuple[str, str] = ("FROM", "TO")) -> dict[str, Any]:
    return _one(metavar, about, nargs=2, action="append", default=[])


def _whole(about: str, **more: Any) -> dict[str, Any]:
    return _one("N", about, type=int, **more)


def _real(about: str, metavar: str = "X", **more: Any) -> dict[str, Any]:
    return _one(metavar, about, type=float, **more)


def _switch(about: str, **more: Any) -> dict[str, Any]:
    """A flag without a value. One with ``default=None`` is a keyword only if it is given."""
    return {"action": "store_true", "help": about, **more}


def _row_numbers(text: str) -> int | tuple[int, ...]:
    """Read ``3`` as one row's number, and ``1,2`` as several."""
    return tuple(map(int, text.split(","))) if "," in text else int(text)


PICTURES = (".png", ".pdf", ".svg")

COLUMNS = {
    "discrete": _many("COLUMN", "treat as categories"),
    "continuous": _many("COLUMN", "treat as measurements"),
    "ignore": _many("COLUMN", "leave out"),
    "empty_as_state": _many("COLUMN", "an empty cell here is a state"),
    "levels": _many("COLUMN=STATES", "states in order: size=S,M,L"),
    "bins": _many(None, "for all numbers, 5 or auto; for one, age=5 or cuts, age=18,65"),
    "weights": _one("COLUMN", "how many times each row counts"),
    "sampling_weights": _one("COLUMN", "a survey's weights, which add no rows"),
    "clusters": _many("COLUMN", "the groups that were sampled whole (found)"),
    "strata": _one("COLUMN", "the strata within which they were sampled"),
    "censored": _pairs(
        "a time is only a lower bound in these rows: days died=0", ("DURATION", "STATUS=VALUES")
    ),
    "time": _one("COLUMN", "the rows' times: a dynamic network, with --clusters"),
    "lags": _whole("how many earlier rows a row may depend on (1)"),
    "merge_spellings": _switch("take Yes and yes as one state", default=None),
}
"""The column keywords of ``analyze``, ``learn``, ``fit`` and ``effect``."""

_COLUMNS = COLUMNS | {
    "no_clusters": _switch("the rows are independent, whatever repeats"),
    "no_censored": _switch("no time is a lower bound, whatever its name"),
}
_MODELLING = {
    "transform": _many("SCALE", "auto (the default), none, or for one column income=log"),
    "hidden": _many(
        "NODE=STATES", "a node that is no column: kind=3, or kind=2..6 to choose the number"
    ),
    "no_misfit": _switch("leave the network's misfit out of intervals"),
    "families": _many("FAMILY", "auto, or for one column died=Logistic"),
}
_READING = {
    "reading the table": {
        "empty": _many("MARK", "further marks for an empty cell: -9 or bmi=-9"),
        "encoding": _one("NAME", "of a text file (utf-8)"),
        "separator": _one("CHARACTER", "between cells, or the word tab (found)"),
        "decimal": _one("MARK", "a point or a comma, where 1.234 could be either"),
        "sheet": _one(None, "a workbook's sheet, by name or number (the largest)"),
        "header": _one("ROW", "of the names, from 1; 1,2 joins two (found)", type=_row_numbers),
        "no_header": _switch(
            "there are no names", dest="header", action="store_const", const=False
        ),
        "text": _many("COLUMN", "keep as written, even NA and numbers"),
    }
}
NETWORK_FILE = {
    "normalize": _switch("scale each row to sum to 1", default=None),
    "parent_order": _one("ORDER", "in XDSL or UAI: pyagrum, genie or standard"),
    "perfect_recall": _switch("let each decision recall what earlier ones knew", default=None),
    "confidence": _real(
        "take it as a prior, with each row that has no experience count worth N cases", "N"
    ),
}
"""The flags that only a network file takes."""

_NETWORK = {
    "reading a network file": {"encoding": _one("NAME", "of the file (utf-8)")} | NETWORK_FILE
}
CONSTRAINTS = {
    "require": _pairs("an arc that must be there; may be repeated"),
    "forbid": _pairs("an arc that must not be there; may be repeated"),
    "max_parents": _whole("the most that a node may have"),
}
SEARCH = {
    "method": _one(
        None, "abn (the default), abn-cmi, tan, naive, hill-climb, exact, pc or notears"
    ),
    "score": _one(None, "mdl (the default), aic or bayes"),
    "root": _one("COLUMN", "the attribute that gets no other as a parent"),
    **CONSTRAINTS,
    "start": _one("FILE", "for hill-climb: a model or network to start from"),
    "l1": _real("for notears: the penalty (0.1)"),
    "threshold": _real("for notears: the smallest weight (0.3)"),
    "significance": _real("for pc: the level of each test (0.05)"),
}
_DAG = {"dag": _one("FILE", "search nothing: take a model, a network, or 'a -> b'")}
_PRIORS = {
    "alpha": _real("the pseudo-count of each cell"),
    "equivalent_sample_size": _real("or that of each whole table"),
    "pooling": _one(None, "backoff or hierarchical: share strength between a table's rows"),
    "prior": _many(
        "COLUMN=PRIOR",
        "one node's own, in its units: Dirichlet(alpha), "
        "NormalInverseGamma(mean, kappa, alpha, beta) or SemiConjugate(mean, sd, alpha, beta)",
    ),
    "continuous_prior": _one("PRIOR", "of every continuous node, once standardised"),
}
NUTS = {
    "chains": _whole("how many (4)"),
    "tune": _whole("warm-up steps per chain"),
    "target_accept": _real("nearer 1 for fewer divergences"),
    "max_treedepth": _whole("a draw takes up to 2^N steps (10)"),
    "cores": _whole("how many chains run at once (all that fit)"),
    "backend": _one(None, "packed (the default), or pymc to run pymc.sample on the PyMC model"),
}
_MISSING = {"missing": _one("WAY", "for empty cells: auto (the default), marginalize or available")}
_SAMPLING = {
    "draws": _whole("per chain (1000), or in closed form in all (4000)"),
    **NUTS,
    "seed": _whole("to repeat a run"),
    **_MISSING,
}

_MODEL = {"MODEL": {"help": "a saved model"}}
_SOURCE = {"MODEL": {"help": "a saved model or a network file"}}
_TABLE = {"TABLE": {"help": "text, Excel, Parquet, SPSS and the like, or a folder"}}
_DATA = {"data": _one("TABLE", "the rows, unless the model keeps them")}
_PROB = {"prob": _real("the mass of an interval (0.94)")}
_SEED = {"seed": _whole("of the draws (0)")}
_DRAWS = {"draws": _whole("behind each interval (4000)"), **_SEED}
_SMALL = {"small_cells": _switch("keep figures from very few rows in the files that are written")}
_FILES = {
    "out": _one("FOLDER", "where to write model.pgmb and the pages"),
    "no_report": _switch("write no report.html"),
    "rows": _switch("keep the table's rows in model.pgmb"),
    **_SMALL,
}
_EXPLORER = {"explorer": _switch("write explorer.html there too")}
_OUT = {"out": _one("FILE", "write the table there: .csv, .tsv, .json, .parquet or .csv.gz")}
_INTERVALS = {"intervals": _switch("add each probability's credible interval"), **_PROB}
_EVIDENCE = {
    "given": _many("EVENT", "what is known: sex=male, 'age>60' or size=S,M"),
    "soft": _many("NAME=LIKELIHOODS", "soft evidence: test=yes:0.8,no:0.2"),
    "do": _many("NAME=VALUE", "what was set by intervention"),
}
_BY = {"by": _many("COLUMN", "subgroups: sex, a number's cuts age=40,60 or a range 'age<40'")}
_TABULATION = _BY | {
    "population": _one("TABLE", "rows to average over, such as a census"),
    "counts": _one("COLUMN", "of the population: how many each row stands for"),
}

COMMANDS = {
    "demo": Command(
        "fitting",
        "learn, sample, check and query the Palmer penguins",
        ["demo", "demo --out penguins"],
        {"out": _FILES["out"], "backend": NUTS["backend"]} | _PROB,
    ),
    "analyze": Command(
        "fitting",
        "describe a table by a network whose intervals hold on real data",
        [
            "analyze survey.csv --target smokes --out survey",
            "analyze survey.sav --sampling-weights weight --ignore id --out survey",
        ],
        {
            "target": _one("COLUMN", "the column of most interest, of states or numbers"),
            "draws": _whole("behind each interval (500)"),
            **(_TABLE | _SEED | _FILES | _PROB),
        },
        _READING | {"columns": _COLUMNS, "structure": CONSTRAINTS},
        "TABLE [--target COLUMN] [--out FOLDER]",
    ),
    "fit": Command(
        "fitting",
        "learn a network from a table, sample its posterior and check it",
        [
            "fit penguins.csv --target species --out penguins",
            "fit survey.xlsx --target smokes --empty bmi=-9 --ignore id --closed-form",
            "fit items.csv --hidden kind=2..6 --out kinds",
            "fit cells.csv --method hill-climb --max-parents 3 --out cells",
            "fit penguins.csv --target species --prior 'mass=SemiConjugate(4000, 500, 2, 1e5)'",
            "fit study.csv --dag '[age][smokes|age][died|age:smokes]' --families auto --quick",
        ],
        {
            "target": _one("COLUMN", "the class; a search over all DAGs needs none"),
            "closed_form": _switch("take the exact posterior, without sampling"),
            "quick": _switch("the same, with checked approximations where needed"),
            "average": _one("OVER", "average in closed form over forests, or over dags"),
            **(_TABLE | _FILES | _EXPLORER | _PROB),
        },
        _READING
        | {"columns": _COLUMNS | _MODELLING, "structure": SEARCH | _DAG}
        | {"priors": _PRIORS, "sampling": _SAMPLING},
        "TABLE [--target COLUMN] [--out FOLDER]",
    ),
    "update": Command(
        "fitting",
        "teach a network file or a saved model from a table of cases",
        [
            "update expert.xdsl cases.csv --confidence 10 --out taught --rows",
            "update taught more-cases.csv --out taught-again",
        ],
        {"MODEL": {"help": "a network file, which becomes the prior, or a saved model"}}
        | (_TABLE | _FILES | _EXPLORER | _DRAWS | _MISSING | _PROB),
        {"reading a network file": NETWORK_FILE} | _READING,
    ),
    "query": Command(
        "asking",
        "ask a saved model or a network file for a distribution, a probability or a mean",
        [
            "query penguins/model.pgmb species --given bill_length_mm=45 island=Dream",
            "query survey/model.pgmb 'visits>0' --given '40<age<=60' region=south,west",
            "query survey/model.pgmb income --mean --given sex=female",
            "query survey/model.pgmb vote=yes --by state --population census.csv --counts n",
            "query asia.bif lung bronc --soft xray=yes:0.8,no:0.2 --do smoke=no --json",
        ],
        {
            **(_SOURCE | _EVIDENCE | _TABULATION | _PROB),
            "VARIABLES": _one("VARIABLE", "names, or events such as 'age>60'", nargs="+"),
            "mean": _switch("give the variable's mean, with its credible interval"),
            "up_to": _real("with --mean: a duration's restricted mean", "TIME"),
            "engine": _one(None, "junction-tree (the default), elimination or simulation"),
            "interval": _one(
                None, "draws (the default), or delta for a quick first-order interval"
            ),
        },
        _NETWORK,
        "MODEL VARIABLE ... [--given EVENT ...]",
    ),
    "survival": Command(
        "asking",
        "give a censored duration's survival curves, with their bands and medians",
        [
            "survival trial/model.pgmb --by arm --plot curves.pdf",
            "survival trial/model.pgmb days --given 'age>60' --at 365 1826 --out curves.csv",
        ],
        {
            "MODEL": {"help": "a saved model that was made with --censored"},
            "VARIABLE": _one("DURATION", "its name, if the model has several", nargs="?"),
            "at": _many("TIME", "give the table at these times", type=float),
            "plot": _one("FILE", f"draw the curves there: {', '.join(PICTURES)}"),
            **(_OUT | _EVIDENCE | _TABULATION | _PROB),
        },
        usage="MODEL [DURATION] [--by COLUMN ...]",
    ),
    "predict": Command(
        "tables",
        "predict a class or a number for each row of a table, as CSV",
        [
            "predict penguins/model.pgmb new.csv > predictions.csv",
            "predict penguins/model.pgmb new.csv --intervals --keep id --out predictions.csv",
        ],
        {
            **(_MODEL | _OUT | _INTERVALS),
            "TABLE": {"help": "the rows to predict"},
            "variable": _one("NAME", "what to predict (the model's target)"),
            "keep": _many("COLUMN", "copy to the output, such as an identifier"),
            "risk_by": _real("for a duration: its chance of ending by then", "TIME"),
            "past_only": _switch("of sequences: use no later row (filtering)"),
            "class_prior": _many("CLASS=SHARE", "the classes' shares in these rows"),
        },
        _READING,
        "MODEL TABLE",
    ),
    "forecast": Command(
        "tables",
        "forecast a variable for each sequence in a table, as CSV",
        [
            "forecast panel/model.pgmb panel.csv wage --steps 3",
            "forecast panel/model.pgmb panel.csv union --intervals --out forecasts.csv",
        ],
        {
            "MODEL": {"help": "a model that was made with --time"},
            "TABLE": {"help": "the sequences so far, in long form"},
            "VARIABLE": {"help": "what to forecast"},
            "steps": _whole("how many slices ahead (1)", default=1),
            **(_OUT | _INTERVALS),
        },
        _READING,
        "MODEL TABLE VARIABLE",
    ),
    "impute": Command(
        "tables",
        "fill a table's empty cells several times over, as CSV",
        ["impute survey/model.pgmb survey.csv --draws 20 --out completed.csv"],
        _MODEL | _TABLE | {"draws": _whole("how many completed copies (20)")} | _SEED | _OUT,
        _READING,
    ),
    "effect": Command(
        "effects",
        "estimate how much an exposure changes an outcome",
        [
            "effect study.csv --outcome weight --exposure quit --adjust age sex --by sex",
            "effect study.csv --outcome died=yes --exposure dose --dag causes.dot",
            "effect trial.csv --outcome days --exposure arm --adjust --censored days died=0",
            "effect study/model.pgmb --outcome 'weight>80' --exposure quit --values no yes",
        ],
        {
            "TABLE": {"help": "a table, or a saved model in which to intervene"},
            "outcome": _many(None, "a column, for its mean, or an event: died=yes", required=True),
            "exposure": _one("COLUMN", "the column whose effect is wanted", required=True),
            "adjust": _one("COLUMN", "none, for a trial", nargs="*", action="extend"),
            "dag": _one(None, "a causal DAG that says what to adjust for: a file, or 'a -> b'"),
            "values": _many("VALUE", "the exposures to compare, the reference first"),
            "given": _many("EVENT", "narrows the population: sex=male or 'age>60'"),
            "within": _one("COLUMN", "compare only rows of one group, such as one person"),
            "up_to": _real("the horizon of a censored duration's mean", "TIME"),
            "missing": _one("WAY", "for rows with empty cells: impute (the default) or drop"),
            "out": _one("FOLDER", "where to write effect.csv, effect.pdf and effect.html"),
            **(_SMALL | _BY | _DRAWS | _PROB),
        },
        _READING | {"columns": _COLUMNS},
        "TABLE --outcome OUTCOME --exposure COLUMN",
    ),
    "decide": Command(
        "asking",
        "find the best policy of an influence diagram, or the best of some actions",
        [
            "decide wildcatter.net --given test=yes",
            "decide clinic/model.pgmb --about disease --utilities costs.csv --given fever=yes",
        ],
        {
            "about": _one("VARIABLE", "what the utilities depend on"),
            "utilities": _one("TABLE", "a row per action, named first; a column per state"),
            **(_SOURCE | _EVIDENCE | _PROB),
        },
        _NETWORK,
    ),
    "arcs": Command(
        "describing",
        "say how sure each arc is, over all structures or by the bootstrap",
        [
            "arcs penguins/model.pgmb --data penguins.csv",
            "arcs cells/model.pgmb --data cells.csv --bootstrap 200 --least 0.5",
        ],
        {
            **(_MODEL | _DATA),
            "over": _one(None, "the structures to weigh: dags (the default) or forests"),
            "max_parents": _whole("of a node, in the DAGs that are weighed"),
            "bootstrap": _whole("repeat the model's search on N samples instead"),
            "least": _real("the least to be listed (0.05)", default=0.05),
            "seed": _whole("of the sampler or the bootstrap (0)"),
        },
        _READING,
    ),
    "check": Command(
        "fitting",
        "check a saved posterior's computation and, given rows, its fit",
        ["check penguins/model.pgmb", "check penguins/model.pgmb --data new.csv"],
        _MODEL | _DATA,
        _READING,
    ),
    "show": Command(
        "describing",
        "describe a saved model or a network file",
        ["show penguins/model.pgmb --parameters", "show asia.bif --json"],
        {
            "parameters": _switch("list every parameter"),
            "report": _one("FILE", "write a saved model's HTML report"),
            "explorer": _one("FILE", "write a page on which a reader can set evidence"),
            **(_SOURCE | _SMALL | _PROB),
        },
        _NETWORK,
    ),
    "convert": Command(
        "describing",
        "write a network or a model as BIF, XMLBIF, NET or XDSL",
        ["convert asia.bif asia.xdsl", "convert votes/model.pgmb votes.net"],
        {
            "SOURCE": {"help": "a network file, or a saved model for its posterior mean"},
            "RESULT": {"help": "ends in .bif, .xmlbif, .net or .xdsl, and perhaps .gz"},
        },
        _NETWORK,
    ),
}
