// Numbers and times as people read them. Times are in the server's time zone.
import { locale, t } from "../language.js";
import { session } from "./session.js";

export const UNKNOWN = "–";
const CLOCK = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const EXACT_CLOCK = { ...CLOCK, second: "2-digit" };
const DATE = { month: "short", day: "numeric" };

export function number(value, maximumFractionDigits = 0) {
  return value?.toLocaleString(locale(), { maximumFractionDigits }) ?? UNKNOWN;
}

export function compact(value) {
  return value.toLocaleString(locale(), { notation: "compact", maximumFractionDigits: 1 });
}

export function duration(seconds) {
  if (seconds < 60) return t("{n} s", { n: number(Math.max(0, Math.floor(seconds))) });
  if (seconds < 3600) return t("{n} min", { n: number(Math.floor(seconds / 60)) });
  return t("{n} h", { n: number(seconds / 3600, seconds < 360000 ? 1 : 0) });
}

export const elapsed = (since, until) =>
  duration(((until ? Date.parse(until) : Date.now()) - Date.parse(since)) / 1000);

function moment(instant, options) {
  if (instant == null) return UNKNOWN;
  return new Date(instant).toLocaleString(locale(), { timeZone: session.timeZone, ...options });
}

export const clock = (instant) => moment(instant, CLOCK);
export const date = (instant) => moment(instant, DATE);
export const dateTime = (instant) => moment(instant, { ...DATE, ...CLOCK });
export const exactClock = (instant) => moment(instant, EXACT_CLOCK);
export const exactTime = (instant) => moment(instant, { ...DATE, ...EXACT_CLOCK });
/** A calendar day or month belongs to no zone. */
export const day = (text, options = DATE) => moment(text, { ...options, timeZone: "UTC" });
