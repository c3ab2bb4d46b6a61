// The thread that computes. It is sent the model once, and then each scenario with the pinned one.
// It replies whenever it has a better answer, and drops a scenario as soon as another arrives.

import { premature, strategyFor } from "./engine/decisions.js";
import { answerTo, conflictIn } from "./engine/inference.js";
import { loadModel } from "./engine/model.js";
import { summarised } from "./engine/summary.js";

const KEPT_SCENARIOS = 6;
const MILLISECONDS_AT_ONCE = 15;

function* solution(model, findings) {
  const deciding = model.utilities.length > 0;
  const early = deciding && premature(model, findings);
  if (early) return { problem: early };
  const strategy = deciding && (yield* strategyFor(model, findings));
  const answer = strategy || (yield* answerTo(model, findings));
  if (!answer.impossible) return { ...answer, atRandom: !strategy && model.decisions.length > 0 };
  return { problem: { conflict: yield* conflictIn(model, findings), simulated: answer.simulated } };
}

const jobs = new Map();

/** Return the work on a scenario. Recent ones are kept, so that an undo or a pin costs nothing. */
function jobFor(model, findings) {
  const key = JSON.stringify(findings);
  const job = jobs.get(key) ?? { findings, steps: solution(model, findings), done: false };
  jobs.delete(key);
  jobs.set(key, job);
  if (jobs.size > KEPT_SCENARIOS) jobs.delete(jobs.keys().next().value);
  return job;
}

/** Work for a moment, and say whether there is a new answer. */
function advance(job) {
  const deadline = performance.now() + MILLISECONDS_AT_ONCE;
  while (!job.done && performance.now() < deadline) {
    const { value, done } = job.steps.next();
    if (value) return Boolean(Object.assign(job, { answer: value, done }));
  }
  return false;
}

/** Let waiting messages in. Unlike a timer, a message channel adds no delay. */
const pause = () =>
  new Promise((resolve) => {
    const { port1, port2 } = new MessageChannel();
    port1.onmessage = () => resolve(port1.close());
    port2.postMessage(null);
  });

let loading;
let latest;

/**
 * With nothing pinned, a scenario is compared with no evidence. Both are worked out to the end, so
 * that the last reply does not depend on what was asked before.
 */
async function serve({ id, findings, pinned }) {
  const model = await loading;
  if (id !== latest) return;
  const reference = pinned ?? (Object.keys(findings).length ? {} : null);
  const other = reference && jobFor(model, reference);
  const job = jobFor(model, findings);
  const isReady = () => !other || other.done;
  for (let news = true; id === latest; await pause()) {
    const lagging = job.answer?.count && !other?.answer?.count;
    const otherTurn = !isReady() && (pinned || job.done || lagging);
    news = advance(job) || (otherTurn && advance(other)) || news;
    const done = job.done && isReady();
    if (news && job.answer) {
      const { problem } = job.answer;
      const comparable = other !== job && other?.answer && !other.answer.problem ? other : null;
      const reply = problem ? { problem } : summarised(model, job, comparable);
      postMessage({ id, done, pinnedProblem: Boolean(pinned && other.answer?.problem), ...reply });
      news = false;
    }
    if (done) return;
  }
}

self.onmessage = ({ data }) => {
  if (data.description) {
    loading = loadModel(data.description, JSON.parse(data.packed));
    return;
  }
  latest = data.id;
  serve(data).catch((error) => {
    jobs.clear();
    postMessage({ id: data.id, done: true, problem: { failure: String(error) } });
  });
};
