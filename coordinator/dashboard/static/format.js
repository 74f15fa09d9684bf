// Numbers and times as text.

// A probability this close to 1 differs from it by rounding error.
const MIN_COMPLEMENT = 1e-14;
const timeFormat = new Intl.DateTimeFormat("sv", { dateStyle: "short", timeStyle: "medium" });
const integerFormat = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const shortFormat = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const formatInteger = integerFormat.format;
export const formatShort = shortFormat.format;
export const formatShare = new Intl.NumberFormat("en", { style: "percent", maximumSignificantDigits: 3 }).format;

export function formatCount(count, noun) {
  return `${formatInteger(count)} ${noun}${count === 1 ? "" : "s"}`;
}

export function formatBytes(byteCount) {
  return formatInUnits(byteCount, [["TB", 1e12], ["GB", 1e9], ["MB", 1e6], ["kB", 1e3], ["B", 1]]);
}

export function formatDuration(seconds) {
  return formatInUnits(seconds, [["d", 86400], ["h", 3600], ["min", 60], ["s", 1]]);
}

/** Format a time in the browser's time zone, as ISO 8601 does. Text that is not a time stays as it is. */
export function formatTime(time) {
  const date = new Date(time);
  return Number.isNaN(date.getTime()) ? time : timeFormat.format(date);
}

/** Format four significant digits, or three with an exponent. Near 1, two digits of the complement remain. */
export function formatProbability(probability) {
  if (probability === 0 || probability > 1 - MIN_COMPLEMENT) return String(Math.round(probability));
  if (probability < 1e-3) return probability.toExponential(2);
  return probability.toPrecision(Math.max(4, 1 - Math.floor(Math.log10(1 - probability))));
}

export function formatDivergence(divergence) {
  return divergence < 1e-4 ? "< 0.0001" : divergence.toPrecision(2);
}

export function formatWindow({ since, until }) {
  return `counted ${since ? `from ${formatTime(since)} ` : ""}until ${formatTime(until)}`;
}

/** Format a probability from its logarithm, so that one below the range of a float does not show as 0. */
export function formatLogProbability(logProbability) {
  if (logProbability === null) return "0";
  if (logProbability > -700) return formatProbability(Math.exp(logProbability));
  const exponent = Math.floor(logProbability / Math.LN10);
  return `${(10 ** (logProbability / Math.LN10 - exponent)).toFixed(2)}e${exponent}`;
}

function formatInUnits(value, units) {
  const [unit, size] = units.find(([, size]) => value >= size) ?? units.at(-1);
  return `${Number((value / size).toPrecision(3))} ${unit}`;
}
