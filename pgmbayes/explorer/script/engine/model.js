// The networks in the page, as explorer/members.py wrote them. An average over structures has
// several members, and any other model has one.

import { AdaptiveNumber, AdaptiveStates } from "../families/adaptive.js";
import { Gaussian, Table } from "../families/cpd.js";
import { withFormulas } from "../families/formulas.js";
import { Grid, PredictorGrid } from "../families/grid.js";
import { Regression } from "../families/regression.js";

const KINDS = { AdaptiveNumber, AdaptiveStates, Gaussian, Grid, PredictorGrid, Regression, Table };

export function sum(values) {
  let total = 0;
  for (let i = 0; i < values.length; i++) total += values[i];
  return total;
}

export function varianceOf(values) {
  const mean = sum(values) / values.length;
  let total = 0;
  for (let i = 0; i < values.length; i++) total += (values[i] - mean) ** 2;
  return total / values.length;
}

export const largest = (values) => values.reduce((most, x) => Math.max(most, x), -Infinity);

/** Scale some values in place, so that they have a given sum. */
export function scaledTo(values, total) {
  const factor = total / (sum(values) || 1);
  for (let i = 0; i < values.length; i++) values[i] *= factor;
  return values;
}

/** Return the weights that some logs stand for, scaled to sum to 1, and the log of their sum. */
export function fromLogs(logs) {
  const weights = new Float64Array(logs.length);
  let peak = -Infinity;
  for (let i = 0; i < logs.length; i++) if (logs[i] > peak) peak = logs[i];
  for (let i = 0; i < logs.length; i++) weights[i] = Math.exp(logs[i] - peak) || 0;
  const log = peak + Math.log(sum(weights));
  return [scaledTo(weights, 1), log];
}

async function inflated(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate")));
}

/** Undo one of the encodings of explorer/members.py. */
function unpacked(buffer, { encoding, start, length, ranges, rows, places }, count) {
  if (encoding === "double") return new Float64Array(buffer, start, length);
  if (encoding === "short") {
    const ends = unpacked(buffer, ranges);
    return new Float64Array(new Uint16Array(buffer, start, length)).map((steps, i) => {
      const row = 2 * Math.floor(i / count);
      return ends[row] + steps * ends[row + 1];
    });
  }
  if (encoding === "steps") {
    const [ends, digits] = [unpacked(buffer, ranges), new Uint8Array(buffer, start, length)];
    const width = ends.length / 2;
    const whole = (row, column) => {
      let code = 0;
      for (let i = length - (rows - row) * width + column; i >= 0; i -= rows * width) {
        code = 256 * code + digits[i];
      }
      return code % 2 ? -(code + 1) / 2 : code / 2;
    };
    const values = new Float64Array(width * count);
    for (let d = 0; d < count; d++) {
      const [own, first, centre] = places.slice(3 * d, 3 * d + 3);
      for (let j = 0; j < width; j++) {
        const steps = whole(own, j) - (own === first ? 0 : whole(first, j)) + whole(centre, j);
        values[j * count + d] = ends[2 * j] + steps * ends[2 * j + 1];
      }
    }
    return values;
  }
  const values = new Float64Array(new Float32Array(buffer, start, length));
  return encoding === "log" ? values.map(Math.exp) : values;
}

/**
 * Return the model. Each variable gets a run of an answer's outputs from `offset` on: a probability
 * per state, or a number's mean. A number also gets a run of histogram bins from `binOffset` on. One on a
 * transformed scale has the `hermite` rule for its mean.
 */
export async function loadModel(description, packed) {
  const members = withFormulas(await (await inflated(packed.members)).text());
  const buffer = await (await inflated(packed.numbers)).arrayBuffer();
  const model = { ...withFormulas(description), members, outputs: 0, bins: 0 };
  if (packed.rows) model.rows = await (await inflated(packed.rows)).json();
  for (const variable of model.variables) {
    Object.assign(variable, { offset: model.outputs, binOffset: model.bins });
    model.outputs += variable.states?.length ?? 1;
    model.bins += variable.edges ? variable.edges.length + 1 : 0;
    if (!variable.states) variable.cuts = variable.edges.map((edge) => variable.upTo(edge));
  }
  for (const { nodes } of members) {
    nodes.forEach((node, index) => {
      const parentSizes = node.parents.map((parent) => nodes[parent].size);
      Object.assign(node, { index, parentSizes, variable: model.variables[index] });
      for (const { arrays, count } of Object.values(node.sets)) {
        for (const name in arrays) arrays[name] = unpacked(buffer, arrays[name], count);
      }
    });
  }
  return model;
}

/**
 * Return a node's arrays under n draws of one set of parameters: "mean", "draws", or the "strata"
 * that stand for a closed form. A node that has only a mean has the same in every draw.
 */
function arraysOf(node, set, from, n) {
  const { arrays, count } = node.sets[set] ?? node.sets.mean;
  const taken = { ...arrays };
  for (const [name, all] of n === count ? [] : Object.entries(arrays)) {
    const own = new Float64Array((all.length / count) * n);
    for (let start = 0, i = 0; start < all.length; start += count) {
      for (let d = 0; d < n; d++) own[i++] = all[count === 1 ? start : start + from + d];
    }
    taken[name] = own;
  }
  return taken;
}

export const cpdOf = (node, set = "mean", from = 0, n = 1) =>
  new KINDS[node.form.kind](node, arraysOf(node, set, from, n), n);

/** Return the arrays of each of the first draws. What the mean rules out, every draw does. */
export function singleDraws(node, count) {
  node.singles ??= Array.from({ length: count }, (_, d) => {
    const own = arraysOf(node, "draws", d, 1);
    const { table } = node.sets.mean.arrays;
    return table ? { table: own.table.map((p, i) => table[i] && p) } : own;
  });
  return node.singles;
}

/** Call `visit(cell)` with each configuration of some discrete nodes in `values`, last fastest. */
export function eachConfiguration(nodes, scope, values, visit) {
  const cells = cellsOf(nodes, scope);
  for (const index of scope) values[index] = 0;
  for (let cell = 0; cell < cells; cell++) {
    visit(cell);
    for (let j = scope.length - 1; j >= 0 && ++values[scope[j]] === nodes[scope[j]].size; j--) {
      values[scope[j]] = 0;
    }
  }
}

export const cellsOf = (nodes, scope) =>
  scope.reduce((cells, index) => cells * nodes[index].size, 1);
