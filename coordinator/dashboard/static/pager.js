// The controls below a table whose rows are paged.

import { createElement, updateChildren } from "./dom.js";
import { formatInteger } from "./format.js";

export class Pager {
  page = 0;
  #lastPage = 0;
  #label = createElement("span");
  #buttons;
  #noun;

  constructor(container, handleChange, noun = "Rows") {
    this.#noun = noun;
    this.#buttons = [["Previous", -1], ["Next", 1]].map(([text, step]) => {
      const button = createElement("button", { hidden: "" }, text);
      button.addEventListener("click", () => {
        this.page = Math.max(0, Math.min(this.page + step, this.#lastPage));
        handleChange();
      });
      return button;
    });
    container.append(this.#label, ...this.#buttons);
  }

  /** Return the current page of `allRows`, for rows that the server does not page. */
  slicePage(allRows, pageSize) {
    const page = Math.max(0, Math.min(this.page, Math.ceil(allRows.length / pageSize) - 1));
    const rows = allRows.slice(page * pageSize, (page + 1) * pageSize);
    this.showPage({ page, page_size: pageSize, row_count: allRows.length, rows });
    return rows;
  }

  showPage({ page, page_size: pageSize, row_count: rowCount, rows }) {
    this.page = page;
    this.#lastPage = Math.max(0, Math.ceil(rowCount / pageSize) - 1);
    const [first, last, total] = [page * pageSize + 1, page * pageSize + rows.length, rowCount].map(formatInteger);
    updateChildren(this.#label, this.#lastPage ? `${this.#noun} ${first}–${last} of ${total}` : "");
    for (const [index, button] of this.#buttons.entries()) {
      button.hidden = !this.#lastPage;
      // Unlike `disabled`, this keeps the keyboard focus on the button.
      button.ariaDisabled = String(page === (index ? this.#lastPage : 0));
    }
  }
}
