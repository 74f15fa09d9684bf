// The table of sites.

import { createLatestFetcher, ignoreRequestError } from "./api.js";
import { computeRates, createSparkline, smoothRates } from "./charts.js";
import { createElement, getElement, updateChildren } from "./dom.js";
import { formatBytes, formatDuration, formatInteger, formatShort } from "./format.js";
import { createName } from "./names.js";
import { Pager } from "./pager.js";
import { Table } from "./tables.js";
import { bindControl } from "./url-state.js";

export class SitePanel {
  #fetchLatest = createLatestFetcher();
  #search = bindControl(getElement("site-search"), "sites");
  #table = new Table(getElement("site-table"));
  #pager = new Pager(getElement("site-pager"), () => this.refreshRows().catch(ignoreRequestError));

  constructor() {
    this.#search.addEventListener("input", () => {
      this.#pager.page = 0;
      this.refreshRows().catch(ignoreRequestError);
    });
  }

  showCounts(countsByState) {
    const counts = Object.entries(countsByState).filter(([, count]) => count);
    updateChildren(getElement("site-counts"), counts.map(([state, count]) => createBadge(state, `${formatInteger(count)} ${state}`)));
  }

  async refreshRows() {
    const search = this.#search.value;
    const page = await this.#fetchLatest("sites", { parameters: { search, page: this.#pager.page } });
    if (!page) return;
    const message = search ? "No site matches the filter." : "No site has reported yet. Start one with “streambn site”.";
    this.#table.showRows(page.rows.map(createRow), message);
    this.#pager.showPage(page);
  }
}

function createBadge(state, text) {
  return createElement("span", { class: `badge ${state}` }, text);
}

function createRow(site) {
  const rates = computeRates([...site.history.keys()], site.history);
  const age = site.seconds_since_report;
  const numbers = [
    formatInteger(site.event_count),
    [formatShort(site.event_rate), createSparkline(smoothRates(rates))],
    formatInteger(site.rejected_count),
    formatBytes(site.bytes_up),
    formatBytes(site.bytes_down),
    age === null ? "before restart" : `${formatDuration(Math.round(age))} ago`,
  ];
  return createElement(
    "tr",
    {},
    createElement("th", { scope: "row" }, createName(site.name)),
    createElement(
      "td",
      {},
      createBadge(site.state, site.state),
      site.held_file_count ? createBadge("stale", `${formatInteger(site.held_file_count)} held`) : [],
    ),
    numbers.map((content) => createElement("td", { class: "number" }, content)),
  );
}
