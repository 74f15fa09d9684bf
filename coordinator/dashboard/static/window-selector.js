// The time selector: the history records between which the CPDs, queries and marginals take their events.

import { getElement } from "./dom.js";
import { formatTime } from "./format.js";
import { getUrlParameter, setUrlParameter } from "./url-state.js";

export class WindowSelector {
  #times = [];
  #since = getUrlParameter("since");
  #until = getUrlParameter("until");
  #handleChange;

  constructor(handleChange) {
    this.#handleChange = handleChange;
    const [since, until] = ["since", "until"].map(getElement);
    for (const select of [since, until]) select.addEventListener("change", () => this.selectWindow(since.value, until.value));
    getElement("reset-window").addEventListener("click", () => this.selectWindow("", ""));
  }

  /** Return the fields of a request, which are none for the live model. */
  getWindow() {
    return { ...(this.#since && { since: this.#since }), ...(this.#until && { until: this.#until }) };
  }

  showRecords(times) {
    this.#times = times;
    this.#showOptions();
  }

  selectWindow(since, until) {
    [this.#since, this.#until] = [since, until];
    setUrlParameter("since", since);
    setUrlParameter("until", until);
    this.#showOptions();
    this.#handleChange();
  }

  /** Offer only the records that leave the window an interval. */
  #showOptions() {
    const [start, end] = [this.#since, this.#until || this.#times.at(-1)].map(Date.parse);
    const isSelected = Boolean(this.#since || this.#until);
    showTimes("since", "the start", this.#times.filter((time) => !(Date.parse(time) >= end)), this.#since);
    showTimes("until", this.#since ? "the latest record" : "now", this.#times.filter((time) => !(Date.parse(time) <= start)), this.#until);
    getElement("window").hidden = !this.#times.length && !isSelected;
    getElement("reset-window").hidden = !isSelected;
  }
}

/** `selectedTime` stays an option even if it is not a record's, as after thinning. */
function showTimes(id, defaultLabel, times, selectedTime) {
  const select = getElement(id);
  select.replaceChildren(new Option(defaultLabel, ""));
  for (const time of new Set([...times, selectedTime].filter(Boolean).sort((first, second) => Date.parse(second) - Date.parse(first)))) {
    select.append(new Option(formatTime(time), time));
  }
  select.value = selectedTime;
}
