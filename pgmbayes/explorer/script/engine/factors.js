// A network under some evidence, as factors over its hidden discrete nodes.
//
// A cluster is the nodes that make one factor. Its `hidden` numbers are integrated out, and the
// factor carries their `means` and, if asked, their cdfs as `levels` in each of its cells.

import { clip, logStudent, studentCdf } from "../families/special.js";
import { Block } from "./blocks.js";
import { cellsOf, cpdOf, eachConfiguration, fromLogs, sum } from "./model.js";

const isGaussian = (node) => node.form.kind === "Gaussian";

/** Return the clusters, or null if a hidden number cannot be integrated out in closed form. */
export function clustersOf({ nodes, order }, evidence) {
  const open = (index) => !evidence.fixes(index);
  const groups = new Map();
  for (const index of order.filter((own) => !evidence.cut.has(own))) {
    const node = nodes[index];
    const numbers = node.parents.filter((parent) => open(parent) && !nodes[parent].size);
    if (numbers.length && ![node, ...numbers.map((parent) => nodes[parent])].every(isGaussian))
      return null;
    const joined = [...new Set(numbers.flatMap((parent) => groups.get(parent))), node];
    for (const member of joined) groups.set(member.index, joined);
  }
  const clusters = [...new Set(groups.values())].map((members) => {
    const touched = new Set(members.flatMap((node) => [...node.parents, node.index]));
    const scope = [...touched].filter((index) => open(index) && nodes[index].size);
    const hidden = members.filter((node) => open(node.index) && !node.size);
    const each = sum(members.map((node) => cpdOf(node).cost + hidden.length ** 2));
    const cells = cellsOf(nodes, scope);
    return { nodes, members, scope, hidden, cells, work: (cells * each) / (members[0].size || 1) };
  });
  return clusters.every((cluster) => hasClosedForm(cluster, evidence)) ? clusters : null;
}

function hasClosedForm({ members, hidden }, evidence) {
  const ranges = hidden.filter(({ index }) => evidence.about[index]).length;
  const transformed = hidden.some(({ variable }) => variable.hermite);
  return isGaussian(members[0]) ? ranges <= (transformed ? 0 : 1) : !ranges && !transformed;
}

/** Return a cluster's factor under n draws of a set of parameters. */
export function factorOf(cluster, evidence, set, from, n, withLevels = false) {
  const cpds = cluster.members.map((node) => cpdOf(node, set, from, n));
  const blank = () => new Float64Array(cluster.cells * n);
  const factor = { scope: cluster.scope, values: blank(), means: cluster.hidden.map(blank) };
  if (withLevels) factor.levels = cluster.hidden.map(() => []);
  const fill = cpds[0].node.size ? fillStates : isGaussian(cpds[0].node) ? fillBlock : fillNumber;
  fill(cluster, evidence, cpds, factor);
  return fill === fillStates ? factor : exponentiated(factor, n);
}

function fillStates({ nodes, scope }, evidence, [cpd], { values }) {
  const { n, node } = cpd;
  const { value, weights } = evidence.about[node.index] ?? {};
  const [first, stop] = value === undefined ? [0, node.size] : [value, value + 1];
  const row = evidence.values(nodes);
  let i = 0;
  const parents = scope.filter((index) => index !== node.index);
  eachConfiguration(nodes, parents, row, () => {
    const chances = cpd.at(row).probabilities();
    for (let k = first; k < stop; k++) {
      const weight = weights ? weights[k] : 1;
      for (let d = 0; d < n; d++) values[i++] = weight * chances[k * n + d];
    }
  });
}

function fillNumber({ nodes, scope, hidden }, evidence, [cpd], { values, means, levels }) {
  const row = evidence.values(nodes);
  eachConfiguration(nodes, scope, row, (cell) => {
    cpd.at(row);
    if (hidden.length) means[0].set(cpd.mean(), cell * cpd.n);
    else values.set(cpd.logpdf(row[cpd.node.index]), cell * cpd.n);
    levels?.[0]?.push(cpd.node.variable.cuts.map((cut) => cpd.cdf(cut)[0]));
  });
}

