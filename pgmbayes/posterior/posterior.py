"""What every posterior can do, however it was obtained."""

from abc import ABC, abstractmethod

import pandas as pd

from pgmbayes.cpds.categorical import Categorical
from pgmbayes.cpds.dirichlet import Dirichlet
from pgmbayes.cpds.gaussian import LinearGaussian
from pgmbayes.cpds.normal_inverse_gamma import NormalInverseGamma
from pgmbayes.data.schema import Label
from pgmbayes.posterior.record import Record


class Posterior(ABC):
    """A distribution over a network's parameters."""

    record: Record

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of draws, over all chains."""

    @property
    def independent(self) -> bool:
        """Whether the CPDs are independent of each other, so that each can be averaged alone."""
        return True

    @abstractmethod
    def drawn(self, node: Label) -> Categorical | LinearGaussian:
        """A node's CPD in standard units, with one leading axis of draws, chain after chain."""

    def exact(self, node: Label) -> Dirichlet | NormalInverseGamma | None:
        """A node's closed-form posterior in standard units, if answers should come from that."""
        return None

    @abstractmethod
    def summary(self, prob: float = 0.94) -> pd.DataFrame:
        """A row per parameter, under the user's names and in the user's units."""
