// The times that history lacks, as answers list them in `gaps`.
import { h } from "../dom.js";
import { t } from "../language.js";
import { UNKNOWN, dateTime, number, span } from "./format.js";

const MOST_NAMED = 3;

export function causeText(cause) {
  return (
    {
      retention: t("No longer kept"),
      database_lost: t("The database was damaged or lost"),
      store_lost: t("Redis lost data, or never got it"),
      backlog: t("Too much was waiting to be stored"),
      server_down: t("No server was running"),
    }[cause] ?? cause
  );
}

/** While no server ran there was nothing to record, so figures are still whole. */
export const isLoss = (gap) => gap.cause !== "server_down";

/** A gap that touches this time, and a loss if there is one. `since` and `until` are instants. */
function gapWithin(gaps = [], since, until) {
  const found = gaps.filter(
    (gap) => Date.parse(gap.since) < until && Date.parse(gap.until) > since,
  );
  return found.find(isLoss) ?? found[0];
}

/** The points of a series, each with the `gap` that its step touches, if any. */
export function pointsOf({ items, gaps }, step) {
  return items.map((point, index) => {
    const since = Date.parse(point.at);
    const next = items[index + 1];
    const until = next ? Date.parse(next.at) : since + step * 1000;
    return { ...point, gap: gapWithin(gaps, since, until) };
  });
}

/** The marks of several answers, as those of one. */
export function marksOf(...answers) {
  const gaps = answers.flatMap((answer) => answer.gaps ?? []);
  const distinct = new Map(gaps.map((gap) => [`${gap.since} ${gap.until} ${gap.cause}`, gap]));
  return { partial: answers.some((answer) => answer.partial), gaps: [...distinct.values()] };
}

/** How to write the figures of an answer. If it is partial, a 0 may stand for any number. */
export function figureWriter({ partial }) {
  return (write, value) => (partial && !value ? UNKNOWN : write(value));
}

function spanText({ since, until }) {
  // Nothing says how far back such a gap goes.
  if (Date.parse(since) <= 0) return t("before {time}", { time: dateTime(until) });
  return span(since, until, { isExact: dateTime(since) === dateTime(until) });
}

export const gapText = (gap) =>
  t("{cause}: {span}", { cause: causeText(gap.cause), span: spanText(gap) });

/** That an answer is partial, and why. */
export function whyPartial({ partial, gaps = [] }) {
  if (!partial) return null;
  const newest = gaps.filter(isLoss).sort((a, b) => Date.parse(b.until) - Date.parse(a.until));
  const line = (gap) => h("div", {}, gapText(gap));
  const more = newest.length - MOST_NAMED;
  return h(
    "div",
    { class: "partial" },
    h("strong", {}, t("History has a gap, so these figures are partial.")),
    newest.slice(0, MOST_NAMED).map(line),
    more > 0 && h("div", {}, t("Earlier gaps: {n}", { n: number(more) })),
  );
}
