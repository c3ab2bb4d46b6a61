// The terms of a regression at its parents' values, and their products with the coefficients.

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
  let d = 0;
  // Five draws at a time keep the sums in registers.
  for (; d + 5 <= n; d += 5) {
    let a = 0,
      b = 0,
      c = 0,
      e = 0,
      f = 0;
    for (let j = first, i = row * n + d; j < stop; j++, i += n) {
      const x = design[j];
      a += x * coefficients[i];
      b += x * coefficients[i + 1];
      c += x * coefficients[i + 2];
      e += x * coefficients[i + 3];
      f += x * coefficients[i + 4];
    }
    out[d] = a;
    out[d + 1] = b;
    out[d + 2] = c;
    out[d + 3] = e;
    out[d + 4] = f;
  }
  for (; d < n; d++) {
    let total = 0;
    for (let j = first, i = row * n + d; j < stop; j++, i += n)
      total += design[j] * coefficients[i];
    out[d] = total;
  }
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
