// A number's distribution on its card. A click on it picks a value, and a drag picks a range.

import { clip } from "../families/special.js";
import { element, setAttributes, svgElement } from "./elements.js";
import { decimal, placesFor } from "./words.js";

const PARTS = ["shape", "outline", "centre", "selection"];
const DRAG_PIXELS = 5;
/** A share beyond the axis is mentioned from this size on. */
const NOTABLE = 0.03;

export class Histogram {
  /** `onpick` is given what the reader would have typed. */
  constructor({ edges, whole }, onpick) {
    const [low, span] = [edges[0], edges.at(-1) - edges[0]];
    const places = whole ? 0 : Math.max(0, placesFor(span) - 1);
    Object.assign(this, { low, span, whole, places, bins: edges.length - 1 });
    const shape = { viewBox: "0 0 1 1", preserveAspectRatio: "none" };
    this.element = svgElement("svg", { class: "histogram", "aria-hidden": true, ...shape });
    this.parts = PARTS.map((name) => svgElement("path", { class: name }));
    this.element.append(...this.parts);
    this.beyond = element("span");
    const end = (part) => element("span", {}, decimal(this.valueAt(part), places));
    this.axis = element("div", { className: "axis" }, end(0), this.beyond, end(1));
    if (onpick) this.listen(onpick);
  }

  /** Return the round value that lies at a part of the width. */
  valueAt(part) {
    const [{ low, span }, inset] = [this, this.whole ? 0.5 : 0];
    const x = low + clip(part * span, inset, span - inset);
    return Number(this.places > 20 ? x.toPrecision(6) : x.toFixed(this.places));
  }

  listen(onpick) {
    const { element: svg } = this;
    const valueUnder = ({ clientX }) => {
      const { left, width } = svg.getBoundingClientRect();
      return this.valueAt(clip((clientX - left) / width, 0, 1));
    };
    let start = null;
    const picked = (event) => {
      const dragged = Math.abs(event.clientX - start.clientX) > DRAG_PIXELS;
      return [valueUnder(start), valueUnder(dragged ? event : start)].sort((a, b) => a - b);
    };
    svg.addEventListener("pointerdown", (event) => {
      start = event.button ? null : event;
      svg.setPointerCapture(event.pointerId);
    });
    svg.addEventListener("pointermove", (event) => start && this.drawSelection(...picked(event)));
    svg.addEventListener("pointerup", (event) => start && onpick(picked(event).join(" to ")));
    svg.addEventListener("lostpointercapture", () => {
      start = null;
      this.select(this.finding);
    });
  }

  position(x) {
    return clip((x - this.low) / this.span, 0.004, 0.996);
  }

  drawSelection(low, high) {
    const [left, right] = [this.position(low), this.position(high)];
    setAttributes(this.parts[3], { d: `M${left} -1H${right}V2H${left}Z` });
  }

  select(finding) {
    this.finding = finding;
    const { value, range } = finding ?? {};
    if (finding)
      this.drawSelection(value ?? range.low ?? -Infinity, value ?? range.high ?? Infinity);
    else setAttributes(this.parts[3], { d: "" });
  }

  /** The first and last of the bins lie beyond the axis. With no bins, the last shape stays. */
  show(bins, pinnedBins, mean) {
    const [shape, outline, centre] = this.parts;
    const peak = Math.max(0.02, ...(bins?.slice(1, -1) ?? []), ...(pinnedBins?.slice(1, -1) ?? []));
    const steps = (own) =>
      `M0 1${[...own.slice(1, -1)].map((share, j) => `V${1 - (0.95 * (share || 0)) / peak}H${(j + 1) / this.bins}`).join("")}V1`;
    if (bins) setAttributes(shape, { d: steps(bins) });
    setAttributes(outline, { d: bins && pinnedBins ? steps(pinnedBins) : "" });
    setAttributes(centre, { d: Number.isFinite(mean) ? `M${this.position(mean)} 0V1` : "" });
    const outside = Object.entries({ below: bins?.[0], above: bins?.at(-1) });
    this.beyond.textContent = outside
      .flatMap(([side, share]) => (share > NOTABLE ? `${decimal(100 * share, 0)}% ${side}` : []))
      .join(", ");
  }
}
