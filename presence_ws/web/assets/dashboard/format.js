// Numbers and times as people read them. Times are in the server's time zone.
import { isChinese, locale, t } from "../language.js";
import { session } from "./session.js";

export const UNKNOWN = "–";
const CLOCK = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const EXACT_CLOCK = { ...CLOCK, second: "2-digit" };
const MONTH_AND_DAY = { month: "short", day: "numeric" };
const DATE = { year: "numeric", ...MONTH_AND_DAY };

export function number(value, maximumFractionDigits = 0) {
  return value?.toLocaleString(locale(), { maximumFractionDigits }) ?? UNKNOWN;
}

export function compact(value) {
  return value.toLocaleString(locale(), { notation: "compact", maximumFractionDigits: 1 });
}

export const percent = (share) => share.toLocaleString(locale(), { style: "percent" });

/** In the two largest units, and from 100 hours in one. */
export function duration(length) {
  const whole = Math.max(0, Math.floor(length));
  const [h, min, s] = [Math.floor(whole / 3600), Math.floor(whole / 60) % 60, whole % 60];
  if (h >= 100 || (h && !min)) return t("{n} h", { n: number(h) });
  if (h) return t("{h} h {min} min", { h, min });
  if (min && s) return t("{min} min {s} s", { min, s });
  return min ? t("{n} min", { n: min }) : t("{n} s", { n: s });
}

export const elapsed = (since, until) =>
  duration(((until ? Date.parse(until) : session.now()) - Date.parse(since)) / 1000);

function moment(instant, options) {
  if (instant == null) return UNKNOWN;
  return new Date(instant).toLocaleString(locale(), { timeZone: session.timeZone, ...options });
}

export const clock = (instant) => moment(instant, CLOCK);
export const monthAndDay = (instant) => moment(instant, MONTH_AND_DAY);
export const date = (instant) => moment(instant, DATE);
export const dateTime = (instant) => moment(instant, { ...DATE, ...CLOCK });
export const exactClock = (instant) => moment(instant, EXACT_CLOCK);
export const exactTime = (instant) => moment(instant, { ...DATE, ...EXACT_CLOCK });

/** A time that gives its date only if that is not the date of `other`. */
export const timeNear = (instant, other) =>
  date(instant) === date(other) ? clock(instant) : dateTime(instant);

/** A calendar day or month belongs to no zone. */
export const day = (text, options = DATE) => moment(text, { ...options, timeZone: "UTC" });

export function dayRange({ from, to }) {
  const format = new Intl.DateTimeFormat(locale(), { ...DATE, timeZone: "UTC" });
  // In Chinese, formatRange would write the dates in digits alone.
  if (from === to || isChinese()) return [...new Set([from, to])].map((it) => day(it)).join(" – ");
  return format.formatRange(new Date(from), new Date(to));
}
