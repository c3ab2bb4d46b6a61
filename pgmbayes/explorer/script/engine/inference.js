// The choice of an engine, and the mixture of the answers of an average's members.
//
// These are generators. They yield nothing where they may be interrupted, and yield an answer where
// there is a provisional one. An answer has, for each output, a `point` and `count` `draws`.

import { Evidence } from "./evidence.js";
import { Exact } from "./exact.js";
import { fromLogs, sum, varianceOf } from "./model.js";
import { HALVINGS, ROUNDS, Simulation } from "./simulation.js";

/** Past this much arithmetic, the mean network's answer is shown while the draws are worked out. */
const NOTICEABLE_WORK = 2e7;
/**
 * A simulation stops at this error of a probability, or at this part of the draws' variance for
 * each batch that it has taken. So a quick answer is made precise, and a slow one is not drawn out.
 */
const [SETTLED_PROBABILITY, SETTLED_VARIANCE] = [0.0005, 0.0025];

/** Mix the points by each member's probability given the evidence, and put the draws side by side. */
function mixed(members, answers) {
  const [shares, logEvidence] = fromLogs(
    answers.map((own, m) => own.logEvidence + members[m].logWeight),
  );
  if (!(logEvidence > -1e200)) return { impossible: true };
  const average = (key) =>
    answers[0][key].map((_, k) =>
      sum(shares.map((share, m) => share && share * answers[m][key][k])),
    );
  const ids = answers.flatMap(({ count }, m) =>
    Array.from({ length: count }, (_, d) => members[m].first + d),
  );
  const joined = (arrayOf) => {
    const out = new Float64Array(answers[0].point.length * ids.length);
    let end = 0;
    for (let k = 0; k < answers[0].point.length; k++) {
      for (const own of answers.filter(({ count }) => count)) {
        out.set(arrayOf(own).subarray(k * own.count, (k + 1) * own.count), end);
        end += own.count;
      }
    }
    return out;
  };
  const concentration = (own) => (own.weights ? sum(own.weights.map((w) => w * w)) : 1 / own.count);
  const [point, bins] = ["point", "bins"].map(average);
  const answer = { point, bins, ids, count: ids.length, logEvidence };
  answer.draws = joined((own) => own.draws);
  answer.closedForm = members.length === 1 && answers[0].closedForm;
  answer.effective =
    1 / sum(answers.map((own, m) => (own.count ? shares[m] ** 2 * concentration(own) : 0)));
  if (!answers[0].particles) return answer;
  const squares = (k) => sum(shares.map((share, m) => share && (share * answers[m].error[k]) ** 2));
  return {
    ...answer,
    noise: HALVINGS.map((_, g) => joined((own) => own.noise[g])),
    error: answer.point.map((_, k) => Math.sqrt(squares(k))),
    particles: sum(answers.map((own) => own.particles)),
    usable: 1 / sum(shares.map((share, m) => share && share ** 2 / answers[m].usable)),
  };
}

export function exactPlans(model, members, evidence, scopes = []) {
  const plans = [];
  for (const member of members) {
    plans.push(Exact.planned(model, member, evidence, scopes, 1 / members.length));
    if (!plans.at(-1)) return null;
  }
  return plans;
}

export function* exactAnswer(plans, provisional = false) {
  const members = plans.map(({ member }) => member);
  const answers = plans.map((plan) => plan.first());
  const first = mixed(members, answers);
  if (first.impossible) return first;
  if (provisional && sum(plans.map(({ work, count }) => work * count)) > NOTICEABLE_WORK)
    yield first;
  for (const [m, plan] of plans.entries()) answers[m] = yield* plan.completed(answers[m]);
  return mixed(members, answers);
}

const simulations = (model, evidence) =>
  model.members.map((member) => new Simulation(model, member, evidence, 1 / model.members.length));

/** Say whether every error is too small to show, or small beside the spread of the draws. */
function isSettled(
  { variables, particles: [, , wanted] },
  { error, draws, noise, count, usable },
  batches,
) {
  const settled = (k, least) => {
    const [spread, ...noisy] = [draws, ...noise].map(
      (all) => count && varianceOf(all.subarray(k * count, (k + 1) * count)),
    );
    return !(
      error[k] ** 2 + sum(noisy) / noisy.length >
      least ** 2 + SETTLED_VARIANCE * batches * spread
    );
  };
  const everyOutput = ({ offset, states }) =>
    states?.every((_, k) => settled(offset + k, SETTLED_PROBABILITY)) ?? settled(offset, 1e-12);
  // A short run that has missed the far end of a long tail also shows too little noise.
  if (batches < ROUNDS.at(-2) && variables.some(({ longTail }) => longTail)) return false;
  return usable > wanted && variables.every(everyOutput);
}

function* simulatedAnswer(model, evidence) {
  const [runs, [fewest]] = [simulations(model, evidence), model.particles];
  const answers = () => runs.map((run) => run.answer());
  const current = () => mixed(model.members, answers());
  for (const batches of ROUNDS) {
    for (const run of runs) yield* run.grow(batches);
    if (!(current().usable > fewest)) continue;
    if (batches === ROUNDS[0]) yield current();
    for (const run of runs) yield* run.reweight();
    const answer = current();
    if (batches === ROUNDS.at(-1) || isSettled(model, answer, batches)) return answer;
    yield answer;
  }
  return { impossible: true, simulated: true };
}

export function* answerTo(model, findings) {
  const evidence = new Evidence(model, findings);
  const plans = exactPlans(model, model.members, evidence);
  return yield* plans ? exactAnswer(plans, true) : simulatedAnswer(model, evidence);
}

function* isPossible(model, findings) {
  const evidence = new Evidence(model, findings);
  const plans = exactPlans(model, model.members, evidence);
  if (plans) return plans.some((plan) => plan.first().logEvidence > -1e200);
  for (const run of simulations(model, evidence)) {
    for (const _ of run.grow(ROUNDS[2])) {
      if (run.batches.length) return true;
      yield;
    }
  }
  return false;
}

/** Return some of the findings that are impossible together, and possible without any one of them. */
export function* conflictIn(model, findings) {
  let kept = findings;
  for (const key of Object.keys(findings)) {
    const { [key]: _, ...others } = kept;
    if (!(yield* isPossible(model, others))) kept = others;
    yield;
  }
  return Object.keys(kept).map(Number);
}
