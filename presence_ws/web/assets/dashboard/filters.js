// Controls that narrow a view. Each keeps its value in the address, under `name`.
import { h } from "../dom.js";
import { t } from "../language.js";
import { toast, whileBusy } from "./actions.js";
import { BadChoice } from "./errors.js";
import { number } from "./format.js";
import { option, setOptions } from "./routes.js";

const TYPING_MS = 250;
const MAX_MINUTES = 1_000_000;

/** A text field whose `typed()` changes once the typing pauses. */
function typedField(signal, name, attributes, onChange) {
  let typed = option(name) ?? "";
  let typing;

  function oninput() {
    clearTimeout(typing);
    typing = setTimeout(() => {
      typed = input.value;
      setOptions({ [name]: typed });
      onChange();
    }, TYPING_MS);
  }

  const input = h("input", { ...attributes, value: typed, oninput });
  signal.addEventListener("abort", () => clearTimeout(typing));
  return { input, typed: () => typed };
}

/** What to look for: without the spaces that a paste brings, unless that is all. */
export const searchText = (typed) => (typed.trim() || typed).normalize();

export function searchField(signal, name, label, onChange) {
  const attributes = { type: "search", "aria-label": label, placeholder: label, maxlength: 200 };
  const { input, typed } = typedField(signal, name, attributes, onChange);
  return { element: input, text: () => searchText(typed()) };
}

/** Any length of time. `seconds()` throws a BadChoice for what is none. */
export function minutesField(signal, name, label, onChange) {
  const attributes = { inputmode: "decimal", placeholder: "0", autocomplete: "off" };
  const { input, typed } = typedField(signal, name, attributes, onChange);
  function seconds() {
    // A comma before three digits may part thousands, so it is not taken for a point.
    const minutes = Number(
      typed()
        .normalize("NFKC")
        .replace(/,(?=\d\d?$)/, "."),
    );
    if (minutes >= 0 && minutes <= MAX_MINUTES) return Math.round(minutes * 60);
    const values = { label, n: number(MAX_MINUTES) };
    throw new BadChoice(t("“{label}” takes a number of minutes, from 0 to {n}.", values));
  }
  return { element: h("label", { class: "minutes" }, label, input, t("min")), seconds };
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

/**
 * A form that opens what a search has found: the very name, or else the only match. `find(text)`
 * gives the names that match. With none, the page of the typed name says that it is unknown.
 */
export function jumpForm(input, find, href) {
  async function jump() {
    const [typed, text] = [input.value, searchText(input.value)];
    const found = await find(text);
    if (!input.isConnected) return;
    const exact = [typed, text].find((name) => found.includes(name));
    if (exact || found.length < 2) location.hash = href(exact ?? found[0] ?? typed);
    else toast(t("Several match. Choose one from the list."));
  }
  function onsubmit(event) {
    event.preventDefault();
    const fail = (error) => input.isConnected && toast(error.message, { isFailure: true });
    if (input.value) whileBusy(button, () => jump().catch(fail));
    else input.focus();
  }
  const button = h("button", {}, t("Open"));
  return h("form", { class: "controls jump", onsubmit }, input, button);
}
