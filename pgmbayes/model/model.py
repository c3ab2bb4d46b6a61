"""A structure, a prior and the statistics of some rows: everything but the posterior itself."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from pgmbayes.data.schema import Label, Schema
from pgmbayes.data.statistics.sufficient import is_transformed
from pgmbayes.display import Displayed
from pgmbayes.errors import require_choice
from pgmbayes.families.prior import Prior
from pgmbayes.libraries import prepare
from pgmbayes.model import description, structures
from pgmbayes.model.description import describe
from pgmbayes.model.quick import quick_posterior
from pgmbayes.model.unused_cells import missing_for, with_expected_statistics
from pgmbayes.model.updating import on_other_rows, relearned, replaced, updated
from pgmbayes.network import Network
from pgmbayes.posterior.classes import HiddenClasses
from pgmbayes.posterior.posterior import Posterior
from pgmbayes.posterior.record import Record

if TYPE_CHECKING:
    import networkx as nx


@dataclass(frozen=True, eq=False, repr=False)
class Model(Displayed):
    """A structure, a prior and the statistics of some rows: what `learn` and `fit` return.

    It prints what it holds, and ``plot()`` draws it. ``posterior()`` leads on to answers.

    Examples
    --------
    >>> model = pb.learn(pb.load_example("penguins"), target="species")
    >>> model.target, model.dag.number_of_nodes()
    ('species', 8)
    """

    record: Record

    @property
    def dag(self) -> "nx.DiGraph":
        """The structure, as a frozen ``networkx.DiGraph``."""
        return self.record.dag

    @property
    def target(self) -> Label | None:
        """The column to predict, or None."""
        return self.record.target

    @property
    def schema(self) -> Schema:
        """Each variable with its type and its states, by name."""
        return self.record.schema

    @property
    def hidden(self) -> HiddenClasses | None:
        """The comparison of the hidden nodes' numbers of states and their modes, or None."""
        return self.record.attached(HiddenClasses)

    @cached_property
    def prior(self) -> Prior:
        """The prior, with every node's numbers resolved and in the user's units."""
        record = self.record
        nodes = {
            name: p.in_user_units(record.parent_sets[name]) for name, p in record.families.items()
        }
        scales = tuple(filter(is_transformed, record.schema.variables))
        return replace(record.prior, nodes=nodes, scales=scales)

    @property
    def arcs(self) -> pd.DataFrame:
        """Why each arc between attributes is there: ``gain = rows * (cmi - threshold)`` nats.

        After `analyze` it has each arc's ``strength``, from 0 to 1, instead.
        """
        return description.arc_gains(self.record)

    @cached_property
    def description_length(self) -> float:
        """The description length ``-loglik + (k / 2) ln N`` in nats, for k free parameters."""
        return description.description_length(self.record)

    @cached_property
    def log_marginal_likelihood(self) -> float:
        """The log probability of the rows under the prior, with every parameter integrated out."""
        return description.log_marginal_likelihood(self.record)

    def candidate_arcs(self, *, data: Any = None) -> pd.DataFrame:
        """Score every pair of attributes, as ``arcs`` scores those that were joined.

        Parameters
        ----------
        data : table, optional
            Rows to use in place of the model's own.

        Returns
        -------
        DataFrame
            A row per pair, with ``chosen`` true for those that the model joins.

        Examples
        --------
        >>> pairs = pb.learn(pb.load_example("penguins"), "species").candidate_arcs()
        >>> len(pairs)
        21
        """
        return structures.candidate_arcs(self.record, data)

    def arc_probabilities(
        self, *, over: str = "forests", data: Any = None, **options: Any
    ) -> pd.DataFrame:
        """Return the posterior probability of each arc, under a uniform prior on the structures.

        Parameters
        ----------
        over : {"forests", "dags"}, default "forests"
            The structures to weigh. Both keep to the constraints that `learn` was given.
        data : table, optional
            Rows to use in place of the model's own.
        **options
            For DAGs, ``max_parents``. Where there are too many variables for the exact answer,
            also the sampler's ``chains``, ``sweeps`` and ``seed``.

        Returns
        -------
        DataFrame
            Over forests, the probability that two attributes are joined in either direction.
            Over DAGs, ``P(row -> column)``, with ``exact`` and ``standard_error`` in its ``attrs``.

        Examples
        --------
        >>> arcs = pb.learn(pb.load_example("penguins"), "species").arc_probabilities(over="dags")
        >>> bool(arcs.loc["species", "bill_length_mm"] > 0.9)
        True
        """
        return structures.arc_probabilities(self.record, over, data, options)

    def arc_stability(
        self, replicates: int = 200, *, seed: Any = 0, data: Any = None
    ) -> pd.DataFrame:
        """Repeat this model's search on bootstrap samples of the rows.

        Parameters
        ----------
        replicates : int, default 200
            The number of samples.
        seed : int or Generator, default 0
            The source of randomness.
        data : table, optional
            Rows to use in place of the model's own.

        Returns
        -------
        DataFrame
            The share of runs with an arc from the row to the column. Add its transpose for the
            share that join a pair in either direction.

        Examples
        --------
        >>> model = pb.learn(pb.load_example("penguins"), "species")
        >>> float(model.arc_stability(20).loc["species", "island"])
        1.0
        """
        return structures.arc_stability(self.record, replicates, seed, data)

    def average(
        self,
        forests: int = 200,
        *,
        over: str = "forests",
        seed: Any = 0,
        draws: int = 4000,
        missing: str = "auto",
        data: Any = None,
        **options: Any,
    ) -> Posterior:
        """Return a posterior over structures as well as parameters.

        Parameters
        ----------
        forests : int, default 200
            How many structures to draw from their posterior.
        over : {"forests", "dags"}, default "forests"
            The structures to weigh.
        seed : int or Generator, default 0
            The source of randomness.
        draws : int, default 4000
            The draws of parameters, which are divided among the structures.
        missing : {"auto", "available"}, default "auto"
            An average cannot sum empty cells out. It is refused where that matters, unless this
            is ``"available"``.
        data : table, optional
            Rows to use in place of the model's own.
        **options
            As in `arc_probabilities`.

        Returns
        -------
        Posterior
            Its intervals include the uncertainty of the structure.

        Examples
        --------
        >>> average = pb.learn(pb.load_example("penguins"), "species").average(20)
        >>> average.query("species", {"island": "Torgersen"})["Adelie"] > 0.9
        True
        """
        require_choice("missing", missing, ["auto", "available"])
        average = structures.average(self.record, forests, over, draws, seed, data, options)
        if missing == "auto":
            structures.require_no_cells_that_matter(average)
        return average

    def update(
        self, data: Any, *, stream: bool | None = None, reading: Mapping[str, Any] | None = None
    ) -> "Model":
        """Return the model with more rows. Its structure, states, cuts and resolved prior stay.

        The model of an analysis chooses its histograms' cells and its terms again, on all the rows.

        Parameters
        ----------
        data : table
            The new rows. For a model from `Network.as_prior` they may lack whole columns, which
            are then hidden nodes.
        stream, reading
            As in `fit`.

        Returns
        -------
        Model
            A new model. This one is unchanged.

        Examples
        --------
        >>> model = pb.fit(pd.DataFrame({"coin": ["heads", "tails"]}), {"coin": []})
        >>> model.update(pd.DataFrame({"coin": ["heads"] * 6})).posterior().parameters("coin")
        Dirichlet(alpha=[7.5, 1.5])
        """
        return Model(relearned(updated(self.record, data, stream, reading)))

    def mle(self, *, missing: str = "auto", data: Any = None) -> Network:
        """Return the maximum-likelihood network. Its CPDs mark the configurations with no rows.

        Parameters
        ----------
        missing, data
            As in `sample`. Empty cells are summed out by the EM algorithm.

        Returns
        -------
        Network

        Examples
        --------
        >>> model = pb.fit(pd.DataFrame({"coin": ["heads", "tails"] * 2}), {"coin": []})
        >>> model.mle().query("coin")["heads"]
        0.5
        """
        return description.most_likely_network(with_expected_statistics(self._on(data), missing))

    def conjugate(
        self, draws: int = 4000, *, seed: Any = 0, missing: str = "auto", data: Any = None
    ) -> Posterior:
        """Return the posterior in closed form, which needs a conjugate prior on every node.

        Where empty cells are summed out, the posterior of the nodes that they touch is a mixture
        of closed forms over the completions of the table, and is given by draws.

        Parameters
        ----------
        draws : int, default 4000
            How many draws an interval comes from. A closed form makes them only when asked.
        seed : int or Generator, default 0
            The source of those draws.
        missing, data
            As in `sample`.

        Returns
        -------
        Posterior
            In closed form, its point answers and its ``summary()`` are exact.

        Examples
        --------
        >>> model = pb.fit(pd.DataFrame({"coin": ["heads", "heads", "tails"]}), {"coin": []})
        >>> model.conjugate().parameters("coin")
        Dirichlet(alpha=[2.5, 1.5])
        """
        self.record.require_conjugate("A closed-form posterior")
        return quick_posterior(self._on(data), draws, seed, missing)

    def posterior(
        self, *, seed: Any = 0, draws: int = 4000, missing: str = "auto", data: Any = None
    ) -> Posterior:
        """Return the best posterior that is quick to find.

        Each node gets its closed form if it has one. A regression gets draws that are checked
        against its exact density. NUTS runs for any other node, and for one that fails.
        Empty cells that matter are summed out, by data augmentation or else by NUTS.

        Parameters
        ----------
        seed : int or Generator, default 0
            The source of randomness.
        draws : int, default 4000
            How many draws an interval comes from.
        missing, data
            As in `sample`.

        Returns
        -------
        Posterior
            It prints which method each node got.

        Examples
        --------
        >>> model = pb.fit(pb.load_example("penguins"), {"sex": ["body_mass_g"]}, families="auto")
        >>> model.posterior().probability({"sex": "male"}, {"body_mass_g": 6000}).lower > 0.7
        True
        """
        return quick_posterior(self._on(data), draws, seed, missing)

    def to_pymc(
        self,
        *,
        observed: bool | None = None,
        without: Label | Collection[Label] = (),
        missing: str = "auto",
        data: Any = None,
    ) -> Any:
        """Return the model as a ``pymc.Model``, to extend or sample as you like.

        Parameters
        ----------
        observed : bool, optional
            With True each column is an observed variable over the complete rows, as PyMC's graph,
            predictive sampling, ``compute_log_likelihood`` and ``do`` need. With False the
            likelihood is made of potentials and the priors are stacked, which is quicker to sample.
            The posterior is the same. The default is True where the model keeps from 1 to 10,000
            complete rows. Otherwise it has the potentials, and a variable for each parameter.
        without : list of labels, optional
            The nodes whose likelihood you will write yourself. The model has only their priors.
        missing : str, default "auto"
            How rows with empty cells count, as in `sample`.
        data : table, optional
            Rows to use in place of the model's own.

        Returns
        -------
        pymc.Model
            Each CPD has named parameters in your units, such as ``p_species``.

        Examples
        --------
        >>> model = pb.fit(pb.load_example("penguins"), [("species", "body_mass_g")])
        >>> [variable.name for variable in model.to_pymc().observed_RVs]
        ['species', 'body_mass_g']
        >>> [variable.name for variable in model.to_pymc(without=["body_mass_g"]).observed_RVs]
        ['species']
        """
        prepare()
        from pgmbayes.fitting import compiler, generative

        record = self._on(data)
        one = not isinstance(without, Collection) or isinstance(without, str)
        one = one or (isinstance(without, tuple) and without in record.schema)
        named: Any = [without] if one else without
        left_out = list(dict.fromkeys(record.schema[name].name for name in named))
        compiler.require_separable(record, left_out)
        options: Any = {"missing": missing_for(record, missing), "without": left_out}
        if observed or (observed is None and generative.suits(record)):
            return generative.to_pymc(record, **options)
        return compiler.to_pymc(record, stacked=observed is not None, **options)

    def sample(
        self,
        draws: int = 1000,
        *,
        chains: int = 4,
        seed: Any = None,
        missing: str = "auto",
        backend: str = "packed",
        data: Any = None,
        **options: Any,
    ) -> Posterior:
        """Sample the posterior with NUTS. It warns of divergences, and of chains that disagree.

        Parameters
        ----------
        draws : int, default 1000
            The draws that each chain keeps.
        chains : int, default 4
            The number of chains.
        seed : int or Generator, optional
            The source of randomness. Without it a fresh one is made, and kept as ``.seed``.
        missing : {"auto", "available", "marginalize"}, default "auto"
            With ``"marginalize"`` the empty cells are summed out of the likelihood, so that every
            recorded cell counts. With ``"available"`` each CPD uses only the rows that have a
            class, its node and its parents. ``"auto"`` takes the second where the rows that it
            leaves out are few and like the rest, and otherwise the first.
        backend : {"packed", "pymc"}, default "packed"
            The packed density is compiled once for all networks of tables and Gaussians. With
            ``"pymc"``, ``pymc.sample`` runs on the model of ``to_pymc(observed=False)``, which
            takes longer.
        data : table, optional
            Rows to use in place of the model's own.
        **options
            Keywords of ``pymc.sample``, such as ``tune``, ``target_accept``, ``max_treedepth``,
            ``cores``, ``progressbar`` and ``nuts_sampler``.

        Returns
        -------
        Posterior
            `check` tests its draws, and ``idata`` holds them for ArviZ.

        Examples
        --------
        >>> model = pb.fit(pb.load_example("penguins"), [("species", "body_mass_g")])
        >>> pb.check(model.sample(seed=1)).passed
        True
        """
        from pgmbayes.fitting.sampler import sample

        record = self._on(data)
        options |= {"backend": backend, "missing": missing_for(record, missing)}
        return sample(record, draws, chains=chains, seed=seed, **options)

    def posterior_from(self, idata: Any, *, missing: str = "auto", data: Any = None) -> Posterior:
        """Return the posterior that your own draws of `to_pymc` stand for.

        It warns if the draws come from a model with other variables or another density, or one that
        counts a column's rows twice. Your own variables stay in ``idata``. Answers always use the
        network's own CPDs, and say what they leave out.

        Parameters
        ----------
        idata : InferenceData or DataTree
            What ``pymc.sample`` returned. Variables are read by name, and states by label.
        missing, data
            As they were given to `to_pymc`.

        Returns
        -------
        Posterior
            It is queried, checked and saved like the result of `sample`.

        Examples
        --------
        >>> model = pb.fit(pb.load_example("penguins"), [("species", "body_mass_g")])
        >>> idata = model.sample(seed=1).idata  # or pymc.sample(model=model.to_pymc())
        >>> round(model.posterior_from(idata).query("species")["Adelie"], 2)
        0.44
        """
        from pgmbayes.fitting.imported import posterior_from

        record = self._on(data)
        return posterior_from(record, idata, missing=missing_for(record, missing))

    def save(
        self, path: str | os.PathLike[str], *, rows: bool = False, small_cells: bool = False
    ) -> None:
        """Write the model as one file, which `load` reads.

        Parameters
        ----------
        path : path
            The file, by custom with the extension ``.pgmb``.
        rows : bool, default False
            Whether the file also holds the rows of the data.
        small_cells : bool, default False
            Whether the file keeps the statistics of one or two rows, which give those rows back.

        Examples
        --------
        >>> pb.learn(pb.load_example("penguins"), "species").save("penguins.pgmb")
        >>> pb.load("penguins.pgmb").target
        'species'
        """
        from pgmbayes.formats.saved import save

        save(self, path, rows=rows, small_cells=small_cells)

    def _on(self, data: Any) -> Record:
        """Return the record of the same structure and prior, with ``data`` in place of its rows."""
        if data is None:
            return self.record
        return on_other_rows(self.record, replaced(self.record, data))

    def _dag_posterior(self, data: Any, **options: Any) -> Any:
        return structures.over_dags(self.record, data, options)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if not name.startswith("_") and hasattr(Posterior, name) and not hasattr(Model, name):
                raise AttributeError(
                    f"A Model has no {name!r}, but its posterior has: use model.posterior().{name}."
                )
            return object.__getattribute__(self, name)

    def __repr__(self) -> str:
        return describe(self.record)
