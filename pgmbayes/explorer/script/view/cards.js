// The card of each node: a variable with states, a decision, a number or a utility.

import { button, element, setAttributes, setClasses } from "./elements.js";
import { Histogram } from "./histogram.js";
import { listOf, Row } from "./rows.js";
import { meanName, numberStyle, parsed, probabilityStyle, typed } from "./words.js";

/** A card has `showFinding`, which is immediate, and `showAnswer`, for when the answer has come. */
class Card {
  constructor(node, index, kind, page) {
    Object.assign(this, { node, index });
    const title = element("span", { dir: "auto" }, node.title);
    this.name = button(title, () => page.focusOn(index), "name");
    this.name.title = [node.title, node.description].filter(Boolean).join("\n");
    const properties = { className: `card ${kind}`, role: "group", ariaLabel: node.title };
    this.element = element("section", properties, this.name);
    this.element.dataset.name = node.name;
  }

  showFinding(finding) {
    this.finding = finding;
    this.fixed = finding && !finding.range && !(finding.states?.length > 1);
    const { forced } = finding ?? {};
    setClasses(this.element, { fixed: this.fixed, forced, observed: finding && !forced });
  }
}

export class StatesCard extends Card {
  constructor(node, index, page) {
    super(node, index, node.decision ? "decision" : "states", page);
    const style = probabilityStyle(true);
    const toggle = (code) => (event) =>
      page.scenario.toggle(index, code, event.shiftKey || event.ctrlKey || event.metaKey);
    this.rows = node.states.map((state, code) => new Row(state, style, toggle(code)));
    this.utilityStyle = page.utilityStyle;
    this.element.append(listOf(this.rows));
  }

  showFinding(finding) {
    const wasFixed = this.fixed;
    super.showFinding(finding);
    for (const [code, row] of this.rows.entries()) {
      const chosen = Boolean(finding?.states.includes(code));
      setAttributes(row.element, { "aria-pressed": chosen });
      setClasses(row.element, { excluded: finding && !chosen });
      if (this.fixed || wasFixed) row.show(undefined, { value: Number(this.fixed && chosen) });
      if (this.fixed) setClasses(row.element, { never: false, best: false });
    }
  }

  showAnswer({ estimates, actions }) {
    const best = actions && Math.max(...actions.map(({ value }) => value));
    for (const [code, estimate] of estimates.entries()) {
      const row = this.rows[code];
      row.show(actions?.[code] ?? estimate, estimate, actions && this.utilityStyle);
      setClasses(row.element, {
        never: !actions && estimate.value === 0 && !(estimate.upper > 1e-200),
        best: actions && actions[code].value === best,
      });
    }
  }
}

export class NumberCard extends Card {
  constructor(node, index, page) {
    super(node, index, "number", page);
    const enter = (text) => {
      try {
        page.scenario.set(index, text.trim() ? parsed(node, text) : null);
      } catch (error) {
        this.input.setCustomValidity(error.message);
        this.input.reportValidity();
      }
    };
    this.histogram = new Histogram(node, (text) => {
      const [first, last] = text.split(" to ");
      enter(first === last && first === typed(this.finding) ? "" : text);
    });
    this.style = numberStyle(this.histogram.span);
    this.row = new Row(meanName(node), this.style);
    this.input = element("input", {
      type: "search",
      placeholder: "a value or a range",
      ariaLabel: `Value or range of ${node.title}`,
      autocomplete: "off",
      onchange: () => enter(this.input.value),
      onkeydown: ({ key }) => {
        if (key === "Enter") enter(this.input.value);
      },
      oninput: () => {
        this.input.setCustomValidity("");
        if (!this.input.value && this.finding) enter("");
      },
    });
    this.element.append(this.histogram.element, this.histogram.axis, this.row.element, this.input);
  }

  showFinding(finding) {
    super.showFinding(finding);
    this.input.value = typed(finding);
    this.input.setCustomValidity("");
    this.histogram.select(finding);
    if (this.fixed) this.showAnswer({ estimates: [] });
  }

  showAnswer({ estimates: [mean], bins, pinnedBins }) {
    this.row.show(mean);
    this.row.element.style.visibility = mean ? "" : "hidden";
    this.histogram.show(bins, pinnedBins, mean?.value);
  }
}

export class UtilityCard extends Card {
  constructor(node, index, page) {
    super(node, index, "utility", page);
    this.style = page.utilityStyle;
    this.row = new Row("expected", this.style);
    this.element.append(listOf([this.row]));
  }

  showAnswer({ estimates: [value] } = { estimates: [] }) {
    this.row.show(value);
  }
}
