// Chooses the span of time that the curve and its figures cover.
import { h } from "../dom.js";
import { t } from "../language.js";
import { addDays, countDays, today, wallClock } from "./days.js";

const MAX_POINTS = 300;
const STEP_MINUTES = [1, 2, 5, 10, 30, 60, 180, 360, 720, 1440];

function dayRange(from, to) {
  const isOngoing = to >= today();
  const minutes = isOngoing
    ? (wallClock()(Date.now()) - Date.parse(from)) / 60000
    : countDays(from, to) * 1440;
  const step = STEP_MINUTES.find((length) => minutes / length <= MAX_POINTS) ?? STEP_MINUTES.at(-1);
  // The server reads a time without an offset in its own zone.
  const span = {
    since: `${from}T00:00:00`,
    until: isOngoing ? null : `${addDays(to, 1)}T00:00:00`,
  };
  return { days: { from, to }, span, step: step * 60 };
}

function lastHour() {
  const since = new Date((Math.floor(Date.now() / 60000) - 60) * 60000).toISOString();
  return { ...dayRange(today(), today()), span: { since }, step: 60 };
}

/** `range()` is computed on each call, so that "Today" follows midnight. */
export function rangePicker(onChange) {
  const dayField = (label, value) =>
    h("input", {
      type: "date",
      "aria-label": label,
      value,
      required: true,
      min: "2000-01-01",
      onchange,
    });
  const from = dayField(t("First day"), addDays(today(), -1));
  const to = dayField(t("Last day"), addDays(today(), -1));
  const fields = h("div", { class: "dates", hidden: true }, from, "–", to);
  let days = [from.value, to.value];

  const custom = () => dayRange(...days);
  const lastDays = (count) => () => dayRange(addDays(today(), 1 - count), today());
  let range = lastDays(1);
  const presets = [
    [t("1 hour"), lastHour],
    [t("Today"), range],
    [t("7 days"), lastDays(7)],
    [t("30 days"), lastDays(30)],
    [t("Dates"), custom],
  ];

  function onchange() {
    if (!from.validity.valid || !to.validity.valid) return;
    days = [from.value, to.value].sort();
    onChange();
  }

  const buttons = presets.map(([label, preset]) => {
    function onclick({ currentTarget }) {
      range = preset;
      fields.hidden = preset !== custom;
      for (const button of buttons) button.ariaPressed = button === currentTarget;
      onChange();
    }
    return h("button", { "aria-pressed": String(preset === range), onclick }, label);
  });

  return {
    controls: [
      fields,
      h("div", { class: "segments", role: "group", "aria-label": t("Range") }, buttons),
    ],
    range: () => range(),
  };
}
