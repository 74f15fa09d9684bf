// The query form. Each term is a variable and one of its states.

import { createAnswer } from "./answer.js";
import { COMPUTATION_TIMEOUT_MS, createLatestFetcher } from "./api.js";
import { createElement, getElement, setOptions, updateChildren } from "./dom.js";
import { formatCount } from "./format.js";
import { findNames, sortNames } from "./names.js";
import { KINDS, createConditions, createSubject, parseTerms } from "./query-terms.js";
import { getUrlParameter, setUrlParameter } from "./url-state.js";

export class QueryForm {
  #fetchLatest = createLatestFetcher();
  // The terms of the answer on screen, and its event count unless it has a window.
  #answeredTerms = null;
  #answeredEventCount = null;
  #eventCount = 0;
  #conditions;
  #variables;
  #names;
  #handlers;

  /** `handlers` has `getWindow`, `selectVariable` and `handleConditions`. */
  constructor(variables, initialName, handlers) {
    [this.#variables, this.#names, this.#handlers] = [variables, sortNames(variables.keys()), handlers];
    const terms = parseTerms(getUrlParameter("query"), variables);
    if (!terms.event.length) terms.event = [[initialName, ""]];
    this.#conditions = JSON.stringify([terms.given, terms.do]);
    for (const kind of KINDS) {
      for (const [name, state] of terms[kind]) this.#addTerm(kind, name, state);
      getElement(`add-${kind}`).addEventListener("click", () => this.addVariable(kind, this.#findUnusedName(), "input"));
    }
    getElement("query").addEventListener("submit", (event) => {
      event.preventDefault();
      setUrlParameter("query", JSON.stringify(this.getTerms()));
      setUrlParameter("answer", event.submitter?.id === "most-probable" ? "most-probable" : "probability");
      this.repeatQuery();
    });
  }

  getTerms() {
    const readTerm = (term) => [term.dataset.name, term.querySelector("select").value];
    return Object.fromEntries(KINDS.map((kind) => [kind, [...getElement(`query-${kind}`).querySelectorAll(".term")].map(readTerm)]));
  }

  /** Add a term, and focus its control that matches `selector`. */
  addVariable(kind, name, selector) {
    this.#addTerm(kind, name).querySelector(selector).focus();
    this.#handleChange();
  }

  /** Ask for the distribution of one variable, under the present conditions. */
  queryVariable(name) {
    getElement("query-event").lastElementChild.replaceChildren();
    this.addVariable("event", name, "select");
    getElement("query").requestSubmit();
  }

  showEventCount(eventCount) {
    this.#eventCount = eventCount;
    this.#showOutdatedNote();
  }

  /** Run the form's query, if it has been submitted before. */
  async repeatQuery() {
    if (!getUrlParameter("answer")) return;
    const [output, terms, requestTime] = [getElement("answer"), this.getTerms(), new Date()];
    output.replaceChildren(createElement("p", { class: "muted" }, "Computing…"));
    this.#answeredTerms = null;
    try {
      const subject = createSubject(terms.event, getUrlParameter("answer") === "most-probable");
      const body = { ...subject, ...createConditions(terms), ...this.#handlers.getWindow() };
      const result = await this.#fetchLatest("query", { body, timeout: COMPUTATION_TIMEOUT_MS });
      if (!result) return;
      const answers = subject.variables && !subject.most_probable ? [...new Set(subject.variables)].map((name) => result[name]) : [result];
      output.replaceChildren(...createAnswer(answers, terms, this.#variables, requestTime));
      [this.#answeredTerms, this.#answeredEventCount] = [JSON.stringify(terms), answers[0].window ? null : answers[0].event_count];
    } catch (error) {
      this.#fetchLatest.cancel();
      output.replaceChildren(createElement("p", { class: "error" }, error.message));
    } finally {
      this.#showOutdatedNote();
    }
  }

  #showOutdatedNote() {
    const newEventCount = this.#eventCount - (this.#answeredEventCount ?? Infinity);
    let note = newEventCount > 0 ? `This answer lacks the latest ${formatCount(newEventCount, "event")}.` : "";
    if (this.#answeredTerms !== JSON.stringify(this.getTerms())) note = "The form has changed since this answer.";
    updateChildren(getElement("answer-age"), this.#answeredTerms && note ? `${note} Run the query again to update it.` : "");
  }

  #handleChange() {
    const terms = this.getTerms();
    const previousConditions = this.#conditions;
    this.#conditions = JSON.stringify([terms.given, terms.do]);
    setUrlParameter("query", JSON.stringify(terms));
    this.#showOutdatedNote();
    if (this.#conditions !== previousConditions) this.#handlers.handleConditions();
  }

  #findUnusedName() {
    const usedNames = new Set(Object.values(this.getTerms()).flat().map(([name]) => name));
    return this.#names.find((name) => !usedNames.has(name)) ?? this.#names[0];
  }

  #addTerm(kind, name, state) {
    const fieldset = getElement(`query-${kind}`);
    const isEvent = kind === "event";
    const input = createElement("input", { "aria-label": "Variable", list: "variable-names", autocomplete: "off", dir: "auto" });
    const stateSelect = createElement("select", { "aria-label": "State" });
    const showButton = createElement("button", { type: "button", "aria-label": "Show in the graph", title: "Show in the graph" }, "◎");
    const removeButton = createElement("button", { type: "button", "aria-label": "Remove", class: isEvent ? "required" : "" }, "×");
    const term = createElement("div", { class: "term" }, input, "=", stateSelect, showButton, removeButton);
    const setVariable = (name) => {
      term.dataset.name = input.placeholder = name;
      setOptions(stateSelect, this.#variables.get(name).states, isEvent && "Each state");
    };
    setVariable(name);
    if (state) stateSelect.value = state;
    connectNameInput(input, this.#names, (name) => {
      setVariable(name);
      this.#handleChange();
    });
    stateSelect.addEventListener("change", () => this.#handleChange());
    showButton.addEventListener("click", () => {
      this.#handlers.selectVariable(term.dataset.name);
      getElement("graph").scrollIntoView({ block: "nearest" });
    });
    removeButton.addEventListener("click", () => {
      term.remove();
      fieldset.hidden = !fieldset.querySelector(".term");
      getElement(`add-${kind}`).focus();
      this.#handleChange();
    });
    fieldset.lastElementChild.append(term);
    fieldset.hidden = false;
    return term;
  }
}

/** Make `input` a search for one of `names`. Its placeholder is the current name, which `handleName` must update. */
function connectNameInput(input, names, handleName) {
  input.value = input.placeholder;
  // A browser suggests only the names that contain the input's text.
  input.addEventListener("focus", () => input.validity.valid && (input.value = ""));
  input.addEventListener("blur", () => input.validity.valid && (input.value = input.placeholder));
  input.addEventListener("input", () => {
    const matches = input.value ? findNames(names, input.value) : [input.placeholder];
    const message = matches.length ? `${formatCount(matches.length, "variable")} match this text. Choose one.` : "No variable matches this text.";
    input.setCustomValidity(matches.length === 1 ? "" : message);
    if (matches.length === 1 && matches[0] !== input.placeholder) handleName(matches[0]);
  });
}
