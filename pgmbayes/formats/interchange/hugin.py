"""Hugin's NET language, which bnlearn, SamIam, pyAgrum and pgmpy also write."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from lark import Token

from pgmbayes.errors import DataError
from pgmbayes.formats.interchange.draft import Draft, Node, at, numbers, unsupported
from pgmbayes.formats.interchange.labels import Spelling
from pgmbayes.formats.interchange.layout import positions
from pgmbayes.formats.interchange.syntax import line_of, parse, without_comments, words

_KEYWORDS = "net|node|potential|data|states|class|discrete|continuous|decision|utility|experience"
SPELLING = Spelling(
    name=rf"(?!({_KEYWORDS})$)[A-Za-z_][A-Za-z0-9_]*",
    state=r'(?!.*(//|/\*))((?![(),"\\])[!-~])+',
    comment="% {}",
)

_GRAMMAR = r"""
start: net? _block* | "class" _CLASS "{" (_block | attribute)* "}"
net: "net" "{" attribute* "}"
_block: node | potential | instance
node: KIND* (NODE | OTHER) NAME "{" attribute* "}"
potential: "potential" FAMILY "{" attribute* "}"
instance: "instance" NAME ":" /[^{]+/ "{" attribute* "}"
attribute: NAME "=" VALUE ";"

KIND.2: /(discrete|continuous|temporal)\b/
NODE.2: /node\b/
OTHER.2: /(decision|utility|function)\b/
NAME: /[\w.-]+/
_CLASS: /[\w.-]+/
FAMILY: /\([^(){};]*+\)/
VALUE: /(?:"(?:[^"\\]|\\.)*+"|[^";{}=]++|(?<=[<>!=])=|=(?==))++/
%ignore /\s+/
"""

_SUBJECT = r"(?:\bnode\s+|\bpotential\s*\(\s*)([\w.-]+)"


def read(text: str) -> list[Node]:
    blocks: list[Any] = parse(_GRAMMAR, without_comments(text, r"%[^\n]*"), _SUBJECT).children
    draft = Draft()
    for block in blocks:
        if block.data == "instance":
            name = block.children[0]
            raise unsupported(line_of(name), str(name), "An instance of a class")
        if block.data == "node":
            _declare(draft, *_parts(block))
    for block in blocks:
        if block.data == "potential":
            _define(draft, *_parts(block))
    return draft.finished()


def _parts(block: Any) -> tuple[list[Token], dict[str, Token]]:
    """What precedes a block's braces, and the attributes within them."""
    head = [child for child in block.children if isinstance(child, Token)]
    return head, dict(child.children for child in block.children[len(head) :])


def _declare(draft: Draft, head: list[Token], attributes: dict[str, Token]) -> None:
    name, line = str(head[-1]), line_of(head[-1])
    if kinds := [word for word in head[:-1] if word not in ("discrete", "node")]:
        raise unsupported(line, name, f"A {kinds[0]} node")
    states = _listed(attributes.get("states", ""))
    if not any(states) and "state_values" in attributes:
        # Numbered and interval nodes may leave their labels blank.
        values = _listed(attributes["state_values"])
        bounds = [f"{low} - {high}" for low, high in pairwise(values)]
        states = bounds if len(values) == len(states) + 1 else values
    draft.declare(name, states, line)


def _listed(value: str) -> list[str]:
    return words(value.strip().removeprefix("(").removesuffix(")"))


def _define(draft: Draft, head: list[Token], attributes: dict[str, Token]) -> None:
    name, *parents = words(head[0][1:-1]) or [""]
    line = line_of(head[0])
    if len(words(head[0][1:-1].partition("|")[0])) > 1:
        raise unsupported(line, name, "A joint potential of several nodes")
    if "data" not in attributes:
        if "model_data" in attributes:
            raise unsupported(line, name, "A table given by an expression")
        raise DataError(at(line, name, "Its potential has no data."))
    data = attributes["data"]
    line = line_of(data)
    if data.count("(") != data.count(")"):
        raise DataError(at(line, name, "The brackets of its data do not match."))
    values = numbers(re.sub(r"[(),]", " ", data).split(), line, name)
    draft.define(name, parents, values, line)


def write(nodes: Sequence[Node]) -> Iterator[str]:
    yield "net\n{\n  node_size = (120 40);\n}"
    places = positions(nodes)
    bottom = max(y for _, y in places.values())
    for node in nodes:
        x, y = places[node.name]
        states = " ".join(f'"{state}"' for state in node.states)
        yield f'node {node.name}\n{{\n  states = ({states});\n  label = "{node.name}";'
        # Hugin's y axis points up.
        yield f"  position = ({x} {bottom - y});\n}}"
    for node in nodes:
        given = f" | {' '.join(node.parents)}" if node.parents else ""
        yield f"potential ({node.name}{given})\n{{\n  data = {_nested(node)};\n}}"


def _nested(node: Node) -> str:
    """The rows, within one pair of brackets for each axis."""
    groups = [f"({row})" for row in node.rows(" ")]
    for size in reversed(node.table.shape[:-1]):
        starts = range(0, len(groups), size)
        groups = ["(" + "\n    ".join(groups[start : start + size]) + ")" for start in starts]
    return groups[0]
