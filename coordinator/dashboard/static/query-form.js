// The query form. Each term is a variable and one of its states.

import { createAnswer, groupStates } from "./answer.js";
import { COMPUTATION_TIMEOUT_MS, createLatestFetcher } from "./api.js";
import { createElement, getElement, setOptions } from "./dom.js";

const KINDS = ["event", "given", "do"];

export class QueryForm {
  #fetchLatest = createLatestFetcher();
  #variables;

  constructor(variables, initialName) {
    this.#variables = variables;
    this.#addTerm("event", initialName);
    for (const kind of KINDS) {
      getElement(`add-${kind}`).addEventListener("click", () => this.#addTerm(kind, this.#findUnusedName()).focus());
    }
    getElement("query").addEventListener("submit", (event) => {
      event.preventDefault();
      this.#runQuery(event.submitter?.id === "most-probable");
    });
  }

  #findUnusedName() {
    const usedNames = new Set(KINDS.flatMap(readTerms).map(([name]) => name));
    const names = [...this.#variables.keys()];
    return names.find((name) => !usedNames.has(name)) ?? names[0];
  }

  /** Add a term to the event, the evidence or the interventions, and return its variable's select. */
  #addTerm(kind, name) {
    const fieldset = getElement(`query-${kind}`);
    const isEvent = kind === "event";
    const variableSelect = setOptions(createElement("select", { "aria-label": "Variable" }), this.#variables.keys());
    const stateSelect = createElement("select", { "aria-label": "State" });
    const removeButton = createElement("button", { type: "button", "aria-label": "Remove", class: isEvent ? "required" : "" }, "×");
    const term = createElement("div", { class: "term" }, variableSelect, "=", stateSelect, removeButton);
    const listStates = () => setOptions(stateSelect, this.#variables.get(variableSelect.value).states, isEvent && "Each state");
    variableSelect.value = name;
    listStates();
    variableSelect.addEventListener("change", listStates);
    removeButton.addEventListener("click", () => {
      term.remove();
      fieldset.hidden = !readTerms(kind).length;
      getElement(`add-${kind}`).focus();
    });
    fieldset.lastElementChild.append(term);
    fieldset.hidden = false;
    return variableSelect;
  }

  async #runQuery(isMostProbable) {
    const output = getElement("answer");
    const terms = Object.fromEntries(KINDS.map((kind) => [kind, readTerms(kind)]));
    output.replaceChildren(createElement("p", { class: "muted" }, "Computing…"));
    try {
      const body = { ...createSubject(terms.event, isMostProbable), ...createConditions(terms) };
      const answer = await this.#fetchLatest("query", { body, timeout: COMPUTATION_TIMEOUT_MS });
      if (answer) output.replaceChildren(...createAnswer(answer, terms, this.#variables));
    } catch (error) {
      output.replaceChildren(createElement("p", { class: "error" }, error.message));
    }
  }
}

function readTerms(kind) {
  const terms = getElement(`query-${kind}`).querySelectorAll(".term");
  return [...terms].map((term) => [...term.querySelectorAll("select")].map((select) => select.value));
}

function createSubject(event, isMostProbable) {
  if (!isMostProbable && event.every(([, state]) => state)) return { event: createAssignment(event) };
  if (event.some(([, state]) => state)) {
    throw new Error(`Choose “Each state” for every variable${isMostProbable ? "" : ", or one state for every variable"}.`);
  }
  const variables = event.map(([name]) => name);
  return isMostProbable || variables.length > 1 ? { variables, most_probable: isMostProbable } : { variable: variables[0] };
}

/** Several states of one variable in the evidence are alternatives. */
function createConditions(terms) {
  return { given: Object.fromEntries(groupStates(terms.given)), do: createAssignment(terms.do) };
}

function createAssignment(terms) {
  const assignment = Object.fromEntries(terms);
  const conflict = terms.find(([name, state]) => assignment[name] !== state);
  if (conflict) throw new Error(`Variable ${conflict[0]} is given two states.`);
  return assignment;
}
