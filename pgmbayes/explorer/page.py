"""The explorer: one HTML file that holds a model, the script that queries it, and its verdicts."""

import base64
import hashlib
import json
import os
import posixpath
import re
from typing import Any

import jinja2
import numpy as np

from pgmbayes.atomic import replacing
from pgmbayes.data import skips
from pgmbayes.data.schema import EMPTY, Array, Discrete, Schema
from pgmbayes.disclosure.pages import Shown
from pgmbayes.errors import DataError, TooLarge, require_share
from pgmbayes.explorer.cards import arrange_cards, describe_cards, describe_overview
from pgmbayes.explorer.forms import Json, finite
from pgmbayes.explorer.formulas import Formula, recorded, source_file
from pgmbayes.explorer.members import Packer, deflated, kept_draws, members_of
from pgmbayes.families.distributions import Student
from pgmbayes.inference.engines.importance import FEWEST_EFFECTIVE, FEWEST_USABLE, WANTED_EFFECTIVE
from pgmbayes.inference.engines.simulation import simulate
from pgmbayes.inference.misfit import (
    LARGEST,
    RAREST,
    normal_loadings,
    reach,
    widened,
    widened_shares,
)
from pgmbayes.network import Network
from pgmbayes.posterior.posterior import Posterior
from pgmbayes.report.blocks import view
from pgmbayes.report.findings import heading
from pgmbayes.report.tables import both_verdicts, verdict
from pgmbayes.report.words import counted, for_reader

SIMULATED_ROWS = 4000
"""Rows simulated from the mean network set each number's axis. The page holds none of them."""

MOST_CELLS = 2_000_000

IMPORT = re.compile(r'^import \{[^}]*\} from "([^"]+)";\n', re.MULTILINE)
EXPORT = re.compile(r"^export ", re.MULTILINE)


def write_explorer(
    source: Network | Posterior,
    path: str | os.PathLike[str],
    *,
    check: Any = None,
    fit: Any = None,
    prob: float = 0.94,
    rows: bool = False,
    small_cells: bool = False,
) -> None:
    """Write the page. A posterior is checked, unless ``check`` and ``fit`` are given."""
    require_share("prob", prob)
    with replacing(path) as draft:
        parts: Json = {"rows": _rows(source)} if rows else {}
        fitted: Any = getattr(source, "_fitted", source)
        shown = Shown.of(fitted, rows or small_cells or isinstance(source, Network))
        safe = source if isinstance(source, Network) else source._like(shown.posterior)
        description, parts["members"], numbers = contents(safe, prob)
        for name, variable in zip(source.schema, description["variables"], strict=True):
            own: Any = name
            if (rare := shown.rare.get(own if own in fitted.schema else own[0])) is not None:
                variable["withheld"] = np.flatnonzero(rare).tolist()
        description["misfit"] = None if isinstance(source, Network) else _misfit(source, prob)
        formulas = _common_formulas()
        texts: Json = {name: _json(part, formulas).encode() for name, part in parts.items()}
        description = json.loads(_json(description, formulas))
        entries = ",\n".join(f"{name}:{formula.source}" for formula, name in formulas.items())
        scripts = {"recorded": f"self.recorded=np=>({{{entries}}});", "script": _bundled("page.js")}
        digests = (hashlib.sha256(script.encode()).digest() for script in scripts.values())
        caveats = map(for_reader, [*getattr(source, "caveats", ()), *_skipped(source.schema)])
        page = jinja2.Template(source_file("templates/explorer.html"), autoescape=True).render(
            **_heading(source),
            verdicts={} if isinstance(source, Network) else _verdicts(fitted, shown, check, fit),
            withheld=for_reader(shown.note),
            caveats=list(filter(None, caveats)),
            description=description,
            packed={name: deflated(part) for name, part in (texts | {"numbers": numbers}).items()},
            style=source_file("templates/explorer.css"),
            worker=_bundled("worker.js"),
            digests=[base64.b64encode(digest).decode() for digest in digests],
            **scripts,
        )
        draft.write_text(page, encoding="utf-8", errors="backslashreplace", newline="\n")


def _heading(source: Network | Posterior) -> Json:
    if not isinstance(source, Network):
        title, size = heading(source)
        return {"title": title, "subtitle": for_reader(size, source.record.design or "")}
    title = "Influence diagram" if source.diagram.utilities else "Bayesian network"
    given = "with given parameters, so the answers have no likely ranges."
    return {"title": title, "subtitle": f"{counted(len(source.schema), 'variable')}, {given}"}


