// The network's misfit in an answer's interval, as in inference/misfit.py.

import { RECORDED } from "../families/formulas.js";
import { normalQuantile } from "../families/special.js";
import { Evidence } from "./evidence.js";
import { sum } from "./model.js";

const [SHARE, MEAN] = [0, 1];
const { normalLoadings, widened, widenedShares } = RECORDED;

/** A number's standard deviation comes from its histogram, and may be off by this part. */
const SPREAD_ERROR = 0.1;

const squared = (vector) => sum(vector.map((x) => x * x));
const times = (vector, factor) => vector.map((x) => x * factor);

function stateLoadings({ groups }, shares, { value, weights }, rarest) {
  const raw = shares.map((share, k) => (weights ? weights[k] * share : Number(k === value)));
  const own = raw.map((weight) => weight / (sum(raw) || 1));
  if (!groups) return own.map((p, k) => (p - shares[k]) / Math.sqrt(Math.max(shares[k], rarest)));
  const end = (k) => {
    const level = sum(shares.slice(0, k)) / sum(shares);
    return level <= 0 ? -7 : k === shares.length ? 7 : normalQuantile(level);
  };
  const each = shares.map((_, k) => normalLoadings(end(k), end(k + 1)));
  return [0, 1].map((i) => sum(own.map((p, k) => p * each[k][i])));
}

/** Say whether an answer is the rows' own share or mean, whatever the rest of the network. */
function isCounted(nodes, index, evidence, uneven) {
  const given = Object.keys(evidence.about).map(Number);
  const isPlain = ({ form, parents }) =>
    ["Table", "Gaussian"].includes(form.kind) && parents.every((parent) => nodes[parent].size);
  const counts = (i) => {
    const { size, variable, parents } = nodes[i];
    if (!isPlain(nodes[i])) return false;
    if (!size) return i === index && !variable.hermite && !given.includes(i);
    return !variable.groups || evidence.fixes(i) || (i === index && !parents.length);
  };
  const isTable = (members) =>
    !members.length ||
    members.some(
      (last) =>
        isPlain(nodes[last]) &&
        members.every((i) => i === last || nodes[last].parents.includes(i)) &&
        isTable(nodes[last].parents),
    );
  const { parents } = nodes[index];
  const others = given.filter((i) => i !== index);
  const isRow = others.length === parents.length && parents.every((i) => evidence.fixes(i));
  if (counts(index) && isRow) return true;
  const causes = evidence.cut.size ? evidence.ancestral(nodes, [index, ...evidence.observed]) : [];
  const asked = [...new Set([index, ...others, ...causes])];
  return asked.every((i) => counts(i) && !uneven[i]) && isTable(asked);
}

/** Return the standard deviation that a number's histogram shows. */
export function spreadOf({ edges, whole }, bins) {
  const width = edges[1] - edges[0];
  const middles = [...bins].map((_, k) => edges[0] + (k - 0.5) * width);
  const mean = sum(middles.map((x, k) => x * bins[k]));
  const variance = sum(middles.map((x, k) => (x - mean) ** 2 * bins[k]));
  // Sheppard's correction, within limits for a number that fills only a bin or two.
  const rounding = (width ** 2 - (whole ? 1 : 0)) / 12;
  return Math.sqrt(Math.max(variance - rounding, variance / 4, rounding));
}

/** The discrepancies of one scenario's answers. */
export class Discrepancies {
  constructor(model, findings) {
    this.model = model;
    this.evidence = new Evidence(model, findings);
    this.loadings = new Map();
    const { shares, rarest } = model.misfit;
    this.evidence.about.forEach((about, index) => {
      const variable = model.variables[index];
      const found = variable.states
        ? stateLoadings(variable, shares[index], about, rarest)
        : normalLoadings(...(about.ends ?? [about.value, about.value]));
      const excess = Math.max(1, Math.sqrt(rarest * squared(found)));
      this.loadings.set(index, times(found, 1 / excess));
    });
  }

  /** Return the terms of a variable's discrepancy, by condition, and their total variance. */
  of(index, bins) {
    const { model, evidence } = this;
    const { places, alone, given, joint, largest, uneven } = model.misfit;
    if (model.members.every(({ nodes }) => isCounted(nodes, index, evidence, uneven))) return null;
    const [variable, place] = [model.variables[index], places[index]];
    const kind = variable.edges ? MEAN : SHARE;
    const upstream = (other) =>
      model.members.some(({ nodes }) =>
        evidence.ancestral(nodes, [index, ...evidence.observed]).has(other),
      );
    const used = [...this.loadings].filter(([other]) => upstream(other));
    const inClass = Number(used.some(([other]) => other === model.misfit.target));
    const loads = used.map(([, own]) => squared(own));
    const pairs = (sum(loads) ** 2 - squared(loads)) / Math.max(loads.filter(Boolean).length, 1);
    const terms = new Map([["alone", [Math.sqrt(alone[kind][place])]]]);
    for (const [other, own] of used) {
      const size = Math.sqrt(given[inClass][kind][place][places[other]]);
      terms.set(other, times(own, size));
    }
    terms.set(JSON.stringify(used), [Math.sqrt(joint[kind][place] * pairs)]);
    const total = sum([...terms.values()].map(squared));
    const spread = kind === MEAN ? spreadOf(variable, bins) : undefined;
    const floor = variable.range?.[0] >= 0 ? 0 : -Infinity;
    return { terms, total, variance: Math.min(total, largest), spread, floor };
  }
}

/** Return an estimate whose interval includes a discrepancy. `reach` is that of variance 1. */
export function withMisfit(estimate, discrepancy, reach) {
  const { value, lower, upper, endError } = estimate;
  if (!discrepancy || lower === undefined) return estimate;
  const { variance, spread, floor } = discrepancy;
  const half = reach * Math.sqrt(variance);
  if (spread === undefined) {
    const ends = widenedShares(value, lower, upper, half);
    return { ...estimate, lower: ends[0], upper: ends[1] };
  }
  const ends = widened(value, lower, upper, half * spread);
  return {
    ...estimate,
    lower: Math.max(ends[0], Math.min(floor, lower)),
    upper: ends[1],
    endError: Math.hypot(endError, SPREAD_ERROR * half * spread),
  };
}

/** Return a change whose interval includes the terms that its two answers do not share. */
export function changeWithMisfit(change, sides, reach) {
  if (change.lower === undefined) return change;
  const apart = new Map();
  sides.forEach(([value, discrepancy], side) => {
    if (!discrepancy?.total) return;
    const { terms, total, variance, spread } = discrepancy;
    const unit = (spread ?? Math.sqrt(value * (1 - value))) * Math.sqrt(variance / total);
    for (const [key, own] of terms) {
      const next = own.map((x, k) => (side ? -1 : 1) * unit * x + (apart.get(key)?.[k] ?? 0));
      apart.set(key, next);
    }
  });
  const half = reach * Math.sqrt(sum([...apart.values()].map(squared)));
  const [lower, upper] = widened(change.value, change.lower, change.upper, half);
  return { ...change, lower, upper };
}
