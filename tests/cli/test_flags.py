"""The advice that a command prints names its own flags, and works when it is followed."""

import ast
import pickle
import re
import shlex
from contextlib import chdir
from contextvars import copy_context
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pgmbayes as pb
from pgmbayes.cli import main
from pgmbayes.cli.parser import COMMANDS, RUNNING, flags_of, in_flags
from pgmbayes.errors import Advice


def under(command, *sentences):
    context = copy_context()
    context.run(RUNNING.set, command)
    return context.run(in_flags, sentences)


@pytest.mark.parametrize(
    ("keyword", "value", "shell"),
    [
        ("empty", {"age": ["not known", -9]}, "--empty 'age=not known' age=-9"),
        ("empty", ["--", "x"], "--empty=-- --empty=x"),
        ("target", ..., "--target"),
        ("header", False, "--no-header"),
        ("header", [1, 2], "--header 1,2"),
        ("bins", {"a": 5, "b": [65]}, "--bins a=5 b=65,"),
        ("levels", {"a": ["x,y", 1]}, "--levels 'a=\"x,y\",1'"),
        ("merge_spellings", True, "--merge-spellings"),
    ],
)
def test_a_keyword_becomes_its_flag(keyword, value, shell):
    advice = Advice(f"Pass {{{keyword}}}.", **{keyword: value})
    assert under("fit", "It has bins=3.", advice) == f"It has bins=3. Pass {shell}."


def test_advice_that_the_command_cannot_follow_is_redirected_or_left_out():
    score = Advice("Use {score}.", score="mdl")
    assert under("arcs", score) == "Use --score mdl (in the fit command)."
    python = [Advice("Pass {stream}.", stream=False), Advice("Call mle().")]
    assert under("update", "No.", *python, Advice("Call it.", shell="Run it.")) == "No. Run it."


def test_an_error_keeps_its_advice_through_pickling():
    error = pb.DataError("Too many.", Advice("Pass {bins}.", bins={"a": 3}))
    copy = pickle.loads(pickle.dumps(error))
    assert str(copy) == "Too many. Pass bins={'a': 3}."
    assert [advice.keywords for advice in copy.advice] == [{"bins": {"a": 3}}]


@pytest.fixture(scope="module", autouse=True)
def folder(tmp_path_factory):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"c": ["a", "b"] * 30, "x": rng.normal(25, 4, 60).round(1)})
    with chdir(tmp_path_factory.mktemp("advice")):
        for name, column in {
            "coded": [-999] * 3 + rng.normal(25, 4, 57).round(1).tolist(),
            "spelled": ["cauc", "cauc.", "afam"] * 20,
            "worded": ["not known", *rng.normal(size=59)],
            "infinite": [np.inf, -np.inf, *rng.normal(size=58)],
            "dated": pd.date_range("2024-01-01", periods=60),
            "plain": ["u", "v", "w"] * 20,
        }.items():
            table.assign(**{"my y": column}).to_csv(f"{name}.csv", index=False)
        table.assign(x=["1", "1,3", "1,10"] * 20).to_csv("listed.csv", index=False)
        Path("latin.csv").write_text("c,town\na,Zürich\nb,Bern\n", "cp1252")
        Path("twice.csv").write_text("p,q\nc,x\n1,2.5\n0,3.5\n1,1.5\n")
        yield


def flags_in(sentence):
    """Return the first flag in a printed sentence with its values, as a user would type them."""
    words = shlex.split(sentence[sentence.index("--") :].removesuffix("."))
    typed = words[:1]
    for word in words[1:]:
        if word in ("if", "to", "or", "for", "and"):
            break
        typed.append(word if word == "," else word.removesuffix(","))
        if word.endswith(","):
            break
    return typed


FIT = "--target c --closed-form"


@pytest.mark.parametrize(
    ("line", "sentence"),
    [
        (f"fit coded.csv {FIT}", "If they mean"),
        (f"fit coded.csv {FIT}", "If they are true"),
        (f"fit spelled.csv {FIT}", "To merge"),
        (f"fit spelled.csv {FIT}", "To keep"),
        (f"fit worded.csv {FIT}", "Pass"),
        (f"fit infinite.csv {FIT}", "Replace"),
        (f"fit listed.csv {FIT}", "For lists"),
        (f"fit listed.csv {FIT}", "For numbers"),
        (f"fit latin.csv {FIT}", "In western"),
        (f"fit twice.csv {FIT}", "Pass"),
        ("fit plain.csv --target x --closed-form", "Pass"),
        ("fit dated.csv --dag '[c][my y|c]' --closed-form", "To take"),
        ("effect plain.csv --outcome 'my y' --exposure c --adjust --draws 200", "Ask about"),
    ],
)
def test_a_refusals_advice_works_when_followed(line, sentence, capsys):
    assert main(shlex.split(line)) == 2
    message = capsys.readouterr().err.partition("Error: ")[2].strip()
    advice = message[message.index(sentence) :].split(". ")[0]
    words = shlex.split(line.replace("--outcome 'my y'", ""))
    assert main(words + flags_in(advice)) == 0, capsys.readouterr().err
    assert "reading" not in message


def test_the_python_advice_on_reading_works_in_learn():
    with pytest.raises(pb.DataError) as caught:
        pb.learn("latin.csv", "c")
    assert (
        "Zürich"
        in pb.learn("latin.csv", "c", **caught.value.advice[-1].keywords).schema["town"].states
    )


@pytest.mark.parametrize(
    "call", [pb.compare, lambda found: pb.learn(found, "c"), lambda found: found.mle()]
)
def test_errors_name_the_public_class(call):
    with pytest.raises((pb.PgmBayesError, AttributeError), match=r"\bPosterior\b"):
        call(pb.learn("plain.csv", "c").conjugate(10))


def plain_text_in(node):
    """Yield the pieces of text below a node of the syntax tree, but for those of its advice."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    elif not (isinstance(node, ast.Call) and getattr(node.func, "id", "") == "Advice"):
        for child in ast.iter_child_nodes(node):
            yield from plain_text_in(child)


def test_no_message_that_a_command_may_print_advises_a_keyword_in_plain_text():
    keywords = "|".join(
        {flag[2:].replace("-", "_") for name in COMMANDS for flag in flags_of(name)}
    )
    advised = re.compile(rf"(?i)\b(pass|use|with|in|out|or) ({keywords})=")
    packages = "data structure model analysis effects formats posterior inference decisions"
    found = [
        f"{path.name}, line {call.lineno}: write this as an errors.Advice"
        for package in packages.split()
        for path in (Path(pb.__file__).parent / package).rglob("*.py")
        for call in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(call, ast.Call)
        and getattr(call.func, "id", "").endswith(("Error", "warn", "TooLarge"))
        and any(map(advised.search, plain_text_in(call)))
    ]
    assert not found
