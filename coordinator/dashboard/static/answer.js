// A query's answer, with its credible intervals and what they assume.

import { createElement } from "./dom.js";
import { formatCount, formatLogProbability, formatNames, formatProbability, formatShort } from "./format.js";

const MIN_SUPPORT_COUNT = 30;
// Smaller bounds are computed from the logarithm of the probability.
const MIN_PRINTED_FLOAT = 1e-300;

/** `result` is one answer, or a map from variables to answers. `terms` has the form's `event`, `given` and `do`. */
export function createAnswer(result, terms, variables) {
  const isMap = typeof result.event_count !== "number";
  const answers = isMap ? [...new Set(terms.event.map(([name]) => name))].map((name) => result[name]) : [result];
  const header = createElement(
    "tr",
    {},
    createElement("th", {}, "State"),
    createElement("td", { class: "bar-cell" }),
    ["Probability", "95% interval"].map((text) => createElement("th", { class: "number" }, text)),
  );
  const rows = answers.flatMap((answer) => listValues(answer, terms.event, variables, isMap));
  const body = createElement("tbody", {}, rows.map(([label, value]) => createRow(label, value)));
  const conditions = [formatTerms(terms.given), terms.do.length && `do(${formatTerms(terms.do)})`].filter(Boolean);
  const loosestAnswer = answers.reduce((first, second) => (second.epsilon > first.epsilon ? second : first));
  const supportCount = Math.min(...answers.map((answer) => answer.support_count ?? Infinity));
  const warnings = listWarnings(loosestAnswer, supportCount, terms.given.length > 0);
  return [
    createElement("h3", {}, `P(${formatTerms(terms.event)}${conditions.length ? ` | ${conditions.join(", ")}` : ""})`),
    createElement("div", { class: "table-frame" }, createElement("table", {}, createElement("thead", {}, header), body)),
    createElement("p", { class: "note" }, describeIntervals(loosestAnswer)),
    ...warnings.map((text) => createElement("p", { class: "note warning" }, text)),
  ];
}

function listValues(answer, event, variables, showsName) {
  if (!answer.distribution) return [[event.map(([name, state]) => state || answer.assignment[name]).join(", "), answer]];
  const prefix = showsName ? `${answer.variable} = ` : "";
  return variables.get(answer.variable).states.map((state) => [prefix + state, answer.distribution[state]]);
}

function formatTerms(terms) {
  const groups = [...groupStates(terms)];
  return groups.map(([name, states]) => (states[0] ? `${name} = ${states.join(" or ")}` : name)).join(", ");
}

/** Return a map from each variable in `terms` to its distinct states. */
export function groupStates(terms) {
  const groups = new Map();
  for (const [name, state] of terms) groups.set(name, [...new Set([...(groups.get(name) ?? []), state])]);
  return groups;
}

function createRow(label, value) {
  const { credible_lower: lower, credible_upper: upper } = value;
  const bar = createElement("div", { class: "bar" }, createElement("div", { class: "estimate", "--probability": value.probability }));
  if (lower < upper) bar.append(createElement("div", { class: "bounds", "--lower": lower, "--upper": upper }));
  const title = `Tracking bounds: ${formatInterval(value.lower, value.upper)}`;
  return createElement(
    "tr",
    {},
    createElement("th", { scope: "row" }, label),
    createElement("td", { class: "bar-cell" }, bar),
    createElement("td", { class: "number" }, createElement("strong", {}, formatLogProbability(value.log_probability))),
    createElement("td", { class: "number muted interval", title }, formatInterval(lower, upper)),
  );
}

function formatInterval(lower, upper) {
  return lower === null ? "none" : `[${formatProbability(lower)}, ${formatProbability(upper)}]`;
}

function describeIntervals({ event_count: eventCount, weighted_event_count: totalWeight, epsilon, delta }) {
  const events = formatCount(eventCount, "event") + (totalWeight === null ? "" : ", weighted by age");
  if (!eventCount) return "No events have been reported, so this comes from the prior alone, or else is uniform.";
  const source = epsilon === 0 ? `the exact counts of ${events}` : events;
  const guarantee = epsilon ? `, with ε = ${epsilon} and δ = ${delta}` : "";
  return `The 95% credible intervals assume the network's structure, and include any tracking error. From ${source}${guarantee}.`;
}

function listWarnings(answer, supportCount, hasEvidence) {
  const warnings = [];
  if (answer.awaited_sites.length) {
    warnings.push(`There are no bounds until these sites report again or are removed: ${formatNames(answer.awaited_sites)}.`);
  }
  if (answer.event_count && supportCount < MIN_SUPPORT_COUNT) {
    const count = formatShort(supportCount);
    const support = hasEvidence ? `About ${count} ${count === "1" ? "event matches" : "events match"} the evidence` : "There are few events";
    warnings.push(`${support}, so this answer may be far from the true probability.`);
  }
  if (answer.stale_sites.length) {
    warnings.push(`Recent events may be missing from these stale sites: ${formatNames(answer.stale_sites)}.`);
  }
  return warnings;
}
