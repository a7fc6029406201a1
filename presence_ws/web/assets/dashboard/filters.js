// Controls that narrow a view. Each keeps its value in the address, under `name`.
import { h } from "../dom.js";
import { option, setOptions } from "./routes.js";

const TYPING_MS = 250;

/** `text()` is what to look for: without the spaces that a paste brings, unless that is all. */
export function searchField(signal, name, label, onChange) {
  let typed = option(name) ?? "";
  let typing;

  function oninput() {
    clearTimeout(typing);
    typing = setTimeout(() => {
      typed = element.value;
      setOptions({ [name]: typed });
      onChange();
    }, TYPING_MS);
  }

  const words = { "aria-label": label, placeholder: label };
  const element = h("input", { type: "search", ...words, maxlength: 200, value: typed, oninput });
  signal.addEventListener("abort", () => clearTimeout(typing));
  return { element, text: () => (typed.trim() || typed).normalize() };
}

/** A row of buttons, of which one is pressed. `labels` holds the text for each value. */
export function segments(name, label, labels, usual, onChange) {
  const values = Object.keys(labels);
  let chosen = values.includes(option(name)) ? option(name) : usual;

  function choose(value) {
    chosen = value;
    setOptions({ [name]: value === usual ? null : value });
    mark();
    onChange();
  }

  function mark() {
    buttons.forEach((button, index) =>
      button.setAttribute("aria-pressed", values[index] === chosen),
    );
  }

  const buttons = values.map((value) =>
    h("button", { onclick: () => choose(value) }, labels[value]),
  );
  mark();
  const element = h("div", { class: "segments", role: "group", "aria-label": label }, buttons);
  return { element, value: () => chosen };
}

/** A form that goes to the page of whatever is in `input`. */
export function jumpForm(input, action, href) {
  function onsubmit(event) {
    event.preventDefault();
    if (input.value) location.hash = href(input.value);
    else input.focus();
  }
  return h("form", { class: "controls jump", onsubmit }, input, h("button", {}, action));
}
