// The curve and the figures of a room, or of the whole site, over a chosen range.
import { h, refresh } from "../../dom.js";
import { t } from "../../language.js";
import { csvButton } from "../actions.js";
import { getHistory } from "../api.js";
import { Chart } from "../chart.js";
import { today } from "../days.js";
import { ARCHIVED, Feed, feedNotice, placeholder } from "../feed.js";
import { day, duration, number } from "../format.js";
import { rangePicker } from "../range-picker.js";
import { session } from "../session.js";
import { card, emptyState, figure } from "../widgets.js";

function figures({ days, stats }) {
  const dates = days.from === days.to ? day(days.from) : `${day(days.from)} – ${day(days.to)}`;
  return [
    figure(t("Peak"), number(stats.peak), dates),
    figure(t("Page views"), number(stats.pv), dates),
    figure(t("Unique viewers"), number(stats.uv), t("estimated")),
    figure(
      t("Watch time"),
      duration(stats.watch_seconds),
      stats.uv > 0
        ? t("{time} per viewer", { time: duration(stats.watch_seconds / stats.uv) })
        : null,
    ),
    Object.entries(stats.counters).map(([name, value]) => figure(name, number(value), dates)),
  ];
}

/** A day's figures outlive its curve, which the API then gives as zeros. Those are left out. */
function keptCurve(points, stats) {
  const dayOf = (point) => point.at.slice(0, 10);
  const first = points.find((point) => point.peak > 0);
  const start = first ? dayOf(first) : today();
  const lost = stats.days.findLast(({ day, peak }) => peak > 0 && day < start);
  return { isCut: Boolean(lost), points: points.filter((it) => !lost || dayOf(it) > lost.day) };
}

function noCurve({ isCut }) {
  return isCut
    ? emptyState(t("The curve of these days is no longer kept"))
    : emptyState(t("No viewers in this range"), t("New figures appear within about a minute."));
}

/** `path` is `site` or a room's; `name` starts the names of saved files. */
export function audienceCard(signal, path, name) {
  const picker = rangePicker(() => feed.restart());
  const feed = new Feed(signal, ARCHIVED, async () => {
    const { days, span, step } = picker.range();
    const [series, stats] = await Promise.all([
      getHistory(`${path}/series`, { ...span, step, limit: 1000 }),
      getHistory(`${path}/stats`, days),
    ]);
    const { stale, complete_at } = stats.stale ? stats : series;
    return { days, stats, stale, complete_at, ...keptCurve(series.items, stats) };
  });

  const chart = new Chart();
  const standIn = h("div", { class: "chart-stand-in" });
  const cut = h("p", { class: "notice" }, t("The curve of earlier days is no longer kept"));
  const totals = h("dl", { class: "figures" });
  feed.subscribe(({ data }) => {
    const hasCurve = Boolean(data?.points.some((point) => point.peak > 0));
    chart.element.hidden = !hasCurve;
    standIn.hidden = hasCurve;
    if (hasCurve) chart.draw(data.points);
    cut.hidden = !(hasCurve && data.isCut);
    refresh(standIn, data ? noCurve(data) : placeholder(feed));
    refresh(totals, data && figures(data));
  });

  const csv = (label, route, query) =>
    csvButton(label, () => {
      const range = picker.range();
      return [`${path}/${route}`, query(range), `${name}-${route}-${range.days.from}`];
    });
  const footer = h(
    "footer",
    { class: "chart-footer" },
    h("span", { class: "key mean" }, t("Average")),
    h("span", { class: "key peak" }, t("Peak")),
    h("span", { class: "zone" }, t("Times in {zone}", { zone: session.timeZone })),
    h(
      "div",
      { class: "controls" },
      csv(t("Curve CSV"), "series", ({ span, step }) => ({ ...span, step })),
      csv(t("Days CSV"), "stats", ({ days }) => days),
      csv(t("Visits CSV"), "visits", ({ span }) => span),
    ),
  );

  const element = card(
    t("Audience"),
    picker.controls,
    feedNotice(feed),
    cut,
    totals,
    chart.element,
    standIn,
    footer,
  );
  return { element, reload: () => feed.reload() };
}
