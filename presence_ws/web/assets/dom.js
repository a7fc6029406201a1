// Builds elements. Children become nodes or text and are never parsed, so names stay text.

/** `on...` attributes are listeners. False and null attributes and children are left out. */
export function h(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export function replace(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(isShown));
}

/**
 * Like `replace`, but keeps the nodes that did not change, so that focus, selections and a click
 * in progress survive. A control's attributes must therefore say what its listeners act on.
 */
export function refresh(element, ...children) {
  const focused = element.contains(document.activeElement) && document.activeElement;
  patch(element, h("div", {}, children));
  if (!focused || focused.isConnected) return;
  const twins = [...element.querySelectorAll(focused.localName)];
  const heir = twins.find((twin) => isTwin(twin, focused)) ?? element.closest("[tabindex]");
  heir?.focus({ preventScroll: true });
}

function isTwin(one, other) {
  const [first, second] = [one.cloneNode(), other.cloneNode()];
  // Whether a <details> is open or a button is busy is the reader's doing, and no part of the draft.
  for (const node of [first, second]) {
    node.removeAttribute?.("open");
    node.removeAttribute?.("aria-busy");
  }
  return first.isEqualNode(second);
}

function patch(element, draft) {
  const wanted = [...draft.childNodes];
  wanted.forEach((node, index) => {
    const current = element.childNodes[index];
    if (!current) element.append(node);
    else if (isTwin(current, node)) patch(current, node);
    else current.replaceWith(node);
  });
  while (element.childNodes.length > wanted.length) element.lastChild.remove();
}

function isShown(value) {
  return value !== false && value != null;
}

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (!isShown(value)) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    // The policy forbids style attributes, but not the style object.
    else if (name === "style") element.style.cssText = value;
    else element.setAttribute(name, value === true ? "" : value);
  }
  replace(element, children);
  return element;
}
