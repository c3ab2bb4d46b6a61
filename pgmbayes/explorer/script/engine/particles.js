// Batches of weighted particles, by likelihood weighting with resampling. Each particle follows one
// of the posterior's draws, so together they are a sample of the predictive.

import { clip, countBelow } from "../families/special.js";
import { cpdOf, fromLogs, scaledTo, singleDraws, sum } from "./model.js";

/** Return a stream of uniform numbers. It is seeded, so a scenario always gets the same answer. */
function uniformStream(...seeds) {
  const mix = (mixed, seed) => Math.imul(mixed ^ (mixed >>> 15), 0x2c1b3c6d) + seed;
  let state = seeds.reduce(mix, 1);
  return () => {
    state = (state + 0x9e3779b9) | 0;
    let bits = Math.imul(state ^ (state >>> 16), 0x85ebca6b);
    bits = Math.imul(bits ^ (bits >>> 13), 0xc2b2ae35);
    return (((bits ^ (bits >>> 16)) >>> 0) + 0.5) / 2 ** 32;
  };
}

/** Return one level from each of `size` equal strata, shuffled: a column of a Latin hypercube. */
function stratified(size, random) {
  const levels = new Float64Array(size);
  for (let i = 0; i < size; i++) {
    const j = Math.floor(random() * (i + 1));
    levels[i] = levels[j];
    levels[j] = (i + random()) / size;
  }
  return levels;
}

/** The outer shares of a long tail between which extra particles are drawn. */
const [NEAR_TAIL, FAR_TAIL] = [0.03, 1e-4];
/** A rare state is drawn up to this many times as often as it occurs. */
const BOOST = 8;

/**
 * Move a `part` of uniform levels into the upper tail, evenly in the log of its share. Return the
 * new level, and its density.
 */
function stretched(level, part) {
  const [depth, span] = [(1 - level) / part, Math.log(NEAR_TAIL / FAR_TAIL)];
  const tail = depth < 1 ? FAR_TAIL * Math.exp(depth * span) : 1 - level / (1 - part);
  const extra = FAR_TAIL < tail && tail < NEAR_TAIL ? part / (tail * span) : 0;
  return [1 - tail, 1 - part + extra];
}

/** Return the positions of `count` particles, by systematic resampling. */
function resampled(weights, count, random) {
  const [chosen, start] = [[], random()];
  let below = 0;
  weights.forEach((weight, i) => {
    below += weight * count;
    while (chosen.length < count && chosen.length + start < below) chosen.push(i);
  });
  return chosen;
}

const effectiveSize = (weights) => 1 / sum(weights.map((weight) => weight * weight));

/**
 * A particle is a row with a value for each node, then the density with which rare values were
 * oversampled, its draw, and the place of the first particle that it descends from. The evidence and
 * its ancestors are `upstream`. The other nodes cannot change a weight.
 */
export class Sampler {
  constructor(model, { nodes, order, independent }, evidence, draws) {
    Object.assign(this, { model, evidence, draws });
    this.start = Float64Array.of(...evidence.values(nodes), 1, 0, 0);
    const ancestral = evidence.ancestral(nodes, evidence.observed);
    // An observation with observed parents says nothing of the other CPDs, unless they are dependent.
    const apart = independent && model.members.length === 1;
    const isIdle = ({ index, parents }) =>
      apart && [index, ...parents].every((i) => evidence.fixes(i));
    const cpds = order
      .filter((index) => !evidence.cut.has(index))
      .map((index) => cpdOf(nodes[index]));
    for (const cpd of cpds)
      cpd.singles = draws && !isIdle(cpd.node) && singleDraws(cpd.node, draws);
    this.upstream = cpds.filter(({ node }) => ancestral.has(node.index));
    this.downstream = cpds.filter(({ node }) => !ancestral.has(node.index));
    // Downstream answers are summed exactly. Only those upstream rest on the particles in their
    // tails and rare states, so more are drawn there.
    const long = this.upstream.filter(({ node }) => node.variable?.longTail);
    for (const cpd of long) cpd.tailPart = 1 / (4 + long.length);
    for (const cpd of this.upstream) cpd.rare = Math.min(NEAR_TAIL, 0.5 / this.upstream.length);
    for (const cpd of cpds) cpd.proposal = new Float64Array(cpd.node.size);
    this.cost = sum(cpds.map((cpd) => 100 + cpd.cost));
  }

  /** Give a node its value in one row, and return the log probability of the evidence about it. */
  extend(cpd, row, level) {
    const { index, size } = cpd.node;
    const about = this.evidence.about[index];
    if (cpd.singles) cpd.follow(cpd.singles[row[row.length - 2]]);
    cpd.at(row);
    if (about?.value !== undefined) {
      return size ? Math.log(cpd.probabilities()[about.value]) : cpd.logpdf(about.value)[0];
    }
    if (size) {
      const [chances, { proposal, rare = 0 }] = [cpd.probabilities(), cpd];
      let mass = 0;
      for (let k = 0; k < size; k++) {
        const chance = about ? chances[k] * about.weights[k] : chances[k];
        proposal[k] = about ? chance : Math.max(chance, Math.min(BOOST * chance, rare));
        mass += proposal[k];
      }
      let code = 0;
      for (let left = level * mass; code < size - 1 && left > proposal[code]; )
        left -= proposal[code++];
      row[index] = code;
      if (!about) row[row.length - 3] *= proposal[code] / mass / chances[code] || 1;
      return about ? Math.log(mass) : 0;
    }
    if (!about) {
      const [own, density] = cpd.tailPart ? stretched(level, cpd.tailPart) : [level, 1];
      row[index] = cpd.quantile(own);
      row[row.length - 3] *= density;
      return 0;
    }
    const [under, upto] = about.ends.map((end) => cpd.level(end)[0]);
    row[index] = clip(
      cpd.quantile(clip(under + (upto - under) * level, 1e-300, 1 - 1e-15)),
      ...about.ends,
    );
    return Math.log(Math.max(upto - under, 0));
  }

