"""The questions that a network and a posterior both answer."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import pandas as pd

from pgmbayes.data.nesting import Nestings
from pgmbayes.data.schema import Label, Schema
from pgmbayes.decisions import sensitivity
from pgmbayes.decisions.choice import Choice, choose
from pgmbayes.decisions.sensitivity import Tornado, tornado
from pgmbayes.errors import Advice, listing, require_share, warn
from pgmbayes.inference import assignment, queries
from pgmbayes.inference.answer import Answer
from pgmbayes.inference.diagram import Diagram
from pgmbayes.inference.ensemble import Ensemble
from pgmbayes.inference.estimate import Estimate
from pgmbayes.inference.evidence import Evidence, code_evidence
from pgmbayes.inference.planning.plan import Engine
from pgmbayes.inference.population import Population, Tabulation
from pgmbayes.inference.queries import names_in
from pgmbayes.inference.question import sentence
from pgmbayes.inference.sequences import tables as sequences
from pgmbayes.inference.survival import Survival, duration_in

if TYPE_CHECKING:
    from pgmbayes.decisions.strategy import Strategy


class Questions(ABC):
    """The methods that `Network` and `Posterior` share. Each puts its question to an ``Ensemble``.

    A network is an ensemble of one member with no draws, so its answers have no intervals.
    """

    schema: Schema

    def query(
        self,
        variable: Any,
        given: Any = None,
        *,
        soft: Any = None,
        do: Any = None,
        prob: float = 0.94,
        engine: str = "junction-tree",
        order: str | Iterable[Label] | None = None,
        interval: str = "draws",
    ) -> Answer:
        """Return the distribution of a variable, or the joint of a list of discrete ones.

        Parameters
        ----------
        variable : name or list of names
            What is asked about.
        given : dict or Series, optional
            What is observed of other variables: a value, a list of states, or a range such as
            ``pb.above(60)``. None and NaN observe nothing.
        soft : dict, optional
            For a variable, the likelihood of some report under each of its states.
        do : dict, optional
            Values that are set by intervention, which cuts the arcs into them.
        prob : float
            The probability inside each interval. A network gives no intervals.
        engine : {"junction-tree", "elimination", "simulation"}
            The first two are exact where the CPDs allow it, and otherwise integrate or simulate.
            The last always simulates, and answers where no junction tree fits in memory.
        order : {"min-fill", "min-weight", "weighted-min-fill"} or list of names, optional
            The order of elimination. By default the cheapest that is found is used.
        interval : {"draws", "delta"}
            The first takes quantiles of the answers under all the draws. The second takes a
            first-order variance from the mean network, which is far quicker on a large network
            and is poor where the table rows that matter have few cases.

        Returns
        -------
        Answer
            A probability for each state, or a number's distribution. From a posterior it is the
            posterior predictive, with a credible interval for each state or for the mean.

        Examples
        --------
        >>> posterior = pb.learn(pb.load_example("penguins"), target="species").conjugate()
        >>> posterior.query("species", {"body_mass_g": pb.above(5000)})["Gentoo"] > 0.9
        True
        >>> states = {"rain": ["yes", "no"], "wet": ["yes", "no"]}
        >>> tables = {"rain": [0.2, 0.8], "wet": [[0.9, 0.1], [0.1, 0.9]]}
        >>> network = pb.Network.from_tables(states, {"wet": ["rain"]}, tables)
        >>> round(network.query("rain", given={"wet": "yes"})["yes"], 3)
        0.692
        """
        if order is not None and not isinstance(order, str):
            order = names_in(self.schema, order)
        evidence = self._evidence_about(variable, given, soft, do)
        return queries.query(
            self._ensemble, variable, evidence, Engine(engine, order), prob, interval
        )

    def probability(
        self,
        event: Any,
        given: Any = None,
        *,
        soft: Any = None,
        do: Any = None,
        prob: float = 0.94,
        engine: str = "junction-tree",
        interval: str = "draws",
        by: Any = None,
        population: Any = None,
        counts: Label | None = None,
    ) -> Any:
        """Return the probability of an event.

        Parameters
        ----------
        event : dict or Series
            A state, a list of states or a range for each of some variables. All must hold.
        given, soft, do, prob, engine, interval
            As for `query`.
        by : name, list of names or dict, optional
            Answers for each state of a column, or each combination of several. A number is cut in
            thirds. A dict lists the states or ranges to take, or a number's cuts.
        population : DataFrame or path, optional
            Rows to average over in place of the sample's, such as a census. Their columns may be
            any of the model's, and ``by`` may also name one that the model lacks.
        counts : name, optional
            The column of ``population`` that says how many each row stands for.

        Returns
        -------
        Estimate or DataFrame
            Its ``mean`` is the probability. A posterior's interval is ``lower`` to ``upper``. With
            ``by``, those are the columns of a table that has a row for each possible subgroup.

        Examples
        --------
        >>> posterior = pb.learn(pb.load_example("penguins"), target="species").conjugate()
        >>> heavy = posterior.probability({"body_mass_g": pb.above(5000)}, {"species": "Gentoo"})
        >>> round(heavy.mean, 1), heavy.observed.rows
        (0.5, 123.0)
        >>> network = pb.Network.from_tables({}, {}, {"x": pb.LinearGaussian(10, 4)})
        >>> network.probability({"x": pb.above(10)})
        P(x > 10) = 0.5000
        """
        names: list[Label] = list(getattr(event, "keys", list)())
        options = Engine(engine), prob, interval

        def ask(given: Any, rows: Population | None) -> Estimate:
            evidence = self._evidence_about(names, given, soft, do)
            return queries.probability(self._ensemble, event, evidence, *options, rows)

        return self._tabulation(names, given, by, population, counts).estimates(ask)

    def expectation(
        self,
        variable: Label,
        given: Any = None,
        *,
        soft: Any = None,
        do: Any = None,
        prob: float = 0.94,
        engine: str = "junction-tree",
        interval: str = "draws",
        by: Any = None,
        population: Any = None,
        counts: Label | None = None,
        up_to: float | None = None,
    ) -> Any:
        """Return the mean of a number.

        Parameters
        ----------
        variable : name
            A number, or a discrete variable whose states are numbers.
        given, soft, do, prob, engine, interval
            As for `query`.
        by, population, counts
            As for `probability`.
        up_to : number, optional
            For a censored duration, which has no plain mean: the restricted mean, in which a
            longer time counts as this one.

        Returns
        -------
        Estimate or DataFrame
            Its ``mean`` is the expectation. A posterior's interval is of that mean; for where a
            new value will fall, use `query`.

        Examples
        --------
        >>> posterior = pb.learn(pb.load_example("penguins"), target="species").conjugate()
        >>> round(posterior.expectation("body_mass_g", {"species": "Gentoo"}).mean, -2)
        5100.0
        >>> pb.Network.from_tables({"die": [1, 6]}, {}, {"die": [0.5, 0.5]}).expectation("die")
        E(die) = 3.5000
        """
        options = Engine(engine), prob, interval

        def ask(given: Any, rows: Population | None) -> Estimate:
            evidence = self._evidence_about(variable, given, soft, do)
            return queries.expectation(self._ensemble, variable, evidence, *options, rows, up_to)

        return self._tabulation([variable], given, by, population, counts).estimates(ask)

    def forecast(
        self, rows: Any, variable: Label, steps: int = 1, *, prob: float = 0.94
    ) -> pd.DataFrame:
        """Predict a variable of a dynamic network in the slices after each sequence's last row.

        Parameters
        ----------
        rows : DataFrame, path or dict
            The sequences so far, in long form. Empty cells and gaps are summed out.
        variable : name
            What to forecast.
        steps : int, default 1
            How many slices ahead. In a posterior, all of them share each draw.
        prob : float
            The probability that a number will fall inside its interval.

        Returns
        -------
        DataFrame
            Indexed by sequence and step, from 1. It has a column for each state, or a number's
            ``mean``, ``lower`` and ``upper``.

        Examples
        --------
        >>> tables = {pb.lag("rain"): [0.5, 0.5], "rain": [[0.7, 0.3], [0.2, 0.8]]}
        >>> states, parents = {"rain": ["yes", "no"]}, {"rain": [pb.lag("rain")]}
        >>> weather = pb.Network.from_tables(states, parents, tables)
        >>> weather.forecast({"rain": ["no", "yes"]}, "rain", 2)["yes"].round(2).tolist()
        [0.7, 0.55]
        """
        found = sequences.forecast(self._ensemble, rows, variable, steps, prob, credible=False)
        return sequences.forecast_table(found)

    def survival(
        self,
        variable: Label | None = None,
        given: Any = None,
        *,
        by: Any = None,
        soft: Any = None,
        do: Any = None,
        prob: float = 0.94,
        population: Any = None,
        counts: Label | None = None,
    ) -> Survival:
        """Return a censored duration's chance of lasting beyond each time of its follow-up.

        Parameters
        ----------
        variable : name, optional
            A duration that ``censored`` named. It may be left out if there is only one.
        given, soft, do, prob
            As for `query`.
        by, population, counts
            As for `probability`. There is a curve for each subgroup.

        Returns
        -------
        Survival
            It has a ``table``, a ``plot()``, the ``median`` and other quantiles.

        Examples
        --------
        >>> rows = pd.DataFrame({"arm": ["a", "b"] * 30, "days": range(60), "died": [1, 1, 0] * 20})
        >>> posterior = pb.analyze(rows, censored={"days": {"died": 0}})
        >>> posterior.survival("days", by="arm").at([10, 30]).index.tolist()
        [('a', 10), ('a', 30), ('b', 10), ('b', 30)]
        """
        node = duration_in(self.schema, variable)

        def ask(given: Any, rows: Population | None) -> Survival:
            evidence = self._evidence_about(node.name, given, soft, do)
            return queries.survival(self._ensemble, node, evidence, prob, rows)

        def condition(given: Any, rows: Population | None) -> str:
            phrases = self._evidence(given, soft, do).phrases(self.schema)
            return sentence([*(rows.chosen if rows else ()), *phrases])

        table = self._tabulation([node.name], given, by, population, counts)
        if by is None:
            return table.whole(ask)
        return Survival.joined(*table.each(ask), table.whole(condition))

    def marginals(
        self,
        given: Any = None,
        *,
        soft: Any = None,
        do: Any = None,
        prob: float = 0.94,
        engine: str = "junction-tree",
        interval: str = "draws",
    ) -> dict[Label, Answer]:
        """Return an answer for every unobserved variable, from one calibration or simulation.

        A network of tables keeps what it has planned, so that later calls with other evidence are
        several times as fast.

        Parameters
        ----------
        given, soft, do, prob, engine, interval
            As for `query`.

        Returns
        -------
        dict
            An ``Answer`` by variable, in column order. Intervals are worked out when they are read.

        Examples
        --------
        >>> posterior = pb.learn(pb.load_example("penguins"), target="species").conjugate()
        >>> posterior.marginals({"island": "Biscoe"})["species"]["Gentoo"] > 0.5
        True
        """
        evidence = self._evidence_about(list(self.schema), given, soft, do)
        return queries.marginals(self._ensemble, evidence, prob, Engine(engine), interval)

    def log_evidence(
        self,
        given: Any = None,
        *,
        soft: Any = None,
        do: Any = None,
        engine: str = "junction-tree",
    ) -> float:
        """Return the log of the evidence's probability. A probability of zero is an error.

        Parameters
        ----------
        given, soft, do, engine
            As for `query`.

        Returns
        -------
        float
            It is a log density, in the user's units, where the evidence has values of numbers.
            A posterior gives the posterior predictive probability.

        Examples
        --------
        >>> posterior = pb.learn(pb.load_example("penguins"), target="species").conjugate()
        >>> round(posterior.log_evidence({"species": ["Adelie", "Gentoo"]}), 1)
        -0.2
        """
        return self._ensemble.require_possible(self._evidence(given, soft, do), Engine(engine))

    def most_probable(
        self, given: Any = None, *, variables: Any = None, soft: Any = None, do: Any = None
    ) -> assignment.MostProbable:
        """Return the states that are most probable together.

        Parameters
        ----------
        given, soft, do
            As for `query`.
        variables : list of names, optional
            By default all unobserved discrete ones. The others are summed or integrated out.

        Returns
        -------
        MostProbable
            Its ``assignment``, and the ``probability`` of that given the evidence.

        Examples
        --------
        >>> posterior = pb.learn(pb.load_example("penguins"), target="species").conjugate()
        >>> posterior.most_probable({"body_mass_g": 5500}, variables=["species"]).assignment
        {'species': 'Gentoo'}
        """
        return assignment.most_probable(self._ensemble, self._evidence(given, soft, do), variables)

    def choose(
        self,
        variable: Any,
        utilities: Any,
        given: Any = None,
        *,
        soft: Any = None,
        do: Any = None,
        prob: float = 0.94,
    ) -> Choice:
        """Compare actions by their expected utility.

        Parameters
        ----------
        variable : label or list
            The discrete variables that the utilities depend on.
        utilities : DataFrame or dict
            A row for each action and a column for each state, matched by label.
        given, soft, do : dict, optional
            The evidence, as for `query`.
        prob : float, default 0.94
            The probability inside the intervals.

        Returns
        -------
        Choice
            It has ``best``, ``table``, ``value_of_observing()`` and ``tornado()``. A posterior adds
            intervals, each action's probability of being the best, and ``value_of_parameters``.

        Examples
        --------
        >>> rows = pd.DataFrame({"rain": ["yes", "no", "no"]})
        >>> posterior = pb.fit(rows, {"rain": []}).conjugate()
        >>> utilities = {"walk": {"yes": -9, "no": 2}, "bus": {"yes": 0, "no": 0}}
        >>> posterior.choose("rain", utilities).best
        'bus'
        """
        return choose(self, variable, utilities, given, soft, do, prob=prob)

    def decide(
        self, given: Any = None, *, soft: Any = None, do: Any = None, prob: float = 0.94
    ) -> "Strategy":
        """Find the best policy for the decision nodes, if each decision recalls all before it.

        A posterior finds the one policy that is best on average over the parameters. Its model
        must come from a network that has decision and utility nodes.

        Parameters
        ----------
        given, soft, do : dict, optional
            What is known before the first decision. A decision that is given counts as made.
        prob : float, default 0.94
            The probability inside the interval of the policy's value.

        Returns
        -------
        Strategy
            It has ``expected_utility``, ``policy``, ``value_of_observing()``,
            ``value_of_parameters`` and ``tornado()``.

        Examples
        --------
        >>> network = pb.Network.from_tables(
        ...     {"rain": ["yes", "no"], "go": ["walk", "bus"]}, {"joy": ["go", "rain"]},
        ...     {"rain": [0.5, 0.5]}, decisions=["go"], utilities={"joy": [[-9, 2], [0, 0]]})
        >>> network.decide().policy
        {'go': 'bus'}
        >>> cases = pd.DataFrame({"rain": ["no"] * 8, "go": ["walk", "bus"] * 4})
        >>> pb.fit(cases, network).conjugate().decide().policy
        {'go': 'walk'}
        """
        from pgmbayes.decisions.strategy import decide  # It loads networkx.

        return decide(self, self._diagram, given, soft, do, prob)

    def tornado(
        self,
        variable: Label,
        state: Any,
        given: Any = None,
        *,
        soft: Any = None,
        do: Any = None,
        prob: float = 0.94,
        spread: float | None = None,
        top: int = 10,
    ) -> Tornado:
        """Find the probabilities that move an answer most, one at a time.

        Parameters
        ----------
        variable, state
            The answer is the probability of this state.
        given, soft, do : dict, optional
            The evidence, as for `query`.
        prob : float, default 0.94
            In a posterior, each probability moves over its credible interval of this size, with
            all other rows of all tables at their means.
        spread : float, optional
            Each probability moves up and down by this share of its distance from 0 or 1, whichever
            is nearer. The rest of its row makes room in proportion. A network's default is 0.2.
        top : int, default 10
            How many probabilities to keep.

        Returns
        -------
        Tornado
            It has a ``table`` and a ``plot()``.

        Examples
        --------
        >>> rows = pd.DataFrame({"rain": ["yes", "no", "no"]})
        >>> posterior = pb.fit(rows, {"rain": []}).conjugate()
        >>> list(posterior.tornado("rain", "yes").table.index)
        ['P(rain=no)']
        >>> network = pb.Network.from_tables({"rain": ["yes", "no"]}, {}, {"rain": [0.25, 0.75]})
        >>> network.tornado("rain", "yes").table["at_high"].round(2).to_dict()
        {'P(rain=yes)': 0.3}
        """
        evidence = self._evidence_about(variable, given, soft, do)
        return tornado(self, variable, state, evidence, top, spread, prob)

    def expected_information(
        self,
        variable: Label,
        given: Any = None,
        *,
        candidates: Any = None,
        soft: Any = None,
        do: Any = None,
        prob: float = 0.94,
    ) -> pd.DataFrame:
        """Say which observation to make next: what each would tell about a discrete variable.

        Parameters
        ----------
        variable : label
            What is to be learned about.
        candidates : list of labels, optional
            What could be observed. By default it is every unobserved chance variable.
        given, soft, do, prob
            As for `query`.

        Returns
        -------
        DataFrame
            The best comes first. ``information`` is the mutual information given the evidence, in
            nats. A posterior averages it over the draws, and adds ``lower`` and ``upper``.

        Examples
        --------
        >>> posterior = pb.learn(pb.load_example("penguins"), "species").posterior()
        >>> posterior.expected_information("species", candidates=["sex", "island"]).index[0]
        'island'
        """
        require_share("prob", prob)
        ensemble, evidence = self._ensemble, self._evidence_about(variable, given, soft, do)
        if candidates is None:
            candidates = [name for name in self.schema if name not in self._diagram.decisions]
        return sensitivity.expected_information(ensemble, variable, evidence, candidates, prob)

    def derivatives(
        self,
        variable: Label,
        state: Any,
        given: Any = None,
        *,
        soft: Any = None,
        do: Any = None,
        prob: float = 0.94,
    ) -> pd.DataFrame:
        """Differentiate an answer by each parameter that can move it.

        When a probability moves, the others of its row move against it in proportion.

        Parameters
        ----------
        variable, state
            The answer is ``P(variable = state | evidence)``.
        given, soft, do, prob
            As for `query`.

        Returns
        -------
        DataFrame
            The ``derivative`` by parameter. A posterior takes it at the posterior mean, and adds
            its interval over the draws.

        Examples
        --------
        >>> posterior = pb.fit(pd.DataFrame({"coin": ["h", "h", "t"]}), {"coin": []}).posterior()
        >>> sorted(posterior.derivatives("coin", "h")["derivative"].round(2))
        [-1.0, 1.0]
        """
        require_share("prob", prob)
        evidence = self._evidence_about(variable, given, soft, do)
        target = sensitivity.discrete_target(self._ensemble, variable, evidence)
        return self._derivatives(target.name, target.code(state), evidence, prob)

    @property
    @abstractmethod
    def _ensemble(self) -> Ensemble:
        """The sources of answers, as the engines take them."""

    @property
    @abstractmethod
    def _diagram(self) -> Diagram:
        """The decisions and utilities, and whether the arcs are causal."""

    @abstractmethod
    def _derivatives(
        self, target: Label, code: int, evidence: Evidence, prob: float
    ) -> pd.DataFrame:
        """Return the table of `derivatives`, for a request that has been checked and coded."""

    def _tabulation(
        self, asked: list[Label], given: Any, by: Any, population: Any, counts: Label | None
    ) -> Tabulation:
        rows = Population.of(self.schema, population, counts, asked, by)
        return Tabulation(self.schema, self._ensemble.rows, self._nestings, given, by, rows)

    def _nestings(self, names: list[Label]) -> Nestings:
        """Return which of some columns lie within others. A network says that by its zeros."""
        return Nestings()

    def _evidence(self, given: Any = None, soft: Any = None, do: Any = None) -> Evidence:
        """Return the evidence in codes."""
        return self._diagram.admitted(code_evidence(self.schema, given, soft, do))

    def _evidence_about(self, variables: Any, given: Any, soft: Any, do: Any) -> Evidence:
        """Return the evidence in codes, and warn if the answer depends on an open decision."""
        evidence = self._evidence(given, soft, do)
        if undecided := [name for name in self._diagram.decisions if name not in evidence.names]:
            names = [*names_in(self.schema, variables), *evidence.names]
            graphs = (source.graph for source, _ in self._ensemble.members)
            needed = set[Label]().union(*(graph.ancestral(names, evidence.cut) for graph in graphs))
            if found := [name for name in undecided if name in needed]:
                warn(
                    f"This answer takes the decision {listing(found)} as made at random.",
                    Advice(
                        "Put an action in given, or use decide().",
                        shell="Put an action after --given, or use the decide command.",
                    ),
                )
        return evidence
