// Element construction. A string always becomes a text node, so a name is never parsed as markup.

export function getElement(id) {
  return document.getElementById(id);
}

export function createElement(tag, attributes = {}, ...children) {
  return fillElement(document.createElement(tag), attributes, children);
}

export function createSvgElement(tag, attributes = {}, ...children) {
  return fillElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** Replace the options of a select with `names`, after an option with an empty value if `emptyLabel` is given. */
export function setOptions(select, names, emptyLabel) {
  select.replaceChildren(...(emptyLabel ? [new Option(emptyLabel, "")] : []));
  for (const name of names) select.append(new Option(name, name));
  return select;
}

/** Make the children equal to `children` by changing only what differs, which preserves focus and selected text. */
export function updateChildren(element, ...children) {
  patchChildren(element, fillElement(document.createDocumentFragment(), {}, children));
}

function patchChildren(element, source) {
  const sources = [...source.childNodes];
  while (element.childNodes.length > sources.length) element.lastChild.remove();
  sources.forEach((child, index) => {
    const node = element.childNodes[index];
    if (!node) element.append(child);
    else if (node.nodeName !== child.nodeName) node.replaceWith(child);
    else if (!node.isEqualNode(child)) (node instanceof Text ? patchText : patchElement)(node, child);
  });
}

function patchElement(element, source) {
  for (const name of element.getAttributeNames()) if (!source.hasAttribute(name)) element.removeAttribute(name);
  for (const { name, value } of source.attributes) {
    // The Content-Security-Policy forbids setting the attribute `style`.
    if (name === "style") element.style.cssText = value;
    else element.setAttribute(name, value);
  }
  patchChildren(element, source);
}

function patchText(node, { data }) {
  const selection = getSelection();
  const ends = [[selection.anchorNode, selection.anchorOffset], [selection.focusNode, selection.focusOffset]];
  const moveOffset = (offset) => (offset === node.length ? data.length : Math.min(offset, data.length));
  const movedEnds = ends.flatMap(([container, offset]) => [container, container === node ? moveOffset(offset) : offset]);
  node.data = data;
  if (movedEnds.includes(node)) selection.setBaseAndExtent(...movedEnds);
}

function fillElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("--")) element.style.setProperty(name, value);
    else element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) element.append(child);
  return element;
}
