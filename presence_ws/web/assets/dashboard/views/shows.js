// A room's shows, and who came first to one.
import { h } from "../../dom.js";
import { t } from "../../language.js";
import { getHistory, roomPath } from "../api.js";
import { downloadButtons } from "../downloads.js";
import { feedControls, showing } from "../feed-views.js";
import { ARCHIVED } from "../feed.js";
import { dateTime, duration, elapsed, exactClock, number } from "../format.js";
import { viewerLink } from "../names.js";
import { pagedTable } from "../paged-table.js";
import { showHref } from "../routes.js";
import { endShowButton, isOnAir, showTitle, startShowButton } from "../show-actions.js";
import { badge, card, emptyState, timeCell } from "../widgets.js";

/** Without `id`, of the room's latest show, which the card then names. */
export function firstArrivalsCard(signal, room, id) {
  const path = `${roomPath(room)}/first`;
  async function load(query) {
    if (id) return { ...(await getHistory(path, { ...query, show: id })), id };
    const shows = await getHistory(`${roomPath(room)}/shows`, { limit: 1, off_air: 1 });
    const [latest] = shows.items;
    if (!latest) return shows;
    return { ...(await getHistory(path, { ...query, show: latest.id })), id: latest.id, latest };
  }
  const list = pagedTable(signal, {
    name: "first",
    period: ARCHIVED,
    load,
    columns: [
      { title: "#", kind: "rank", cell: ({ rank }) => number(rank) },
      { title: t("Viewer"), kind: "name", cell: viewerLink },
      { title: t("Arrived"), kind: "time", cell: ({ at }) => timeCell(at, exactClock) },
    ],
    empty: () => emptyState(t("No signed-in viewers are listed"), t("Guests are not ranked.")),
  });
  const subject = ({ latest }) =>
    latest && (latest.off_air ? t("since the show ended") : h("bdi", {}, showTitle(latest)));
  const caption = showing(list.feed, h("p", { class: "hint lead" }), subject);
  const files = downloadButtons(() => {
    const show = list.feed.data.id;
    return [path, { show }, `${room}-show-${show}-first`];
  });
  list.feed.subscribe(({ data }) => (files.hidden = !data?.id));
  return card(t("First arrivals"), files, caption, list.content);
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
      { title: t("Total viewers"), kind: "numeric", cell: ({ total }) => number(total) },
      { title: t("Watch time"), kind: "numeric minor", cell: watchTime },
    ],
    empty: () => emptyState(t("No shows yet"), t("The first begins with the first viewer.")),
  });

  const end = feedControls(list.feed, ({ items }) => items.map((it) => endShowButton(room, it)));
  const files = downloadButtons(() => [path, {}, `${room}-shows`]);
  return card(t("Shows"), [files, end, startShowButton(room, list.restart)], list.content);
}
