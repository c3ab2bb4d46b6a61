// Elements are built from nodes and never from markup, so that names stay text.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter((child) => child || child === ""));
  return made;
}

export function svgElement(tag, attributes = {}) {
  const made = document.createElementNS(byId("arcs").namespaceURI, tag);
  setAttributes(made, attributes);
  return made;
}

export function setAttributes(target, attributes) {
  for (const [name, value] of Object.entries(attributes)) target.setAttribute(name, value);
}

export function setClasses(target, classes) {
  for (const [name, on] of Object.entries(classes)) target.classList.toggle(name, Boolean(on));
}

export const button = (text, onclick, className = "") =>
  element("button", { type: "button", className, onclick }, text);

export const note = (text) => element("p", { className: "note" }, text);

/** A name may be written right to left, and must not reorder the words around it. */
export const isolated = (text) => `\u2068${text}\u2069`;

/** Redraw part of the page, and give the keyboard back to the control in the same place. */
export function keepingFocus(container, redraw) {
  const controls = () => [...container.querySelectorAll("button, input")];
  const place = controls().indexOf(document.activeElement);
  redraw();
  if (place >= 0)
    (controls()[place] ?? controls().at(-1) ?? byId("undo")).focus({ preventScroll: true });
}
