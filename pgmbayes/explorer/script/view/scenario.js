// The reader's findings, the pinned ones, their history, and the link that holds them.
//
// Findings are by the variable's position. A link names variables and states, so that it also
// works on a page that is written again from a later fit.

import { parsed, typed } from "./words.js";

export class Scenario {
  constructor(variables, onchange, causal) {
    Object.assign(this, { variables, onchange, causal, findings: {}, pinned: null, past: [] });
    this.intervening = false;
  }

  change(changes) {
    const { findings, pinned } = this;
    if (JSON.stringify({ findings, pinned }) === JSON.stringify({ findings, pinned, ...changes }))
      return;
    this.past.push({ findings, pinned });
    Object.assign(this, changes).onchange();
  }

  undo() {
    if (this.past.length) Object.assign(this, this.past.pop()).onchange();
  }

  /** Give a variable a finding or, with none, clear it. */
  set(index, finding, intervening = this.intervening) {
    const { [index]: _, ...findings } = this.findings;
    const forced = intervening && !this.variables[index].decision;
    if (finding && forced && (finding.range || finding.states?.length > 1)) {
      throw new Error(
        "An intervention sets one value. Switch to Observe for a range or several states.",
      );
    }
    if (finding) findings[index] = forced ? { ...finding, forced } : finding;
    this.change({ findings });
  }

  /** Set a state, or clear it if it is set. With `adding`, it joins or leaves the states that are. */
  toggle(index, code, adding) {
    const { states = [], forced = false } = this.findings[index] ?? {};
    const { decision } = this.variables[index];
    const others = states.filter((other) => other !== code);
    const chosen = others.length < states.length && (decision || forced === this.intervening);
    let next = chosen && !others.length ? [] : [code];
    if (adding && !decision && !this.intervening) next = chosen ? others : [...others, code];
    this.set(index, next.length ? { states: next.sort((a, b) => a - b) } : null);
  }

  /** Return the part of a link after "#", as `given=["name","value"]` pairs with `do` and `pin`. */
  fragment(shown) {
    const entries = (findings, prefix) =>
      Object.entries(findings).map(([index, finding]) => {
        const { name, states } = this.variables[index];
        const values = finding.states?.map((code) => states[code]) ?? [typed(finding)];
        return [prefix + (finding.forced ? "do" : "given"), JSON.stringify([name, ...values])];
      });
    const pinned = this.pinned ? [["pin", ""], ...entries(this.pinned, "pin-")] : [];
    const parts = [...entries(this.findings, ""), ...pinned, ...Object.entries(shown)];
    return String(new URLSearchParams(parts));
  }

  /** Take a link's scenarios, unless it is all foreign. Return the parts that this model lacks. */
  open(parts) {
    const [next, unknown] = [{ findings: {}, pinned: parts.has("pin") ? {} : null }, []];
    for (const [key, text] of parts) {
      try {
        if (!["pin", "view", "focus"].includes(key))
          this.read(key, text, key.startsWith("pin-") ? next.pinned : next.findings);
      } catch {
        unknown.push(text || key);
      }
    }
    if (!unknown.length || next.pinned || Object.keys(next.findings).length) this.change(next);
    return unknown;
  }

  read(key, text, findings) {
    const [name, ...values] = JSON.parse(text);
    const index = this.variables.findIndex((own) => own.name === name);
    const variable = this.variables[index];
    const states = variable.edges
      ? null
      : [...new Set(values)].map((state) => variable.states.indexOf(state));
    const finding = states ? { states } : parsed(variable, values[0]);
    const forced = /^(pin-)?(given|do)$/.exec(key)[2] === "do";
    const vague = finding.range || values.length !== 1;
    if (!values.length || states?.includes(-1) || (vague && (forced || variable.decision)))
      throw new Error(text);
    if (forced && !this.causal) throw new Error(text);
    findings[index] = forced ? { ...finding, forced } : finding;
  }
}
