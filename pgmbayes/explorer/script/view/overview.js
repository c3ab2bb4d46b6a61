// The first view, for any reader: the target's answer, what moves it most, and groups to choose.

import { errorNote } from "./details.js";
import { button, byId, element, isolated, note, setAttributes } from "./elements.js";
import { Histogram } from "./histogram.js";
import { isClear, listOf, Row } from "./rows.js";
import { described, percentStyle, typed } from "./words.js";

const isSame = (a, b) => String(a?.states ?? typed(a)) === String(b.states ?? typed(b));

/** Name the mean of a number, or the chance of one of a variable's states. */
const quantity = (variable, state) =>
  state === null
    ? `The average of ${isolated(variable.title)}${variable.last ? `, up to ${variable.last}` : ""}`
    : `The chance that ${isolated(variable.title)} is ${isolated(state)}`;

export class Overview {
  constructor(page) {
    this.page = page;
    this.choices = [];
    byId("drivers").append(...page.model.drivers.map((driver) => this.driver(driver)));
  }

  /** Return a variable's panel: the outcome in its two most different groups, and its buttons. */
  driver({ variable, outcome, state, compared, choices }) {
    const { cards, model, scenario } = this.page;
    // The state of an outcome's strongest finding is the one that the page features.
    cards[outcome].featured ??= Math.max(cards[outcome].node.states?.indexOf(state) ?? 0, 0);
    const alike = model.drivers.filter((own) => own.outcome === outcome && own.state === state);
    const ends = alike.flatMap((own) => own.compared.flatMap(({ lower, upper }) => [lower, upper]));
    const axis = [Math.min(0, ...ends), Math.max(0, ...ends)];
    const rows = compared.map((estimate) => {
      const row = new Row(estimate.label, state === null ? cards[outcome].style : percentStyle);
      row.show(estimate, estimate, row.style, axis);
      return row.element;
    });
    const buttons = choices.map(({ label, finding }) => {
      const own = button(element("bdi", {}, label), () => {
        if (model.subject === null) this.page.focusOn(outcome, false);
        const chosen = isSame(scenario.findings[variable], finding);
        scenario.set(variable, chosen ? null : finding, false);
      });
      this.choices.push([own, variable, finding]);
      return own;
    });
    const { node } = cards[variable];
    node.labels = new Map(choices.map(({ label, finding }) => [typed(finding), label]));
    return element(
      "section",
      { className: "panel driver" },
      element("h3", {}, element("bdi", {}, node.title)),
      note(`${quantity(cards[outcome].node, state)}, where ${isolated(node.title)} is:`),
      ...rows,
      element("div", { className: "choices", role: "group", ariaLabel: node.title }, ...buttons),
    );
  }

  showFindings(findings) {
    for (const [own, variable, finding] of this.choices)
      setAttributes(own, { "aria-pressed": isSame(findings[variable], finding) });
  }

  /** Say in words how an estimate differs from the pinned one, or from that of all cases. */
  comparison({ change, pinned }, style) {
    const chosen = Object.keys(this.page.scenario.findings).length;
    if (!change) return note(chosen ? "" : "Choose a group to see how this changes.");
    const other = `${this.page.scenario.pinned ? "in the pinned scenario" : "among all cases"} (${style.value(pinned)})`;
    const size = style.change(Math.abs(change.value)).replace("+", "") + style.unit;
    const verdict = isClear(change, size)
      ? `${size} ${change.value < 0 ? "lower" : "higher"} than ${other}.`
      : `Not clearly different from that ${other}.`;
    const range = style.changeInterval(change);
    return element(
      "p",
      { className: "comparison" },
      element("b", {}, verdict),
      range && ` The difference is likely to be from ${range}${style.unit}.`,
    );
  }

  /** Return a number's histogram, or a bar for each state. */
  spread({ node, featured }, { estimates, bins, pinnedBins }, shown) {
    if (bins) {
      const histogram = new Histogram(node);
      histogram.show(bins, pinnedBins, shown.value);
      return [element("h3", {}, "How single cases vary"), histogram.element, histogram.axis];
    }
    const rows = estimates.with(featured, shown).map((estimate, code) => {
      const row = new Row(node.states[code], percentStyle);
      row.show({ ...estimate, change: undefined }, estimate);
      return row;
    });
    return [element("h3", {}, "All outcomes"), listOf(rows)];
  }

  /** Return the report's own figure for a scenario, if it has one. It needs no computing. */
  reported(outcome, state, findings) {
    const [[index, finding] = [], ...others] = Object.entries(findings);
    const { drivers } = this.page.model;
    const isAbout = (own) => own.outcome === outcome && own.state === state;
    if (!finding) return isAbout(drivers[0]) ? drivers[0].overall : null;
    if (others.length || finding.forced) return null;
    const driver = drivers.find((own) => isAbout(own) && own.variable === Number(index));
    return driver?.compared.find((own) => isSame(finding, own.finding));
  }

  /** Return an estimate with the report's figures in place of the page's, which are rougher. */
  refined(outcome, state, estimate) {
    const { findings, pinned } = this.page.scenario;
    const [own, other] = [findings, pinned ?? {}].map((one) => this.reported(outcome, state, one));
    if (!estimate?.change) return own ?? estimate;
    const found = { ...(own ?? estimate), pinned: other?.value ?? estimate.pinned };
    const change = { ...estimate.change };
    const step = found.value - found.pinned - change.value;
    for (const key of ["value", "lower", "upper"]) if (key in change) change[key] += step;
    return { ...found, change };
  }

  show(answers, otherwise = "There is no answer.") {
    const { cards, focused, model, scenario } = this.page;
    const card =
      cards[model.subject] ?? (focused?.featured >= 0 ? focused : cards[model.drivers[0].outcome]);
    const { estimates = [] } = answers?.[card.index] ?? {};
    const [name, style] = card.style
      ? [null, card.style]
      : [card.node.states[card.featured], percentStyle];
    const estimate = this.refined(card.index, name, estimates[card.featured]);
    const among = note(`Among ${described(model.variables, scenario.findings)}`);
    if (!estimate) {
      const why = card.fixed ? "You have chosen its value yourself." : otherwise;
      const heading = element("h2", { dir: "auto" }, card.node.title);
      return byId("answer").replaceChildren(among, heading, element("p", {}, why));
    }
    const spread = estimates.length ? this.spread(card, answers[card.index], estimate) : [];
    const range = style.interval(estimate);
    byId("answer").replaceChildren(
      among,
      element("h2", {}, quantity(card.node, name)),
      element(
        "p",
        { className: "figure" },
        element("b", {}, style.value(estimate.value)),
        range && element("span", {}, ` likely ${range}${card.style ? "" : "%"}`),
      ),
      this.comparison(estimate, style),
      element("div", {}, ...spread, errorNote([estimate], style)),
    );
  }
}
