// A query's terms, and the request that they make. Each of `KINDS` has a list of [variable, state].

export const KINDS = ["event", "given", "do"];

/** Return the terms in the JSON `text` of a URL that are valid for `variables`. An event's state may be empty. */
export function parseTerms(text, variables) {
  const isValid = (kind, [name, state]) => variables.has(name) && (variables.get(name).states.includes(state) || (kind === "event" && state === ""));
  try {
    const terms = JSON.parse(text);
    return Object.fromEntries(KINDS.map((kind) => [kind, terms[kind].filter((term) => isValid(kind, term))]));
  } catch {
    return { event: [], given: [], do: [] };
  }
}

/** Return a map from each variable in `terms` to its distinct states. */
export function groupStates(terms) {
  const groups = new Map();
  for (const [name, state] of terms) groups.set(name, [...new Set([...(groups.get(name) ?? []), state])]);
  return groups;
}

export function createSubject(event, isMostProbable) {
  if (!isMostProbable && event.every(([, state]) => state)) return { event: createAssignment(event) };
  if (event.some(([, state]) => state)) {
    throw new Error(`Choose “Each state” for every variable${isMostProbable ? "" : ", or one state for every variable"}.`);
  }
  const variables = event.map(([name]) => name);
  return isMostProbable || variables.length > 1 ? { variables, most_probable: isMostProbable } : { variable: variables[0] };
}

/** Several states of one variable in the evidence are alternatives. */
export function createConditions(terms) {
  return { given: Object.fromEntries(groupStates(terms.given)), do: createAssignment(terms.do) };
}

function createAssignment(terms) {
  const assignment = Object.fromEntries(terms);
  const conflict = terms.find(([name, state]) => assignment[name] !== state);
  if (conflict) throw new Error(`Variable ${conflict[0]} is given two states.`);
  return assignment;
}
