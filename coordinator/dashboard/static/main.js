// Connects the panels to each other and to the polling loop.

import { fetchJson, ignoreRequestError } from "./api.js";
import { ChangesPanel } from "./changes-panel.js";
import { pollForever } from "./connection.js";
import { CpdPanel } from "./cpd-panel.js";
import { getElement } from "./dom.js";
import { formatCount } from "./format.js";
import { GraphPanel } from "./graph-panel.js";
import { MarginalPanel } from "./marginal-panel.js";
import { QueryForm } from "./query-form.js";
import { SitePanel } from "./site-panel.js";
import { showTotals } from "./totals.js";
import { bindControl, getUrlParameter, setUrlParameter } from "./url-state.js";
import { WindowSelector } from "./window-selector.js";

const period = bindControl(getElement("period"), "period");
let dashboard = null;

class Dashboard {
  #sites = new SitePanel();
  #window = new WindowSelector(() => this.#loadWindow());
  #recordTimes = [];
  #recordVersion = null;
  #modelVersion = null;
  #selectedName;
  #graph;
  #cpd;
  #query;
  #marginals;
  #changes;

  constructor(network) {
    this.fingerprint = network.fingerprint;
    const variables = new Map(network.variables.map((variable) => [variable.name, variable]));
    const arcCount = network.variables.reduce((count, variable) => count + variable.parents.length, 0);
    getElement("network-summary").textContent = `${formatCount(variables.size, "variable")} · ${formatCount(arcCount, "arc")}`;
    const { name } =
      variables.get(getUrlParameter("variable")) ?? network.variables.find(({ parents }) => parents.length > 1) ?? network.variables[0];
    const handlers = {
      getTerms: () => this.#query.getTerms(),
      getWindow: () => this.#window.getWindow(),
      handleConditions: () => this.#marginals.loadMarginals(),
      markVariables: (names) => this.#graph.markVariables(names),
      selectWindow: (since, until) => this.#window.selectWindow(since, until),
      selectVariable: (name) => {
        setUrlParameter("variable", name);
        this.#showVariable(name);
      },
    };
    this.#graph = new GraphPanel(variables, handlers.selectVariable);
    this.#cpd = new CpdPanel(variables, handlers);
    this.#query = new QueryForm(variables, name, handlers);
    this.#marginals = new MarginalPanel(variables, handlers);
    this.#changes = new ChangesPanel(handlers);
    getElement("query-selected").addEventListener("click", () => this.#query.queryVariable(this.#selectedName));
    getElement("observe-selected").addEventListener("click", () => this.#query.addVariable("given", this.#selectedName, "select"));
    this.#showVariable(name);
    this.#query.repeatQuery();
    this.#marginals.loadMarginals();
  }

  async refreshPanels(overview) {
    showTotals(overview);
    this.#sites.showCounts(overview.site_counts);
    this.#query.showEventCount(overview.event_count);
    this.#graph.retryFailedLoad();
    this.#changes.retryFailedLoad();
    const recordVersion = JSON.stringify(overview.record_version);
    if (recordVersion !== this.#recordVersion) {
      this.#recordTimes = (await fetchJson("history")).records.map((record) => record.time);
      this.#recordVersion = recordVersion;
      this.#window.showRecords(this.#recordTimes);
      this.#changes.loadChanges(this.#recordTimes, this.#window.getWindow().until);
    }
    const isLive = !Object.keys(this.#window.getWindow()).length;
    const liveVersion = [overview.event_count, overview.updates_up, overview.site_counts.stale].join();
    const modelVersion = isLive ? liveVersion : this.#recordVersion;
    const hasModelChanged = modelVersion !== (this.#modelVersion ?? modelVersion);
    this.#modelVersion = modelVersion;
    this.#marginals.refreshMarginals(hasModelChanged);
    await Promise.all([this.#sites.refreshRows(), (isLive || hasModelChanged || this.#cpd.isOutdated) && this.#cpd.refreshRows()]);
  }

  #showVariable(name) {
    this.#selectedName = name;
    this.#graph.selectVariable(name);
    this.#cpd.selectVariable(name);
  }

  #loadWindow() {
    this.#cpd.refreshRows().catch(ignoreRequestError);
    this.#query.repeatQuery();
    this.#marginals.loadMarginals();
    this.#changes.loadChanges(this.#recordTimes, this.#window.getWindow().until);
  }
}

async function refreshPage() {
  const overview = await fetchJson("overview", { parameters: { period: period.value } });
  const network = dashboard ? null : await fetchJson("network");
  document.querySelector("main").hidden = false;
  dashboard ??= new Dashboard(network);
  // A coordinator with another network has started at this address.
  if (overview.fingerprint !== dashboard.fingerprint) return location.reload();
  await dashboard.refreshPanels(overview);
}

pollForever(refreshPage);
