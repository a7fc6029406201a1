// A feed's curve, with what stands in for it while there is none, and its legend.
import { h, refresh } from "../../dom.js";
import { t } from "../../language.js";
import { Chart } from "../chart.js";
import { startOfMinute } from "../days.js";
import { placeholder, unlessInDoubt } from "../feed-views.js";
import { hasFlow } from "../flow.js";
import { causeText } from "../gaps.js";
import { session } from "../session.js";
import { emptyState } from "../widgets.js";

export const hasViewers = (point) => point.peak > 0;

/** What is left of `query` for a file that has the points on the screen, and no later ones. */
export function upToLastPoint(query, points) {
  const end = points.length > 0 && startOfMinute(points.at(-1).at) + query.step * 1000;
  return { ...query, until: query.until ?? (end ? new Date(end).toISOString() : null) };
}

function noCurve(data) {
  if (data.isCut) return emptyState(t("The curve of these days is no longer kept"));
  const gap = data.points.find((point) => point.gap)?.gap;
  if (gap) return emptyState(t("Gap in history"), causeText(gap.cause));
  const hint = !data.isOver && t("New figures appear within about a minute.");
  return unlessInDoubt(data, emptyState(t("No viewers in this range"), hint));
}

/**
 * The feed's data has `points` (see `pointsOf`), `isCut` if retention has taken some away, `isOver`
 * if no more will come, and perhaps a `note`. `downloads` go in the footer.
 */
export function curve(signal, feed, downloads) {
  const chart = new Chart(signal);
  const standIn = h("div", { class: "chart-stand-in" });
  const cut = h("p", { class: "notice" }, t("The curve of earlier days is no longer kept"));
  const gapKey = h("span", { class: "key gap" }, t("Gap in history"));
  const flowKeys = [
    h("span", { class: "key joined" }, t("Arrivals")),
    h("span", { class: "key left" }, t("Departures")),
  ];
  const note = h("span", { class: "zone" });
  feed.subscribe(({ data }) => {
    const hasCurve = Boolean(data?.points.some(hasViewers));
    chart.element.hidden = !hasCurve;
    standIn.hidden = hasCurve;
    if (hasCurve) chart.draw(data.points);
    const gaps = hasCurve ? data.points.filter((point) => point.gap) : [];
    for (const key of flowKeys) key.hidden = !(hasCurve && hasFlow(data.points));
    gapKey.hidden = gaps.length === 0;
    cut.hidden = !(hasCurve && data.isCut) || gaps.some(({ gap }) => gap.cause === "retention");
    refresh(standIn, data ? noCurve(data) : placeholder(feed));
    refresh(
      note,
      t("Times in {zone}", { zone: session.timeZone }),
      data?.note && ` · ${data.note}`,
    );
  });
  const footer = h(
    "footer",
    { class: "chart-footer" },
    h("span", { class: "key mean" }, t("Average")),
    h("span", { class: "key peak" }, t("Peak")),
    flowKeys,
    gapKey,
    note,
    h("div", { class: "controls" }, downloads),
  );
  return [chart.element, standIn, cut, footer];
}
