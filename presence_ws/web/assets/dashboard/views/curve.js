// A feed's curve, with what stands in for it while there is none, and its legend.
import { h, refresh } from "../../dom.js";
import { t } from "../../language.js";
import { Chart } from "../chart.js";
import { placeholder, unlessStale } from "../feed-views.js";
import { session } from "../session.js";
import { emptyState } from "../widgets.js";

export const hasViewers = (point) => point.peak > 0;

function noCurve(data) {
  if (data.isCut) return emptyState(t("The curve of these days is no longer kept"));
  const hint = !data.isOver && t("New figures appear within about a minute.");
  return unlessStale(data, emptyState(t("No viewers in this range"), hint));
}

/**
 * The feed's data has `points`, `isCut` if retention has taken some away, `isOver` if no more will
 * come, and perhaps a `note`. `downloads` go in the footer.
 */
export function curve(signal, feed, downloads) {
  const chart = new Chart(signal);
  const standIn = h("div", { class: "chart-stand-in" });
  const cut = h("p", { class: "notice" }, t("The curve of earlier days is no longer kept"));
  const note = h("span", { class: "zone" });
  feed.subscribe(({ data }) => {
    const hasCurve = Boolean(data?.points.some(hasViewers));
    chart.element.hidden = !hasCurve;
    standIn.hidden = hasCurve;
    if (hasCurve) chart.draw(data.points);
    cut.hidden = !(hasCurve && data.isCut);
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
    note,
    h("div", { class: "controls" }, downloads),
  );
  return [chart.element, standIn, cut, footer];
}
