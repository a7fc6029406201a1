// A room's shows, and who came first to one.
import { h } from "../../dom.js";
import { t } from "../../language.js";
import { csvButton } from "../actions.js";
import { getHistory, roomPath } from "../api.js";
import { feedControls } from "../feed-views.js";
import { ARCHIVED } from "../feed.js";
import { dateTime, duration, elapsed, exactClock, number } from "../format.js";
import { viewerLink } from "../names.js";
import { pagedTable } from "../paged-table.js";
import { showHref } from "../routes.js";
import { endShowButton, isOnAir, showTitle, startShowButton } from "../show-actions.js";
import { badge, card, emptyState, timeCell } from "../widgets.js";

/** `id` may be `current`. */
export function firstArrivalsCard(signal, room, id, caption) {
  const path = `${roomPath(room)}/first`;
  const show = id === "current" ? null : id;
  const list = pagedTable(signal, {
    name: "first",
    period: ARCHIVED,
    load: (query) => getHistory(path, { ...query, show }),
    columns: [
      { title: "#", kind: "rank", cell: ({ rank }) => number(rank) },
      { title: t("Viewer"), kind: "name", cell: ({ viewer }) => viewerLink(viewer) },
      { title: t("Arrived"), kind: "time", cell: ({ at }) => timeCell(at, exactClock) },
    ],
    empty: () => emptyState(t("No signed-in viewers are listed"), t("Guests are not ranked.")),
  });
  const csv = csvButton("CSV", () => [path, { show }, `${room}-first-${id}`]);
  return card(t("First arrivals"), [caption, csv], list.content);
}

export function showsCard(signal, room) {
  const path = `${roomPath(room)}/shows`;
  const title = (show) => [
    h("a", { class: "link", href: showHref(room, show.id) }, h("bdi", {}, showTitle(show))),
    " ",
    isOnAir(show) && badge("good", t("On air")),
    show.partial && badge("warn", t("Partial")),
    show.title && h("small", {}, dateTime(show.started_at)),
  ];
  const length = (show) => elapsed(show.started_at, show.ended_at);
  const watchTime = (show) => duration(show.watch_seconds);
  const list = pagedTable(signal, {
    name: "shows",
    period: ARCHIVED,
    limit: 5,
    load: (query) => getHistory(path, query),
    columns: [
      { title: t("Show"), kind: "name", cell: title },
      { title: t("Length"), kind: "numeric minor", cell: length },
      { title: t("Peak"), kind: "numeric", cell: ({ peak }) => number(peak) },
      { title: t("Total"), kind: "numeric", cell: ({ total }) => number(total) },
      { title: t("Watch time"), kind: "numeric minor", cell: watchTime },
    ],
    empty: () => emptyState(t("No shows yet"), t("The first begins with the first viewer.")),
  });

  const end = feedControls(list.feed, ({ items }) => items.map((it) => endShowButton(room, it)));
  const csv = csvButton("CSV", () => [path, {}, `${room}-shows`]);
  return card(t("Shows"), [csv, end, startShowButton(room, list.restart)], list.content);
}
