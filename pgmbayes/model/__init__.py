"""A table in, a ``Model`` out."""

from pgmbayes.model.learning import fit, learn
from pgmbayes.model.model import Model

__all__ = ["Model", "fit", "learn"]
