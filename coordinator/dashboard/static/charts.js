// Charts of the rate at which totals grow.

import { createSvgElement, updateChildren } from "./dom.js";
import { formatDuration } from "./format.js";

const MARGIN = { left: 64, right: 2, top: 8, bottom: 18 };
const TIME_SPANS = [30, 60, 120, 240, 600, 1800, 3600, 7200, 21600, 43200, 86400];
const SPARKLINE = { width: 120, height: 20, seconds: 60 };
// A triangular window over four heartbeats cancels the steps of sites that report once per heartbeat.
const SMOOTHING_SECONDS = 20;

/** Return [seconds before the last sample, rate] for each interval. A total that fell has the rate 0. */
export function computeRates(times, totals) {
  return times.slice(1).map((time, index) => [
    times.at(-1) - time,
    Math.max(0, totals[index + 1] - totals[index]) / (time - times[index]),
  ]);
}

/** Replace each rate of `computeRates` with a weighted mean over the preceding `SMOOTHING_SECONDS`. */
export function smoothRates(rates) {
  return rates.map(([age], index) => {
    let weightedSum = 0;
    let totalWeight = 0;
    for (let earlier = index; earlier >= 0 && rates[earlier][0] - age < SMOOTHING_SECONDS - 1; earlier--) {
      const lag = rates[earlier][0] - age + 1;
      const weight = Math.min(lag, SMOOTHING_SECONDS - lag);
      weightedSum += weight * rates[earlier][1];
      totalWeight += weight;
    }
    return [age, weightedSum / totalWeight];
  });
}

export function drawChart(container, title, times, series, formatRate) {
  const width = container.clientWidth - MARGIN.left - MARGIN.right;
  const height = container.clientHeight - 8 - MARGIN.top - MARGIN.bottom;
  // The tolerance keeps timer drift from selecting the next span.
  const span = TIME_SPANS.find((seconds) => times.at(-1) - times[0] <= seconds * 1.1) ?? TIME_SPANS.at(-1);
  const rates = series.map((totals) => smoothRates(computeRates(times, totals)).filter(([age]) => age <= span));
  const maxRate = roundUpAxis(Math.max(0, ...rates.flat().map(([, rate]) => rate)));
  const createLabel = (text, x, y, anchor) => createSvgElement("text", { x, y, "text-anchor": anchor }, text);
  const plot = createSvgElement("g", { transform: `translate(${MARGIN.left} ${MARGIN.top})` });
  for (const share of [0, 0.5, 1]) {
    const y = Math.round(height * (1 - share)) + 0.5;
    const age = share === 1 ? "now" : `${formatDuration(span * (1 - share))} ago`;
    plot.append(
      createSvgElement("line", { x1: 0, x2: width, y1: y, y2: y }),
      createLabel(formatRate(maxRate * share), -8, y + 4, "end"),
      createLabel(age, width * share, height + 15, ["start", "middle", "end"][share * 2]),
    );
  }
  plot.append(...rates.map((points, index) => createSeries(points, index, width, height, span, maxRate)));
  const latestRates = rates.map((points) => formatRate(points.at(-1)?.[1] ?? 0)).join(" and ");
  updateChildren(container, createSvgElement("svg", { role: "img", "aria-label": `${title} over time, now ${latestRates}` }, plot));
}

export function createSparkline(rates) {
  const { width, height, seconds } = SPARKLINE;
  const maxRate = Math.max(1, ...rates.map(([, rate]) => rate));
  const attributes = { class: "sparkline", width, height, viewBox: `0 -1 ${width} ${height}`, "aria-hidden": true };
  return createSvgElement("svg", attributes, createSeries(rates, 0, width, height - 2, seconds, maxRate));
}

function createSeries(rates, index, width, height, span, maxRate) {
  const points = rates.map(([age, rate]) => [width * (1 - age / span), height * (1 - rate / maxRate)]);
  const outline = points.length ? [[points[0][0], height], ...points, [width, height]] : [];
  return createSvgElement(
    "g",
    { class: `series-${index}` },
    createSvgElement("polygon", { class: "area", points: outline.join(" ") }),
    createSvgElement("polyline", { class: "line", points: points.join(" ") }),
  );
}

function roundUpAxis(value) {
  const magnitude = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return magnitude * [2, 3, 4, 6, 8, 10].find((factor) => factor * magnitude >= value);
}
