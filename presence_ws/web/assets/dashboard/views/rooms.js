// Lists of rooms: those with viewers now, and those that had any today.
import { h } from "../../dom.js";
import { t } from "../../language.js";
import { get, getHistory } from "../api.js";
import { ARCHIVED, LIVE } from "../feed.js";
import { duration, number } from "../format.js";
import { pagedTable } from "../paged-table.js";
import { roomHref } from "../routes.js";
import { card, emptyState, heading, jumpForm, roomLink } from "../widgets.js";

const nameColumn = () => ({ title: t("Room"), kind: "name", cell: ({ room }) => roomLink(room) });

export function busiestRoomsCard(signal, limit) {
  let busiest = 1;
  async function load(query) {
    const page = await get("rooms", query);
    if (!query.cursor) busiest = page.items[0]?.count || 1;
    return page;
  }
  const bar = ({ count }) =>
    h("span", { class: "bar", style: `--share: ${Math.min(count / busiest, 1)}` });
  const list = pagedTable(signal, {
    period: LIVE,
    limit,
    load,
    columns: [
      nameColumn(),
      { title: "", cell: bar },
      { title: t("Viewers"), kind: "numeric", cell: ({ count }) => number(count) },
    ],
    empty: () =>
      emptyState(t("Every room is empty"), t("A room appears here with its first viewer.")),
  });
  return card(t("Busiest rooms"), null, list.content);
}

function todayCard(signal) {
  const list = pagedTable(signal, {
    period: ARCHIVED,
    limit: 10,
    load: (query) => getHistory("site/stats/rooms", query),
    columns: [
      nameColumn(),
      { title: t("Peak"), kind: "numeric", cell: ({ peak }) => number(peak) },
      { title: t("Page views"), kind: "numeric", cell: ({ pv }) => number(pv) },
      { title: t("Unique viewers"), kind: "numeric minor", cell: ({ uv }) => number(uv) },
      {
        title: t("Watch time"),
        kind: "numeric minor",
        cell: (room) => duration(room.watch_seconds),
      },
    ],
    empty: () => emptyState(t("No room has had a viewer today")),
  });
  return card(t("Rooms today"), null, list.content);
}

export function roomsView(signal) {
  return [
    heading(t("Rooms"), { beside: jumpForm(t("Room name"), t("Open"), roomHref) }),
    busiestRoomsCard(signal, 10),
    todayCard(signal),
  ];
}
