"""GeNIe's XDSL. Variables and states go by their identifiers."""

import re
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

import numpy as np

from pgmbayes.data.schema import Array
from pgmbayes.errors import DataError, suggestion
from pgmbayes.formats.interchange.draft import Draft, Node, at, numbers, unsupported
from pgmbayes.formats.interchange.labels import Spelling
from pgmbayes.formats.interchange.layout import positions
from pgmbayes.formats.interchange.markup import DECLARATION, line_of, only, parse, texts

_IDENTIFIER = r"[A-Za-z]\w*"
SPELLING = Spelling(name=_IDENTIFIER, state=_IDENTIFIER, comment="<!-- {} -->")


_AGRUM_KNOWN = (3, 3, 1)
"""The last version of aGrUM that is known to list a node's parents in the reverse order."""


def read(document: str | bytes) -> list[Node]:
    root = parse(document, "smile")
    if (dynamic := root.find("dynamic")) is not None:
        raise unsupported(line_of(dynamic), None, "A dynamic network")
    elements, draft = root.findall("nodes/*"), Draft()
    for element in elements:
        name, line = element.get("id", ""), line_of(element)
        if element.tag not in ("cpt", "deterministic"):
            raise unsupported(line, name, f"A node of the kind <{element.tag}>")
        draft.declare(name, [state.get("id", "") for state in element.iterfind("state")], line)
    for element in elements:
        name, parents = element.attrib["id"], " ".join(texts(element, "parents")).split()
        if len(parents) > 1 and _lists_parents_reversed(root):
            parents.reverse()
        if element.tag == "cpt":
            table, line = only(element, "probabilities", name)
            draft.define(name, parents, numbers(table.split(), line, name), line)
        else:
            draft.define(name, parents, _certainties(draft, element, parents), line_of(element))
    return draft.finished()


def _lists_parents_reversed(root: Element) -> bool:
    """In GeNIe's tables the last parent changes fastest. In those of aGrUM, the first does."""
    genie = root.find("extensions/genie")
    if genie is None or not (app := genie.get("app", "")).startswith("aGrUM"):
        return False
    if tuple(map(int, re.findall(r"\d{1,4}", app)[:3])) > _AGRUM_KNOWN:
        problem = (
            f"{app} wrote this file. Earlier versions order a table's rows unlike GeNIe, and it "
            "is not known how this one does. Save the network from pyAgrum as .bifxml."
        )
        raise DataError(at(line_of(genie), None, problem))
    return True


def _certainties(draft: Draft, element: Element, parents: Sequence[str]) -> Array:
    """The table of a node that names its resulting state for each configuration."""
    name = element.attrib["id"]
    text, line = only(element, "resultingstates", name)
    results, states = text.split(), draft.states[name]
    draft.require_size(name, results, int(np.prod(draft.shape(name, parents, line)[:-1])), line)
    for unknown in set(results) - set(states):
        raise DataError(
            at(line, name, f"It has no state {unknown!r}. {suggestion(unknown, states)}")
        )
    return (np.array(results)[:, None] == np.array(states)).ravel().astype(float)


def write(nodes: Sequence[Node]) -> Iterator[str]:
    by_name, places = {node.name: node for node in nodes}, positions(nodes)
    yield f'{DECLARATION}\n<smile version="1.0" id="unknown" numsamples="10000">\n  <nodes>'
    # GeNIe wants each parent before its children.
    for node in map(by_name.__getitem__, places):
        yield f'    <cpt id="{node.name}">'
        yield from (f'      <state id="{state}" />' for state in node.states)
        if node.parents:
            yield f"      <parents>{' '.join(node.parents)}</parents>"
        yield f"      <probabilities>{' '.join(node.rows(' '))}</probabilities>\n    </cpt>"
    yield '  </nodes>\n  <extensions>\n    <genie version="1.0" app="pgmbayes" name="unknown">'
    for name, (x, y) in places.items():
        yield f'      <node id="{name}">\n        <name>{name}</name>'
        yield '        <interior color="e5f6f7" />\n        <outline color="000080" />'
        yield '        <font color="000000" name="Arial" size="8" />'
        yield f"        <position>{x} {y} {x + 120} {y + 40}</position>\n      </node>"
    yield "    </genie>\n  </extensions>\n</smile>"
