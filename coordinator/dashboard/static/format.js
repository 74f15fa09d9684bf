// Numbers and names as text.

const MAX_LISTED_NAMES = 12;
const integerFormat = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const shortFormat = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const formatInteger = integerFormat.format;
export const formatShort = shortFormat.format;

export function formatCount(count, noun) {
  return `${formatInteger(count)} ${noun}${count === 1 ? "" : "s"}`;
}

export function formatBytes(byteCount) {
  return formatInUnits(byteCount, [["TB", 1e12], ["GB", 1e9], ["MB", 1e6], ["kB", 1e3], ["B", 1]]);
}

export function formatDuration(seconds) {
  return formatInUnits(seconds, [["d", 86400], ["h", 3600], ["min", 60], ["s", 1]]);
}

/** Format four significant digits, or three with an exponent. */
export function formatProbability(probability) {
  if (probability === 0 || probability === 1) return String(probability);
  return probability < 1e-3 ? probability.toExponential(2) : probability.toPrecision(4);
}

/** Format a probability from its logarithm, so that one below the range of a float does not show as 0. */
export function formatLogProbability(logProbability) {
  if (logProbability === null) return "0";
  if (logProbability > -700) return formatProbability(Math.exp(logProbability));
  const exponent = Math.floor(logProbability / Math.LN10);
  return `${(10 ** (logProbability / Math.LN10 - exponent)).toFixed(2)}e${exponent}`;
}

export function formatNames(names) {
  const listed = names.slice(0, MAX_LISTED_NAMES).join(", ");
  return names.length > MAX_LISTED_NAMES ? `${listed} and ${formatInteger(names.length - MAX_LISTED_NAMES)} more` : listed;
}

function formatInUnits(value, units) {
  const [unit, size] = units.find(([, size]) => value >= size) ?? units.at(-1);
  return `${Number((value / size).toPrecision(3))} ${unit}`;
}
