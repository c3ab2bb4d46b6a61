// The formulas that explorer/formulas.py has recorded from the library's Python.

import {
  betaCdf,
  countBelow,
  gammaCdf,
  gammaQuantile,
  logBeta,
  logGamma,
  normalCdf,
  normalQuantile,
  sigmoid,
  softplus,
  studentCdf,
  studentQuantile,
} from "./special.js";

/** What a formula may call, under its name in NumPy or SciPy. */
const FUNCTIONS = {
  __proto__: Math,
  absolute: Math.abs,
  add: (a, b) => a + b,
  arcsin: Math.asin,
  arcsinh: Math.asinh,
  betainc: (a, b, x) => betaCdf(x, a, b),
  betaln: logBeta,
  bitwise_and: (a, b) => a & b,
  bitwise_or: (a, b) => a | b,
  divide: (a, b) => a / b,
  equal: (a, b) => a === b,
  expit: sigmoid,
  gammainc: (shape, x) => gammaCdf(x, shape),
  gammaincinv: (shape, level) => gammaQuantile(level, shape),
  gammaln: logGamma,
  greater: (a, b) => a > b,
  greater_equal: (a, b) => a >= b,
  isfinite: Number.isFinite,
  isinf: (a) => Math.abs(a) === Infinity,
  isnan: Number.isNaN,
  less: (a, b) => a < b,
  less_equal: (a, b) => a <= b,
  logaddexp: (a, b) => (a === b ? a + Math.LN2 : Math.max(a, b) + softplus(-Math.abs(a - b))),
  maximum: Math.max,
  minimum: Math.min,
  multiply: (a, b) => a * b,
  ndtr: normalCdf,
  ndtri: normalQuantile,
  negative: (a) => -a,
  positive: (a) => a,
  power: (a, b) => a ** b,
  rint: Math.round,
  searchsorted: countBelow,
  square: (a) => a * a,
  stdtr: (df, z) => studentCdf(z, df),
  stdtrit: (df, level) => studentQuantile(level, df),
  subtract: (a, b) => a - b,
  take: (table, place) => table[place],
  where: (condition, a, b) => (condition ? a : b),
};

export const RECORDED = self.recorded(FUNCTIONS);

/** Parse JSON in which `{formula: name}` stands for a recorded formula. */
export const withFormulas = (text) =>
  JSON.parse(text, (_, value) => (value?.formula ? RECORDED[value.formula] : value));
