// The cards as a network that can be moved and zoomed or as a list, and the search among them.

import { clip } from "../families/special.js";
import { byId, setAttributes, setClasses, svgElement } from "./elements.js";

/** Below this zoom the text is too small to read, so a large network opens on a part of itself. */
export const LEGIBLE = 0.72;
const [LARGEST_FIT, LARGEST_ZOOM, ZOOM_STEP] = [1.25, 2.5, 1.25];

const folded = (text) =>
  text.normalize("NFD").replace(/\p{M}/gu, "").replaceAll("_", " ").toLowerCase();

function setPixels(target, sizes) {
  for (const [name, size] of Object.entries(sizes))
    target.style.setProperty(`--${name}`, `${size}px`);
}

export class Stage {
  constructor({ size, boxes, arcs }, cards) {
    Object.assign(this, { size, cards, viewport: byId("viewport"), zoom: 1 });
    setPixels(byId("extent"), { width: size[0], height: size[1] });
    for (const { element, index, name } of cards) {
      const [left, top, width, height, lines] = boxes[index];
      setPixels(element, { left, top, width, height });
      name.style.setProperty("--lines", lines);
      element.onpointerenter = () => this.highlight(index);
      element.onpointerleave = () => this.highlight(null);
      byId("sheet").append(element);
    }
    this.arcs = arcs.map((arc) => ({ ...arc, element: svgElement("path", { d: arc.path }) }));
    byId("arcs").append(...this.arcs.map(({ element }) => element));
    byId("zoom-in").onclick = () => this.zoomTo(this.zoom * ZOOM_STEP);
    byId("zoom-out").onclick = () => this.zoomTo(this.zoom / ZOOM_STEP);
    byId("zoom-fit").onclick = () => this.zoomTo(this.fitting);
    this.listenToPointer();
    this.viewport.onkeydown = (event) => this.moveFocus(event);
  }

  get fitting() {
    const { offsetWidth, offsetHeight } = this.viewport;
    const [width, height] = this.size;
    return Math.min((offsetWidth - 2) / width, (offsetHeight - 2) / height, LARGEST_FIT);
  }

  showAs(view) {
    this.view = view;
    for (const own of ["overview", "network", "list"]) {
      document.body.classList.toggle(own, own === view);
      setAttributes(byId(`as-${own}`), { "aria-pressed": own === view });
    }
    if (view === "network") this.zoomTo(Math.max(this.fitting, LEGIBLE));
  }

  /** Zoom about a point of the viewport, which is its centre by default. */
  zoomTo(wanted, x = this.viewport.clientWidth / 2, y = this.viewport.clientHeight / 2) {
    const { scrollLeft, scrollTop } = this.viewport;
    const zoom = clip(wanted, Math.min(this.fitting, 0.5), LARGEST_ZOOM);
    const ratio = zoom / this.zoom;
    byId("extent").style.setProperty("--zoom", zoom);
    this.viewport.scrollTo((scrollLeft + x) * ratio - x, (scrollTop + y) * ratio - y);
    this.zoom = zoom;
  }

  listenToPointer() {
    const { viewport } = this;
    viewport.onpointerdown = ({ target, pointerId, pointerType }) => {
      const background = byId("extent").contains(target) && !target.closest(".card");
      if (background && pointerType === "mouse") viewport.setPointerCapture(pointerId);
    };
    viewport.onpointermove = ({ pointerId, movementX, movementY }) => {
      if (viewport.hasPointerCapture(pointerId)) viewport.scrollBy(-movementX, -movementY);
    };
    viewport.onwheel = (event) => {
      if (!event.ctrlKey || this.view !== "network") return;
      event.preventDefault();
      const { left, top } = viewport.getBoundingClientRect();
      const zoom = this.zoom * Math.exp(-clip(event.deltaY, -25, 25) / 120);
      this.zoomTo(zoom, event.clientX - left, event.clientY - top);
    };
  }

  /** Up and down go through the controls of the cards, and left and right from card to card. */
  moveFocus(event) {
    const step = { ArrowDown: 1, ArrowRight: 1, ArrowUp: -1, ArrowLeft: -1 }[event.key];
    const sideways = ["ArrowLeft", "ArrowRight"].includes(event.key);
    if (!step || event.altKey || (sideways && event.target.matches("input"))) return;
    const controls = sideways ? ".name" : "button, input";
    const stops = [...this.viewport.querySelectorAll(`.card:not(.unmatched) :is(${controls})`)];
    const here = sideways ? event.target.closest(".card")?.firstChild : event.target;
    stops[stops.indexOf(here) + step]?.focus();
    event.preventDefault();
  }

  reveal(index) {
    if (this.view === "network" && this.zoom < LEGIBLE) this.zoomTo(1);
    const shown = this.cards[index]?.element ?? byId("extent");
    shown.scrollIntoView({ block: "center", inline: "center" });
  }

  highlight(index) {
    for (const { parent, child, element } of this.arcs)
      setClasses(element, { near: index === parent || index === child });
  }

  showFindings(findings) {
    for (const card of this.cards) card.showFinding(findings[card.index]);
    for (const { child, element } of this.arcs)
      setClasses(element, { cut: findings[child]?.forced });
  }

  /** Fade the cards that lack some text, and return the others, with the closest names first. */
  search(text) {
    const wanted = folded(text.trim());
    const distance = ({ node: { name, title, description, states = [], edges } }) => {
      const names = [name, title].map(folded);
      const others = [description, ...(edges ? [] : states)].map(folded);
      const has = (own) => own.includes(wanted);
      return [names.includes(wanted), names.some(has), others.some(has)].indexOf(true);
    };
    const ranked = this.cards.map((card) => ({ card, rank: distance(card) }));
    for (const { card, rank } of ranked) setClasses(card.element, { unmatched: rank < 0 });
    const found = ranked.filter(({ rank }) => rank >= 0);
    return found.sort((a, b) => a.rank - b.rank).map(({ card }) => card);
  }
}