function fillBlock({ nodes, scope }, evidence, cpds, { values, means, levels }) {
  const [block, row, { n }] = [new Block(cpds, evidence), evidence.values(nodes), cpds[0]];
  eachConfiguration(nodes, scope, row, (cell) => {
    for (const cpd of cpds) cpd.at(row);
    for (let d = 0; d < n; d++) {
      values[cell * n + d] = block.solve(d);
      for (let slot = 0; slot < means.length; slot++) means[slot][cell * n + d] = block.mean(slot);
    }
    for (const [slot, own] of levels?.entries() ?? []) own.push(block.levels(slot));
  });
}

/** Turn logs into values whose greatest is 1 under each draw, and keep the log of the scale. */
function exponentiated(factor, n) {
  const logScale = new Float64Array(n).fill(-1e300);
  factor.values.forEach((log, i) => {
    logScale[i % n] = Math.max(logScale[i % n], log);
  });
  const values = factor.values.map((log, i) => Math.exp(log - logScale[i % n]));
  return { ...factor, logScale, values };
}

/** Return a cluster's factor averaged over its parameters, as in inference/factors/parameters.py. */
export function predictiveFactor(cluster, evidence, draws) {
  const { members, hidden, scope, cells } = cluster;
  const [first] = members;
  if (first.form.kind === "Table") return factorOf(cluster, evidence, "mean", 0, 1);
  if (first.sets.student && !hidden.length) return studentFactor(cluster, evidence);
  const set = members.every((node) => node.sets.strata) ? "strata" : "draws";
  const n = set === "strata" ? first.sets.strata.count : draws;
  const { values, logScale, means } = factorOf(cluster, evidence, set, 0, n);
  const factor = { scope, values: new Float64Array(cells), means: hidden.map(() => []) };
  for (let cell = 0; cell < cells; cell++) {
    const own = (all) => all.subarray(cell * n, (cell + 1) * n);
    const [weights, log] = fromLogs(
      own(values).map((value, d) => Math.log(value) + (logScale?.[d] ?? 0)),
    );
    factor.values[cell] = log - Math.log(n);
    for (const [slot, all] of means.entries()) {
      factor.means[slot].push(sum(own(all).map((mean, d) => weights[d] && mean * weights[d])));
    }
  }
  const isLone = members.length === 1 && evidence.about[first.index]?.ends;
  if (isLone && first.sets.student)
    return { ...studentFactor(cluster, evidence), means: factor.means };
  return exponentiated(factor, 1);
}

/** The predictive of a Gaussian's value or range, given its continuous parents, is Student's t. */
function studentFactor({ nodes, members: [node], scope, cells }, evidence) {
  const { alpha, beta, mean, covariance } = node.sets.student.arrays;
  const [cpd, row, values] = [cpdOf(node), evidence.values(nodes), new Float64Array(cells)];
  const x = [1, ...cpd.numbers.map((j) => row[node.parents[j]])];
  const dot = (array, start) => sum(x.map((term, j) => term * array[start * x.length + j]));
  eachConfiguration(nodes, scope, row, (place) => {
    const { cell } = cpd.at(row);
    const leverage = sum(x.map((term, j) => term * dot(covariance, cell * x.length + j)));
    const scale = Math.sqrt((beta[cell] / alpha[cell]) * (1 + leverage));
    const [df, { ends }] = [2 * alpha[cell], evidence.about[node.index]];
    const score = (x) => clip((x - dot(mean, cell)) / scale, -1e150, 1e150);
    if (ends) {
      // The mass is taken from the nearer tail, so that no digit is lost.
      const [a, b] = ends.map(score);
      values[place] = Math.log(studentCdf(Math.min(b, -a), df) - studentCdf(Math.min(a, -b), df));
    } else values[place] = logStudent(score(row[node.index]), df) - Math.log(scale);
  });
  return exponentiated({ scope, values, means: [] }, 1);
}