def contents(source: Network | Posterior, prob: float) -> tuple[Json, list[Json], bytearray]:
    """Return what the page shows, the networks that it computes with, and their numbers."""
    kept, packer, rng = kept_draws(source), Packer(), np.random.default_rng(0)
    network = source if isinstance(source, Network) else source._at_means()
    sample = simulate(network._source.main, SIMULATED_ROWS, rng)
    members = members_of(source, packer, sample, kept)
    shown, record = describe_cards(network, sample.to_frame(rng)), getattr(source, "record", None)
    description = {
        **shown,
        "layout": arrange_cards(source, shown["variables"] + shown["utilities"]),
        "prob": float(prob),
        "draws": getattr(source, "size", 0),
        "structures": len(members),
        **describe_overview(source, prob),
        "learned": record is not None and record.search is not None,
        "causal": network.diagram.causal,
        "particles": [FEWEST_USABLE, FEWEST_EFFECTIVE, WANTED_EFFECTIVE],
        "gridError": max(node["form"].get("error", 0) for own in members for node in own["nodes"]),
    }
    return description, members, packer.buffer


def _common_formulas() -> dict[Formula, str]:
    """Return the formulas that every page has, with the names by which the script calls them."""
    return {
        recorded(lambda x, *own: Student(*own).logpdf(x), 3): "gaussianLogpdf",
        recorded(lambda x, *own: Student(*own).cdf(x), 3): "gaussianCdf",
        recorded(lambda level, *own: Student(*own).ppf(level), 3): "gaussianPpf",
        recorded(normal_loadings, 2): "normalLoadings",
        recorded(widened, 4): "widened",
        recorded(widened_shares, 4): "widenedShares",
    }


def _json(content: Any, formulas: dict[Formula, str]) -> str:
    """Return JSON in which each formula is a name, and add those names to ``formulas``."""

    def plain(value: Any) -> Any:
        if isinstance(value, Formula):
            return {"formula": formulas.setdefault(value, f"f{len(formulas)}")}
        return value.tolist()

    return json.dumps(content, separators=(",", ":"), allow_nan=False, default=plain)


def _misfit(posterior: Posterior, prob: float) -> Json | None:
    """Describe the network's misfit, if it has any."""
    misfit, variables = posterior._misfit, posterior.schema.variables
    if not misfit.columns:
        return None
    misfit = misfit.by_node(posterior.schema)
    return {
        **dict(zip(("alone", "given", "joint"), misfit.padded, strict=True)),
        "places": [misfit.place(variable.name) for variable in variables],
        "shares": [isinstance(v, Discrete) and misfit.shares_of(v) for v in variables],
        "uneven": [variable.name in misfit.uneven for variable in variables],
        "target": posterior.schema.positions.get(misfit.target),
        "reach": float(reach(1.0, prob)),
        "rarest": RAREST,
        "largest": LARGEST,
    }


def _skipped(schema: Schema) -> list[str]:
    """Say where a card shows a column that does not apply, or two durations that are not joined."""
    several = "Each duration is modelled by itself, so evidence on one says nothing of another."
    return [several] * (len(schema.durations) > 1) + [
        f"No row records {skips.described(schema, skip)}. Rule that out before reading its card."
        for skip in schema.skips
        if not skips.has_empty_state(schema, skip)
    ]


def _verdicts(posterior: Posterior, shown: Shown, check: Any, fit: Any) -> Json:
    """Return whether each check passed, or None if it was not made, and its details as HTML."""
    check, fit = both_verdicts(posterior, check, fit)
    check, fit = shown.check(check), shown.fit(fit)
    parts = {"Computation": check, "Fit to the data": fit}
    return {
        name: (getattr(report, "passed", None), view(verdict(report)))
        for name, report in parts.items()
    }


def _rows(posterior: Any) -> Json:
    """Return the rows of the data as codes and numbers, with None for an empty cell."""
    if (rows := posterior.record.rows) is None:
        raise DataError(
            "rows=True needs the rows, and this model keeps none: it was streamed, or saved "
            "without rows=True. Leave it out."
        )
    if (cells := len(rows) * len(rows.schema)) > MOST_CELLS:
        raise TooLarge(
            f"The data have {cells:,} cells, and a page holds {MOST_CELLS:,}. Leave out rows=True."
        )
    columns = [
        [None if code == EMPTY else code for code in rows.columns[name].tolist()]
        if isinstance(variable, Discrete) and variable.groups is None
        else [None] * len(rows)  # The page would take a censored time for the true one.
        if variable.censoring
        else finite([float(f"{x:.12g}") for x in _with_zeros(rows.values(name))])
        for name, variable in rows.schema.items()
    ]
    return {"columns": columns, "weights": finite(rows.frequencies)}


def _with_zeros(values: Array) -> Array:
    """Restore the zeros that came back from standard units as tiny numbers."""
    return np.where(np.abs(values) < 1e-14 * np.nanmax(np.abs(values), initial=0), 0, values)


def _bundled(entry: str) -> str:
    """Join a JavaScript module and all that it imports, since a page has nowhere to import from.

    They then share one scope, so no two of them may declare the same name at the top level.
    """
    modules: dict[str, str] = {}

    def include(path: str) -> None:
        text = source_file(f"script/{path}")
        for imported in IMPORT.findall(text):
            other = posixpath.normpath(posixpath.join(posixpath.dirname(path), imported))
            if other not in modules:
                include(other)
        modules[path] = f"// {path}\n{EXPORT.sub('', IMPORT.sub('', text))}"

    include(entry)
    return "\n".join(['"use strict";', *modules.values()])
