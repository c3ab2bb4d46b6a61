"""The base of every result that has a picture and a view in Jupyter."""

from typing import Any


class Displayed:
    """Gives a result ``plot`` and an HTML view in Jupyter."""

    def plot(self, *args: Any, **options: Any) -> Any:
        """Draw this object with Matplotlib.

        Parameters
        ----------
        *args
            The kind of picture, such as ``"network"``. Each object has a default kind, and an
            unknown one raises an error that lists them all.
        **options
            The options of that kind, and ``ax`` for the axes to draw on.

        Returns
        -------
        Axes or array of Axes

        Examples
        --------
        >>> model = pb.learn(pb.load_example("penguins"), target="species")
        >>> model.plot("arcs").figure.savefig("arcs.png")
        """
        from pgmbayes.report.pictures.kinds import plot

        return plot(self, *args, **options)

    def _repr_html_(self) -> str:
        from pgmbayes.report.views import view

        return view(self)
