// The CPD of pb.analyze, as in families/adaptive: a tree of logistic regressions, whose leaves are
// a node's states or the cells of a number's range.

import { Cpd } from "./cpd.js";
import { fillDesign, fillPredictor } from "./design.js";
import { clip, countBelow, sigmoid } from "./special.js";

const TIED = 1e-9;
const OUTSIDE = -25;
const NEAREST = 1e-9;
const HALF = 0.501;

/** A child in the tree is the number of a split, or `~leaf`. */
class Splits extends Cpd {
  constructor(node, arrays, n) {
    super(node, arrays, n);
    const { splits, terms } = this.form;
    this.cost = splits.reduce((total, split) => total + split.width + 20, 4 * terms.width);
    this.root = splits.length ? 0 : ~0;
    this.design = new Float64Array(terms.width);
    this.location = new Float64Array(n);
    this.chances = splits.map(() => new Float64Array(n));
    this.known = new Uint8Array(splits.length);
    this.mass = new Float64Array(n);
    this.before = new Float64Array(n);
  }

  prepare() {
    const { shared } = this.arrays;
    fillDesign(this.form.terms, this.parents, this.design);
    if (shared) fillPredictor(this.design, 1, this.design.length, shared, 0, this.location);
    this.addStates(this.form.blocks, this.location);
    this.known.fill(0);
    // The life tables of pb.Hazards have their own probabilities in each group of the parents.
    this.group = (this.form.groups ?? []).reduce((group, { cuts, size }, j) => {
      return group * size + (cuts ? countBelow(cuts, this.parents[j]) : this.parents[j]);
    }, 0);
  }

  /** Add the parents' random intercepts. A block's last one serves the states that it omits. */
  addStates(blocks, out) {
    const { n, arrays } = this;
    for (const { parent, start, states } of blocks) {
      const place = countBelow(states, this.parents[parent]);
      const slot = start + (states[place] === this.parents[parent] ? place : states.length - 1);
      for (let d = 0; d < n; d++) out[d] += arrays.state[slot * n + d];
    }
  }

  /** Return the probability of going right at a split, under each draw. */
  right(s) {
    const { n, arrays, location } = this;
    const out = this.chances[s];
    if (this.known[s]) return out;
    this.known[s] = 1;
    const { width, offset, loading, rules, exception, blocks } = this.form.splits[s];
    const said = rules.length ? this.direction(rules) : 0;
    if (!width) {
      const row = this.group * this.form.splits.length + offset;
      for (let d = 0; d < n; d++) out[d] = arrays.right[row * n + d];
    } else if (said) {
      for (let d = 0; d < n; d++)
        out[d] = (1 + said) / 2 - said * arrays.exception[exception * n + d];
    } else {
      fillPredictor(this.design, 0, width, arrays.own, offset, out);
      this.addStates(blocks, out);
      for (let d = 0; d < n; d++) out[d] = sigmoid(clip(out[d] + loading * location[d], -30, 30));
    }
    return out;
  }

  /** Return where the rules send these parents: -1, 1, or 0 if they are silent or disagree. */
  direction(rules) {
    let left = 0;
    let right = 0;
    for (const { parents, table } of rules) {
      let cell = 0;
      for (const j of parents) cell = cell * this.node.parentSizes[j] + this.parents[j];
      if (table[cell] < 0) left = 1;
      if (table[cell] > 0) right = 1;
    }
    return right - left;
  }

  /** Return the probability of a leaf, and put that of all the leaves before it in `before`. */
  walk(leaf) {
    const { n, mass, before } = this;
    mass.fill(1);
    before.fill(0);
    for (let s = this.root; s >= 0; ) {
      const right = this.right(s);
      const { cut, children } = this.form.splits[s];
      if (leaf < cut) for (let d = 0; d < n; d++) mass[d] *= 1 - right[d];
      else {
        for (let d = 0; d < n; d++) {
          before[d] += mass[d] * (1 - right[d]);
          mass[d] *= right[d];
        }
      }
      s = children[leaf < cut ? 0 : 1];
    }
    return mass;
  }
}

export class AdaptiveStates extends Splits {
  summarise(out) {
    const { n, form } = this;
    for (let code = 0; code < form.leaves.length; code++) {
      const mass = this.walk(form.leaves[code]);
      for (let d = 0; d < n; d++) out[code * n + d] = Math.max(mass[d], 1e-300);
    }
  }
}

/**
 * A cell is a point mass, uniform or, at an open end, an exponential tail. Above a floor the lower
 * tail is a power law. With a trend, the cells are those of the residual about it.
 */
export class AdaptiveNumber extends Splits {
  constructor(node, arrays, n) {
    super(node, arrays, n);
    const { inner, ends } = this.form;
    this.edges = [ends[0] ?? -Infinity, ...inner, ends[1] ?? Infinity];
    const { floor, trend } = this.form;
    this.span = floor === null ? Infinity : inner[0] - floor;
    this.least = floor ?? this.edges[0];
    this.lowest = trend?.floor ?? -Infinity;
    this.trendDesign = new Float64Array(trend?.terms.width ?? 0);
    this.trend = 0;
    this.densityCost = this.costBelow(this.root) + 4 * this.design.length;
    const { last, encode } = node.variable;
    this.last = last === undefined ? Infinity : encode(last);
    this.means = this.form.atoms.map(() => new Float64Array(n));
  }

