// From an answer's draws to what the page shows: estimates with intervals and Monte Carlo errors.

import { RECORDED } from "../families/formulas.js";
import { clip, normalQuantile } from "../families/special.js";
import { endsOf } from "./evidence.js";
import { addBins } from "./exact.js";
import { changeWithMisfit, Discrepancies, spreadOf, withMisfit } from "./misfit.js";
import { sum, varianceOf } from "./model.js";
import { subgroupFigures } from "./rows.js";

/** Noise may be taken to explain at most this part of the draws' variance. */
const MOST_NOISE = 0.6;
/** The median of a sum of three squared standard normals, one for each halving of the batches. */
const CHI_SQUARE_MEDIAN = 2.366;
/** The mean of a part of a group is that of so many of its quantiles. */
const GROUP_LEVELS = 4096;

function quantileOf(sorted, level) {
  const place = clip(level, 0, 1) * (sorted.length - 1);
  const below = Math.floor(place);
  return sorted[below] + (place - below) * (sorted[Math.ceil(place)] - sorted[below]);
}

/** Return the sum of some outputs times their weights, as a series: a point with its draws. */
function seriesOf({ point, draws, noise, error, count }, offset, weights = [1]) {
  const combined = (all) => {
    const out = new Float64Array(count);
    weights.forEach((weight, k) => {
      for (let d = 0; d < count; d++) out[d] += weight * all[(offset + k) * count + d];
    });
    return out;
  };
  const mean = sum(weights.map((weight, k) => weight * point[offset + k]));
  const centre = weights.length > 1 ? mean : 0;
  const squares = error
    ? sum(weights.map((weight, k) => ((weight - centre) * error[offset + k]) ** 2))
    : 0;
  return {
    point: mean,
    draws: combined(draws),
    noise: noise?.map(combined),
    error: Math.sqrt(squares),
  };
}

/** Return a variable's series, and a number's histogram. A grouped number is a number again. */
function shownOf(variable, answer, range) {
  const { offset, states, groups, edges, binOffset } = variable;
  if (!edges) return { series: states.map((_, k) => seriesOf(answer, offset + k)) };
  const bins = answer.bins.slice(binOffset, binOffset + edges.length + 1);
  if (!groups) return { series: [seriesOf(answer, offset)], bins };
  const [[lows, highs], atEdges] = [endsOf(variable, range ?? {}), edges.map(variable.upTo)];
  const means = groups.map((mean, k) => {
    const mass = highs[k] - lows[k];
    const levels = atEdges.map((own) => clip((own[k] - lows[k]) / (mass || 1), 0, 1));
    addBins(bins, 0, levels, answer.point[offset + k]);
    if (mass === 1 || mass <= 0) return mean;
    const quantile = (_, i) => variable.quantile(lows[k] + (mass * (i + 0.5)) / GROUP_LEVELS)[k];
    return sum(Array.from({ length: GROUP_LEVELS }, quantile)) / GROUP_LEVELS;
  });
  return { series: [seriesOf(answer, offset, means)], bins };
}

/** Return what each card shows: the variables that are not fixed, the utilities, and their total. */
function cardsOf(model, answer, findings) {
  const discrepancies = model.misfit && new Discrepancies(model, findings);
  const cards = model.variables.map((variable, index) => {
    const { states, value, range } = findings[index] ?? {};
    if (value !== undefined || states?.length === 1) return { series: [] };
    const shown = shownOf(variable, answer, range);
    const misfit = discrepancies?.of(index, shown.bins);
    for (const own of shown.series) own.misfit = misfit;
    return { ...shown, actions: answer.actions?.[index] };
  });
  const utilities = answer.total ? [...answer.utilities, answer.total] : [];
  return [...cards, ...utilities.map((series) => ({ series: [series] }))];
}

/**
 * Return a series' value and interval, with standard errors for the value and for the ends.
 *
 * The draws' noise is taken out of their spread. The value's own error is then added, since all
 * draws share it. Thinning errs as a sample of the posterior's draws, without replacement. A
 * simulated value is a mean over draws even where the posterior has a closed form.
 */
