// The curve and the figures of a room, or of the whole site, over a chosen range.
import { h } from "../../dom.js";
import { t } from "../../language.js";
import { MAX_LIMIT, getHistory } from "../api.js";
import { addDays, firstKeptDay, today } from "../days.js";
import { downloadButtons, fileTime } from "../downloads.js";
import { feedNotice, showing } from "../feed-views.js";
import { ARCHIVED, Feed } from "../feed.js";
import { clock, dayRange, duration, number } from "../format.js";
import { figureWriter, isLoss, marksOf, pointsOf } from "../gaps.js";
import { rangePicker, startOf, stepFor } from "../range-picker.js";
import { session } from "../session.js";
import { card, figure } from "../widgets.js";
import { curve, hasViewers, upToLastPoint } from "./curve.js";

// Today's curve starts with its first viewer if more than this share of it comes before them.
const MOST_EMPTY = 0.75;

const dayOf = (point) => point.at.slice(0, 10);

export function watchTimeFigure(answer, viewers) {
  const seconds = answer.watch_seconds;
  const each = viewers > 0 && t("{time} per viewer", { time: duration(seconds / viewers) });
  return figure(t("Watch time"), figureWriter(answer)(duration, seconds), each);
}

function figures({ range, stats }) {
  const dates = dayRange(range.days);
  const write = figureWriter(stats);
  return [
    figure(t("Peak"), write(number, stats.peak), dates),
    figure(t("Page views"), write(number, stats.pv), dates),
    figure(t("Unique viewers"), write(number, stats.uv), t("estimated")),
    watchTimeFigure(stats, stats.uv),
    Object.entries(stats.counters).map(([name, value]) => figure(name, number(value), dates)),
  ];
}

/**
 * A day's figures outlive its curve, which the API then gives as zeros. Retention may have been
 * shorter once, so a day with viewers and no curve also tells how far the curve reaches.
 */
function firstDayWithCurve(points, stats) {
  // A loss is no matter of retention.
  const isLost = (gap) => gap && isLoss(gap) && gap.cause !== "retention";
  const first = points.find((it) => hasViewers(it) || isLost(it.gap));
  const start = first ? dayOf(first) : today();
  const lost = stats.days.filter(({ day, peak }) => peak > 0 && day < start);
  return [firstKeptDay(), ...lost.map(({ day }) => addDays(day, 1))].sort().at(-1);
}

async function loadSeries(path, { span, step, isToday }) {
  async function load(query) {
    const series = await getHistory(`${path}/series`, { ...query, limit: MAX_LIMIT });
    return { ...series, step: query.step, items: pointsOf(series, query.step) };
  }
  const whole = await load({ ...span, step });
  const first = whole.items.findIndex(hasViewers);
  if (!isToday || whole.partial || first <= whole.items.length * MOST_EMPTY) return whole;

  const since = whole.items[first - 1].at;
  const close = await load({ since, step: stepFor(session.now() - Date.parse(since)) });
  const start = close.items.findIndex(hasViewers);
  if (start < 1) return whole;
  const note = t("Nobody came before {time}", { time: clock(close.items[start].at) });
  return { ...close, items: close.items.slice(start - 1), note };
}

async function loadRange(path, range) {
  const [series, stats] = await Promise.all([
    loadSeries(path, range),
    getHistory(`${path}/stats`, range.days),
  ]);
  const { stale, complete_at } = stats.stale ? stats : series;
  const keptFrom = firstDayWithCurve(series.items, stats);
  const start = series.items.findIndex((point) => point.gap || dayOf(point) >= keptFrom);
  const points = start < 0 ? [] : series.items.slice(start);
  const isCut = keptFrom > range.days.from;
  const isOver = range.days.to < today();
  const marks = { stale, complete_at, ...marksOf(stats, series) };
  const note = range.isHour ? t("The figures above are of the whole day") : series.note;
  return { ...marks, range, stats, points, step: series.step, keptFrom, isCut, isOver, note };
}

/** Each file is named after the time that it covers. */
function downloads(feed, path, name) {
  const file = (route, query, from, to) => {
    const time = from === to ? from : `${from}-to-${to}`;
    return [`${path}/${route}`, query, `${name}-${route}-${time}`];
  };
  const pointTimes = ({ points }) => [points[0], points.at(-1)].map(({ at }) => fileTime(at));

  function seriesFile({ range, points, step }) {
    const query = upToLastPoint({ ...range.span, since: points[0].at, step }, points);
    return file("series", query, ...pointTimes({ points }));
  }

  function visitsFile({ range: { span, days, isHour }, points, isCut, keptFrom }) {
    if (isHour && points.length > 0) return file("visits", span, ...pointTimes({ points }));
    if (!isCut) return file("visits", span, days.from, days.to);
    return file("visits", { ...span, since: startOf(keptFrom) }, keptFrom, days.to);
  }

  const daysFile = ({ range: { days } }) => file("stats", days, days.from, days.to);
  const series = downloadButtons(() => seriesFile(feed.data), t("Curve"));
  const days = downloadButtons(() => daysFile(feed.data), t("Days"));
  const visits = downloadButtons(() => visitsFile(feed.data), t("Visits"));
  feed.subscribe(({ data }) => {
    days.hidden = !data;
    visits.hidden = !data || data.keptFrom > data.range.days.to;
    series.hidden = visits.hidden || data.points.length === 0;
  });
  return [series, days, visits];
}

/** `path` is `site` or a room's; `name` starts the names of saved files. */
export function audienceCard(signal, path, name) {
  const picker = rangePicker(() => feed.restart());
  const feed = new Feed(signal, ARCHIVED, async () => loadRange(path, picker.range()));
  return card(
    t("Audience"),
    picker.controls,
    feedNotice(feed),
    showing(feed, h("dl", { class: "figures" }), figures),
    curve(signal, feed, downloads(feed, path, name)),
  );
}
