// Small pieces of interface that hold no state.
import { h } from "../dom.js";
import { icon } from "./icons.js";
import { roomHref, viewerHref } from "./routes.js";

export function heading(title, { above, beside = [] } = {}) {
  return h(
    "header",
    { class: "heading" },
    h("div", {}, above, h("h1", { tabindex: -1 }, h("bdi", {}, title))),
    h("div", { class: "controls" }, beside),
  );
}

export function card(title, controls, ...content) {
  return h(
    "section",
    { class: "card", "aria-label": title },
    h("header", {}, h("h2", {}, title), controls),
    content,
  );
}

export function emptyState(title, hint) {
  return h("div", { class: "empty" }, h("strong", {}, title), hint && h("span", {}, hint));
}

/** `tone` is good, warn, bad or plain. */
export function badge(tone, text) {
  return h("span", { class: `badge ${tone}` }, text);
}

export function figure(label, value, hint) {
  return h(
    "div",
    { class: "figure" },
    h("dt", {}, label),
    h("dd", {}, value),
    hint && h("dd", { class: "hint" }, hint),
  );
}

export function iconButton(name, label, onclick, disabled) {
  return h(
    "button",
    { class: "square", "aria-label": label, title: label, onclick, disabled },
    icon(name),
  );
}

/** A column is `{ title, cell(item), kind? }`. Kinds are CSS classes: name, numeric, minor. */
export function table(columns, items) {
  const head = columns.map(({ title, kind }) => h("th", { class: kind, scope: "col" }, title));
  const row = (item) =>
    h(
      "tr",
      {},
      columns.map(({ cell, kind }) => h("td", { class: kind }, cell(item))),
    );
  return h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, items.map(row)));
}

export function roomLink(room) {
  return h("a", { href: roomHref(room), title: room }, h("bdi", {}, room));
}

export function viewerLink(viewer) {
  const isGuest = viewer.startsWith("guest:");
  const hue = [...viewer].reduce((sum, letter) => ((sum + letter.codePointAt(0)) * 137) % 360, 0);
  const avatar = h(
    "i",
    { class: isGuest ? "avatar guest" : "avatar", style: `--hue: ${hue}` },
    icon("viewers"),
  );
  return h("a", { href: viewerHref(viewer), title: viewer }, avatar, h("bdi", {}, viewer));
}

/** A field that goes to the page of whatever is typed in it. */
export function jumpForm(label, action, href) {
  const input = h("input", {
    "aria-label": label,
    placeholder: label,
    required: true,
    maxlength: 200,
  });
  const onsubmit = (event) => {
    event.preventDefault();
    location.hash = href(input.value.toWellFormed());
  };
  return h("form", { class: "controls", onsubmit }, input, h("button", {}, action));
}
