// Tables that never hide a column: one that is too wide for its frame stacks each row's cells, with their headers.

import { createElement, updateChildren } from "./dom.js";

export class Table {
  #frame;

  constructor(frame) {
    this.#frame = frame;
    let width = 0;
    new ResizeObserver(() => {
      if (frame.clientWidth !== width) requestAnimationFrame(() => this.resetLayout());
      width = frame.clientWidth;
    }).observe(frame);
  }

  /** Show `rows`, or `emptyMessage` if there are none. */
  showRows(rows, emptyMessage = "") {
    const { tHead: head, tBodies: [body] } = this.#frame.querySelector("table");
    const labels = [...head.rows[0].cells].map((header) => header.firstChild.textContent);
    for (const row of rows) labels.forEach((label, index) => (row.cells[index].dataset.label = label));
    const emptyCell = createElement("td", { colspan: labels.length, class: "muted message" }, emptyMessage);
    updateChildren(body, rows.length ? rows : createElement("tr", {}, emptyCell));
    this.#stackOnOverflow();
  }

  resetLayout() {
    this.#frame.classList.remove("stacked");
    this.#stackOnOverflow();
  }

  #stackOnOverflow() {
    if (this.#frame.scrollWidth > this.#frame.clientWidth) this.#frame.classList.add("stacked");
  }
}
