// Simulated answers for one network, which improve round by round and know their own error.
//
// Batches are independent, so their spread gives the Monte Carlo error. The draws' answers are
// also found from halves of the batches, and half the difference of two halves is their `noise`.

import { clip } from "../families/special.js";
import { fromLogs, scaledTo, sum } from "./model.js";
import { Sampler } from "./particles.js";
import { Reweighting } from "./reweighting.js";

/** The batches after each round. */
export const ROUNDS = [8, 16, 32, 64, 128];
/** The batches fall in four groups, which are halved by pairing the first with each other. */
export const HALVINGS = [1, 2, 3];
const GROUPS = 4;
const MOST_DRAWS = 250;
/** The arithmetic of one batch: for its particles, and for reweighting some of them. */
const [PARTICLE_WORK, REWEIGHTING_WORK] = [8e6, 6e7];

const added = (arrays) => arrays.reduce((total, own) => total.map((x, i) => x + own[i]));

export class Simulation {
  /** `share` is this network's part of the work allowed. */
  constructor(model, member, evidence, share) {
    Object.assign(this, { model, member, share, batches: [], tried: 0 });
    this.count = Math.min(member.draws, MOST_DRAWS);
    this.sampler = new Sampler(model, member, evidence, this.count);
    this.size = Math.round(clip((PARTICLE_WORK * share) / this.sampler.cost, 64, 2048));
    if (!this.count) return;
    this.reweighting = new Reweighting(this.sampler, member, this.count);
    this.subset = Math.round(clip((REWEIGHTING_WORK * share) / this.reweighting.cost, 4, 256));
  }

  /** Draw batches until there are so many. A member of an average needs fewer. */
  *grow(batches) {
    for (; this.tried < Math.max(GROUPS, batches * Math.sqrt(this.share)); this.tried++) {
      const batch = this.sampler.batch(this.size, [this.member.first, this.tried], this.subset);
      if (batch) this.batches.push(batch);
      yield;
    }
  }

  *reweight() {
    for (const [place, batch] of this.batches.entries()) {
      if (!batch.kept) continue;
      const scale = Math.exp(Math.min(batch.logEvidence - this.batches[0].logEvidence, 300));
      const [rows, weights] = batch.kept;
      this.sums ??= Array.from({ length: GROUPS }, () => this.reweighting.blank());
      const scaled = weights.map((weight) => scale * weight);
      this.reweighting.add(this.sums[place % GROUPS], rows, scaled);
      batch.kept = null;
      yield;
    }
  }

  answer() {
    const { batches, model } = this;
    const [weights, log] = fromLogs(batches.map((batch) => batch.logEvidence));
    const weighted = (value) => sum(weights.map((weight, b) => weight * value(batches[b], weight)));
    const average = (key, length) =>
      Float64Array.from({ length }, (_, k) => weighted((batch) => batch[key][k]));
    const point = average("point", model.outputs);
    const freedom = Math.max(1 - weighted((_, weight) => weight), 0.01);
    const error = point.map((mean, k) =>
      Math.sqrt(weighted((batch, weight) => weight * (batch.point[k] - mean) ** 2) / freedom),
    );
    const usable = 1 / weighted((batch, weight) => weight / batch.usable);
    // A state that no particle has is not thereby impossible.
    for (const { node } of this.sampler.upstream) {
      for (let k = 0; node.variable && k < node.size; k++) {
        error[node.variable.offset + k] = Math.hypot(error[node.variable.offset + k], 1 / usable);
      }
    }
    return {
      logEvidence: log - Math.log(this.tried),
      point,
      error,
      bins: average("bins", model.bins),
      particles: this.tried * this.size,
      usable,
      ...(this.sums ? this.byDraw(point) : { count: 0 }),
    };
  }

  /** Return each draw's answer with its noise, and how well each draw explains the evidence. */
  byDraw(point) {
    const { count, sums, reweighting } = this;
    const all = added(sums);
    const draws = reweighting.moved(point, all);
    const noise = HALVINGS.map((partner) => {
      const inHalf = (_, g) => g === 0 || g === partner;
      const halves = [sums.filter(inHalf), sums.filter((_, g) => !inHalf(_, g))];
      const [one, other] = halves.map((half) => reweighting.moved(point, added(half)));
      return one.map((x, i) => (x - other[i]) / 2 || 0);
    });
    return { count, draws, noise, weights: scaledTo(all.slice(-count), 1) };
  }
}
