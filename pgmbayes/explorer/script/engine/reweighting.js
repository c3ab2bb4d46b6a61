// Each draw's answer from the particles of all draws. A particle counts for a draw in proportion to
// its density under that draw, which is the balance heuristic (Veach and Guibas, 1995). These
// weights are bounded, however far apart the draws' tails are. And since all draws share the
// particles, most of the simulation's noise stays out of the interval.

import { cpdOf, fromLogs, scaledTo, sum } from "./model.js";
import { hasMean } from "./particles.js";

/** The arithmetic of the mean of a Gaussian on a transformed scale. */
const HERMITE_COST = 1000;

export class Reweighting {
  constructor(sampler, { nodes }, n) {
    const { evidence, model } = sampler;
    const drawn = ({ node }) => cpdOf(node, "draws", 0, n);
    this.upstream = sampler.upstream.filter((cpd) => cpd.singles).map(drawn);
    // A range that no other evidence descends from counts by its whole mass. The place of a value
    // inside it then matters only to the node itself and its descendants.
    const parents = new Set(sampler.upstream.flatMap(({ node }) => node.parents));
    this.ranges = this.upstream.filter(
      ({ node }) => evidence.about[node.index]?.ends && !parents.has(node.index),
    );
    this.downstream = [...this.ranges, ...sampler.downstream.map(drawn)];
    const places = new Map(this.downstream.map(({ node }, place) => [node.index, place]));
    this.ancestors = this.downstream.map(({ node }) =>
      [...evidence.ancestral(nodes, node.parents)].flatMap((index) => places.get(index) ?? []),
    );
    const last = ({ cost, node }) => 20 + cost + (node.variable?.hermite ? HERMITE_COST : 0);
    const costs = [
      ...this.upstream.map(({ cost, densityCost = cost }) => 20 + densityCost),
      ...sampler.downstream.map(last),
    ];
    this.cost = n * (sum(costs) + this.ancestors.flat().length);
    Object.assign(this, { n, model, evidence });
  }

  /**
   * Return zeros for the sums over particles, with a column for each draw. There is a row for each
   * output's weighted total, then for each variable's total weight, and last for the evidence's.
   */
  blank() {
    return new Float64Array((this.model.outputs + this.model.variables.length + 1) * this.n);
  }

  /** Return the density of a row's value under each draw, over its mean under all of them. */
  ratios(cpd, row) {
    const [{ n }, value] = [this, row[cpd.at(row).node.index]];
    if (!cpd.node.size) return scaledTo(fromLogs(cpd.logpdf(value))[0], n);
    return scaledTo(cpd.probabilities().slice(value * n, (value + 1) * n), n);
  }

  /** Return the probability of a node's range under each draw. */
  masses(cpd, row) {
    const [low, high] = this.evidence.about[cpd.at(row).node.index].ends;
    const under = cpd.level(low).slice();
    return cpd.level(high).map((upto, d) => Math.max(upto - under[d], 1e-100));
  }

  /** Add some particles. The nodes are the outer loop, to keep their draws in cache. */
  add(sums, rows, weights) {
    const { n, model, ranges } = this;
    const shares = weights.map((weight) => new Float64Array(n).fill(weight / n));
    const [ratios, own] = [this.downstream.map(() => []), new Float64Array(n)];
    for (const cpd of this.upstream) {
      for (const [i, row] of rows.entries()) {
        const [found, place] = [this.ratios(cpd, row), ranges.indexOf(cpd)];
        const factors = place < 0 ? found : this.masses(cpd, row);
        const inside = place >= 0 && found.map((x, d) => x / factors[d]);
        if (inside) ratios[place][i] = scaledTo(inside, n);
        scaledTo(multiplied(shares[i], factors), weights[i]);
      }
    }
    for (const [i, row] of rows.entries()) {
      accumulate(sums, model.outputs + model.variables.length, shares[i]);
      for (const cpd of this.upstream)
        if (!ranges.includes(cpd)) this.addValue(sums, cpd.node, row, shares[i]);
    }
    for (const [place, cpd] of this.downstream.entries()) {
      const isRange = place < ranges.length;
      for (const [i, row] of rows.entries()) {
        // The splits on the way to the row's value are then known for the last step too.
        if (!isRange) ratios[place][i] = this.ratios(cpd, row);
        if (!cpd.node.variable) continue;
        own.set(shares[i]);
        for (const other of this.ancestors[place]) multiplied(own, ratios[other][i]);
        const summed = !isRange && hasMean(cpd);
        scaledTo(summed ? own : multiplied(own, ratios[place][i]), weights[i]);
        if (summed) this.addLastStep(sums, cpd, own);
        else this.addValue(sums, cpd.node, row, own);
      }
    }
  }

  addValue(sums, { variable, size, index }, row, shares) {
    if (!variable) return;
    if (size) accumulate(sums, variable.offset + row[index], shares);
    else accumulate(sums, variable.offset, shares, variable.forMean(row[index]));
    accumulate(sums, this.model.outputs + index, shares);
  }

  /** Add a node's probabilities or mean given a particle's parents, in place of its noisy value. */
  addLastStep(sums, cpd, shares) {
    const [{ n }, { variable, index }, found] = [this, cpd.node, cpd.probabilities()];
    for (let i = 0, j = variable.offset * n; i < found.length; ) {
      for (let d = 0; d < n; d++) sums[j++] += shares[d] * found[i++];
    }
    accumulate(sums, this.model.outputs + index, shares);
  }

  /** Move the answer of all particles as each draw moves it: probabilities by ratios, means by steps. */
  moved(point, sums) {
    const { n, model } = this;
    const line = (row) => sums.subarray(row * n, (row + 1) * n);
    const out = new Float64Array(point.length * n);
    for (const [index, { offset, states }] of model.variables.entries()) {
      const [masses, totals] = [line(model.outputs + index), new Float64Array(n)];
      const stop = offset + (states?.length ?? 1);
      for (let k = offset; k < stop; k++) {
        const [own, pooled] = [line(k), sum(line(k)) / sum(masses)];
        for (let d = 0; d < n; d++) {
          if (!states) out[k * n + d] = point[k] + own[d] / masses[d] - pooled;
          else out[k * n + d] = point[k] * (pooled > 0 ? own[d] / masses[d] / pooled : 1);
          totals[d] += out[k * n + d];
        }
      }
      for (let i = offset * n; states && i < stop * n; i++) out[i] /= totals[i % n];
    }
    return out;
  }
}

function multiplied(values, factors) {
  for (let d = 0; d < values.length; d++) values[d] *= factors[d];
  return values;
}

function accumulate(sums, row, shares, value = 1) {
  for (let d = 0, i = row * shares.length; d < shares.length; d++) sums[i++] += shares[d] * value;
}
