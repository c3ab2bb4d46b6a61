// Gaussian nodes that hidden Gaussian nodes join together. Given their discrete parents they are
// jointly normal, so each is added in turn and each observation is taken in as in a Kalman filter.

import { gaussianMean } from "../families/cpd.js";
import { LOG_ROOT_2PI, normalCdf, normalDensity, normalQuantile } from "../families/special.js";

const RANGE_STRATA = 200;

export class Block {
  /** `cpds` come parents first. At most one of their nodes has a range. */
  constructor(cpds, evidence) {
    this.hidden = cpds.map(({ node }) => node).filter(({ index }) => !evidence.fixes(index));
    const slotOf = (index) => this.hidden.findIndex((node) => node.index === index);
    this.steps = cpds.map((cpd) => ({
      cpd,
      value: evidence.about[cpd.node.index]?.value,
      links: cpd.numbers
        .map((j, place) => ({ slot: slotOf(cpd.node.parents[j]), term: place + 1 }))
        .filter(({ slot }) => slot >= 0),
    }));
    this.ranged = this.hidden.findIndex(({ index }) => evidence.about[index]);
    this.ends = evidence.about[this.hidden[this.ranged]?.index]?.ends;
    this.means = new Float64Array(this.hidden.length);
    this.covariance = this.hidden.map(() => new Float64Array(this.hidden.length));
    this.cross = new Float64Array(this.hidden.length);
  }

  /** Return the log density of the evidence under one draw. Hidden parents must be at zero. */
  solve(d) {
    const { means, covariance, cross } = this;
    let known = 0;
    let total = 0;
    for (const { cpd, value, links } of this.steps) {
      let mean = cpd.location[d];
      let variance = cpd.sd[d] ** 2;
      for (let j = 0; j < known; j++) cross[j] = 0;
      for (const { slot, term } of links) {
        const slope = cpd.coefficient(term, d);
        mean += slope * means[slot];
        for (let j = 0; j < known; j++) cross[j] += slope * covariance[slot][j];
      }
      for (const { slot, term } of links) variance += cpd.coefficient(term, d) * cross[slot];
      if (value === undefined) {
        cross[known] = variance;
        for (let j = 0; j <= known; j++) covariance[known][j] = covariance[j][known] = cross[j];
        means[known++] = mean;
        continue;
      }
      total -= 0.5 * ((value - mean) ** 2 / variance + Math.log(variance)) + LOG_ROOT_2PI;
      for (let i = 0; i < known; i++) {
        const gain = cross[i] / variance;
        means[i] += gain * (value - mean);
        for (let j = 0; gain && j < known; j++) covariance[i][j] -= gain * cross[j];
      }
    }
    return this.ends ? total + this.truncate() : total;
  }

  /** Return the log probability of the range. An upper tail is mirrored, to keep its digits. */
  truncate() {
    const sd = this.sd(this.ranged);
    const [a, b] = this.ends.map((end) => (end - this.means[this.ranged]) / sd);
    const sign = a > 0 ? -1 : 1;
    const under = normalCdf(Math.min(sign * a, sign * b));
    const mass = Math.max(normalCdf(Math.max(sign * a, sign * b)) - under, 0);
    const shift = mass && (normalDensity(a) - normalDensity(b)) / mass;
    this.inside = { sd, sign, under, mass, shift };
    return Math.log(mass);
  }

  sd(slot) {
    return Math.sqrt(Math.max(this.covariance[slot][slot], 0));
  }

  /** Return how far a hidden node moves with the standard score of the node that has the range. */
  loading(slot) {
    return this.ends ? this.covariance[slot][this.ranged] / this.inside.sd : 0;
  }

  mean(slot) {
    const shift = this.ends ? this.loading(slot) * this.inside.shift : 0;
    return gaussianMean(this.hidden[slot].variable, this.means[slot] + shift, this.sd(slot));
  }

  /** Return a hidden node's cdf at each of its histogram's cuts. */
  levels(slot) {
    const { cuts } = this.hidden[slot].variable;
    const [mean, loading] = [this.means[slot], this.loading(slot)];
    const sd = Math.sqrt(Math.max(this.sd(slot) ** 2 - loading ** 2, 1e-30));
    if (!this.ends) return cuts.map((cut) => normalCdf((cut - mean) / sd));
    const { sign, under, mass } = this.inside;
    const levels = cuts.map(() => 0);
    for (let i = 0.5; i < RANGE_STRATA; i++) {
      const centre = mean + loading * sign * normalQuantile(under + (mass * i) / RANGE_STRATA);
      for (let j = 0; j < cuts.length; j++)
        levels[j] += normalCdf((cuts[j] - centre) / sd) / RANGE_STRATA;
    }
    return levels;
  }
}
