// The network panel: which graph is loaded, and how the user selects a variable in it.

import { COMPUTATION_TIMEOUT_MS, createLatestFetcher } from "./api.js";
import { getElement, setOptions, updateChildren } from "./dom.js";
import { formatCount } from "./format.js";
import { GraphDrawing } from "./graph-drawing.js";
import { createName, findNames, sortNames } from "./names.js";
import { bindControl } from "./url-state.js";
import { Viewport } from "./viewport.js";

const MAX_OVERVIEW_VARIABLES = 100;
const MIN_OVERVIEW_WIDTH = 700;
const MIN_TALL_GRAPH_HEIGHT = 340;
const MIN_LEGIBLE_SCALE = 0.55;
const USAGE_NOTE = "Select a variable to see its CPD. Drag to pan; Ctrl and the wheel zoom.";

export class GraphPanel {
  #fetchLatest = createLatestFetcher();
  #svg = getElement("graph");
  #scope = getElement("graph-scope");
  #note = getElement("graph-note");
  #viewport = new Viewport(this.#svg, getElement("graph-content"));
  #drawing = null;
  #selectedName = null;
  #changedNames = new Set();
  #hasFailed = false;

  constructor(variables, handleSelection) {
    const isOverviewIllegible = variables.size > MAX_OVERVIEW_VARIABLES || this.#svg.clientWidth < MIN_OVERVIEW_WIDTH;
    this.#scope.value = isOverviewIllegible ? "neighbourhood" : "network";
    bindControl(this.#scope, "graph").addEventListener("change", () => this.#loadGraph());
    getElement("zoom-in").addEventListener("click", () => this.#viewport.changeZoom(1));
    getElement("zoom-out").addEventListener("click", () => this.#viewport.changeZoom(-1));
    getElement("zoom-fit").addEventListener("click", () => this.#viewport.fitContent());
    this.#connectVariables(handleSelection);
    this.#connectSearch(sortNames(variables.keys()), handleSelection);
  }

  selectVariable(name) {
    const isFirstSelection = this.#selectedName === null;
    this.#selectedName = name;
    if (isFirstSelection || this.#scope.value === "neighbourhood") {
      this.#loadGraph();
    } else {
      this.#drawing?.highlightVariable(name);
      this.#revealVariable(name);
    }
  }

  markVariables(changedNames) {
    this.#changedNames = new Set(changedNames);
    this.#drawing?.markVariables(this.#changedNames);
    getElement("graph-legend").hidden = !changedNames.length;
  }

  retryFailedLoad() {
    if (this.#hasFailed) this.#loadGraph();
  }

  #connectVariables(handleSelection) {
    const getName = (event) => event.target.closest(".variable")?.dataset.name;
    this.#svg.addEventListener("click", (event) => {
      if (getName(event)) handleSelection(getName(event));
    });
    this.#svg.addEventListener("keydown", (event) => {
      if (!getName(event) || !["Enter", " "].includes(event.key)) return;
      event.preventDefault();
      handleSelection(getName(event));
    });
    this.#svg.addEventListener("keyup", (event) => {
      if (event.key === "Tab") this.#revealVariable(getName(event));
    });
  }

  #connectSearch(names, handleSelection) {
    const search = getElement("variable-search");
    setOptions(getElement("variable-names"), names);
    const selectNextMatch = () => {
      if (!search.value.trim()) return;
      const matches = findNames(names, search.value);
      const index = (matches.indexOf(this.#selectedName) + 1) % matches.length;
      const position = matches.length > 1 ? `Match ${index + 1} of ${matches.length}. Enter selects the next.` : "";
      updateChildren(getElement("search-note"), matches.length ? position : "No variable matches.");
      if (matches.length) handleSelection(matches[index]);
    };
    search.addEventListener("keydown", (event) => event.key === "Enter" && selectNextMatch());
    search.addEventListener("input", (event) => {
      updateChildren(getElement("search-note"));
      const isSuggestion = [undefined, "insertReplacementText"].includes(event.inputType);
      if (isSuggestion) selectNextMatch();
    });
  }

  #revealVariable(name) {
    const box = this.#drawing?.findBox(name);
    if (box) this.#viewport.revealBox(box, MIN_LEGIBLE_SCALE);
  }

  async #loadGraph() {
    const parameters = this.#scope.value === "neighbourhood" ? { around: this.#selectedName } : {};
    this.#hasFailed = false;
    this.#note.textContent = "Laying out the graph…";
    try {
      const graph = await this.#fetchLatest("graph", { parameters, timeout: COMPUTATION_TIMEOUT_MS });
      if (graph) this.#showGraph(graph, "around" in parameters);
    } catch (error) {
      this.#hasFailed = true;
      this.#note.textContent = error.message;
    }
  }

  #showGraph(graph, isNeighbourhood) {
    const hadFocus = this.#svg.contains(document.activeElement);
    this.#drawing = new GraphDrawing(getElement("graph-content"), graph);
    this.#drawing.highlightVariable(this.#selectedName);
    this.#drawing.markVariables(this.#changedNames);
    if (hadFocus) this.#drawing.focusVariable(this.#selectedName);
    this.#svg.classList.toggle("tall", graph.height >= MIN_TALL_GRAPH_HEIGHT);
    this.#viewport.fitContent(graph);
    if (isNeighbourhood || graph.boxes.length > MAX_OVERVIEW_VARIABLES) this.#revealVariable(this.#selectedName);
    const omission = graph.omitted_count ? `, without ${formatCount(graph.omitted_count, "further variable")}` : "";
    updateChildren(this.#note, isNeighbourhood ? ["The Markov blanket of ", createName(this.#selectedName), `${omission}. `] : [], USAGE_NOTE);
  }
}
