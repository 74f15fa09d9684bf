// A grid of divergences, with a row per variable and a column per interval between history records.

import { createElement } from "./dom.js";
import { formatCount, formatDivergence, formatTime } from "./format.js";
import { createName } from "./names.js";

// The colour's intensity is logarithmic in the divergence, from the default `min_divergence` to 1 nat.
const MIN_DIVERGENCE = 0.001;

/** Return the indices of the variables: those that changed in any interval first, by their largest divergence. */
export function rankVariables(variableCount, intervals) {
  const scores = Array.from({ length: variableCount }, (_, index) => ({
    index,
    isChanged: intervals.some((interval) => interval.is_changed[index]),
    divergence: Math.max(...intervals.map((interval) => interval.divergences[index])),
  }));
  return scores.sort((first, second) => second.isChanged - first.isChanged || second.divergence - first.divergence).map(({ index }) => index);
}

/** `rows` has [index, name] for each variable. The last column has the numbers of `selectedInterval`. */
export function createHeatmap(rows, intervals, selectedInterval) {
  const createCell = (interval, index, name) => {
    const { since, until, event_count: eventCount, divergences, is_changed: isChanged } = interval;
    const result = eventCount ? `divergence ${formatDivergence(divergences[index])}${isChanged[index] ? ", changed" : ""}` : "not tested";
    return createElement("button", {
      class: [isChanged[index] ? "changed" : eventCount ? "unchanged" : "empty", until === selectedInterval?.until ? "selected" : ""].join(" "),
      title: `${formatTime(since)} to ${formatTime(until)}: ${formatCount(eventCount, "event")}, ${result}`,
      // The time selector and the names are the keyboard's equivalent.
      tabindex: -1,
      "data-name": name,
      "data-since": since,
      "data-until": until,
      "--intensity": Math.min(1, Math.max(0, 1 - Math.log(divergences[index]) / Math.log(MIN_DIVERGENCE))),
    });
  };
  const times = [intervals[0].since, intervals.at(-1).until].map((time) => createElement("span", {}, formatTime(time)));
  return [
    rows.map(([index, name]) => [
      createElement("button", { class: "link", "data-name": name }, createName(name)),
      createElement("div", { class: "cells" }, intervals.map((interval) => createCell(interval, index, name))),
      createElement(
        "span",
        { class: `number ${selectedInterval?.is_changed[index] ? "changed" : "muted"}` },
        selectedInterval?.event_count ? formatDivergence(selectedInterval.divergences[index]) : "",
      ),
    ]),
    createElement("div", { class: "axis" }, times),
  ];
}
