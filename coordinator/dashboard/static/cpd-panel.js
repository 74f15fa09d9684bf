// The CPD browser: one variable's rows, paged, and filtered by its parents' states.

import { createLatestFetcher, ignoreRequestError } from "./api.js";
import { createElement, getElement, setOptions, updateChildren } from "./dom.js";
import { formatProbability, formatShare, formatShort, formatWindow } from "./format.js";
import { createName, sortNames } from "./names.js";
import { Pager } from "./pager.js";
import { Table } from "./tables.js";
import { bindControl, setUrlParameter } from "./url-state.js";

export class CpdPanel {
  // Whether the latest request is still to be answered or repeated.
  isOutdated = false;
  #fetchLatest = createLatestFetcher();
  #select = getElement("cpd-variable");
  #pager = new Pager(getElement("cpd-pager"), () => this.refreshRows().catch(ignoreRequestError));
  #table = new Table(getElement("cpd-table"));
  #filters = [];
  #variables;
  #getWindow;

  constructor(variables, { getWindow, selectVariable }) {
    [this.#variables, this.#getWindow] = [variables, getWindow];
    setOptions(this.#select, sortNames(variables.keys()));
    this.#select.addEventListener("change", () => selectVariable(this.#select.value));
    getElement("cpd-head").addEventListener("change", () => this.#showFirstPage());
  }

  selectVariable(name) {
    const { parents, states } = this.#variables.get(name);
    this.#select.value = name;
    for (const [parent] of this.#filters) setUrlParameter(`parent.${parent}`, "");
    this.#filters = parents.map((parent) => {
      const select = setOptions(createElement("select", { "aria-label": `State of ${parent}` }), this.#variables.get(parent).states, "Any");
      return [parent, bindControl(select, `parent.${parent}`)];
    });
    const headers = [
      ...this.#filters.map((filter) => createElement("th", {}, filter)),
      ...states.map((state) => createElement("th", { class: "number" }, state)),
      createElement("th", { class: "number", title: "The estimated number of events behind the row" }, "Events"),
    ];
    getElement("cpd-head").replaceChildren(createElement("tr", {}, headers));
    getElement("cpd-rows").replaceChildren();
    this.#table.resetLayout();
    this.#showFirstPage();
  }

  async refreshRows() {
    const given = Object.fromEntries(this.#filters.map(([parent, select]) => [parent, select.value]).filter(([, state]) => state));
    const body = { variable: this.#select.value, given, page: this.#pager.page, ...this.#getWindow() };
    this.isOutdated = true;
    try {
      const page = await this.#fetchLatest("cpd", { body });
      if (!page) return;
      this.#table.showRows(page.rows.map(createRow));
      this.#pager.showPage(page);
      updateChildren(getElement("cpd-window"), page.window ? `From the events ${formatWindow(page.window)}.` : "");
      updateChildren(getElement("cpd-imputed"), page.imputed_share ? `Imputed for ${formatShare(page.imputed_share)} of the events, which lack a value in this family.` : "");
    } catch (error) {
      if (error.isTransient !== false) throw error;
      this.#table.showRows([], error.message);
      for (const id of ["cpd-window", "cpd-imputed"]) updateChildren(getElement(id));
    }
    this.isOutdated = false;
  }

  #showFirstPage() {
    this.#pager.page = 0;
    this.refreshRows().catch(ignoreRequestError);
  }
}

function createRow({ given, probabilities, count }) {
  const createCell = (probability) => {
    const attributes = count ? { class: "number probability", "--probability": probability } : { class: "number muted" };
    return createElement("td", attributes, formatProbability(probability));
  };
  return createElement(
    "tr",
    {},
    given.map((state) => createElement("th", { scope: "row" }, createName(state))),
    probabilities.map(createCell),
    createElement("td", { class: "number muted" }, count ? formatShort(count) : "no data"),
  );
}
