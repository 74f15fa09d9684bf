// A query's answer, with its bounds and what they do not cover.

import { createElement } from "./dom.js";
import { formatCount, formatLogProbability, formatNames, formatShort } from "./format.js";

const MIN_SUPPORT_COUNT = 30;
// Smaller bounds are computed from the logarithm of the probability.
const MIN_PRINTED_FLOAT = 1e-300;

export function createAnswer(answer, event, given, variables) {
  const rows = answer.distribution
    ? variables.get(answer.variable).states.map((state) => [state, answer.distribution[state]])
    : [[event.map(([, state]) => state).join(", "), answer]];
  const header = createElement(
    "tr",
    {},
    createElement("th", {}, "State"),
    createElement("td", { class: "bar-cell" }),
    ["Probability", "Bounds"].map((text) => createElement("th", { class: "number" }, text)),
  );
  const body = createElement("tbody", {}, rows.map(([label, value]) => createRow(label, value, answer.epsilon)));
  return [
    createElement("h3", {}, `P(${formatTerms(event)}${given.length ? ` | ${formatTerms(given)}` : ""})`),
    createElement("div", { class: "table-frame" }, createElement("table", {}, createElement("thead", {}, header), body)),
    createElement("p", { class: "note" }, describeBounds(answer)),
    ...listWarnings(answer, given.length > 0).map((text) => createElement("p", { class: "note warning" }, text)),
  ];
}

function formatTerms(terms) {
  return terms.map(([name, state]) => (state ? `${name} = ${state}` : name)).join(", ");
}

function createRow(label, value, epsilon) {
  const bar = createElement("div", { class: "bar" }, createElement("div", { class: "estimate", "--probability": value.probability }));
  if (epsilon) bar.append(createElement("div", { class: "bounds", "--lower": value.lower, "--upper": value.upper }));
  return createElement(
    "tr",
    {},
    createElement("th", { scope: "row" }, label),
    createElement("td", { class: "bar-cell" }, bar),
    createElement("td", { class: "number" }, createElement("strong", {}, formatLogProbability(value.log_probability))),
    createElement("td", { class: "number muted" }, formatBounds(value, epsilon)),
  );
}

function formatBounds({ log_probability: logProbability, lower, upper }, epsilon) {
  if (epsilon === null) return "none";
  const tinyBounds = logProbability === null ? [null, null] : [logProbability - epsilon, logProbability + epsilon];
  const bounds = lower > MIN_PRINTED_FLOAT ? [lower, upper].map(Math.log) : tinyBounds;
  return `[${bounds.map(formatLogProbability).join(", ")}]`;
}

function describeBounds({ event_count: eventCount, weighted_event_count: totalWeight, epsilon, delta }) {
  const events = formatCount(eventCount, "event") + (totalWeight === null ? "" : ", weighted by age");
  if (!eventCount) return "No events have been reported, so this comes from the prior alone, or else is uniform.";
  if (epsilon === null) return `From ${events}.`;
  const source = epsilon ? `From ${events}, with ε = ${epsilon} and δ = ${delta}.` : `From the exact counts of ${events}.`;
  return `${source} The bounds cover the tracking error only. They are not a confidence interval for the true probability.`;
}

function listWarnings(answer, hasEvidence) {
  const warnings = [];
  if (answer.epsilon === null) {
    warnings.push(`There are no bounds until these sites report again or are removed: ${formatNames(answer.awaited_sites)}.`);
  }
  if (answer.event_count && answer.support_count < MIN_SUPPORT_COUNT) {
    const support = hasEvidence ? `About ${formatShort(answer.support_count)} events match the evidence` : "There are few events";
    warnings.push(`${support}, so this answer may be far from the true probability.`);
  }
  if (answer.stale_sites.length) {
    warnings.push(`Recent events may be missing from these stale sites: ${formatNames(answer.stale_sites)}.`);
  }
  return warnings;
}
