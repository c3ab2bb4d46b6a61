"""Reading and writing other programs' network files, plain or gzipped."""

import codecs
import gzip
import math
import os
import re
import zlib
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from pgmbayes.atomic import replacing
from pgmbayes.errors import (
    Advice,
    DataError,
    PgmBayesError,
    TooLarge,
    listing,
    require_choice,
    warn,
)
from pgmbayes.formats.interchange import (
    bif,
    dsc,
    hugin,
    netica,
    uai,
    xdsl,
    xmlbif,
)
from pgmbayes.formats.interchange.conversion import (
    network_of,
    nodes_of,
    require_nothing_forgotten,
    require_unreached,
    with_recall,
)
from pgmbayes.formats.interchange.draft import Draft, numbers
from pgmbayes.formats.interchange.node import (
    LARGE_TABLE,
    Node,
    at,
    expanded,
    noted,
    notes_of_bounds,
    portable,
    restored,
    with_states_reversed,
)
from pgmbayes.formats.interchange.temporal import WRITE_UNROLLED, in_plate, with_lag_labels
from pgmbayes.inference.unrolling import at_start
from pgmbayes.network import Network

WRITERS = {
    ".bif": bif,
    **dict.fromkeys((".xmlbif", ".bifxml", ".xml"), xmlbif),
    **dict.fromkeys((".net", ".hugin"), hugin),
    ".xdsl": xdsl,
}
READERS = WRITERS | {".oobn": hugin, ".dne": netica, ".dnet": netica, ".uai": uai, ".dsc": dsc}
REFUSED = {
    ".neta": "Netica's binary format. In Netica, choose File > Save As and the type .dne",
    ".hkb": "Hugin's binary format. In Hugin, save the network as a .net file",
    ".dsl": "GeNIe's former format. In GeNIe, save the network as .xdsl",
}

MAX_BYTES = 2**28
"""The largest network file, once uncompressed."""


def read_network(
    path: str | os.PathLike[str],
    *,
    encoding: str | None = None,
    normalize: bool = False,
    parent_order: str | None = None,
    perfect_recall: bool = False,
) -> Network:
    """Read a network or an influence diagram that another program saved.

    Parameters
    ----------
    path
        A BIF, XMLBIF, Hugin NET, GeNIe XDSL, Netica DNET, DSC or UAI file, with or without ``.gz``.
    encoding
        The encoding of its text. The default is what an XML file declares, or else UTF-8.
    normalize
        Whether to take the entries of tables as weights, and divide each row by its sum. A table
        that the file leaves empty is then uniform. Otherwise only rounding is corrected.
    parent_order
        Whose order the rows of its tables are in: ``"pyagrum"``, or else ``"genie"`` for XDSL and
        ``"standard"`` for UAI. A file that does not show this is refused without it.
    perfect_recall
        Whether each decision of a diagram from Hugin or pyAgrum recalls all that earlier ones knew.
        Those programs assume that it does not, so a diagram in which this matters is refused.

    Returns
    -------
    Network
        Its labels are text. Decisions, utilities, experience and the layout are in ``diagram``.

    Examples
    --------
    >>> pb.Network.from_tables({"rain": ["yes", "no"]}, {}, {"rain": [0.2, 0.8]}).write("rain.net")
    >>> pb.read_network("rain.net").query("rain")["yes"]
    0.2
    """
    form, content = _format(path, READERS), _content(path)
    try:
        text = _decoded(content, encoding or _declared_encoding(content))
        if not text.strip():
            raise DataError(at(1, None, "The file is empty. Save or copy it again."))
        if text.lstrip().startswith("<"):
            # Weka gives its XML the extension .bif, and many programs use .xml.
            form = xdsl if "<smile" in text else xmlbif
        elif netica.MARK in text[:1000]:
            form = netica
        _require_order(parent_order, form)
        form.read(text, draft := Draft(normalize, parent_order))
        for name, *bounds in noted(text):
            if name in draft.nodes and len(bounds) == len(draft.states[name]) + 1:
                draft.set_levels(name, numbers(bounds, draft.lines[name], name), draft.lines[name])
        nodes = restored(draft.finished(), text)
        nodes, timeline = with_lag_labels(nodes, list(draft.states), draft.timeline)
        network = network_of(nodes, timeline)
        lines: Any = {n.name: draft.lines[own] for n, own in zip(nodes, draft.states, strict=True)}
        require_unreached(network, lines, normalize)
        if draft.limited_memory and not perfect_recall:
            require_nothing_forgotten(network, lines)
        return network
    except PgmBayesError as error:
        raise type(error)(f"{path}, {error.args[0]}", *error.args[1:]) from None


