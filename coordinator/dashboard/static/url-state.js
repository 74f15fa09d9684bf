// The user's selections, kept in the URL's fragment so that a reload or a link restores them.

const parameters = new URLSearchParams(location.hash.slice(1));

export function getUrlParameter(name) {
  return parameters.get(name) ?? "";
}

/** An empty `value` removes the parameter. */
export function setUrlParameter(name, value) {
  if (value === getUrlParameter(name)) return;
  if (value) parameters.set(name, value);
  else parameters.delete(name);
  history.replaceState(null, "", `#${parameters}`);
}

/** Restore an input or a select from the URL, and store its later values there. */
export function bindControl(control, name) {
  const value = getUrlParameter(name);
  if (value && (!control.options || [...control.options].some((option) => option.value === value))) control.value = value;
  control.addEventListener("change", () => setUrlParameter(name, control.value));
  return control;
}

addEventListener("hashchange", () => location.reload());
