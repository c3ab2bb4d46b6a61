// A regression CPD, which runs its family's recorded formulas on its linear predictors.

import { Cpd } from "./cpd.js";
import { fillDesign, fillRegression } from "./design.js";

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
