// Calendar days, as YYYY-MM-DD, in the server's time zone.
import { session } from "./session.js";

export const DAY_MS = 86400000;

/** Returns a function from an instant to what the server's wall clock then read, as if in UTC. */
export function wallClock() {
  const options = { timeZone: session.timeZone, dateStyle: "short", timeStyle: "medium" };
  // Swedish writes dates in ISO order.
  const { format } = new Intl.DateTimeFormat("sv-SE", options);
  return (instant) => Date.parse(`${format(instant).replace(" ", "T")}Z`);
}

const dayOf = (utc) => new Date(utc).toISOString().slice(0, 10);

export const today = () => dayOf(wallClock()(session.now()));
export const addDays = (day, count) => dayOf(Date.parse(day) + count * DAY_MS);
export const countDays = (from, to) => (Date.parse(to) - Date.parse(from)) / DAY_MS + 1;

// While the server does not know its retention, nothing is taken for gone.
const retentionDays = () => session.current.retention_days ?? 36500;

/** Before this day, the server keeps neither a curve nor anything that names a viewer. */
export const firstKeptDay = () => addDays(today(), -retentionDays());

/** Visits that ended before this instant are gone. Unlike the curve, they do not go by the day. */
export const firstKeptInstant = () => session.now() - retentionDays() * DAY_MS;

export function addMonths(month, count) {
  const date = new Date(`${month}-01`);
  return dayOf(date.setUTCMonth(date.getUTCMonth() + count)).slice(0, 7);
}

/** Steps run from whole minutes, though a show's first point has the time at which it started. */
export const startOfMinute = (time) => Math.floor(Date.parse(time) / 60000) * 60000;
