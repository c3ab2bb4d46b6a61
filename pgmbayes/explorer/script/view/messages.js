// What the page says about a scenario: its findings, cautions, why it has no answer, and how the
// answer was computed.

import { button, byId, element, isolated, keepingFocus } from "./elements.js";
import { counted, decimal, described, listed, phrase } from "./words.js";

/** With fewer effective draws than this, or a larger error of a probability, an answer is rough. */
const [FEWEST_EFFECTIVE_DRAWS, ROUGH_ERROR] = [30, 0.025];

export function showScenario({ model: { variables }, scenario }) {
  const chips = Object.entries(scenario.findings).map(([index, finding]) => {
    const text = phrase(variables[index], finding);
    const clear = () => scenario.set(index, null);
    const chip = button(`${text} ×`, clear, finding.forced ? "chip forced" : "chip");
    return Object.assign(chip, { title: `Clear ${text}`, ariaLabel: `Clear ${text}` });
  });
  keepingFocus(byId("scenarios"), () => byId("findings").replaceChildren(...chips));
  byId("pinned-cases").textContent = described(variables, scenario.pinned ?? {});
  byId("pinned").hidden = !scenario.pinned;
}

function beyondData({ range: [least, greatest] }, { value, range }) {
  return (value ?? range.low) > greatest || (value ?? range.high) < least;
}

/** Return twice the largest standard error of any probability. */
function largestError({ variables }, { cards = [] }, key) {
  const estimates = cards.flatMap((card, i) => (variables[i] && !card.bins ? card.estimates : []));
  return 2 * estimates.reduce((most, own) => Math.max(most, own[key] || 0), 0);
}

export function showCautions({ model, scenario, unknown }, reply) {
  const findings = Object.entries(scenario.findings).map(([i, own]) => [model.variables[i], own]);
  const far = findings.filter(([variable, own]) => variable.range && beyondData(variable, own));
  const [, fewestEffective] = model.particles;
  const rough =
    reply.usable < fewestEffective ||
    reply.effective < Math.min(FEWEST_EFFECTIVE_DRAWS, reply.count / 4) ||
    (reply.particles && largestError(model, reply, "error") > ROUGH_ERROR);
  const texts = [
    unknown.length &&
      `The link has parts that this model does not, which were left out: ${unknown.join(", ")}`,
    model.learned &&
      findings.some(([, own]) => own.forced) &&
      "These arrows were learned from the data and may not be causes. An intervention follows them, so it may not show what would really happen.",
    ...far.map(
      ([variable, own]) =>
        `${phrase(variable, own)} lies outside the data, nearly all of which are between ${variable.range.join(" and ")}. The answers are a guess there, and their likely ranges do not show that.`,
    ),
    reply.done &&
      rough &&
      "Few cases are like this, so the answers are rough, and so is their stated error. Clear or widen a choice.",
    reply.atRandom &&
      "The best policy cannot be worked out exactly here, so open decisions are taken at random.",
    reply.pinnedProblem && "The pinned scenario has no answer, so nothing is compared with it.",
  ].filter(Boolean);
  if (texts.join("") === byId("cautions").textContent) return;
  const cautions = texts.map((text) => element("p", { className: "caution" }, text));
  byId("cautions").replaceChildren(...cautions);
}

function explanation(problem, phrases, variables) {
  const { conflict, simulated, decision, later, withheld, failure } = problem;
  if (failure) return `This page failed to compute an answer: ${failure}`;
  if (withheld)
    return `To protect individuals, this page has no answer for ${listed(phrases)}: too few people are in that group.`;
  if (later) {
    const name = isolated(variables[decision].title);
    return `${listed(phrases)} cannot be known before the decision ${name} is made. Choose an action for ${name}, or clear this.`;
  }
  const what = `${listed(phrases)} ${phrases.length > 1 ? "cannot occur together" : "cannot occur"}`;
  const numeric = conflict.some((index) => variables[index].edges);
  if (simulated)
    return `Too few simulated cases are like this: ${what}, or too rarely to simulate.`;
  return `This is impossible in the model: ${what}${numeric ? ", or too rarely to compute" : ""}.`;
}

export function showProblem({ model: { variables }, scenario }, problem) {
  const indices = problem?.conflict ?? problem?.later ?? problem?.withheld ?? [];
  const phrases = indices.map((index) => phrase(variables[index], scenario.findings[index]));
  const parts = problem && [
    element("p", {}, explanation(problem, phrases, variables)),
    ...(scenario.past.length ? [button("Undo", () => scenario.undo())] : []),
    ...indices.map((index, j) => button(`Clear ${phrases[j]}`, () => scenario.set(index, null))),
  ];
  keepingFocus(byId("scenarios"), () => byId("problem").replaceChildren(...(parts ?? [])));
  byId("problem").hidden = !problem;
}

export function showStatus({ model }, reply) {
  const { count, particles } = reply;
  const parts = Object.entries({ error: "a probability", endError: "an interval's end" });
  const errors = parts.flatMap(([key, what]) => {
    const points = 100 * largestError(model, reply, key);
    return points ? `±${decimal(Math.max(points, 0.01), 2)} points on ${what}` : [];
  });
  const thinned = count < model.draws ? `${decimal(count, 0)} of the ` : "all ";
  const exact = model.gridError ? "Computed without simulation." : "Exact inference.";
  const sentences = [
    particles ? `Simulated with ${counted(particles, "case")}.` : exact,
    model.gridError &&
      `A tabulated distribution errs by up to ${decimal(100 * model.gridError, 2)} points.`,
    count > 1 && `Intervals from ${thinned}${counted(model.draws, "posterior draw")}.`,
    count > 1 && model.misfit && "They allow for how far this network misses the data.",
    errors.length && `Monte Carlo error: up to ${listed(errors)}.`,
  ];
  byId("status").textContent = reply.problem ? "No answer." : sentences.filter(Boolean).join(" ");
}
