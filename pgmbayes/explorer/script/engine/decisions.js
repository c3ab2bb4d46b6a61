// An influence diagram's best policy under perfect recall, by backward induction, as in
// decisions/strategy.py. A decision that is not yet solved is made at random.

import { Evidence } from "./evidence.js";
import { exactAnswer, exactPlans } from "./inference.js";
import { cellsOf, eachConfiguration, largest } from "./model.js";

const UNREACHABLE = 1e-250;

/** Return the members with each decision's rule as its CPD. */
function following(model, rules) {
  return model.members.map((member) => {
    const nodes = [...member.nodes];
    for (const { index } of model.decisions) {
      const { size } = nodes[index];
      const { known = [], table = new Float64Array(size).fill(1 / size) } = rules.get(index) ?? {};
      const own = { parents: known, parentSizes: known.map((other) => nodes[other].size) };
      const sets = { mean: { arrays: { table }, count: 1 } };
      nodes[index] = { ...nodes[index], ...own, sets, form: { kind: "Table" } };
    }
    return { ...member, nodes };
  });
}

/**
 * Return the answer under some rules, and `weigh`. That calls its visitor with each output about
 * `front` and a utility's parents: with the output, the cell of `front`, the utility and its value.
 */
function* underRules(model, evidence, rules, front) {
  const { nodes } = model.members[0];
  const hidden = ({ parents }) => parents.filter((parent) => !evidence.fixes(parent));
  const scopes = model.utilities.map((utility) => [...new Set([...front, ...hidden(utility)])]);
  const plans = exactPlans(model, following(model, rules), evidence, scopes);
  if (!plans) return null;
  const weigh = (visit) => {
    const row = evidence.values(nodes);
    const cellOf = (scope) =>
      scope.reduce((cell, index) => cell * nodes[index].size + row[index], 0);
    let output = model.outputs;
    model.utilities.forEach(({ parents, table }, u) => {
      eachConfiguration(nodes, scopes[u], row, () =>
        visit(output++, cellOf(front), u, table[cellOf(parents)]),
      );
    });
  };
  return { answer: yield* exactAnswer(plans), weigh };
}

/** Return each open decision's rule, the answer under them, and each utility's value in it. */
function* solved(model, findings) {
  const [evidence, rules, { nodes }] = [new Evidence(model, findings), new Map(), model.members[0]];
  for (const { index, recalled } of [...model.decisions].reverse()) {
    if (evidence.fixes(index)) continue;
    const [known, { size }] = [recalled.filter((other) => !evidence.fixes(other)), nodes[index]];
    const found = yield* underRules(model, evidence, rules, [...known, index]);
    if (!found || found.answer.impossible) return found;
    const [totals, chances, table] = [0, 0, 0].map(
      () => new Float64Array(cellsOf(nodes, known) * size),
    );
    found.weigh((output, cell, u, value) => {
      totals[cell] += found.answer.point[output] * value;
      if (u === 0) chances[cell] += found.answer.point[output];
    });
    const values = totals.map((total, cell) => total / Math.max(chances[cell], UNREACHABLE));
    for (let start = 0; start < table.length; start += size) {
      const own = values.subarray(start, start + size);
      const enough = largest(own) - 1e-12 * largest(own.map(Math.abs));
      table[start + own.findIndex((value) => value >= enough)] = 1;
    }
    rules.set(index, { known, table });
  }
  const found = yield* underRules(model, evidence, rules, []);
  if (!found || found.answer.impossible) return found;
  const { answer, weigh } = found;
  const blank = () => ({ point: 0, draws: new Float64Array(answer.count) });
  const [utilities, total] = [model.utilities.map(blank), blank()];
  weigh((output, _, u, value) => {
    for (const own of [utilities[u], total]) {
      own.point += answer.point[output] * value;
      for (let d = 0; d < answer.count; d++)
        own.draws[d] += answer.draws[output * answer.count + d] * value;
    }
  });
  return { answer, utilities, total, rules, evidence };
}

/** Return the best action in each situation that can arise under the policy. */
function* policyOf(model, { rules, evidence }, index) {
  const [{ nodes }, { known, table }] = [model.members[0], rules.get(index)];
  const plans = exactPlans(model, following(model, rules), evidence, [known]);
  const [{ point }, { size }] = [yield* exactAnswer(plans), nodes[index]];
  const [row, lines] = [evidence.values(nodes), []];
  eachConfiguration(nodes, known, row, (cell) => {
    const action = table.subarray(cell * size, (cell + 1) * size).indexOf(1);
    if (point[model.outputs + cell] > UNREACHABLE)
      lines.push({ action, states: known.map((k) => row[k]) });
  });
  return { known, lines };
}

/** Return findings that come after a decision which is still open, with that decision. */
export function premature(model, findings) {
  const evidence = new Evidence(model, findings);
  const { nodes } = following(model, new Map())[0];
  for (const { index } of model.decisions.filter((own) => !evidence.fixes(own.index))) {
    const later = evidence.observed.filter((other) =>
      evidence.ancestral(nodes, [other]).has(index),
    );
    if (later.length) return { decision: index, later };
  }
  return null;
}

/**
 * Return the answer under the best policy, or null if it is not exact. An action's value is the
 * expected utility of taking it whatever is seen, with the other decisions made for the best. The
 * `advice` has the actions that the best policy takes, also where the reader has chosen another.
 */
export function* strategyFor(model, findings) {
  const best = yield* solved(model, findings);
  if (!best || best.answer.impossible) return best?.answer;
  const [actions, policies] = [{}, {}];
  for (const index of best.rules.keys()) {
    actions[index] = [];
    for (const action of model.variables[index].states.keys()) {
      const own = yield* solved(model, { ...findings, [index]: { states: [action] } });
      actions[index].push(own?.total ?? { point: NaN, draws: best.total.draws.map(() => NaN) });
    }
    policies[index] = yield* policyOf(model, best, index);
  }
  const advice = [];
  for (const { index } of model.decisions) {
    const { [index]: chosen, ...others } = findings;
    const free = chosen ? !premature(model, others) && (yield* solved(model, others)) : best;
    if (!free?.total) continue;
    const { offset, states } = model.variables[index];
    const taken = [...states.keys()].filter((k) => free.answer.point[offset + k] > UNREACHABLE);
    advice.push({ index, actions: taken, value: free.total.point });
  }
  const { answer, utilities, total } = best;
  return { ...answer, utilities, total, actions, policies, advice };
}
