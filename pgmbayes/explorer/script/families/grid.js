// Any family that has no formula here. explorer/forms.py has tabulated it on a grid.

import { Cpd } from "./cpd.js";
import { fillDesign, fillRegression, placeAmong } from "./regression.js";
import { LOG_ROOT_2PI, normalCdf, normalQuantile } from "./special.js";

/** Each grid point holds log probabilities, or a number's mean and then its quantiles. */
export class Grid extends Cpd {
  constructor(node, arrays, n) {
    super(node, arrays, n);
    const { axes, scores } = this.form;
    this.row = new Float64Array((node.size || 1 + scores.length) * n);
    this.cost = 200 + (2 ** axes.filter(Boolean).length * this.row.length) / n;
  }

  prepare() {
    this.row.fill(0);
    this.addCorners(0, 0, 1);
  }

  /** Interpolate linearly along the axes from j on. Past the last knot the line goes on. */
  addCorners(j, cell, weight) {
    const { row } = this;
    const [knots, x] = [this.form.axes[j], this.parents[j]];
    if (j === this.parents.length) {
      for (let i = 0; i < row.length; i++)
        row[i] += weight * this.arrays.grid[cell * row.length + i];
    } else if (!knots) {
      this.addCorners(j + 1, cell * this.node.parentSizes[j] + x, weight);
    } else {
      const [knot, part] = placeAmong(knots, x);
      this.addCorners(j + 1, cell * knots.length + knot, weight * (1 - part));
      this.addCorners(j + 1, cell * knots.length + knot + 1, weight * part);
    }
  }

  summarise(out) {
    const { n, row, node } = this;
    if (!node.size) return this.each((d) => node.variable.decode(row[d]), out);
    for (let d = 0; d < n; d++) {
      let total = 0;
      for (let i = d; i < out.length; i += n) total += Math.exp(row[i]);
      for (let i = d; i < out.length; i += n) out[i] = Math.exp(row[i]) / total;
    }
    return out;
  }

  /** Return the normal score of x under one draw, and its slope there. */
  score(x, d) {
    const { n, row } = this;
    const { scores } = this.form;
    let i = 0;
    while (i < scores.length - 2 && row[(i + 2) * n + d] < x) i++;
    const [low, high] = [row[(i + 1) * n + d], row[(i + 2) * n + d]];
    const slope = (scores[i + 1] - scores[i]) / Math.max(high - low, 1e-12);
    return [scores[i] + slope * (x - low), slope];
  }

  /** A count is its tabulated number rounded up. This is the normal score of its CDF. */
  countScore(count, d) {
    return count < 0 ? -Infinity : this.score(this.node.variable.encode(count), d)[0];
  }

  logMass(value) {
    const count = Math.round(value);
    if (count < 0 || Math.abs(value - count) > 1e-9 * (1 + count)) return this.out.fill(-Infinity);
    return this.each((d) => {
      const [low, high] = [this.countScore(count - 1, d), this.countScore(count, d)];
      // The difference is taken in the nearer tail, which keeps its digits.
      const sign = low > 0 ? -1 : 1;
      return Math.log(Math.abs(normalCdf(sign * high) - normalCdf(sign * low)));
    });
  }

  logpdf(x) {
    if (this.form.whole) return this.logMass(this.node.variable.decode(x));
    return this.each((d) => {
      const [z, slope] = this.score(x, d);
      return Math.log(slope) - 0.5 * z * z - LOG_ROOT_2PI;
    });
  }

  cdf(x) {
    if (!this.form.whole) return this.each((d) => normalCdf(this.score(x, d)[0]));
    const count = Math.floor(this.node.variable.decode(x + 1e-10));
    return this.each((d) => normalCdf(this.countScore(count, d)));
  }

  quantile(level) {
    const { variable } = this.node;
    const [i, part] = placeAmong(this.form.scores, normalQuantile(level));
    const [low, high] = [this.row[(i + 1) * this.n], this.row[(i + 2) * this.n]];
    const x = low + (high - low) * part;
    return this.form.whole ? variable.encode(Math.max(Math.ceil(variable.decode(x)), 0)) : x;
  }
}

/** A regression, whose grid has one axis: the predictor, which differs between draws. */
export class PredictorGrid extends Grid {
  constructor(node, arrays, n) {
    super(node, arrays, n);
    this.cost += this.form.terms.width;
    this.design = new Float64Array(this.form.terms.width);
    this.predictor = new Float64Array(n);
  }

  prepare() {
    const { n, row } = this;
    const { terms, axes } = this.form;
    const { grid } = this.arrays;
    fillDesign(terms, this.parents, this.design);
    fillRegression(this, 0, this.predictor);
    for (let d = 0; d < n; d++) {
      const [knot, part] = placeAmong(axes[0], this.predictor[d]);
      for (let i = d, at = knot * row.length + d; i < row.length; i += n, at += n) {
        row[i] = grid[at] + (grid[at + row.length] - grid[at]) * part;
      }
    }
  }
}
