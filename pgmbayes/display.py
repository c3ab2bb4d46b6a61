"""How results reach their pictures and notebook views, which load only when asked for."""

from typing import Any


class Displayed:
    """Gives a result ``plot`` and an HTML view in Jupyter."""

    def plot(self, *args: Any, **options: Any) -> Any:
        """Draw this object with matplotlib, on ``ax=`` if given, and return the axes."""
        from pgmbayes.report.pictures import plot

        return plot(self, *args, **options)

    def _repr_html_(self) -> str:
        from pgmbayes.report.views import view

        return view(self)
