"""Pictures of results, drawn with matplotlib. All lengths in this package are in points."""

from pgmbayes.report.pictures.kinds import plot

__all__ = ["plot"]
