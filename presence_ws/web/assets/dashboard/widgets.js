// Small pieces of interface that hold no state.
import { h, refresh } from "../dom.js";
import { t } from "../language.js";
import { clock, date, number } from "./format.js";
import { icon } from "./icons.js";

/** `above` holds the links to the pages that this one belongs to. */
export function heading(title, { above, below, beside } = {}) {
  return h(
    "header",
    { class: "heading" },
    h(
      "div",
      {},
      above && h("p", { class: "trail" }, above),
      h("h1", { tabindex: -1 }, h("bdi", {}, title)),
      below,
    ),
    h("div", { class: "controls" }, beside),
  );
}

export function nameTab(title) {
  document.title = `${title} · presence-ws`;
}

/** For a page whose title comes with its data. */
export function retitle(heading, title) {
  refresh(heading.querySelector("h1 bdi"), title);
  nameTab(title);
}

export function card(title, controls, ...content) {
  return h(
    "section",
    { class: "card", "aria-label": title, tabindex: -1 },
    h("header", {}, h("h2", {}, title), controls),
    content,
  );
}

export function renameCard(element, title) {
  element.setAttribute("aria-label", title);
  element.querySelector("h2").textContent = title;
}

export function emptyState(title, hint, ...more) {
  return h("div", { class: "empty" }, h("strong", {}, title), hint && h("span", {}, hint), more);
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

export function counterChips(counters) {
  const chip = ([name, value]) =>
    h("span", { class: "chip" }, name, " ", h("b", {}, number(value)));
  return Object.entries(counters).map(chip);
}

/** For a table: a narrow one breaks the line between the date and the time, and nowhere else. */
export function timeCell(instant, clockFormat = clock) {
  return [h("span", {}, date(instant)), " ", h("span", {}, clockFormat(instant))];
}

/** A room's count, with its seats if it has a `capacity`. */
export function occupancy(count, capacity) {
  if (capacity == null) return number(count);
  const seats = t("{n} of {limit}", { n: number(count), limit: number(capacity) });
  return [seats, count != null && count >= capacity && badge("warn", t("Room full"))];
}

/** `share` is from 0 to 1. */
export function bar(share) {
  return h("span", {
    class: share > 0 ? "bar" : "bar none",
    style: `--share: ${Math.min(share, 1)}`,
  });
}

/** An entry is a label and its value. */
export function valueRows(entries) {
  const row = ([label, value]) =>
    h("li", {}, h("strong", {}, label), h("span", { class: "value" }, value));
  return h("ul", { class: "rows" }, entries.filter(Boolean).map(row));
}

export function iconButton(name, label, onclick, disabled) {
  return h(
    "button",
    { class: "square", "aria-label": label, title: label, onclick, disabled },
    icon(name),
  );
}

/**
 * A column is `{ title, cell(item), kind? }`. Kinds are CSS classes: name, numeric, time, actions,
 * and minor for one that a narrow card leaves out.
 */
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
