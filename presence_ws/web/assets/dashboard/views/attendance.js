// Who watched a show, and for how long.
import { h } from "../../dom.js";
import { t } from "../../language.js";
import { csvButton } from "../actions.js";
import { fitsInName, getHistory, showPath } from "../api.js";
import { firstKeptInstant } from "../days.js";
import { showing } from "../feed-views.js";
import { ARCHIVED } from "../feed.js";
import { searchField, segments } from "../filters.js";
import { dateTime, duration, timeNear } from "../format.js";
import { viewerLink } from "../names.js";
import { pagedTable } from "../paged-table.js";
import { card, emptyState } from "../widgets.js";

const LEAST_SECONDS = [300, 1800];

function expiryNotice({ hasAllVisits, hasNoVisits }) {
  if (hasAllVisits || hasNoVisits) return null;
  const time = dateTime(firstKeptInstant());
  return t("Visits that ended before {time} are no longer kept, and are left out.", { time });
}

/** `report` is the show's own feed. */
export function attendanceCard(signal, room, id, report) {
  const path = `${showPath(room, id)}/viewers`;
  const restart = () => list.restart();
  const search = searchField(signal, "viewer", t("A viewer's whole id"), restart);
  const kinds = { all: t("Everyone"), users: t("Signed in") };
  const who = segments("who", t("Viewers"), kinds, "all", restart);
  const lengths = Object.fromEntries([
    [0, t("Any length")],
    ...LEAST_SECONDS.map((seconds) => [seconds, `≥ ${duration(seconds)}`]),
  ]);
  const least = segments("least", t("Watch time"), lengths, "0", restart);
  const filters = () => ({
    viewer: search.text() || null,
    users: who.value() === "users" ? 1 : null,
    min_seconds: Number(least.value()) || null,
  });

  function empty() {
    if (report.data?.hasNoVisits) return emptyState(t("Names are no longer kept for this show"));
    const isFiltered = Object.values(filters()).some(Boolean);
    return emptyState(isFiltered ? t("Nobody matches") : t("Nobody is listed"));
  }

  const time = (field) => (item) => timeNear(item[field], report.data?.started_at);
  const list = pagedTable(signal, {
    name: "attendance",
    period: ARCHIVED,
    limit: 10,
    load: async (query) =>
      fitsInName(search.text()) ? getHistory(path, { ...query, ...filters() }) : { items: [] },
    columns: [
      { title: t("Viewer"), kind: "name", cell: ({ viewer }) => viewerLink(viewer) },
      { title: t("Arrived"), kind: "time minor", cell: time("first_at") },
      { title: t("Last seen"), kind: "time minor", cell: time("last_at") },
      { title: t("Watch time"), kind: "numeric", cell: (item) => duration(item.watch_seconds) },
    ],
    empty,
  });
  // Both the times and the empty state depend on the show, which may be the later to come.
  report.subscribe(() => list.feed.publish());

  const csv = csvButton("CSV", () => [path, filters(), `${room}-show-${id}-attendance`]);
  const toolbar = h("div", { class: "toolbar" }, who.element, least.element, search.element);
  report.subscribe(({ data }) => (csv.hidden = toolbar.hidden = !data || data.hasNoVisits));
  const notice = showing(report, h("p", { class: "notice" }), expiryNotice);
  return card(t("Attendance"), csv, toolbar, notice, list.content);
}