  /** Return the mean arithmetic of one path from a split to a cell. */
  costBelow(s) {
    if (s < 0) return 0;
    const { width, children } = this.form.splits[s];
    return width + 20 + (this.costBelow(children[0]) + this.costBelow(children[1])) / 2;
  }

  prepare() {
    super.prepare();
    if (!this.form.trend) return;
    const { terms, coefficients, origin, step } = this.form.trend;
    fillDesign(terms, this.parents, this.trendDesign);
    const sum = coefficients.reduce((total, own, j) => total + own * this.trendDesign[j], 0);
    this.trend = step ? origin + step * Math.floor((sum - origin) / step + HALF) : sum;
  }

  /** Return whether a tail is the lower one, and has a floor. */
  bounded(side) {
    return side < 0 && this.span < Infinity;
  }

  /** Return how far a value lies inside a tail, on the scale on which that is exponential. */
  depth(side, x) {
    const distance = Math.abs(x - this.tailStart(side));
    if (!this.bounded(side)) return distance;
    return -this.span * Math.log1p(-Math.min(distance / this.span, 1 - NEAREST));
  }

  /** Return -1 for the lower tail, 1 for the upper one, and 0 for any other cell. */
  side(cell) {
    return (this.edges[cell + 1] === Infinity) - (this.edges[cell] === -Infinity);
  }

  tailLength(side, d) {
    return this.arrays.tail[(side > 0 && this.side(0) ? this.n : 0) + d];
  }

  tailStart(side) {
    return this.edges.at(side > 0 ? -2 : 1);
  }

  logpdf(value) {
    const { edges } = this;
    const x = value - this.trend;
    const cell = countBelow(this.form.inner, x);
    const [mass, side] = [this.walk(cell), this.side(cell)];
    const outside = x < this.least || x > edges.at(-1) ? OUTSIDE : 0;
    if (!side) {
      return this.each((d) => Math.log(mass[d] / (edges[cell + 1] - edges[cell])) + outside);
    }
    const depth = this.depth(side, x);
    const stretch = outside || (side < 0 ? depth / this.span : 0);
    return this.each((d) => {
      const length = this.tailLength(side, d);
      return Math.log(mass[d] / length) - depth / length + stretch;
    });
  }

  cdf(value) {
    const { edges, before } = this;
    const x = this.onGrid(value - this.trend + TIED, (steps) => Math.floor(steps) + 0.5);
    if (x <= this.least || value + TIED < this.lowest) return this.each(() => 0);
    const cell = countBelow(this.form.inner, x);
    const [mass, side, atom] = [this.walk(cell), this.side(cell), this.form.atoms[cell]];
    const part = clip((x - edges[cell]) / (edges[cell + 1] - edges[cell]), 0, 1);
    return this.each((d) => {
      if (!side) return before[d] + mass[d] * (atom === null ? part : x >= atom);
      const beyond = Math.exp(-this.depth(side, x) / this.tailLength(side, d));
      return before[d] + mass[d] * (side < 0 ? beyond : 1 - beyond);
    });
  }

  quantile(level) {
    let within = level;
    let s = this.root;
    while (s >= 0) {
      const right = this.right(s)[0];
      const over = within - (1 - right);
      within = over > 0 ? over / right : within / (1 - right);
      s = this.form.splits[s].children[over > 0 ? 1 : 0];
    }
    const cell = ~s;
    const side = this.side(cell);
    within = clip(within, 1e-9, 1 - 1e-9);
    let x = this.edges[cell] + within * (this.edges[cell + 1] - this.edges[cell]);
    if (side) {
      let depth = -this.tailLength(side, 0) * Math.log(side < 0 ? within : 1 - within);
      if (this.bounded(side)) {
        depth = this.span * Math.min(-Math.expm1(-depth / this.span), 1 - NEAREST);
      }
      x = this.tailStart(side) + side * depth;
    }
    const residual = this.form.atoms[cell] ?? this.onGrid(x, Math.round);
    return Math.max(this.trend + residual, this.lowest);
  }

  /** Move a value to the grid of a column whose values are all multiples of a step. */
  onGrid(x, rounded) {
    const { grid } = this.form;
    return grid ? grid.origin + grid.step * rounded((x - grid.origin) / grid.step) : x;
  }

  summarise(out) {
    const means = this.meansBelow(this.root);
    this.each((d) => this.node.variable.decode(means[d]), out);
  }

  meansBelow(s) {
    if (s < 0) {
      const [out, tail] = [this.means[~s], this.side(~s)];
      for (let d = 0; d < this.n; d++) {
        if (d && !tail) out[d] = out[0];
        else out[d] = clip(this.trend + this.meanOfCell(~s, d), this.lowest, this.last);
      }
      return out;
    }
    const { children } = this.form.splits[s];
    const low = this.meansBelow(children[0]);
    const high = this.meansBelow(children[1]);
    const right = this.right(s);
    for (let d = 0; d < this.n; d++) low[d] += right[d] * (high[d] - low[d]);
    return low;
  }

  meanOfCell(cell, d) {
    const side = this.side(cell);
    if (!side) return this.form.atoms[cell] ?? (this.edges[cell] + this.edges[cell + 1]) / 2;
    const length = this.tailLength(side, d);
    const step = this.form.grid?.step;
    const depth = step ? step / 2 + step / Math.expm1(step / length) : length;
    return this.tailStart(side) + side * (side < 0 ? depth / (1 + depth / this.span) : depth);
  }
}