function estimateOf({ point, draws, noise = [], error = 0 }, { prob, draws: all }, effective) {
  const sorted = (
    draws.every(Number.isFinite) ? draws.slice() : draws.filter(Number.isFinite)
  ).sort();
  if (sorted.length < 2 || !Number.isFinite(point)) return { value: point, error };
  const [tail, variance, left] = [(1 - prob) / 2, varianceOf(sorted), 1 - draws.length / all];
  const at = (level) => quantileOf(sorted, level);
  // Medians keep one wild draw from passing the others' spread off as noise.
  const squares = noise.length ? draws.map((_, d) => sum(noise.map((own) => own[d] ** 2))) : [];
  const noiseAmong = (low, high) => {
    const among = squares.filter((_, d) => low <= draws[d] && draws[d] <= high).sort();
    return Math.sqrt(quantileOf(among, 0.5) / CHI_SQUARE_MEDIAN) || 0;
  };
  const noisy = ((2 * noiseAmong(at(0), at(1))) / (at(0.84) - at(0.16))) ** 2 || 0;
  const end = (level) =>
    at(0.5) + (at(level) - at(0.5)) * Math.sqrt(1 - Math.min(noisy, MOST_NOISE));
  const margin = -normalQuantile(tail) * error;
  const [lower, upper] = RECORDED.widened(point, end(tail), end(1 - tail), margin);
  const step = Math.sqrt((tail * (1 - tail)) / sorted.length);
  const endError = (level, ...outer) =>
    Math.hypot(
      error,
      (Math.sqrt(left) * (end(level + step) - end(level - step))) / 2,
      noiseAmong(...outer.map(at)),
    );
  return {
    value: point,
    lower,
    upper,
    error: Math.hypot(error, Math.sqrt((variance * (noise.length ? 1 : left)) / effective)),
    endError: Math.max(endError(tail, 0, 2 * tail), endError(1 - tail, 1 - 2 * tail, 1)),
  };
}

/** Return one series less another, draw by draw. `pairs` are the places of the shared draws. */
function differenceOf(own, other, pairs) {
  const apart = (a, b) => Float64Array.from(pairs, ([i, j]) => (a?.[i] ?? 0) - (b?.[j] ?? 0));
  const noise = (own.noise ?? other.noise)?.map((_, g) => apart(own.noise?.[g], other.noise?.[g]));
  const error = Math.hypot(own.error ?? 0, other.error ?? 0);
  return { point: own.point - other.point, draws: apart(own.draws, other.draws), noise, error };
}

const effectiveDraws = (answer) => (answer.closedForm ? Infinity : answer.effective);

/** Return the estimates of a scenario, each with its difference from the pinned one if there is one. */
export function summarised(model, { answer, findings }, pinned) {
  const before = pinned && cardsOf(model, pinned.answer, pinned.findings);
  const places = new Map(pinned?.answer.ids.map((id, j) => [id, j]));
  const pairs = answer.ids.map((id, i) => [i, places.get(id)]).filter(([, j]) => j !== undefined);
  const compared = (own, other) => {
    const reach = model.misfit?.reach;
    const estimate = withMisfit(estimateOf(own, model, effectiveDraws(answer)), own.misfit, reach);
    if (!other) return estimate;
    const effective = Math.min(effectiveDraws(answer), effectiveDraws(pinned.answer));
    const change = estimateOf(differenceOf(own, other, pairs), model, effective);
    const sides = [own, other].map(({ point, misfit }) => [point, misfit]);
    const widened = reach ? changeWithMisfit(change, sides, reach) : change;
    return { ...estimate, pinned: other.point, change: widened };
  };
  const subgroup = subgroupFigures(model, findings);
  const cards = cardsOf(model, answer, findings).map(({ series, actions, bins }, index) => {
    const old = before?.[index];
    return {
      estimates: series.map((own, k) => compared(own, old?.series[k])),
      actions: actions?.map((own, k) => compared(own, old?.actions?.[k])),
      policy: answer.policies?.[index],
      advice: answer.advice,
      bins,
      pinnedBins: old?.bins,
      spread: old?.bins && spreadOf(model.variables[index], old.bins),
      subgroup: subgroup[index],
    };
  });
  const { count, particles, usable, effective } = answer;
  return { cards, count, particles, usable, effective, atRandom: answer.atRandom };
}
