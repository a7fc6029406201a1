// One viewer: status, rooms, bans, days and visits.
import { h, refresh, replace } from "../../dom.js";
import { t } from "../../language.js";
import { get, getHistory, isViewerId, viewerPath } from "../api.js";
import { addDays, today } from "../days.js";
import { feedBody } from "../feed-views.js";
import { ARCHIVED, Feed, LIVE } from "../feed.js";
import { elapsed, exactTime } from "../format.js";
import { ifKnown, unknownCard } from "../known.js";
import { banButton, eraseViewerButton, kickButton } from "../moderation.js";
import {
  isGuest,
  nameOf,
  nameText,
  profileEntries,
  roomLink,
  viewerLink,
  visible,
} from "../names.js";
import { pagedTable } from "../paged-table.js";
import { startOf } from "../range-picker.js";
import * as search from "../search.js";
import { badge, card, emptyState, heading, retitle, timeCell, valueRows } from "../widgets.js";
import { viewerBansCard } from "./bans.js";
import { calendarCard } from "./calendar.js";
import { refusalsCard } from "./refusals.js";

const OFFERED = 5;
const ROOMS_ASKED_FOR_NAME = 3;

/** Ids that a paste or a slip may have made into this one, and those with it in their id or name. */
async function similarViewers(viewer) {
  const text = viewer.trim();
  const spellings = new Set([
    text,
    text.toLowerCase(),
    `guest:${text}`,
    text.replace(/^guest:/, ""),
  ]);
  const guesses = [...spellings].filter((id) => id !== viewer && isViewerId(id));
  const [traces, present, named] = await Promise.all([
    Promise.all(guesses.map(search.traceOf)),
    search.searchViewers(null, text || viewer),
    search.namedUsers(null, text, OFFERED),
  ]);
  const found = guesses.filter((_, index) => traces[index].isKnown).map((id) => ({ viewer: id }));
  return search.distinct([...present.items.slice(0, OFFERED), ...named, ...found]);
}

async function probe(viewer) {
  const found = await search.traceOf(viewer);
  return found.isKnown || found.stale ? found : { similar: await similarViewers(viewer) };
}

/** A member's name and avatar belong to a viewer's presence in a room. */
async function loadPresence(viewer) {
  const state = await get(viewerPath(viewer));
  const rooms = isGuest(viewer) ? [] : state.rooms.slice(0, ROOMS_ASKED_FOR_NAME);
  const entries = await Promise.all(rooms.map((room) => search.presentViewer(room, viewer)));
  // Redis forgets a guest long before history does. Without history, the status still shows.
  const visit = state.last_seen ? null : await search.latestVisit(viewer).catch(() => null);
  const lastSeen = state.last_seen ?? visit?.left_at ?? visit?.joined_at;
  return { ...state, lastSeen, info: entries.find((entry) => entry?.info)?.info };
}

function presence(person) {
  const { status, rooms, lastSeen, stale } = person;
  const [tone, text] = {
    online: ["good", t("Online")],
    away: ["warn", t("Away")],
    offline: ["plain", stale ? t("Unknown") : t("Offline")],
  }[status];
  const chip = (room) => h("span", { class: "chip" }, roomLink(room));
  const seen = status !== "offline" ? t("Now") : lastSeen ? exactTime(lastSeen) : t("Unknown");
  return valueRows([
    nameOf(person) && [t("Name"), viewerLink(person)],
    ...profileEntries(person).filter(([name]) => name !== "name"),
    [t("Status"), badge(tone, text)],
    [t("Last seen"), seen],
    [t("Rooms"), rooms.length > 0 ? rooms.map(chip) : t("None")],
  ]);
}

function visitsCard(signal, viewer) {
  const list = pagedTable(signal, {
    name: "visits",
    period: ARCHIVED,
    load: (query) =>
      getHistory("site/visits", {
        ...query,
        viewer,
        order: "newest",
        since: startOf(addDays(today(), -6)),
      }),
    columns: [
      { title: t("Room"), kind: "name", cell: ({ room }) => roomLink(room) },
      { title: t("Arrived"), kind: "time", cell: (visit) => timeCell(visit.joined_at) },
      {
        title: t("Stayed"),
        kind: "numeric",
        cell: (visit) =>
          visit.left_at ? elapsed(visit.joined_at, visit.left_at) : badge("good", t("Still here")),
      },
    ],
    empty: () => emptyState(t("No visits in the last 7 days")),
  });
  return card(t("Visits in the last 7 days"), null, list.content);
}

export function viewerView(signal, viewer) {
  const actions = h("div", { class: "controls" });
  const id = h("p", { class: "summary", hidden: true }, nameText(viewer));
  const above = h("a", { href: "#/viewers" }, t("Viewers"));
  const top = heading(visible(viewer), { above, below: id, beside: actions });

  function showName(person) {
    retitle(top, nameOf(person) || visible(viewer));
    id.hidden = !nameOf(person);
  }

  function known(signal) {
    const live = new Feed(signal, LIVE, () => loadPresence(viewer));
    const person = () => live.data ?? { viewer };
    live.subscribe(({ data }) => {
      const kick = data && data.status !== "offline" && kickButton(data);
      refresh(actions, kick, banButton(person()), eraseViewerButton(person()));
      showName(person());
    });
    const status = card(t("Presence"), null, feedBody(live, presence));
    return [
      h(
        "div",
        { class: "columns" },
        h("div", { class: "stack" }, status, viewerBansCard(signal, person)),
        calendarCard(signal, viewer),
      ),
      refusalsCard(signal, { viewer }),
      visitsCard(signal, viewer),
    ];
  }

  function unknown(signal, feed) {
    const doubt = { isUnknown: true };
    const person = { viewer };
    replace(actions);
    showName(person);
    return [
      unknownCard(feed, {
        title: t("No viewer is known by this id"),
        hint: t("Nobody with exactly this id is online, or has a visit on record."),
        link: viewerLink,
        actions: [banButton(person, null, doubt), eraseViewerButton(person, doubt)],
      }),
      refusalsCard(signal, { viewer }),
      viewerBansCard(signal, () => person),
    ];
  }

  return [top, ifKnown(signal, { probe: () => probe(viewer), known, unknown })];
}
