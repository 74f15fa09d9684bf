// The SVG elements of a graph that the server has laid out.

import { createSvgElement } from "./dom.js";

// Beyond this many variables only the selected one is a tab stop, and the search reaches the others.
const MAX_TAB_STOPS = 60;

export class GraphDrawing {
  #graph;
  #arcs;
  #boxes;

  constructor(group, graph) {
    this.#graph = graph;
    this.#arcs = graph.arcs.map((arc) => createSvgElement("path", { class: "arc", d: arc.path }));
    this.#boxes = graph.boxes.map(createBox);
    group.replaceChildren(createSvgElement("g", {}, this.#arcs), createSvgElement("g", {}, this.#boxes));
  }

  findBox(name) {
    return this.#graph.boxes.find((box) => box.name === name);
  }

  focusVariable(name) {
    this.#boxes.find((element) => element.dataset.name === name)?.focus({ preventScroll: true });
  }

  markVariables(changedNames) {
    for (const element of this.#boxes) {
      const isChanged = element.classList.toggle("changed", changedNames.has(element.dataset.name));
      element.ariaDescription = isChanged ? "changed" : null;
    }
  }

  highlightVariable(name) {
    const selectedIndex = this.#graph.boxes.indexOf(this.findBox(name));
    const adjacentIndices = new Set();
    this.#graph.arcs.forEach(({ parent, child }, index) => {
      const element = this.#arcs[index];
      if (element.classList.toggle("selected", parent === selectedIndex || child === selectedIndex)) {
        adjacentIndices.add(parent).add(child);
        // Arcs from one parent overlap, so a selected one must be drawn last.
        element.parentNode.append(element);
      }
    });
    this.#boxes.forEach((element, index) => {
      const isSelected = element.classList.toggle("selected", index === selectedIndex);
      element.classList.toggle("adjacent", adjacentIndices.has(index));
      element.setAttribute("aria-pressed", isSelected);
      element.setAttribute("tabindex", isSelected || this.#boxes.length <= MAX_TAB_STOPS ? 0 : -1);
    });
  }
}

function createBox({ name, label, x, y, width, height }) {
  return createSvgElement(
    "g",
    { class: "variable", role: "button", "data-name": name },
    createSvgElement("title", {}, name),
    createSvgElement("rect", { x, y, width, height, rx: 5 }),
    createSvgElement("circle", { cx: x + width, cy: y, r: 5 }),
    createSvgElement("text", { x: x + width / 2, y: y + height / 2 }, label),
  );
}
