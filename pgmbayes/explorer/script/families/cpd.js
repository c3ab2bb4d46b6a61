// What every CPD can do, and the two conjugate kinds: a table and a linear-Gaussian equation.

import { RECORDED } from "./formulas.js";

/**
 * One node's CPD under n draws. In every array the draws come last, at `row * n + draw`.
 *
 * Call `at(values)` first. A discrete node then has `probabilities()`. A number has `mean()` in
 * the reader's units, and `logpdf(x)`, `cdf(x)` and, under the first draw, `quantile(level)` in
 * standard units. Results are overwritten by later calls. `cost` is about the arithmetic per draw.
 */
export class Cpd {
  constructor(node, arrays, n) {
    this.node = node;
    this.form = node.form;
    this.arrays = arrays;
    this.n = n;
    this.cost = 10 + node.size;
    this.parents = new Float64Array(node.parents.length);
    this.summary = new Float64Array((node.size || 1) * n);
    this.out = new Float64Array(node.size ? 0 : n);
    this.prepared = false;
    this.summarised = false;
  }

  /** Change to the parameters of other draws. */
  follow(arrays) {
    this.prepared &&= arrays === this.arrays;
    this.arrays = arrays;
  }

  /** Take the parents' values. Work is kept for as long as they stay the same. */
  at(values) {
    const places = this.node.parents;
    for (let j = 0; j < places.length; j++) {
      this.prepared &&= this.parents[j] === values[places[j]];
      this.parents[j] = values[places[j]];
    }
    if (!this.prepared) {
      this.prepare();
      this.prepared = true;
      this.summarised = false;
    }
    return this;
  }

  probabilities() {
    if (!this.summarised) this.summarise(this.summary);
    this.summarised = true;
    return this.summary;
  }

  mean() {
    return this.probabilities();
  }

  /** Return a number's cdf at a point that may be infinite. */
  level(x) {
    return Number.isFinite(x) ? this.cdf(x) : this.out.fill(Number(x > 0));
  }

  /** Return the position of the discrete parents' configuration. */
  configuration() {
    const sizes = this.node.parentSizes;
    let cell = 0;
    for (let j = 0; j < sizes.length; j++) if (sizes[j]) cell = cell * sizes[j] + this.parents[j];
    return cell;
  }

  /** Fill the result with a function of the draw. */
  each(value, out = this.out) {
    for (let d = 0; d < this.n; d++) out[d] = value(d);
    return out;
  }
}

export class Table extends Cpd {
  prepare() {
    this.start = this.configuration() * this.summary.length;
  }

  summarise(out) {
    const { table } = this.arrays;
    for (let i = 0; i < out.length; i++) out[i] = table[this.start + i];
  }
}

/** Return the mean, in the reader's units, of a number that is Gaussian in standard units. */
export function gaussianMean({ hermite, unrounded }, location, sd) {
  if (!hermite) return unrounded(location);
  const [points, weights] = hermite;
  let total = 0;
  for (let i = 0; i < points.length; i++)
    total += weights[i] * unrounded(location + points[i] * sd);
  return total;
}

export class Gaussian extends Cpd {
  constructor(node, arrays, n) {
    super(node, arrays, n);
    this.cost = 60;
    this.numbers = node.parents.map((_, j) => j).filter((j) => !node.parentSizes[j]);
    this.location = new Float64Array(n);
    this.sd = new Float64Array(n);
  }

  prepare() {
    this.cell = this.configuration();
    for (let d = 0; d < this.n; d++) {
      this.location[d] = this.coefficient(0, d);
      for (let j = 0; j < this.numbers.length; j++) {
        this.location[d] += this.coefficient(j + 1, d) * this.parents[this.numbers[j]];
      }
      this.sd[d] = Math.sqrt(this.arrays.variance[this.cell * this.n + d]);
    }
  }

  /** Return the intercept, which is term 0, or the slope of a continuous parent. */
  coefficient(term, d) {
    return this.arrays.coefficients[(this.cell * (1 + this.numbers.length) + term) * this.n + d];
  }

  summarise(out) {
    this.each((d) => gaussianMean(this.node.variable, this.location[d], this.sd[d]), out);
  }

  logpdf(x) {
    return this.each((d) => RECORDED.gaussianLogpdf(x, this.location[d], this.sd[d]));
  }

  cdf(x) {
    return this.each((d) => RECORDED.gaussianCdf(x, this.location[d], this.sd[d]));
  }

  quantile(level) {
    return RECORDED.gaussianPpf(level, this.location[0], this.sd[0]);
  }
}
