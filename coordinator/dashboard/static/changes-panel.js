// The Changes panel: each variable's divergence over time, and the sites by their divergence in one interval.

import { COMPUTATION_TIMEOUT_MS, createLatestFetcher } from "./api.js";
import { createElement, getElement, updateChildren } from "./dom.js";
import { formatCount, formatDivergence, formatInteger, formatTime } from "./format.js";
import { createHeatmap, rankVariables } from "./heatmap.js";
import { createName, createNameList } from "./names.js";
import { Pager } from "./pager.js";
import { Table } from "./tables.js";

const PAGE_SIZE = 6;
const MAX_COLUMN_COUNT = 48;
const PANEL_WIDTH_PER_COLUMN = 28;
const EMPTY_NOTE = "Changes appear once there are two history records. “streambn history record” adds one now.";

export class ChangesPanel {
  #fetchIntervals = createLatestFetcher();
  #fetchSelection = createLatestFetcher();
  #variablePager = new Pager(getElement("change-pager"), () => this.#showVariables(), "Variables");
  #sitePager = new Pager(getElement("change-site-pager"), () => this.#showSites(), "Sites");
  #siteTable = new Table(getElement("change-sites"));
  #times = [];
  #until;
  // The time at which the heatmap ends, or undefined for the latest record.
  #endTime;
  #changes = { variables: [], intervals: [] };
  #selection = { interval: null, sites: [] };
  #hasFailed = false;
  #markVariables;

  constructor({ selectVariable, selectWindow, markVariables }) {
    this.#markVariables = markVariables;
    getElement("change-content").addEventListener("click", (event) => {
      const { name, since, until } = event.target.closest("[data-name]")?.dataset ?? {};
      if (until) selectWindow(since, until);
      if (name) selectVariable(name);
    });
    getElement("earlier").addEventListener("click", () => this.#shiftIntervals(-1));
    getElement("later").addEventListener("click", () => this.#shiftIntervals(1));
  }

  /** `times` are the records'. The selected interval ends at `until`, or at the latest record if that is undefined. */
  loadChanges(times, until) {
    const { intervals } = this.#changes;
    if (until !== this.#until && !intervals.some((interval) => interval.until === until)) this.#endTime = until;
    [this.#times, this.#until, this.#hasFailed] = [times, until, false];
    if (this.#endTime === times[0]) this.#endTime = times[1];
    this.#loadIntervals();
    this.#loadSelection();
  }

  retryFailedLoad() {
    if (this.#hasFailed) this.loadChanges(this.#times, this.#until);
  }

  #shiftIntervals(direction) {
    const { intervals } = this.#changes;
    if (direction < 0 && intervals[0].since === this.#times[0]) return;
    const index = this.#times.indexOf(intervals.at(-1).until) + direction * (direction < 0 ? intervals.length : this.#getColumnCount());
    this.#endTime = index < this.#times.length - 1 ? this.#times[index] : undefined;
    this.#loadIntervals();
  }

  #getColumnCount() {
    return Math.max(1, Math.min(MAX_COLUMN_COUNT, Math.floor(getElement("changes").clientWidth / PANEL_WIDTH_PER_COLUMN)));
  }

  async #loadIntervals() {
    const changes = await this.#fetchChanges(this.#fetchIntervals, "changes", { until: this.#endTime, limit: this.#getColumnCount() });
    if (!changes) return;
    this.#changes = changes;
    this.#showVariables();
  }

  async #loadSelection() {
    const selection = await this.#fetchChanges(this.#fetchSelection, "changes/latest", { until: this.#until });
    if (!selection) return;
    this.#selection = selection;
    const { interval, variables } = selection;
    const changedNames = variables.filter((_, index) => interval?.is_changed[index]);
    const emptyNote = this.#times.length < 2 ? EMPTY_NOTE : "No interval ends at the first record.";
    updateChildren(getElement("change-summary"), interval ? describeInterval(interval, changedNames) : emptyNote);
    this.#markVariables(changedNames);
    this.#showVariables();
    this.#showSites();
  }

  async #fetchChanges(fetchLatest, path, parameters) {
    try {
      return await fetchLatest(path, { parameters, timeout: COMPUTATION_TIMEOUT_MS });
    } catch (error) {
      this.#hasFailed = error.isTransient;
      this.#selection = { interval: null, sites: [] };
      this.#markVariables([]);
      this.#showSites();
      updateChildren(getElement("change-summary"), createElement("span", { class: "error" }, error.message));
      return null;
    }
  }

  #showVariables() {
    const { variables, intervals } = this.#changes;
    const isAtStart = intervals[0]?.since === this.#times[0];
    const isAtEnd = intervals.at(-1)?.until === this.#times.at(-1);
    getElement("change-content").hidden = !intervals.length;
    getElement("interval-buttons").hidden = !intervals.length || (isAtStart && isAtEnd);
    getElement("earlier").ariaDisabled = String(isAtStart);
    getElement("later").ariaDisabled = String(isAtEnd);
    if (!intervals.length) return;
    const indices = this.#variablePager.slicePage(rankVariables(variables.length, intervals), PAGE_SIZE);
    updateChildren(getElement("heatmap"), createHeatmap(indices.map((index) => [index, variables[index]]), intervals, this.#selection.interval));
  }

  #showSites() {
    const sites = this.#sitePager.slicePage(this.#selection.sites, PAGE_SIZE);
    this.#siteTable.showRows(sites.map(createSiteRow), "No site has events in this interval.");
  }
}

function describeInterval({ since, until, event_count: eventCount }, changedNames) {
  const result = changedNames.length
    ? createElement("strong", { class: "changed" }, createNameList(changedNames), " changed.")
    : "no change was detected.";
  return [`In the ${formatCount(eventCount, "event")} from ${formatTime(since)} to ${formatTime(until)}, `, result];
}

function createSiteRow(site) {
  const createCell = (change) => {
    if (!change) return createElement("td", { class: "muted" }, "no data");
    const link = createElement("button", { class: "link", "data-name": change.variable }, createName(change.variable));
    const divergence = formatDivergence(change.divergence);
    return createElement("td", { class: change.is_changed ? "changed" : "muted" }, change.is_changed ? [divergence, " in ", link] : divergence);
  };
  return createElement(
    "tr",
    {},
    createElement("th", { scope: "row" }, createName(site.name)),
    createElement("td", { class: "number" }, formatInteger(site.event_count)),
    [site.rest, site.own_past].map(createCell),
  );
}
