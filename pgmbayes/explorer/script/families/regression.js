// A regression's terms at its parents' values, their products with the coefficients, and its CPD.

import { Cpd } from "./cpd.js";
import { clip, countBelow } from "./special.js";

/** Return the knot at or below x, and the part of the way from there to the next knot. */
export function placeAmong(knots, x) {
  const knot = clip(countBelow(knots, x) - 1, 0, knots.length - 2);
  return [knot, (x - knots[knot]) / (knots[knot + 1] - knots[knot])];
}

/** Each kind of basis writes one parent's columns into `out`, from `start` on. */
const BASES = {
  states({ table, width }, code, out, start) {
    for (let j = 0; j < width; j++) out[start + j] = table[code * width + j];
  },

  knots({ table, width, knots }, x, out, start) {
    const [knot, part] = placeAmong(knots, clip(x, knots[0], knots[knots.length - 1]));
    for (let j = 0, i = knot * width; j < width; j++, i++) {
      out[start + j] = table[i] + (table[i + width] - table[i]) * part;
    }
  },

  slope({ center, scale, middle, spread }, x, out, start) {
    out[start] = ((spread ? Math.asinh((x - middle) / spread) : x) - center) / scale;
  },

  spline({ table, width, knots, center, scale, held }, x, out, start) {
    let straight = (x - center) / scale;
    if (held) straight = clip(straight, Math.sinh(knots[0]), Math.sinh(knots.at(-1)));
    const bent = Math.asinh(straight);
    out.fill(0, start, start + width);
    for (let i = 0; i < 3 + knots.length; i++) {
      const raw = i < 3 ? [1, straight, bent][i] : Math.abs(bent - knots[i - 3]) ** 3;
      for (let j = 0; j < width; j++) out[start + j] += raw * table[i * width + j];
    }
  },
};

/** Fill `out` with the intercept, each basis's columns, and then products of earlier terms. */
export function fillDesign({ bases, products }, parents, out) {
  let end = 1;
  out[0] = 1;
  for (const basis of bases) {
    BASES[basis.kind](basis, parents[basis.parent], out, end);
    end += basis.width;
  }
  for (let i = 0; i < products.length; i += 2) out[end++] = out[products[i]] * out[products[i + 1]];
}

/**
 * Set `out` to the terms from `first` up to `stop` times their coefficients, for each draw.
 * The coefficients start at `row`. Most of a simulation's time is spent here.
 */
export function fillPredictor(design, first, stop, coefficients, row, out) {
  const n = out.length;
  let j = first;
  let i = row * n;
  for (let d = 0; d < n; d++) out[d] = 0;
  // Four terms at a time read the coefficients in their order in memory, and seldom write.
  for (; j + 4 <= stop; j += 4, i += 3 * n) {
    const a = design[j],
      b = design[j + 1],
      c = design[j + 2],
      e = design[j + 3];
    for (let d = 0; d < n; d++, i++) {
      const half = a * coefficients[i] + b * coefficients[i + n];
      out[d] += half + (c * coefficients[i + 2 * n] + e * coefficients[i + 3 * n]);
    }
  }
  for (; j < stop; j++) for (let d = 0; d < n; d++) out[d] += design[j] * coefficients[i++];
}

/** Set `out` to a regression's predictor `k` under each draw, with any intercepts and offset. */
export function fillRegression({ form, arrays, design, parents }, k, out) {
  const { terms, first, predictors, groups, offset } = form;
  const n = out.length;
  fillPredictor(design, first, terms.width, arrays.coefficient, k * (terms.width - first), out);
  for (const [parent, key] of groups) {
    const start = (parents[parent] * predictors + k) * n;
    for (let d = 0; d < n; d++) out[d] += arrays[key][start + d];
  }
  if (offset && k === 0) {
    const exposure = (parents[offset.parent] - offset.center) / offset.scale;
    const shift = Math.log(Math.max(exposure, offset.least));
    for (let d = 0; d < n; d++) out[d] += shift;
  }
}

/** It runs its family's recorded formulas on its linear predictors. */
export class Regression extends Cpd {
  constructor(node, arrays, n) {
    super(node, arrays, n);
    const { terms, predictors } = this.form;
    this.cost = predictors * (terms.width + 20) + (node.size ? 20 * node.size : 400);
    this.design = new Float64Array(terms.width);
    this.predictors = Array.from({ length: predictors }, () => new Float64Array(n));
  }

  prepare() {
    fillDesign(this.form.terms, this.parents, this.design);
    for (let k = 0; k < this.predictors.length; k++) fillRegression(this, k, this.predictors[k]);
  }

  run(name, argument, out = this.out) {
    return this.form.formulas[name](argument, this.predictors, this.arrays.constants, this.n, out);
  }

  summarise(out) {
    this.run("summary", 0, out);
  }

  logpdf(x) {
    return this.run("logpdf", x);
  }

  cdf(x) {
    return this.run("cdf", x);
  }

  /** A count's quantile is found by doubling, and then by bisection. */
  quantile(level) {
    if (this.form.formulas.quantile) return this.run("quantile", level)[0];
    const { encode } = this.node.variable;
    let [low, high] = [-1, 2 ** 50];
    while (high - low > 1) {
      const trial = Math.min(2 * low + 2, Math.floor((low + high) / 2));
      if (this.cdf(encode(trial))[0] >= level) high = trial;
      else low = trial;
    }
    return encode(high);
  }
}
