// Names of variables, states and sites: in sentences, in sorted lists and in searches.

import { createElement } from "./dom.js";
import { formatInteger } from "./format.js";

const MAX_LISTED_NAMES = 12;
const collator = new Intl.Collator("en", { numeric: true });

/** Isolate a name, so that a right-to-left one does not reorder the text around it. */
export function createName(name) {
  return createElement("bdi", {}, name);
}

export function joinNodes(nodes, separator) {
  return nodes.map((node, index) => (index ? [separator, node] : node));
}

export function createNameList(names) {
  const omittedCount = names.length - MAX_LISTED_NAMES;
  return [joinNodes(names.slice(0, MAX_LISTED_NAMES).map(createName), ", "), omittedCount > 0 ? ` and ${formatInteger(omittedCount)} more` : []];
}

export function sortNames(names) {
  return [...names].sort(collator.compare);
}

export function filterNames(names, text) {
  const part = text.trim().toLowerCase();
  return names.filter((name) => name.toLowerCase().includes(part));
}

/** Return the names that equal `text`, or else those that equal it in any case, or else those that contain it. */
export function findNames(names, text) {
  if (names.includes(text)) return [text];
  const matches = filterNames(names, text);
  const wholeMatches = matches.filter((name) => name.toLowerCase() === text.trim().toLowerCase());
  return wholeMatches.length ? wholeMatches : matches;
}
