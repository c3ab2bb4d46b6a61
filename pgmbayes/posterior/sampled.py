"""The posterior as draws from a sampler."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pgmbayes.data.schema import Array, Label
from pgmbayes.errors import PgmBayesError, listing, require_share, worded
from pgmbayes.families.protocol import Values
from pgmbayes.network import Network
from pgmbayes.posterior.classes import HiddenClasses
from pgmbayes.posterior.draws import (
    FEWEST_DRAWS,
    LabelledDraws,
    convergence,
    described_draws,
    effective_size,
    plain_r_hat,
    slices,
)
from pgmbayes.posterior.posterior import Posterior
from pgmbayes.posterior.record import Record

SWITCHING = "so they switch between draws"
"""The words by which the remark on hidden states says that the draws mix their names."""


@dataclass(frozen=True, eq=False, repr=False)
class SampledPosterior(Posterior):
    """Draws of every parameter, with the sampler's statistics and settings.

    Each array of ``values`` is ``(chains, draws, ...)``, and each of ``stats`` ``(chains, draws)``.
    ``settings`` holds plain text and numbers. Among them, ``coupled`` lists the column positions
    of the nodes that rows with empty cells tie to each other, or take away from the closed form.
    """

    record: Record
    values: Mapping[Label, Values]
    stats: Mapping[str, Array]
    settings: Mapping[str, Any]

    def __post_init__(self) -> None:
        for arrays in (self.stats, *self.values.values()):
            for array in arrays.values():
                array.flags.writeable = False

    @property
    def _shape(self) -> tuple[int, int]:
        """The number of chains, and of draws in each."""
        chains, draws = next(iter(next(iter(self.values.values())).values())).shape[:2]
        return chains, draws

    @property
    def size(self) -> int:
        return self._shape[0] * self._shape[1]

    @property
    def seed(self) -> int | None:
        """The seed that repeats this run; None for draws that the caller brought."""
        return self.settings.get("seed")

    @property
    def _independent(self) -> bool:
        return not self.settings["coupled"]

    @property
    def _has_chains(self) -> bool:
        return True

    @property
    def _settings(self) -> Mapping[str, Any]:
        return self.settings

    @property
    def _coupling(self) -> tuple[list[Label], str]:
        names = [self.schema.variables[i].name for i in self.settings["coupled"]]
        if extension := self.settings.get("extension"):
            return names, f"the PyMC model was extended with {extension}"
        return names, "empty cells were marginalized"

    @property
    def missing(self) -> str:  # type: ignore[override]
        return self.settings["missing"]

    @property
    def divergences(self) -> int | None:
        """How many draws followed a divergent trajectory; None if the sampler did not say."""
        return int(self.stats["diverging"].sum()) if "diverging" in self.stats else None

    @cached_property
    def caveats(self) -> tuple[str, ...]:
        """What answers leave out of the caller's own PyMC model, and doubts about the chains."""
        return (*filter(None, [self.settings.get("caveat")]), *self._disagreement())

    def _disagreement(self) -> tuple[str, ...]:
        """Say so if the chains plainly disagree. ``pb.check`` applies a much stricter limit."""
        if (draws := self._shape[1]) < FEWEST_DRAWS:
            return ()
        worst = {
            node: max(np.nan_to_num(plain_r_hat(a), posinf=99).max(initial=0) for a in own.values())
            for node, own in self.values.items()
        }
        limit = max(1.1, np.sqrt(1 + 120 / draws))
        if not (nodes := [node for node, r_hat in worst.items() if r_hat > limit]):
            return ()
        return (
            f"The chains disagree about {listing(nodes, 5)} (R-hat up to "
            f"{max(worst.values()):.2f}), so answers and intervals cannot be trusted. Check "
            "them, and take more tuning steps and draws or a stronger prior.",
        )

    def mean(self) -> Network:
        if SWITCHING in (remark := self.settings.get("hidden states") or ""):
            raise PgmBayesError(
                "The mean of these draws would blur the hidden states together, and lose what "
                f"their children have in common. Ask the posterior itself, or save it. {remark}"
            )
        return super().mean()

    def _draws_of(self, node: Label) -> Values:
        return {k: a.reshape(self.size, *a.shape[2:]) for k, a in self.values[node].items()}

    def _blocks(self) -> Iterator[LabelledDraws]:
        """Yield each node's parameters in column order, and then any hyperparameters."""
        yield from map(self._labelled, self.values)
        for node in self.values:
            if any(p.key in self.values[node] for p in self.record.parameters(node, hyper=True)):
                yield self._labelled(node, hyper=True)

    @cached_property
    def diagnostics(self) -> pd.DataFrame:
        """A row per parameter: its ``node``, ``r_hat``, ``ess_bulk`` and ``ess_tail``."""
        labels, nodes, found = [], [], []
        for block in self._blocks():
            labels += block.labels
            nodes += [block.node] * len(block.labels)
            found += [np.column_stack(convergence(block.unrounded[s])) for s in slices(block.draws)]
        index = pd.Index(labels, name="parameter")
        frame = pd.DataFrame(np.concatenate(found), index, ["r_hat", "ess_bulk", "ess_tail"])
        return frame.assign(node=pd.Series(nodes, index, object))

    def summary(self, prob: float = 0.94) -> pd.DataFrame:
        """Each parameter's mean, standard deviation and equal-tailed interval over the draws.

        ``mcse`` is the Monte Carlo error of the mean, and ``ess`` the bulk effective sample size.
        """
        require_share("prob", prob)
        rows = [_described(b.draws[s], prob) for b in self._blocks() for s in slices(b.draws)]
        found = self.diagnostics
        table = np.column_stack([np.concatenate(rows), found["ess_bulk"], found["r_hat"]])
        columns = ["mean", "sd", "lower", "upper", "mcse", "ess", "r_hat"]
        return pd.DataFrame(table, found.index, columns)

    @cached_property
    def idata(self) -> Any:
        """The draws and the sampler's statistics, in the installed ArviZ's container."""
        from pgmbayes.posterior.inference_data import labelled

        attrs = {name: value for name, value in self.settings.items() if name != "coupled"}
        return labelled(self.record, self.values, self.stats, attrs)

    def __repr__(self) -> str:
        (chains, draws), settings = self._shape, self.settings
        noun = "chain" if chains == 1 else "chains"
        run = [f"{chains} {noun} of {draws:,} draws from {settings['sampler']}"]
        if self.seed is not None:
            run.append(f"seed {self.seed}")
        if self.divergences is not None:
            run.append(f"{self.divergences:,} divergences")
        if settings["missing"] == "marginalize":
            run.append("empty cells marginalized")
        remarks = [*self.caveats, *filter(None, [settings.get("hidden states")])]
        if self.record.design is not None:
            remarks.append(str(self.record.design))
        if classes := self.record.attached(HiddenClasses):
            remarks.append(" ".join(sentence for sentence, _ in classes.findings))
        first = next(self._blocks())
        shown = pd.DataFrame(
            _described(first.draws[:8], 0.94)[:, :4],
            first.labels[:8],
            ["mean", "sd", "lower", "upper"],
        )
        return (
            f"Sampled posterior of {self.record.title}\n{', '.join(run)}.\n\n"
            + "".join(f"{sentence}\n\n" for sentence in remarks)
            + f"{shown.to_string(float_format='{:.4g}'.format)}\n"
            "...  "
            + worded(
                "summary() has every parameter, and pb.check() tests the draws.",
                "--parameters lists every parameter, and the check command tests the draws.",
            )
        )


def _described(draws: Array, prob: float) -> Array:
    """A row per parameter: mean, standard deviation, the interval's ends, the mean's error."""
    found = described_draws(draws, prob)
    sd = found[:, 1]
    return np.column_stack([found, np.where(sd > 0, sd / np.sqrt(effective_size(draws)), 0.0)])
