"""The check of a posterior's computation, and its verdict."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from pgmbayes.budget import require_memory
from pgmbayes.checks.counting import check_counting
from pgmbayes.checks.draws import check_approximation, check_closed_form, check_convergence
from pgmbayes.checks.engines import check_junction_tree, check_simulation
from pgmbayes.checks.findings import COLUMNS, Findings, report_lines, verdicts_of
from pgmbayes.checks.references import references, require_posterior
from pgmbayes.checks.row_likelihood import check_rows
from pgmbayes.data.schema import Label
from pgmbayes.display import Displayed
from pgmbayes.errors import listing
from pgmbayes.posterior.posterior import Posterior
from pgmbayes.posterior.shared_errors import SharedErrors

ADVICE = {
    "counting": "The PyMC model counted some rows twice or not at all. Name in "
    "to_pymc(without=...) each node whose likelihood you write, and write one for each. Give "
    "further data as an observed variable, since a potential looks like a second count.",
    "rows": "The fit's likelihood is not that of its rows. Distrust the nodes named.",
    "convergence": "The draws have not converged: take more draws, or raise tune and "
    "target_accept.",
    "closed form": "The draws are not from this prior and these rows. Look at the nodes named.",
    "approximation": "NUTS and the approximation disagree. Distrust both at the nodes named.",
    "junction tree": "The draws and the junction tree disagree. Distrust queries on these nodes.",
    "simulation": "The engine and plain simulation disagree. Distrust queries on these nodes.",
}
"""One fault also upsets the checks after the one that finds it, so failures come in this order."""


@dataclass(frozen=True, eq=False, repr=False)
class CheckReport(Displayed):
    """The verdict on how a posterior was computed.

    Attributes
    ----------
    skipped : tuple of str
        A sentence for each part that could not run.
    checks : tuple of str
        The checks that concern this kind of posterior.
    """

    _table: pd.DataFrame
    skipped: tuple[str, ...]
    checks: tuple[str, ...]

    @property
    def table(self) -> pd.DataFrame:
        """A row per comparison: failures first, check by check, and the worst first.

        ``score`` is held against ``limit``. It is the gap between ``sampled`` and ``exact`` in
        Monte Carlo standard errors. For the rows and for elimination it is the plain gap, and for
        convergence the diagnostic itself.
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
        return verdicts_of(self._table, self.checks)

    @property
    def verdict(self) -> str:
        """The outcome in one sentence."""
        table = self._table
        if self.passed:
            return f"Check passed: all {len(table):,} comparisons kept their limits."
        first = table[~table["passed"] & (table["check"] == table["check"][0])]
        nodes = list(dict.fromkeys(first["node"].dropna()))
        where = f", at {listing(nodes, 5)}" if nodes else ""
        return f"Check FAILED: {(~table['passed']).sum():,} of {len(table):,} comparisons{where}."

    @property
    def outlines(self) -> dict[str, str]:
        """Each check's comparisons in a few words."""
        table = self._table
        return {name: _outline(name, table[table["check"] == name]) for name in self.checks}

    @property
    def advice(self) -> list[str]:
        """What to do about the first check that failed. It is empty after a pass."""
        return [] if self.passed else [ADVICE[self._table["check"][0]]]

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        table = self._table
        lines = [self.verdict, *report_lines(self.verdicts, self.outlines, self.skipped)]
        worst = table.head(3) if self.passed else table[~table["passed"]].head(6)
        if len(worst):
            shown = worst[["quantity", "test", "sampled", "exact", "score", "limit"]]
            lines += ["Worst first:", shown.to_string(index=False, float_format="{:.4g}".format)]
        return "\n".join(lines + self.advice)


def check(sampled: Posterior, against: Posterior | None = None) -> CheckReport:
    """Test whether a posterior was computed rightly. ``check_fit`` asks if it suits the rows.

    The likelihood is compared with the rows one by one. The draws are tested for convergence, and
    against the closed form or an independent approximation. The engine's answers are compared
    with the draws, with variable elimination or with plain simulation. A right computation fails
    less than one time in a hundred, however many parameters it has.

    Parameters
    ----------
    sampled : Posterior
        Any posterior. It gets the checks that apply to it.
    against : Posterior, optional
        Another closed-form posterior of the same network, to stand in for the model's own.

    Returns
    -------
    CheckReport
        It has ``passed``, ``verdicts``, ``table`` and ``plot()``, and says what could not run.

    Examples
    --------
    >>> model = pb.learn(pb.load_example("penguins"), target="species")
    >>> pb.check(model.sample(seed=1)).verdicts["closed form"]
    'passed'
    """
    found = _findings(require_posterior(sampled, "check"), against)
    parts = [rows.assign(check=name) for name, one in found.items() for rows in one.rows]
    table = pd.concat(parts, ignore_index=True)
    severity = table["severity"].fillna(np.inf)
    passed = severity <= 1
    stage = np.where(passed, len(ADVICE), table["check"].map(list(ADVICE).index))
    table = table.assign(passed=passed).iloc[np.lexsort((-severity, stage))]
    skipped = tuple(sentence for one in found.values() for sentence in one.skipped)
    return CheckReport(table[COLUMNS].reset_index(drop=True), skipped, tuple(found))


def _findings(whole: Posterior, against: Posterior | None) -> dict[str, Findings]:
    """Run the checks that concern a posterior. An average's likeliest structure stands for it."""
    posterior, notes = max(whole._members, key=lambda member: member[1])[0], []
    if posterior is not whole:
        posterior = posterior._with_size(whole.size)
        notes = ["Of the structures in this average, the draws of the likeliest were tested."]
    if posterior.record.shared_errors.places:
        record = posterior.record.with_attached(SharedErrors())
        posterior = replace(posterior, record=record)
        notes.append(
            "This tests the posterior in which each configuration counts as its effective size. "
            "The errors that clusters share between configurations are added in answers alone."
        )
    by_chains, graph = posterior._has_chains, posterior._batch.graph
    exact = references(posterior, against)
    if exact.closed and not by_chains:
        needed = 3 * 8 * posterior.size * posterior.record.free_parameters
        require_memory(needed, f"Checking {posterior.size:,} draws", "Take fewer draws.")
    found = {"convergence": check_convergence(posterior)}
    if by_chains or exact.closed or exact.integrated or not graph.general:
        found["closed form"] = check_closed_form(posterior, exact)
    if by_chains and exact.approximable:
        found["approximation"] = check_approximation(posterior, exact)
    if by_chains or len(graph.general) < len(graph.parent_sets):
        found["junction tree"] = check_junction_tree(posterior, exact)
    if graph.general:
        found["simulation"] = check_simulation(posterior)
    if "times counted" in posterior._settings:
        found["counting"] = check_counting(posterior)
    rows = check_rows(whole)
    return found | {"rows": Findings(rows.rows, [*rows.skipped, *notes])}


def _outline(name: str, rows: pd.DataFrame) -> str:
    """Return the rows of one check in a few words."""
    if rows.empty:
        return ""
    if name == "counting":
        return f"{rows['passed'].sum():,} of {len(rows):,} nodes have their rows counted once"
    if name == "rows":
        count = rows["node"].notna().sum()
        return f"{f'{count:,} CPDs' if count else 'the likelihood'} against the rows one by one"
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
    if "Pareto k" in scores:
        parts.append(f"Pareto k up to {scores['Pareto k'].max():.2f}")
    if "unconverged" in scores:
        own = scores["unconverged"]
        parts.append(f"{(own == 0).sum():,} of {len(own):,} approximations converged")
    return ", ".join(parts)
