// One line of a card: a label, an estimate, its interval and its change, over a bar.

import { clip } from "../families/special.js";
import { element, setClasses } from "./elements.js";

/** Say whether a change, written as `text`, shows a digit and has an interval that leaves out zero. */
export const isClear = (change, text) =>
  change && /[1-9]/.test(text) && !(change.lower <= 0 && change.upper >= 0);

export const markChange = (target, change, text) =>
  setClasses(target, { sure: isClear(change, text), down: change?.value < 0 });

function place(part, [low, high], ...ends) {
  const [from, to] = ends.map((x) => clip((x - low) / (high - low), 0, 1)).sort((a, b) => a - b);
  part.hidden = !Number.isFinite(from);
  part.style.left = `${100 * from}%`;
  if (to !== undefined) part.style.width = `${100 * (to - from)}%`;
}

export const listOf = (rows) =>
  element("div", { className: "rows" }, ...rows.map((row) => row.element));

export class Row {
  /** With `onclick`, the row is a button. */
  constructor(label, style, onclick) {
    Object.assign(this, { label, style });
    const part = (tag) => (className) => element(tag, { className });
    this.track = ["bar", "whisker", "mark"].map(part("i"));
    this.figures = ["value", "interval", "change", "change-interval"].map(part("span"));
    this.element = element(
      onclick ? "button" : "div",
      { className: "row", ...(onclick && { type: "button", onclick }) },
      element("i", { className: "track" }, ...this.track),
      element("span", { className: "label", dir: "auto" }, label),
      ...this.figures,
    );
    this.show();
  }

  /** Write an estimate, and draw another as the bar. Either may be absent. */
  show(estimate, drawn, style = this.style, axis = [0, 1]) {
    const change = document.body.classList.contains("comparing") ? estimate?.change : undefined;
    const texts = [
      estimate ? style.value(estimate.value) : "",
      style.interval(estimate),
      change ? style.change(change.value) : "",
      style.changeInterval(change),
    ];
    for (const [i, figure] of this.figures.entries()) figure.textContent = texts[i];
    markChange(this.figures[2], change, texts[2]);
    const parts = [texts[0], `(${texts[1]})`, `change ${texts[2]}`, `(${texts[3]})`];
    this.element.title = [`${this.label}:`, ...parts.filter((_, i) => texts[i])].join(" ");
    this.element.dataset.estimate = JSON.stringify(estimate ?? null);

    const [bar, whisker, mark] = this.track;
    place(bar, axis, 0, drawn?.value ?? 0);
    place(whisker, axis, drawn?.lower, drawn?.upper);
    place(mark, axis, drawn?.pinned);
  }
}
