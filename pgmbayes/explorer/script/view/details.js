// The panel beside the network: one node in full, a decision's policy, and the largest changes.

import { button, byId, element, isolated, keepingFocus, note } from "./elements.js";
import { markChange } from "./rows.js";
import { counted, decimal, listed, meanName, percentStyle } from "./words.js";

const [MOST_CHANGES, MOST_LINES] = [8, 200];

/** A mean that moves so many standard deviations ranks with a probability that goes from 0 to 1. */
const SPREADS = 2.5;

const TWO_DIGITS = new Intl.NumberFormat("en", {
  minimumSignificantDigits: 2,
  maximumSignificantDigits: 2,
});

const small = (text) => text && element("small", {}, text);
const labelOf = ({ node, histogram }, code) =>
  histogram ? meanName(node) : (node.states?.[code] ?? "expected utility");
const placeOfLargest = (values) => values.indexOf(Math.max(...values));

function table(headings, lines, className = "") {
  const head = element("tr", {}, ...headings.map((text) => element("th", { scope: "col" }, text)));
  const cell = (content) => (content.localName === "td" ? content : element("td", {}, content));
  const rows = lines.slice(0, MOST_LINES).map((line) => element("tr", {}, ...line.map(cell)));
  const more =
    lines.length > MOST_LINES && `The first ${MOST_LINES} of ${decimal(lines.length, 0)}`;
  return element("table", { className }, more && element("caption", {}, more), head, ...rows);
}

/** Return the cells of an estimate and, if it has one, of its change. */
function cells(estimate, style) {
  const [value, { change }] = [element("b", {}, style.value(estimate.value)), estimate];
  const own = element("td", {}, value, small(style.interval(estimate)));
  if (!change) return [own];
  const text = style.change(change.value);
  const moved = element("td", { className: "change" }, text, small(style.changeInterval(change)));
  markChange(moved, change, text);
  return [own, moved];
}

/** State twice the largest Monte Carlo standard errors of some estimates, if they have any. */
export function errorNote(estimates, { scale, unit }) {
  const parts = Object.entries({ error: "an estimate", endError: "an end of a likely range" });
  const errors = parts.flatMap(([key, what]) => {
    const error = 2 * scale * Math.max(...estimates.map((own) => own[key] || 0));
    return error > 1e-7 ? `±${TWO_DIGITS.format(error)}${unit} on ${what}` : [];
  });
  return errors.length > 0 && note(`The computation itself may be off by ${listed(errors)}.`);
}

/** Return a table of estimates, each after its label, and a note on their errors. */
function estimatesTable(heading, labels, estimates, style) {
  const headings = ["", heading, ...(estimates[0]?.change ? ["change"] : [])];
  const lines = labels.map((label, k) => [
    label,
    ...(estimates[k] ? cells(estimates[k], style) : []),
  ]);
  return [table(estimates.length ? headings : [], lines), errorNote(estimates, style)];
}

export class Details {
  constructor(page) {
    this.page = page;
  }

  /** A box for each state lets a reader with no keyboard choose several. */
  stateLabel({ node, index, finding }, code) {
    const box = element("input", {
      type: "checkbox",
      checked: Boolean(finding?.states.includes(code)),
      onchange: () => this.page.scenario.toggle(index, code, true),
    });
    return element("label", {}, box, element("bdi", {}, node.states[code]));
  }

  answerOf(card, { estimates = [], actions, policy } = {}) {
    if (card.style && !estimates.length) return [];
    if (card.style) return estimatesTable("estimate", [labelOf(card)], estimates, card.style);
    const labels = card.node.states.map((_, code) => this.stateLabel(card, code));
    if (!actions) return estimatesTable("chance", labels, estimates, percentStyle);
    const values = estimatesTable("expected utility", labels, actions, this.page.utilityStyle);
    return [...values, ...this.policyOf(card, policy)];
  }

  subgroupOf({ node, style }, { count, values }) {
    if (node.last !== undefined) return note("Some of the rows' own times are only lower bounds.");
    if (!count) return note("No row of the data matches these choices.");
    const figures = [...values].flatMap((value, code) => {
      if (style) return `average ${style.value(value)}`;
      return value ? `${isolated(node.states[code])} ${percentStyle.value(value)}` : [];
    });
    return note(`In the ${counted(count, "matching row")} of the data: ${figures.join(", ")}.`);
  }

  policyOf({ node }, { known, lines }) {
    if (!known.length) return [];
    const others = known.map((index) => this.page.model.variables[index]);
    const rows = lines.map(({ action, states }) => [
      ...states.map((code, j) => others[j].states[code]),
      element("b", {}, node.states[action]),
    ]);
    return [
      element("h3", {}, "Best policy"),
      table([...others.map(({ title }) => title), node.title], rows, "words"),
    ];
  }

