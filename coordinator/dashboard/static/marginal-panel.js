// The marginals of the unobserved variables, under the query form's evidence and interventions.

import { createBar, createConditionText, createNotes, describeValue } from "./answer.js";
import { COMPUTATION_TIMEOUT_MS, createLatestFetcher } from "./api.js";
import { createElement, getElement, updateChildren } from "./dom.js";
import { formatCount, formatLogProbability, formatProbability } from "./format.js";
import { createName, filterNames, sortNames } from "./names.js";
import { Pager } from "./pager.js";
import { createConditions } from "./query-terms.js";
import { bindControl } from "./url-state.js";

const PAGE_SIZE = 12;
const MAX_LISTED_STATES = 6;
const MIN_REFRESH_INTERVAL_MS = 5000;
// Refreshes share the queue of slow queries, and take at most this share of its time.
const MAX_TIME_SHARE = 0.02;

export class MarginalPanel {
  #fetchLatest = createLatestFetcher();
  #search = bindControl(getElement("marginal-search"), "marginals");
  #pager = new Pager(getElement("marginal-pager"), () => this.loadMarginals(), "Variables");
  #refreshTime = Infinity;
  #isOutdated = false;
  #variables;
  #names;
  #getTerms;
  #getWindow;

  constructor(variables, { getTerms, getWindow, selectVariable }) {
    [this.#variables, this.#names, this.#getTerms, this.#getWindow] = [variables, sortNames(variables.keys()), getTerms, getWindow];
    this.#search.addEventListener("input", () => {
      this.#pager.page = 0;
      this.loadMarginals();
    });
    getElement("marginal-cards").addEventListener("click", (event) => {
      const name = event.target.closest("[data-name]")?.dataset.name;
      if (name) selectVariable(name);
    });
  }

  refreshMarginals(hasModelChanged) {
    this.#isOutdated ||= hasModelChanged;
    if (this.#isOutdated && performance.now() >= this.#refreshTime) this.loadMarginals();
  }

  async loadMarginals() {
    const [terms, requestTime, startTime] = [this.#getTerms(), new Date(), performance.now()];
    const observedNames = new Set([...terms.given, ...terms.do].map(([name]) => name));
    const matches = filterNames(this.#names, this.#search.value).filter((name) => !observedNames.has(name));
    const names = this.#pager.slicePage(matches, PAGE_SIZE);
    let [cards, notes] = [[], createElement("p", { class: "muted" }, "No unobserved variable matches.")];
    [this.#refreshTime, this.#isOutdated] = [Infinity, false];
    try {
      const body = { variables: names, ...createConditions(terms), ...this.#getWindow() };
      const result = names.length ? await this.#fetchLatest("query", { body, timeout: COMPUTATION_TIMEOUT_MS }) : this.#fetchLatest.cancel();
      if (result === null) return;
      if (result) {
        const answers = names.map((name) => result[name]);
        cards = answers.map((answer) => createCard(answer, this.#variables.get(answer.variable).states));
        notes = createNotes(answers, terms, requestTime);
      }
    } catch (error) {
      this.#fetchLatest.cancel();
      this.#isOutdated ||= Boolean(error.isTransient);
      notes = createElement("p", { class: "error" }, error.message);
    }
    this.#refreshTime = startTime + Math.max(MIN_REFRESH_INTERVAL_MS, (performance.now() - startTime) / MAX_TIME_SHARE);
    updateChildren(getElement("marginal-conditions"), observedNames.size ? ["given ", createConditionText(terms)] : "without evidence");
    updateChildren(getElement("marginal-cards"), cards);
    updateChildren(getElement("marginal-notes"), notes);
  }
}

/** Beyond `MAX_LISTED_STATES`, the least probable states share a row. */
function createCard({ variable, distribution }, states) {
  const rankedStates = [...states].sort((first, second) => distribution[second].probability - distribution[first].probability);
  const otherStates = new Set(states.length > MAX_LISTED_STATES ? rankedStates.slice(MAX_LISTED_STATES - 1) : []);
  const createRow = (attributes, label, value, text) =>
    createElement("li", attributes, label, createBar(value), createElement("span", { class: "number" }, text));
  const rows = states.filter((state) => !otherStates.has(state)).map((state) => {
    const value = distribution[state];
    return createRow({ title: describeValue(value) }, createName(state), value, formatLogProbability(value.log_probability));
  });
  if (otherStates.size) {
    const probability = [...otherStates].reduce((sum, state) => sum + distribution[state].probability, 0);
    const label = createElement("span", {}, formatCount(otherStates.size, "other"));
    rows.push(createRow({ class: "muted" }, label, { probability }, formatProbability(probability)));
  }
  const link = createElement("button", { class: "link", "data-name": variable }, createName(variable));
  return createElement("article", {}, createElement("h3", {}, link), createElement("ul", {}, rows));
}