  /**
   * Return the answer of some particles, their estimate of the evidence's probability and their
   * effective number, with about `subset` of them kept. It is null if none agrees with the evidence.
   */
  batch(size, seed, subset) {
    const [chance, end] = [uniformStream(...seed, -1), this.start.length];
    const shift = chance();
    let rows = Array.from({ length: size }, (_, i) => {
      const row = this.start.slice();
      row[end - 2] = Math.floor(((i + shift) * this.draws) / size);
      row[end - 1] = i;
      return row;
    });
    let [logs, logEvidence] = [new Float64Array(size), 0];
    for (const cpd of this.upstream) {
      const random = uniformStream(...seed, cpd.node.index);
      const levels = stratified(size, random);
      for (let i = 0; i < size; i++) logs[i] += this.extend(cpd, rows[i], levels[i]);
      if (!this.evidence.about[cpd.node.index]) continue;
      const [weights, log] = fromLogs(logs);
      if (!(log > -Infinity)) return null;
      if (effectiveSize(weights) < size / 2) {
        rows = resampled(weights, size, random).map((i) => rows[i].slice());
        [logs, logEvidence] = [logs.fill(0), logEvidence + log - Math.log(size)];
      }
    }
    const [weights, log] = fromLogs(logs.map((own, i) => own - Math.log(rows[i][end - 3])));
    const batch = { rows, weights, logEvidence: logEvidence + log - Math.log(size) };
    batch.point = new Float64Array(this.model.outputs);
    batch.bins = new Float64Array(this.model.bins);
    for (const { node } of this.upstream) {
      for (let i = 0; i < size; i++) this.tally(batch, i, node, null);
    }
    for (const cpd of this.downstream) {
      const levels = stratified(size, uniformStream(...seed, cpd.node.index));
      for (let i = 0; i < size; i++) {
        this.extend(cpd, rows[i], levels[i]);
        this.tally(batch, i, cpd.node, cpd);
      }
    }
    // Copies of one particle count as one, so that resampling hides no unlikely evidence.
    const families = new Float64Array(size);
    for (let i = 0; i < size; i++) families[rows[i][end - 1]] += weights[i];
    const kept = subset && this.telling(batch, subset, chance);
    return { ...batch, rows: null, usable: effectiveSize(families), kept };
  }

  /**
   * Return a few of a batch's rows, and weights under which they stand for all. Those in a long tail
   * or a rare state are preferred, since the draws differ most there.
   */
  telling({ rows, weights, point }, count, random) {
    const scores = new Float64Array(rows.length);
    for (const { node } of [...this.upstream, ...this.downstream]) {
      const { variable, size, index } = node;
      if (!variable || this.evidence.fixes(index)) continue;
      const own = scores.map((_, i) =>
        size
          ? 1 / Math.max(point[variable.offset + rows[i][index]], 1 / rows.length)
          : (variable.forMean(rows[i][index]) - point[variable.offset]) ** 2,
      );
      const mean = sum(own.map((score, i) => weights[i] && weights[i] * score));
      for (let i = 0; i < rows.length; i++) scores[i] += own[i] / mean || 0;
    }
    const typical = sum(scores.map((score, i) => weights[i] && weights[i] * score)) || 1;
    const chances = scores.map((score, i) => weights[i] && weights[i] * (typical / 4 + score));
    scaledTo(chances, 1);
    const kept = new Map();
    for (const i of resampled(chances, count, random))
      kept.set(rows[i], (kept.get(rows[i]) ?? 0) + weights[i] / chances[i] / count);
    return [[...kept.keys()], [...kept.values()]];
  }

  /** Add one particle to the answer. Given the node's CPD, the last step is summed exactly. */
  tally({ rows, weights, point, bins }, i, { index, size, variable }, cpd) {
    const weight = weights[i];
    const value = rows[i][index];
    if (!variable || !weight) return;
    if (!size) {
      point[variable.offset] +=
        weight * (cpd && hasMean(cpd) ? cpd.mean()[0] : variable.forMean(value));
      bins[variable.binOffset + countBelow(variable.cuts, value)] += weight;
    } else if (cpd) {
      const chances = cpd.probabilities();
      for (let k = 0; k < size; k++) point[variable.offset + k] += weight * chances[k];
    } else {
      point[variable.offset + value] += weight;
    }
  }
}

/** On a transformed scale, only a Gaussian has a formula for its mean in the reader's units. */
export const hasMean = ({ node }) =>
  node.size || !node.variable.hermite || node.form.kind === "Gaussian";
