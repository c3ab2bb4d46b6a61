// The CPD of pb.analyze, as in families/adaptive: a tree of logistic regressions, whose leaves are
// a node's states or the cells of a number's range.

import { Cpd } from "./cpd.js";
import { fillDesign, fillPredictor } from "./regression.js";
import { clip, countBelow, sigmoid } from "./special.js";

const TIED = 1e-9;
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
    for (const [parent, start, states] of blocks) {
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
    for (const [parents, table] of rules) {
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
 * The form has the recorded formulas of a number inside its cells. Only the two end cells, which may
 * be tails, differ between draws. With a trend, the cells are those of the residual about it.
 */
export class AdaptiveNumber extends Splits {
  constructor(node, arrays, n) {
    super(node, arrays, n);
    const [{ trend, means }, { last, encode }] = [this.form, node.variable];
    this.lowest = trend?.floor ?? -Infinity;
    this.last = last === undefined ? Infinity : encode(last);
    this.trendDesign = new Float64Array(trend?.terms.width ?? 0);
    this.trend = 0;
    this.densityCost = this.costBelow(this.root) + 4 * this.design.length;
    this.means = means.map(() => new Float64Array(n));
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

  /** Return 0 for the first cell, 1 for the last, and -1 for any other. */
  endOf(cell) {
    return cell === this.means.length - 1 ? 1 : -Math.sign(cell);
  }

  /** Return the value under each draw of a formula inside one cell. */
  inside(formula, cell, x) {
    const [{ n }, { tail }] = [this, this.arrays];
    if (this.endOf(cell) < 0) return this.out.fill(formula(x, 1, 1));
    return this.each((d) => formula(x, tail[d], tail[n + d]));
  }

  logpdf(value) {
    const cell = this.form.cellOf(value - this.trend);
    const [mass, within] = [
      this.walk(cell),
      this.inside(this.form.logpdf, cell, value - this.trend),
    ];
    return this.each((d) => Math.log(mass[d]) + within[d]);
  }

  cdf(value) {
    if (value + TIED < this.lowest) return this.out.fill(0);
    const x = value - this.trend + TIED;
    const cell = this.form.roundedCell(x);
    const [mass, within] = [this.walk(cell), this.inside(this.form.cdf, cell, x)];
    return this.each((d) => this.before[d] + mass[d] * within[d]);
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
    const { tail } = this.arrays;
    return Math.max(this.trend + this.form.ppf(~s, within, tail[0], tail[this.n]), this.lowest);
  }

  summarise(out) {
    const means = this.meansBelow(this.root);
    this.each((d) => this.node.variable.decode(means[d]), out);
  }

  meansBelow(s) {
    if (s < 0) {
      const { n, arrays, form } = this;
      const out = this.means[~s];
      const end = this.endOf(~s);
      for (let d = 0; d < n; d++) {
        const mean = end < 0 ? form.means[~s] : arrays.ends[end * n + d];
        out[d] = clip(this.trend + mean, this.lowest, this.last);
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
}
