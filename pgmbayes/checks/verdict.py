"""The check of a sampled posterior, and its verdict."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from pgmbayes.checks.closed_form import check_closed_form
from pgmbayes.checks.convergence import check_convergence
from pgmbayes.checks.findings import COLUMNS
from pgmbayes.checks.junction_tree import check_junction_tree
from pgmbayes.checks.references import references, require_sampled
from pgmbayes.data.schema import Label
from pgmbayes.display import Displayed
from pgmbayes.errors import listing
from pgmbayes.posterior.posterior import Posterior

CHECKS = ("convergence", "closed form", "junction tree")

ADVICE = {
    "convergence": "The chains have not settled: take more draws, or raise tune and target_accept.",
    "closed form": "The draws are not from this prior and these rows. Look at the nodes named.",
    "junction tree": "The draws and the junction tree disagree. Distrust queries on these nodes.",
}
"""Only the first failed check's is shown."""


@dataclass(frozen=True, eq=False, repr=False)
class CheckReport(Displayed):
    """The verdict on a sampled posterior. ``skipped`` has a sentence for each part not run."""

    _table: pd.DataFrame
    skipped: tuple[str, ...]

    @property
    def table(self) -> pd.DataFrame:
        """A row per comparison: failures first, check by check, and the worst first.

        ``score`` is held against ``limit``. It is the gap between ``sampled`` and ``exact`` in
        Monte Carlo standard errors or, for convergence, the diagnostic itself.
        """
        return self._table.copy()

    @property
    def passed(self) -> bool:
        """Whether every comparison kept its limit."""
        return bool(self._table["passed"].all())

    @property
    def failed_nodes(self) -> list[Label]:
        """The nodes with a failed comparison, in the order of the table."""
        nodes = self._table["node"][~self._table["passed"]]
        return [node for node in dict.fromkeys(nodes) if node is not None]

    @property
    def verdicts(self) -> dict[str, str]:
        """Each check's outcome: ``"passed"``, ``"failed"`` or ``"not run"``."""
        passed = self._table.groupby("check")["passed"].all()
        words = {True: "passed", False: "failed", None: "not run"}
        return {name: words[passed.get(name)] for name in CHECKS}

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        table, verdicts = self._table, self.verdicts
        if self.passed:
            lines = [f"Check passed: all {len(table):,} comparisons kept their limits."]
        else:
            first = table[~table["passed"] & (table["check"] == table["check"][0])]
            nodes = list(dict.fromkeys(first["node"].dropna()))
            where = f", at {listing(nodes, 5)}" if nodes else ""
            lines = [
                f"Check FAILED: {(~table['passed']).sum():,} of {len(table):,} comparisons{where}."
            ]
        for name, verdict in verdicts.items():
            rows = table[table["check"] == name]
            lines.append(f"  {name:<14} {verdict:<8} {outline(name, rows)}".rstrip())
        lines += [f"  {sentence}" for sentence in self.skipped]
        worst = table.head(3) if self.passed else table[~table["passed"]].head(6)
        if len(worst):
            shown = worst[["quantity", "test", "sampled", "exact", "score", "limit"]]
            lines += ["Worst first:", shown.to_string(index=False, float_format="{:.4g}".format)]
        lines += [ADVICE[name] for name, verdict in verdicts.items() if verdict == "failed"][:1]
        return "\n".join(lines)


def check(sampled: Posterior, against: Posterior | None = None) -> CheckReport:
    """Test draws for convergence, against the closed form, and against the junction tree.

    ``against`` is another closed-form posterior of the same network, to stand in for the model's
    own. A right sampler fails less than one time in a hundred, however many parameters it has.
    """
    draws = require_sampled(sampled, "check")
    exact = references(draws, against)
    found = (
        check_convergence(draws),
        check_closed_form(draws, exact),
        check_junction_tree(draws, exact),
    )
    parts = [
        rows.assign(check=n) for n, one in zip(CHECKS, found, strict=True) for rows in one.rows
    ]
    table = pd.concat(parts, ignore_index=True)
    severity = table["severity"].fillna(np.inf)
    passed = severity <= 1
    # One fault also upsets the checks after the one that finds it, so their failures come later.
    stage = np.where(passed, len(CHECKS), table["check"].map(CHECKS.index))
    table = table.assign(passed=passed).iloc[np.lexsort((-severity, stage))]
    skipped = tuple(sentence for one in found for sentence in one.skipped)
    return CheckReport(table[COLUMNS].reset_index(drop=True), skipped)


def outline(name: str, rows: pd.DataFrame) -> str:
    """The rows of one check in a few words."""
    if rows.empty:
        return ""
    if (rows["test"] == "elimination").all():
        return f"{len(rows):,} comparisons with variable elimination, none with the draws"
    if name != "convergence":
        return f"{len(rows):,} comparisons, largest |score| {rows['score'].abs().max():.2f}"
    scores = dict(list(rows.groupby("test")["score"]))
    parts = []
    if "R-hat" in scores:
        least = min(scores["bulk ESS"].min(), scores["tail ESS"].min())
        parts.append(f"R-hat up to {scores['R-hat'].max():.3f}, ESS from {least:,.0f}")
    if "divergences" in scores:
        parts.append(f"{scores['divergences'].sum():,.0f} divergences")
    return ", ".join(parts)
