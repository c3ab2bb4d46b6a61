// The reader's findings in codes and standard units, as in inference/evidence.py.

import { countBelow } from "../families/special.js";

/** A bound moves this far to pass a point mass, or to stop short of it. */
const BESIDE = 1e-7;

/** Return a range's ends in standard units or, for a grouped number, each group's cdf there. */
export function endsOf({ below, upTo }, { low = -Infinity, high = Infinity, lowOpen, highOpen }) {
  return [(lowOpen ? upTo : below)(low), (highOpen ? below : upTo)(high)];
}

function coded(variable, { states, value, range }) {
  if (states?.length === 1) return { value: states[0] };
  if (states) return { weights: variable.states.map((_, code) => Number(states.includes(code))) };
  if (!range) {
    return { value: variable.groups ? countBelow(variable.cuts, value) : variable.encode(value) };
  }
  const [low, high] = endsOf(variable, range);
  if (variable.groups) return { weights: high.map((level, k) => Math.max(level - low[k], 0)) };
  const beside = (past) => (past ? BESIDE : -BESIDE);
  return { ends: [low + beside(range.lowOpen), high + beside(!range.highOpen)] };
}

/**
 * Findings are by variable: some `states`, a `value` or a `range`, and `forced` for an intervention.
 * Here each becomes a `value`, `weights` of the states or `ends`. To make a decision is to force it.
 */
export class Evidence {
  constructor(model, findings) {
    this.about = [];
    this.cut = new Set();
    for (const [key, finding] of Object.entries(findings)) {
      const variable = model.variables[key];
      this.about[key] = coded(variable, finding);
      if (finding.forced || variable.decision) this.cut.add(Number(key));
    }
  }

  fixes(index) {
    return this.about[index]?.value !== undefined;
  }

  /** Return an array over the nodes that holds the fixed values, and otherwise zeros. */
  values(nodes) {
    return Float64Array.from(nodes, ({ index }) => this.about[index]?.value ?? 0);
  }

  /** Return some nodes with all their ancestors, but not those beyond an intervention. */
  ancestral(nodes, indices) {
    const found = new Set(indices);
    for (const index of found) {
      if (!this.cut.has(index)) for (const parent of nodes[index].parents) found.add(parent);
    }
    return found;
  }

  get observed() {
    return Object.keys(this.about)
      .map(Number)
      .filter((index) => !this.cut.has(index));
  }
}