  /** Return the total expected utility, and name each decision's best action. */
  outlook({ estimates, advice }) {
    const { cards, model, utilityStyle } = this.page;
    const chosen = model.decisions.some(({ index }) => cards[index].fixed);
    const sentences = advice.map(({ index, actions, value }) => {
      const { node, fixed } = cards[index];
      const best = actions.map((code) => isolated(node.states[code])).join(" or ");
      const rule = actions.length > 1 ? ", depending on what is seen" : "";
      const gain = fixed ? `, with an expected utility of ${utilityStyle.value(value)}` : "";
      const sentence = `The best action for ${isolated(node.title)} is ${best}${rule}${gain}.`;
      return element("p", {}, sentence);
    });
    return [
      element("h2", {}, chosen ? "With your choice" : "Under the best policy"),
      ...estimatesTable("estimate", ["expected utility"], estimates, utilityStyle),
      ...sentences,
    ];
  }

  jump({ node, index }) {
    return button(node.title, () => this.page.goTo(index), "jump");
  }

  neighbours({ index }) {
    const { cards, model } = this.page;
    const ways = { "Arrows from": ["child", "parent"], "Arrows to": ["parent", "child"] };
    return Object.entries(ways).flatMap(([title, [own, other]]) => {
      const near = model.layout.arcs.filter((arc) => arc[own] === index);
      const links = near.map((arc) => this.jump(cards[arc[other]]));
      return near.length ? [element("h3", {}, title), ...links] : [];
    });
  }

  /** Return the one line that stays in sight on a phone. */
  headline(card, { estimates = [], actions } = {}) {
    const all = actions ?? estimates;
    if (!all.length) return card?.node.title ?? "Details";
    const code = card.featured ?? placeOfLargest(all.map(({ value }) => value || 0));
    const style = card.style ?? (actions ? this.page.utilityStyle : percentStyle);
    const interval = style.interval(all[code]);
    return `${isolated(card.node.title)}, ${isolated(labelOf(card, code))}: ${style.value(all[code].value)}${interval && ` (${interval})`}`;
  }

  /** Rank the nodes by how far a probability or a mean has moved. */
  changes(answers) {
    const moved = this.page.cards.flatMap((card) => {
      const { estimates = [], actions, spread } = answers[card.index] ?? {};
      if (!estimates[0]?.change || actions || card.node.table || card.finding) return [];
      const gains = estimates.map((own) => own.change.value);
      const code = placeOfLargest(gains);
      const size = Math.abs(gains[code]) / (SPREADS * spread || 1);
      return [{ card, code, estimate: estimates[code], size }];
    });
    const ranked = moved.filter(({ size }) => size >= 5e-4).sort((a, b) => b.size - a.size);
    const rows = ranked
      .slice(0, MOST_CHANGES)
      .map(({ card, code, estimate }) => [
        element("td", {}, this.jump(card), small(labelOf(card, code))),
        ...cells(estimate, card.style ?? percentStyle),
      ]);
    const [{ pinned }, rest] = [this.page.scenario, ranked.length - rows.length];
    if (!rows.length) return pinned ? [note("Nothing else differs from the pinned scenario.")] : [];
    const others = rest ? ` ${counted(rest, "other variable")} moved less.` : "";
    return [
      element("h3", {}, `Largest changes from ${pinned ? "the pinned scenario" : "all cases"}`),
      table(["", "now", "change"], rows),
      note(`Chances change in percentage points.${others}`),
    ];
  }

  show(card, answers = []) {
    const [own, total] = [answers[card?.index], answers[this.page.cards.length]];
    const parts = total ? this.outlook(total) : [];
    if (card) {
      const { title, name, description } = card.node;
      parts.push(element("h2", { dir: "auto" }, title), name !== title && note(name));
      parts.push(description && element("p", {}, description), ...this.answerOf(card, own));
      parts.push(own?.subgroup && !card.fixed && this.subgroupOf(card, own.subgroup));
    } else parts.push(note("Click a variable's name to keep its answer in sight here."));
    const rest = [
      ...(answers.length ? this.changes(answers) : []),
      ...(card ? this.neighbours(card) : []),
    ];
    keepingFocus(byId("details"), () => {
      byId("focus").replaceChildren(...parts.filter(Boolean));
      byId("changes").replaceChildren(...rest);
    });
    const headline = this.headline(card, own);
    if (byId("headline").textContent !== headline) byId("headline").textContent = headline;
  }
}
