// A query's answer, with its credible intervals and what they assume.

import { createElement, updateChildren } from "./dom.js";
import { formatCount, formatLogProbability, formatProbability, formatShort, formatTime, formatWindow } from "./format.js";
import { createName, createNameList, joinNodes } from "./names.js";
import { Pager } from "./pager.js";
import { groupStates } from "./query-terms.js";

const MIN_SUPPORT_COUNT = 30;
const PAGE_SIZE = 25;

/** `answers` has one answer, or one for each variable. `terms` has the form's `event`, `given` and `do`. */
export function createAnswer(answers, terms, variables, requestTime) {
  const header = createElement(
    "tr",
    {},
    createElement("th", {}, "State"),
    createElement("td", { class: "bar-cell" }),
    ["Probability", "95% interval"].map((text) => createElement("th", { class: "number" }, text)),
  );
  const rows = answers.flatMap((answer) => listValues(answer, terms.event, variables, answers.length > 1));
  const [body, footer] = [createElement("tbody"), createElement("footer", { class: "pager" })];
  const showPage = () => updateChildren(body, pager.slicePage(rows, PAGE_SIZE).map(([label, value]) => createRow(label(), value)));
  const pager = new Pager(footer, showPage, "States");
  showPage();
  const conditions = terms.given.length || terms.do.length ? [" | ", createConditionText(terms)] : [];
  return [
    createElement("h3", {}, "P(", createTermText(terms.event), conditions, ")"),
    createElement("div", { class: "table-frame" }, createElement("table", {}, createElement("thead", {}, header), body)),
    footer,
    ...createNotes(answers, terms, requestTime),
  ];
}

/** Return the paragraphs that say when `answers` were requested, and what they rest on. */
export function createNotes(answers, terms, requestTime) {
  const loosestAnswer = answers.reduce((first, second) => (second.epsilon > first.epsilon ? second : first));
  const supportCount = Math.min(...answers.map((answer) => answer.support_count ?? Infinity));
  const warnings = listWarnings(loosestAnswer, supportCount, terms.given.length > 0);
  const time = createElement("time", { datetime: requestTime.toISOString() }, formatTime(requestTime));
  return [
    createElement("p", { class: "note" }, "As of ", time, ". ", describeIntervals(loosestAnswer)),
    ...warnings.map((text) => createElement("p", { class: "note warning" }, text)),
  ];
}

export function createConditionText(terms) {
  const parts = [terms.given.length && createTermText(terms.given), terms.do.length && ["do(", createTermText(terms.do), ")"]];
  return joinNodes(parts.filter(Boolean), ", ");
}

export function createBar({ probability, credible_lower: lower, credible_upper: upper }) {
  const bar = createElement("div", { class: "bar" }, createElement("div", { class: "estimate", "--probability": probability }));
  if (lower < upper) bar.append(createElement("div", { class: "bounds", "--lower": lower, "--upper": upper }));
  return bar;
}

export function describeValue(value) {
  return `95% interval: ${formatInterval(value.credible_lower, value.credible_upper)}. Tracking bounds: ${formatInterval(value.lower, value.upper)}.`;
}

/** Return, for each row, a function that creates its label, and its value. */
function listValues(answer, event, variables, showsName) {
  if (!answer.distribution) return [[() => joinNodes(event.map(([name, state]) => createName(state || answer.assignment[name])), ", "), answer]];
  const createLabel = (state) => (showsName ? createTermText([[answer.variable, state]]) : createName(state));
  return variables.get(answer.variable).states.map((state) => [() => createLabel(state), answer.distribution[state]]);
}

function createTermText(terms) {
  const createGroup = ([name, states]) => [createName(name), states[0] ? [" = ", joinNodes(states.map(createName), " or ")] : []];
  return joinNodes([...groupStates(terms)].map(createGroup), ", ");
}

function createRow(label, value) {
  const { credible_lower: lower, credible_upper: upper } = value;
  const title = describeValue(value);
  return createElement(
    "tr",
    {},
    createElement("th", { scope: "row" }, label),
    createElement("td", { class: "bar-cell" }, createBar(value)),
    createElement("td", { class: "number" }, createElement("strong", {}, formatLogProbability(value.log_probability))),
    createElement("td", { class: "number muted interval", title }, formatInterval(lower, upper)),
  );
}

function formatInterval(lower, upper) {
  return lower === null ? "none" : `[${formatProbability(lower)}, ${formatProbability(upper)}]`;
}

function describeIntervals({ event_count: eventCount, weighted_event_count: totalWeight, epsilon, delta, window }) {
  const events = formatCount(eventCount, "event") + (totalWeight === null ? "" : ", weighted by age") + (window ? ` ${formatWindow(window)}` : "");
  if (!eventCount) return `No events ${window ? `were ${formatWindow(window)}` : "have been reported"}, so this comes from the prior alone, or else is uniform.`;
  const source = epsilon === 0 ? `the exact counts of ${events}` : events;
  const guarantee = epsilon ? `, with ε = ${epsilon} and δ = ${delta}` : "";
  return `The 95% credible intervals assume the network's structure, and include any tracking error. From ${source}${guarantee}.`;
}

function listWarnings(answer, supportCount, hasEvidence) {
  const warnings = [];
  if (answer.awaited_sites.length) {
    warnings.push(["There are no bounds until these sites report again or are removed: ", createNameList(answer.awaited_sites), "."]);
  }
  if (answer.event_count && supportCount < MIN_SUPPORT_COUNT) {
    const count = formatShort(supportCount);
    const support = hasEvidence ? `About ${count} ${count === "1" ? "event matches" : "events match"} the evidence` : "There are few events";
    warnings.push(`${support}, so this answer may be far from the true probability.`);
  }
  if (answer.stale_sites.length) {
    warnings.push(["Recent events may be missing from these stale sites: ", createNameList(answer.stale_sites), "."]);
  }
  return warnings;
}
