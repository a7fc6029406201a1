// Chooses the span of time that the curve and its figures cover. The choice is in the address.
import { h } from "../dom.js";
import { t } from "../language.js";
import { addDays, countDays, today, wallClock } from "./days.js";
import { BadChoice } from "./errors.js";
import { segments } from "./filters.js";
import { day } from "./format.js";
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
  return { ...lastDays(1), span: { since }, step: 60, isHour: true };
}

function dayField(name, label, onchange) {
  // The tab may have been open since yesterday.
  const onfocus = () => (input.max = today());
  const limits = { required: true, min: FIRST_DAY };
  const input = h("input", { type: "date", "aria-label": label, ...limits, onfocus, onchange });
  input.value = option(name) ?? addDays(today(), -1);
  return input;
}

function whyRefused(first, last) {
  if (!first) return t("Choose a first and a last day.");
  if (first < FIRST_DAY) return t("Choose days from {day} on.", { day: day(FIRST_DAY) });
  if (!(Date.parse(last) <= Date.parse(today()))) {
    return t("Choose days up to today, {day}.", { day: day(today()) });
  }
  const isTooLong = countDays(first, last) > LONGEST_RANGE;
  return isTooLong && t("Choose at most {n} days.", { n: LONGEST_RANGE });
}

function chosenRange(...days) {
  // A field takes years of up to six digits.
  const [first, last] = days.sort((a, b) => a.length - b.length || a.localeCompare(b));
  const reason = whyRefused(first, last);
  if (reason) throw new BadChoice(reason);
  return dayRange(first, last);
}

/** `range()` is computed on each call, so that "Today" follows midnight. It may throw a BadChoice. */
export function rangePicker(onChange) {
  const from = dayField("from", t("First day"), onDayChange);
  const to = dayField("to", t("Last day"), onDayChange);
  const fields = h("div", { class: "dates" }, from, "–", to);

  const ranges = {
    hour: lastHour,
    today: () => ({ ...lastDays(1), isToday: true }),
    week: () => lastDays(7),
    month: () => lastDays(30),
    dates: () => chosenRange(from.value, to.value),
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

  function showFields() {
    fields.hidden = presets.value() !== "dates";
  }

  function onDayChange() {
    setOptions({ from: from.value, to: to.value });
    onChange();
  }

  showFields();
  return { controls: [fields, presets.element], range: () => ranges[presets.value()]() };
}