def write_network(
    network: Network, path: str | os.PathLike[str], parent_order: str | None = None
) -> None:
    """Write a network in the format that the file's extension names."""
    form = _format(path, WRITERS)
    _require_order(parent_order, form)
    options: dict[str, Any] = {"parent_order": parent_order} if parent_order else {}
    timeline = network.schema.timeline
    if timeline and (form is not xdsl or parent_order == "pyagrum"):
        raise DataError(
            "A dynamic network is written only as GeNIe's .xdsl, which holds only tables.",
            Advice(WRITE_UNROLLED, "End the name in .xdsl, and fit any numbers with --bins auto."),
        )
    nodes = nodes_of(with_recall(at_start(network)))
    # A plate's noisy nodes are written as tables, so that a variable and its lags keep one order.
    nodes = _expressible(nodes, form, gates=timeline is None)
    if timeline:
        nodes, options["slices"] = in_plate(nodes, timeline), timeline.slices
    nodes, notes = portable(nodes, form.SPELLING)
    lines = form.write(nodes, **options)
    content = "\n".join([*lines, *notes, *notes_of_bounds(nodes, form.SPELLING), ""]).encode()
    with replacing(path) as draft:
        draft.write_bytes(gzip.compress(content, 6, mtime=0) if _zipped(path) else content)
    if notes:
        warn(
            f"In {path}, other programs will see {len(notes):,} of the labels respelled, since "
            "not all of them can read these in this format. pgmbayes restores them on reading. "
            "XMLBIF takes nearly any label as it is."
        )


def is_network_file(path: str | os.PathLike[str]) -> bool:
    """Say whether a file's extension is that of a network format."""
    return _extension(path) in READERS | REFUSED


def _expressible(nodes: Sequence[Node], form: ModuleType, gates: bool) -> list[Node]:
    """Return the nodes as a format can hold them, or refuse them."""
    for kind in ("continuous", "decision", "utility"):
        if kind not in form.KINDS and (names := [n.name for n in nodes if n.kind == kind]):
            able = listing(key for key, writer in WRITERS.items() if kind in writer.KINDS)
            binned = Advice("Or fit it with {bins}.", "Or fit it with --bins auto.", bins="auto")
            raise DataError(
                f"This format holds no {kind} nodes, such as {listing(names)}.",
                f"Write one of {able}." if gates else f"Its unrolled network can be {able}.",
                binned if kind == "continuous" else "",
            )
    sizes = {node.name: len(node.states) for node in nodes}
    noisy = {node: [sizes[p] for p in node.parents] for node in nodes if node.kind == "noisy"}
    if "noisy" not in form.KINDS or not gates:
        return [expanded(node, noisy[node]) if node in noisy else node for node in nodes]
    if form is xdsl:
        # GeNIe wants the absent state last. Hugin wants it first, if it is to spare the table.
        return with_states_reversed(nodes, {node.name for node in noisy if node.absent[-1] == 0})
    large = [n for n in noisy if len(n.states) == 2 and 2 * math.prod(noisy[n]) > LARGE_TABLE]
    return with_states_reversed(nodes, {node.name for node in large if node.absent[-1]})


def _require_order(parent_order: str | None, form: ModuleType) -> None:
    if parent_order is not None:
        if form not in (xdsl, uai):
            advice = Advice("{parent_order} is only for XDSL and UAI files.", parent_order=...)
            raise PgmBayesError(advice, "Leave it out.")
        usual = "standard" if form is uai else "genie"
        require_choice("parent_order", parent_order, (usual, "pyagrum"))


def _zipped(path: str | os.PathLike[str]) -> bool:
    return Path(path).suffix.lower() == ".gz"


def _extension(path: str | os.PathLike[str]) -> str:
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix


def _format(path: str | os.PathLike[str], formats: dict[str, ModuleType]) -> ModuleType:
    extension = _extension(path)
    if extension in formats:
        return formats[extension]
    if formats is READERS and extension in REFUSED:
        raise DataError(f"{path} cannot be read, as it is in {REFUSED[extension]}.")
    raise DataError(
        f"The extension of {path} names no network format that can be "
        f"{'read' if formats is READERS else 'written'}. "
        f"Use one of {listing(formats, len(formats))}, with or without '.gz' after it."
    )


def _content(path: str | os.PathLike[str]) -> bytes:
    try:
        with (gzip.open if _zipped(path) else open)(Path(path).expanduser(), "rb") as file:
            content = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        raise DataError(f"There is no file {path}. Check the name and the folder.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"{path} cannot be read ({error}). Check that it is whole.") from error
    if len(content) > MAX_BYTES:
        raise TooLarge(f"{path} holds more than the limit of {MAX_BYTES // 2**20} MiB.")
    return content


def _declared_encoding(content: bytes) -> str:
    """Return the encoding that a byte order mark or an XML declaration states, or else UTF-8."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    declared = re.match(rb"""(?i)\s*<\?xml[^>]*encoding\s*=\s*["']([\w.-]+)""", content[:500])
    return declared[1].decode() if declared else "utf-8"


def _decoded(content: bytes, encoding: str) -> str:
    try:
        text = content.decode(encoding)
    except (UnicodeError, LookupError) as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        advice = Advice("Name its encoding, as in {encoding}.", encoding="cp1252")
        raise DataError(at(line, None, f"It is not {encoding} text."), advice) from None
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
