// A junction tree with one clique per variable, calibrated for many draws at once by Hugin's rule.
// A table has a cell for each configuration of its scope, and in each cell a number per draw.

import { cellsOf } from "./model.js";

function fillIn(neighbours, index) {
  const near = [...neighbours.get(index)];
  let missing = 0;
  for (const [place, one] of near.entries()) {
    for (let j = 0; j < place; j++) if (!neighbours.get(one).has(near[j])) missing++;
  }
  return missing;
}

/** Eliminate greedily by the least fill-in. Return null once the cliques pass `mostCells`. */
export function junctionTree(nodes, scopes, mostCells) {
  const neighbours = new Map(scopes.flat().map((index) => [index, new Set()]));
  const join = (scope) => {
    for (const a of scope) for (const b of scope) if (a !== b) neighbours.get(a).add(b);
  };
  scopes.forEach(join);
  const scores = new Map();
  const score = (index) => {
    const cells = nodes[index].size * cellsOf(nodes, [...neighbours.get(index)]);
    const cost = cells > mostCells ? Infinity : fillIn(neighbours, index) + Math.log(cells) / 2;
    scores.set(index, cost);
  };
  for (const index of neighbours.keys()) score(index);

  const tree = { nodes, cliques: [], places: new Map(), maps: new Map(), cells: 0 };
  while (scores.size) {
    const [index] = [...scores].reduce((best, entry) => (entry[1] < best[1] ? entry : best));
    const separator = [...neighbours.get(index)];
    const scope = [index, ...separator];
    tree.cells += cellsOf(nodes, scope);
    if (tree.cells > mostCells) return null;
    tree.places.set(index, tree.cliques.length);
    tree.cliques.push({ scope, separator });
    join(separator);
    scores.delete(index);
    for (const other of separator) neighbours.get(other).delete(index);
    new Set(separator.flatMap((other) => [other, ...neighbours.get(other)])).forEach(score);
  }
  return tree;
}

/** A scope lies within the clique of whichever of its variables was eliminated first. */
const homeOf = (tree, scope) => Math.min(...scope.map((index) => tree.places.get(index)));

/** Return, for each cell of a clique, the cell of a smaller scope that it falls in. */
function cellMap(tree, place, scope) {
  const key = `${place}:${scope}`;
  if (!tree.maps.has(key)) {
    const own = tree.cliques[place].scope;
    const map = new Int32Array(cellsOf(tree.nodes, own));
    let filled = 1;
    for (const index of [...own].reverse()) {
      const axis = scope.indexOf(index);
      const stride = axis < 0 ? 0 : cellsOf(tree.nodes, scope.slice(axis + 1));
      const stop = filled * tree.nodes[index].size;
      for (let cell = filled; cell < stop; cell++) map[cell] = map[cell - filled] + stride;
      filled = stop;
    }
    tree.maps.set(key, map);
  }
  return tree.maps.get(key);
}

function multiply(table, map, factor, n) {
  for (let cell = 0, i = 0; cell < map.length; cell++) {
    for (let j = map[cell] * n, stop = j + n; j < stop; ) table[i++] *= factor[j++];
  }
}

function summed(tree, place, table, scope, n) {
  const map = cellMap(tree, place, scope);
  const out = new Float64Array(cellsOf(tree.nodes, scope) * n);
  for (let cell = 0, i = 0; cell < map.length; cell++) {
    for (let j = map[cell] * n, stop = j + n; j < stop; ) out[j++] += table[i++];
  }
  return out;
}

/** Make each draw's cells sum to 1, so that nothing underflows, and add the log of the sum. */
function rescale(table, logs) {
  const n = logs.length;
  const totals = new Float64Array(n);
  for (let i = 0; i < table.length; ) for (let d = 0; d < n; d++) totals[d] += table[i++];
  for (let d = 0; d < n; d++) logs[d] += Math.log(totals[d]);
  for (let i = 0; i < table.length; ) for (let d = 0; d < n; d++) table[i++] /= totals[d] || 1;
}

/** Return each draw's log probability of the evidence, and a function for a scope's marginal. */
export function calibrate(tree, factors, n) {
  const logEvidence = new Float64Array(n);
  const tables = tree.cliques.map(({ scope }) =>
    new Float64Array(cellsOf(tree.nodes, scope) * n).fill(1),
  );
  const absorbed = tables.map(() => 0);
  const absorb = (scope, values) => {
    if (!scope.length) return rescale(values.slice(), logEvidence);
    const place = homeOf(tree, scope);
    multiply(tables[place], cellMap(tree, place, scope), values, n);
    return ++absorbed[place] % 3 || rescale(tables[place], logEvidence);
  };
  const marginal = (scope) => {
    if (!scope.length) return new Float64Array(n).fill(1);
    const place = homeOf(tree, scope);
    return summed(tree, place, tables[place], scope, n);
  };

  for (const { scope, values, logScale } of factors) {
    absorb(scope, values);
    if (logScale) for (let d = 0; d < n; d++) logEvidence[d] += logScale[d];
  }
  const sent = tree.cliques.map(({ separator }, place) => {
    const message = summed(tree, place, tables[place], separator, n);
    const scaled = message.slice();
    rescale(scaled, logEvidence);
    absorb(separator, scaled);
    return message;
  });
  for (let place = tables.length - 1; place >= 0; place--) {
    const { separator } = tree.cliques[place];
    const ratio = marginal(separator);
    for (let i = 0; i < ratio.length; i++)
      ratio[i] = sent[place][i] > 1e-307 ? ratio[i] / sent[place][i] : 0;
    multiply(tables[place], cellMap(tree, place, separator), ratio, n);
  }
  return { logEvidence, marginal };
}
