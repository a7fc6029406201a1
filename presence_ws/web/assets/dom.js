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

/** Like `replace`, but leaves equal content alone, so that focus and selections survive. */
export function refresh(element, ...children) {
  const draft = h("div", {}, children);
  if (draft.innerHTML !== element.innerHTML) element.replaceChildren(...draft.childNodes);
}

function isShown(value) {
  return value !== false && value != null;
}

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (!isShown(value)) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value === true ? "" : value);
  }
  replace(element, children);
  return element;
}
