// Numbers and times as people read them. Times are in the server's time zone, and name it.
import { isChinese, locale, t } from "../language.js";
import { session } from "./session.js";

export const UNKNOWN = "–";
const MINUTES_IN_TWO_DAYS = 2880;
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

/** Only everybody is 100%, and only nobody is 0%. */
export function percent(share) {
  const write = (value) => value.toLocaleString(locale(), { style: "percent" });
  if (share > 0 && share < 0.01) return `<${write(0.01)}`;
  if (share > 0.99 && share < 1) return `>${write(0.99)}`;
  return write(share);
}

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

// Making a formatter takes far longer than using it, and a printout has thousands of times.
const formatters = new Map();

function formatter(options) {
  const settings = [locale(), { timeZone: session.timeZone, ...options }];
  const key = JSON.stringify(settings);
  if (!formatters.has(key)) formatters.set(key, new Intl.DateTimeFormat(...settings));
  return formatters.get(key);
}

const moment = (instant, options) =>
  instant == null ? UNKNOWN : formatter(options).format(new Date(instant));

function zone(instant) {
  const parts = formatter({ timeZoneName: "short" }).formatToParts(new Date(instant));
  return parts.find(({ type }) => type === "timeZoneName").value;
}

const zoned = (instant, options) =>
  instant == null ? UNKNOWN : `${moment(instant, options)}\u00a0${zone(instant)}`;

/** For the labels of an axis, whose legend names the zone. */
export const axisClock = (instant) => moment(instant, CLOCK);
export const monthAndDay = (instant) => moment(instant, MONTH_AND_DAY);
export const date = (instant) => moment(instant, DATE);
export const clock = (instant) => zoned(instant, CLOCK);
export const dateTime = (instant) => zoned(instant, { ...DATE, ...CLOCK });
export const exactClock = (instant) => zoned(instant, EXACT_CLOCK);
export const exactTime = (instant) => zoned(instant, { ...DATE, ...EXACT_CLOCK });

const dateUnlessShared = (instant, other) => (date(instant) === date(other) ? {} : DATE);

/** A time that gives its date only if that is not the date of `other`. */
export const timeNear = (instant, other) =>
  zoned(instant, { ...dateUnlessShared(instant, other), ...CLOCK });

/** From one time to another. A zone or a date that they share, or share with `near`, is said once. */
export function span(since, until, { near, isExact } = {}) {
  const time = isExact ? EXACT_CLOCK : CLOCK;
  const write = zone(since) === zone(until) ? moment : zoned;
  const start = write(since, { ...dateUnlessShared(since, near), ...time });
  return `${start} – ${zoned(until, { ...dateUnlessShared(until, since), ...time })}`;
}

/** How far off an instant is, which needs no knowledge of zones. */
export function timeLeft(instant) {
  const minutes = Math.max(1, Math.round((Date.parse(instant) - session.now()) / 60000));
  if (minutes < MINUTES_IN_TWO_DAYS) return t("in {time}", { time: duration(minutes * 60) });
  return t("in {n} days", { n: number(minutes / 1440) });
}

/** The end of a ban or of a key. */
export const deadline = (instant) =>
  `${dateTime(instant)} (${timeLeft(instant).replaceAll(" ", "\u00a0")})`;

/** A calendar day or month belongs to no zone. */
export const day = (text, options = DATE) => moment(text, { ...options, timeZone: "UTC" });

export function dayRange({ from, to }) {
  const format = new Intl.DateTimeFormat(locale(), { ...DATE, timeZone: "UTC" });
  // In Chinese, formatRange would write the dates in digits alone.
  if (from === to || isChinese()) return [...new Set([from, to])].map((it) => day(it)).join(" – ");
  return format.formatRange(new Date(from), new Date(to));
}
