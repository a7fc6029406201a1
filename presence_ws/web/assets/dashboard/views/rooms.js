// Lists of rooms: those with viewers now and those that had any, with a search over both.
import { h, refresh } from "../../dom.js";
import { t } from "../../language.js";
import { fitsInName, get, getHistory, historyItems, isRoomName, roomPath } from "../api.js";
import { addDays, today } from "../days.js";
import { ARCHIVED, LIVE } from "../feed.js";
import { jumpForm, searchField, searchText } from "../filters.js";
import { duration, number } from "../format.js";
import { roomLink, visible } from "../names.js";
import { pagedTable } from "../paged-table.js";
import { roomHref } from "../routes.js";
import { session } from "../session.js";
import { bar, card, emptyState, heading, occupancy, renameCard } from "../widgets.js";

const SEARCHED_DAYS = 365;
const NO_ROOMS = { items: [] };

const nameColumn = () => ({ title: t("Room"), kind: "name", cell: ({ room }) => roomLink(room) });
const noMatch = () => emptyState(t("No room matches"));
const lastYear = () => ({ from: addDays(today(), 1 - SEARCHED_DAYS) });

/** Whether a room has figures or a show. */
export async function traceOfRoom(room) {
  const { recent, total, waiting, counters, stale } = await get(roomPath(room));
  if (stale || recent || total || waiting || Object.values(counters).some(Boolean)) {
    return { isKnown: !stale, stale };
  }
  const shows = await historyItems(`${roomPath(room)}/shows`, { limit: 1, off_air: 1 });
  return { isKnown: shows.length > 0 };
}

/** Rooms with `text` in their names, of those occupied now or used in the last year. */
export async function similarRooms(text, limit) {
  if (!fitsInName(text)) return [];
  const query = { q: searchText(text), limit };
  const [live, past] = await Promise.all([
    get("rooms", query),
    historyItems("site/stats/rooms", { ...query, ...lastYear() }),
  ]);
  return [...new Set([...live.items, ...past].map(({ room }) => room))].slice(0, limit);
}

function busiestRooms(signal, limit, searched) {
  let busiest = 1;
  async function load(query) {
    const q = searched();
    const page = fitsInName(q) ? await get("rooms", { ...query, q: q || null }) : NO_ROOMS;
    if (!query.cursor) busiest = page.items[0]?.count ?? 1;
    return page;
  }
  const empty = () =>
    emptyState(t("Every room is empty"), t("A room appears here with its first viewer."));
  const list = pagedTable(signal, {
    name: "busiest",
    period: LIVE,
    limit,
    load,
    columns: [
      nameColumn(),
      { title: "", kind: "minor", cell: ({ count }) => bar(count / busiest) },
      { title: t("Viewers"), kind: "numeric", cell: (it) => occupancy(it.count, it.capacity) },
    ],
    empty: () => (searched() ? noMatch() : empty()),
  });
  return { element: card(t("Busiest rooms"), null, list.content), restart: list.restart };
}

export const busiestRoomsCard = (signal, limit) => busiestRooms(signal, limit, () => "").element;

/** Today's rooms. A search goes further back, to find the room of last month's show. */
function usedRooms(signal, searched) {
  async function load(query) {
    const q = searched();
    if (!fitsInName(q)) return NO_ROOMS;
    return getHistory("site/stats/rooms", { ...query, ...(q && { q, ...lastYear() }) });
  }
  const list = pagedTable(signal, {
    name: "used",
    period: ARCHIVED,
    limit: 10,
    load,
    columns: [
      nameColumn(),
      { title: t("Peak"), kind: "numeric", cell: ({ peak }) => number(peak) },
      { title: t("Page views"), kind: "numeric minor", cell: ({ pv }) => number(pv) },
      { title: t("Unique viewers"), kind: "numeric minor", cell: ({ uv }) => number(uv) },
      { title: t("Watch time"), kind: "numeric", cell: (room) => duration(room.watch_seconds) },
    ],
    empty: () => (searched() ? noMatch() : emptyState(t("No room has had a viewer today"))),
  });
  const title = () => (searched() ? t("Rooms in the last year") : t("Rooms today"));
  const element = card(title(), null, list.content);
  function restart() {
    renameCard(element, title());
    list.restart();
  }
  return { element, restart };
}

/** A room that the key names is in neither list while nobody uses it. */
function ownRoomsCard() {
  const { rooms, room_globs: globs } = session.current;
  const chips = [
    rooms.map((room) => h("li", { class: "chip" }, roomLink(room))),
    globs.map((glob) => h("li", { class: "chip plain" }, h("code", {}, glob))),
  ];
  return card(t("Your rooms"), null, h("ul", { class: "chips" }, chips));
}

async function findRooms(text) {
  const similar = await similarRooms(text, 2);
  // A scoped key may be refused the very name, and still open what matches it.
  const trace = isRoomName(text) && (await traceOfRoom(text).catch(() => null));
  return trace?.isKnown ? [text] : similar;
}

/** The way to a room that nobody has been in, whose name is part of another's. */
function exactLink(text) {
  const words = t("Open the room named exactly “{room}”", { room: visible(text) });
  return isRoomName(text) && h("a", { class: "link", href: roomHref(text) }, words);
}

export function roomsView(signal) {
  const search = searchField(signal, "q", t("Room name"), () => {
    busiest.restart();
    used.restart();
    refresh(exact, exactLink(search.text()));
  });
  const exact = h("p", { class: "hint exact" }, exactLink(search.text()));
  const busiest = busiestRooms(signal, 10, search.text);
  const used = usedRooms(signal, search.text);
  return [
    heading(t("Rooms"), { beside: jumpForm(search.element, findRooms, roomHref) }),
    exact,
    session.isScoped && ownRoomsCard(),
    busiest.element,
    used.element,
  ];
}
