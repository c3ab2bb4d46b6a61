"""XMLBIF 0.3, as JavaBayes, Weka, pyAgrum and pgmpy write it."""

from collections.abc import Iterator, Sequence
from xml.sax.saxutils import escape

from pgmbayes.errors import DataError
from pgmbayes.formats.interchange.draft import Draft, Node, at, numbers, unsupported
from pgmbayes.formats.interchange.labels import Spelling
from pgmbayes.formats.interchange.layout import positions
from pgmbayes.formats.interchange.markup import DECLARATION, line_of, only, parse, texts

_LABEL = r"(?u:(?!\s)(?!.*  )[^\x00-\x1f\ud800-\udfff\ufffe\uffff]+(?<!\s))"
SPELLING = Spelling(name=_LABEL, state=_LABEL, comment="<!-- {} -->")


def read(document: str | bytes) -> list[Node]:
    networks = parse(document, "bif").findall("network")
    if len(networks) != 1:
        raise DataError(at(1, None, f"It holds {len(networks)} networks, and must hold one."))
    draft = Draft()
    for variable in networks[0].iterfind("variable"):
        name, line = only(variable, "name")[0], line_of(variable)
        if (kind := variable.get("type", "nature").lower()) not in ("nature", "chance"):
            raise unsupported(line, name, f"A {kind} node")
        draft.declare(name, texts(variable, "outcome"), line)
    for definition in networks[0]:
        if definition.tag in ("definition", "probability"):
            name = only(definition, "for")[0]
            table, line = only(definition, "table", name)
            draft.define(name, texts(definition, "given"), numbers(table.split(), line, name), line)
    return draft.finished()


def write(nodes: Sequence[Node]) -> Iterator[str]:
    yield f'{DECLARATION}\n<BIF VERSION="0.3">\n<NETWORK>\n<NAME>unknown</NAME>'
    places = positions(nodes)
    for node in nodes:
        yield f'<VARIABLE TYPE="nature">\n  <NAME>{escape(node.name)}</NAME>'
        yield from (f"  <OUTCOME>{escape(state)}</OUTCOME>" for state in node.states)
        yield f"  <PROPERTY>position = {places[node.name]}</PROPERTY>\n</VARIABLE>"
    for node in nodes:
        yield f"<DEFINITION>\n  <FOR>{escape(node.name)}</FOR>"
        yield from (f"  <GIVEN>{escape(parent)}</GIVEN>" for parent in node.parents)
        yield f"  <TABLE>{' '.join(node.rows(' '))}</TABLE>\n</DEFINITION>"
    yield "</NETWORK>\n</BIF>"
