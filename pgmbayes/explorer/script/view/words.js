// Numbers and findings as text, and the text that a reader types for a number.

import { clip } from "../families/special.js";
import { isolated } from "./elements.js";

const withMinus = (text) => text.replaceAll("-", "−");

export function decimal(value, places) {
  if (!Number.isFinite(value)) return "–";
  if (places > 7 || Math.abs(value) >= 1e12) return withMinus(value.toExponential(2));
  const digits = { minimumFractionDigits: places, maximumFractionDigits: places };
  return withMinus(value.toLocaleString("en-US", { ...digits, signDisplay: "negative" }));
}

export const listed = (texts) => new Intl.ListFormat("en").format(texts);

export const counted = (count, noun) => `${decimal(count, 0)} ${noun}${count === 1 ? "" : "s"}`;

/** Only what is certain reads as 0 or 100. */
function percent(probability, places) {
  const [value, least] = [100 * clip(probability, 0, 1), 10 ** -places];
  if (probability > 0 && value < least / 2) return `<${decimal(least, places)}`;
  if (probability < 1 - 1e-13 && value > 100 - least / 2) return `>${decimal(100 - least, places)}`;
  return decimal(value, value === 0 || value > 100 - 1e-10 ? 0 : places);
}

const signed = (text) => (/^−|^[–0.]+$/.test(text) ? text : `+${text}`);

/**
 * A style writes an estimate's `value`, its `interval`, its `change` and the interval of that. A
 * difference is multiplied by `scale`, and is then in the `unit`.
 */
function style(value, interval, difference, scale = 1, unit = "") {
  const ends = (write) => (estimate) => (estimate?.lower === undefined ? "" : write(estimate));
  const change = (x) => signed(difference(x));
  return {
    scale,
    unit,
    value,
    interval: ends(interval),
    change,
    changeInterval: ends(({ lower, upper }) => `${change(lower)} to ${change(upper)}`),
  };
}

/** On a card, a wide interval has whole percentages, and a narrow one is rounded outward. */
export function probabilityStyle(brief) {
  const interval = ({ lower, upper }) => {
    const places = brief && upper - lower > 0.03 ? 0 : 1;
    const [scale, joint] = [100 * 10 ** places, brief ? "–" : " to "];
    const [down, up] = brief && places ? [Math.floor, Math.ceil] : [Math.round, Math.round];
    const write = (x) =>
      decimal(clip((100 * x) / scale, 0, 100), x <= 0 || x >= scale ? 0 : places);
    const low = Math.min(down(lower * scale + 1e-7), lower < 1 - 1e-13 ? scale - 1 : scale);
    const high = Math.max(up(upper * scale - 1e-7), upper > 1e-200 ? 1 : 0);
    return `${write(low)}${joint}${write(high)}`;
  };
  return style(
    (p) => `${percent(p, 1)}%`,
    interval,
    (x) => decimal(100 * x, 1),
    100,
    " points",
  );
}

export const percentStyle = probabilityStyle(false);

/** Return the decimal places that give about three digits of a span. */
export const placesFor = (span) => Math.max(0, 2 - Math.floor(Math.log10(span / 4 || 1)));

const UNITS = [
  [1e9, "bn"],
  [1e6, "M"],
  [1e5, "k"],
];

/** Numbers that span much are written in thousands or more, so that they fit on a card. */
export function numberStyle(span) {
  const [least, suffix = ""] = UNITS.find(([from]) => span >= from && span < 1e13) ?? [1];
  const unit = suffix === "k" ? 1e3 : least;
  const write = (x) =>
    decimal(x / unit, placesFor(span / unit)) + (Number.isFinite(x) ? suffix : "");
  return style(write, ({ lower, upper }) => `${write(lower)} to ${write(upper)}`, write);
}

/** Return a number's finding as the reader would type it. */
export function typed({ value, range } = {}) {
  if (!range) return value === undefined ? "" : String(value);
  const { low, high, lowOpen, highOpen } = range;
  if (high === undefined) return `${lowOpen ? ">" : "≥"} ${low}`;
  if (low === undefined) return `${highOpen ? "<" : "≤"} ${high}`;
  return `${lowOpen ? "> " : ""}${low} to ${high}`;
}

/** Name a number's mean. That of a censored duration is restricted to its follow-up. */
export const meanName = ({ last }) => (last === undefined ? "average" : `average up to ${last}`);

/** Name a number's value or range, so that it follows "is". */
function inWords({ value, range }) {
  if (!range) return String(value);
  const { low, high, lowOpen, highOpen } = range;
  if (low !== undefined && high !== undefined && !lowOpen) return `from ${low} to ${high}`;
  const ends = [
    low !== undefined && `${lowOpen ? "above" : "at least"} ${low}`,
    high !== undefined && `${highOpen ? "below" : "at most"} ${high}`,
  ];
  return ends.filter(Boolean).join(" and ");
}

/** A number's `labels` name the groups of the overview, by the way in which they are typed. */
export function phrase({ title, states, labels }, finding) {
  const value =
    finding.states?.map((code) => isolated(states[code])).join(" or ") ??
    labels?.get(typed(finding));
  return `${isolated(title)} is ${finding.forced ? "set to " : ""}${value ?? inWords(finding)}`;
}

/** Name the cases that some findings pick out. */
export function described(variables, findings) {
  const phrases = Object.entries(findings).map(([index, own]) => phrase(variables[index], own));
  return phrases.length ? `cases where ${listed(phrases)}` : "all cases";
}

const NUMERAL = String.raw`[-+]?(?:\d{1,3}(?:,\d{3})+(?:\.\d+)?|\d+(?:\.\d+)?|\.\d+)(?:e[-+]?\d+)?`;
const TYPED = new RegExp(
  String.raw`^(<=?|>=?|=?)\s*(${NUMERAL})(?:\s*(?:to|\.\.|–|-)\s*(${NUMERAL}))?$`,
  "i",
);

/** Return the finding that some text spells, or throw an error that says what to type. */
export function parsed(variable, text) {
  const plain = text.trim().replaceAll("−", "-").replace("≥", ">=").replace("≤", "<=");
  const [, sign, ...numerals] = /^[-+]?0,/.test(plain) ? [] : (TYPED.exec(plain) ?? []);
  const numbers = numerals.filter(Boolean).map((numeral) => Number(numeral.replaceAll(",", "")));
  const ordered = numbers.length < 2 || !sign || (sign === ">" && numbers[0] < numbers[1]);
  if (!numbers.length || !ordered || !numbers.every(Number.isFinite)) {
    throw new Error("Type a number such as 2.5, or a range such as 2 to 5, > 2 or <= 5.");
  }
  const [low, high] = [Math.min(...numbers), Math.max(...numbers)];
  if (high > variable.last) {
    throw new Error(`The follow-up ends at ${variable.last}, and nothing is known of later times.`);
  }
  if (low < high) return { range: { low, high, ...(sign && { lowOpen: true }) } };
  if (sign.startsWith(">")) return { range: { low, lowOpen: sign === ">" } };
  if (sign.startsWith("<")) return { range: { high, highOpen: sign === "<" } };
  if (!variable.allows(low)) throw new Error(`In this model, ${variable.title} cannot be ${low}.`);
  return { value: low };
}
