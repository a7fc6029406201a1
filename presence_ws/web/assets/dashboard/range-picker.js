// Chooses the span of time that the curve and its figures cover. The choice is in the address.
import { h } from "../dom.js";
import { t } from "../language.js";
import { addDays, countDays, today, wallClock } from "./days.js";
import { segments } from "./filters.js";
import { option, setOptions } from "./routes.js";
import { session } from "./session.js";

const MAX_POINTS = 300;
const STEP_MINUTES = [1, 2, 5, 10, 30, 60, 180, 360, 720, 1440];
const LONGEST_RANGE = 400;
const FIRST_DAY = "2000-01-01";

/** The `step`, in seconds, for a curve that is `length` milliseconds long. */
export function stepFor(length) {
  const fits = (minutes) => length / 60000 / minutes <= MAX_POINTS;
  return (STEP_MINUTES.find(fits) ?? STEP_MINUTES.at(-1)) * 60;
}

/** The server reads a time without an offset in its own zone. */
export const startOf = (day) => `${day}T00:00:00`;

function dayRange(from, to) {
  const isOngoing = to >= today();
  const end = isOngoing ? wallClock()(session.now()) : Date.parse(addDays(to, 1));
  const span = { since: startOf(from), until: isOngoing ? null : startOf(addDays(to, 1)) };
  return { days: { from, to }, span, step: stepFor(end - Date.parse(from)) };
}

const lastDays = (count) => dayRange(addDays(today(), 1 - count), today());

function lastHour() {
  const since = new Date((Math.floor(session.now() / 60000) - 60) * 60000).toISOString();
  return { ...lastDays(1), span: { since }, step: 60 };
}

function dayField(name, label, onchange) {
  const limits = { required: true, min: FIRST_DAY, max: today() };
  const input = h("input", { type: "date", "aria-label": label, ...limits, onchange });
  // The field checks what the address says.
  input.value = option(name) ?? "";
  if (!input.validity.valid) input.value = addDays(today(), -1);
  return input;
}

/** `range()` is computed on each call, so that "Today" follows midnight. */
export function rangePicker(onChange) {
  const from = dayField("from", t("First day"), onDayChange);
  const to = dayField("to", t("Last day"), onDayChange);
  const fields = h("div", { class: "dates" }, from, "–", to);
  let days = chosenDays();

  const ranges = {
    hour: lastHour,
    today: () => ({ ...lastDays(1), isToday: true }),
    week: () => lastDays(7),
    month: () => lastDays(30),
    dates: () => dayRange(...days),
  };
  const labels = {
    hour: t("1 hour"),
    today: t("Today"),
    week: t("7 days"),
    month: t("30 days"),
    dates: t("Dates"),
  };
  const presets = segments("range", t("Range"), labels, "today", () => {
    showFields();
    onChange();
  });

  function chosenDays() {
    const [first, last] = [from.value, to.value].sort();
    const isTooLong = countDays(first, last) > LONGEST_RANGE;
    return [isTooLong ? addDays(last, 1 - LONGEST_RANGE) : first, last];
  }

  function showFields() {
    fields.hidden = presets.value() !== "dates";
  }

  function onDayChange() {
    if (!from.validity.valid || !to.validity.valid) return;
    days = chosenDays();
    setOptions({ from: days[0], to: days[1] });
    onChange();
  }

  showFields();
  return { controls: [fields, presets.element], range: () => ranges[presets.value()]() };
}
