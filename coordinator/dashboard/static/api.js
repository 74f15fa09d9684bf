// Requests to the coordinator, with the bearer token of this tab.

const TOKEN_KEY = "streambn-token";
const POLL_TIMEOUT_MS = 8000;
const BAD_REQUEST_STATUS = 400;
export const COMPUTATION_TIMEOUT_MS = 300000;

/** `status` is the HTTP status, or null if no response arrived. */
export class RequestError extends Error {
  constructor(message, status = null) {
    super(message);
    this.status = status;
    // Whether the same request may succeed later.
    this.isTransient = status !== BAD_REQUEST_STATUS;
  }
}

export function getToken() {
  return sessionStorage.getItem(TOKEN_KEY);
}

export function setToken(token) {
  sessionStorage.setItem(TOKEN_KEY, token);
}

/** GET `path` with the query string `parameters`, less the undefined ones, or POST `body` to it. */
export async function fetchJson(path, { parameters = {}, body, timeout = POLL_TIMEOUT_MS } = {}) {
  const headers = getToken() ? { Authorization: `Bearer ${getToken()}` } : {};
  const options = { headers, signal: AbortSignal.timeout(timeout) };
  if (body) {
    Object.assign(options, { method: "POST", body: JSON.stringify(body) });
    headers["Content-Type"] = "application/json";
  }
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value !== undefined));
  let response, text;
  try {
    response = await fetch(`api/${path}?${query}`, options);
    text = await response.text();
  } catch {
    throw new RequestError("The coordinator is unreachable.");
  }
  if (response.ok) return JSON.parse(text);
  const isJson = response.headers.get("Content-Type") === "application/json";
  throw new RequestError(isJson ? JSON.parse(text).message : `HTTP status ${response.status}.`, response.status);
}

/** Return a `fetchJson` that resolves to null once a later call, or its method `cancel`, has superseded the request. */
export function createLatestFetcher() {
  let latestNumber = 0;
  const fetchLatest = async (path, options) => {
    const number = ++latestNumber;
    try {
      const result = await fetchJson(path, options);
      return number === latestNumber ? result : null;
    } catch (error) {
      if (number === latestNumber) throw error;
      return null;
    }
  };
  return Object.assign(fetchLatest, { cancel: () => void latestNumber++ });
}

/** Discard a failed request of a polled panel. The next poll repeats it, and reports an outage. */
export function ignoreRequestError(error) {
  if (!(error instanceof RequestError)) throw error;
}
