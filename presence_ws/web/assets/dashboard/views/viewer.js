// One viewer: status, rooms, bans, days and visits.
import { h, replace } from "../../dom.js";
import { t } from "../../language.js";
import { get, getHistory, historyItems, isViewerId, viewerPath } from "../api.js";
import { addDays, today } from "../days.js";
import { feedBody, feedControls } from "../feed-views.js";
import { ARCHIVED, Feed, LIVE } from "../feed.js";
import { elapsed, exactTime } from "../format.js";
import { ifKnown, unknownCard } from "../known.js";
import { banButton, eraseViewerButton, kickButton } from "../moderation.js";
import { isGuest, memberName, roomLink, viewerLink, visible } from "../names.js";
import { pagedTable } from "../paged-table.js";
import { startOf } from "../range-picker.js";
import { session } from "../session.js";
import { badge, card, emptyState, heading, timeCell, valueRows } from "../widgets.js";
import { viewerBansCard } from "./bans.js";
import { calendarCard } from "./calendar.js";
import { presentViewer, searchViewers } from "./viewers.js";

const OFFERED = 5;
const ROOMS_ASKED_FOR_NAME = 3;

/** A ban is no sign of a viewer: a mistyped id can have one. */
async function trace(viewer) {
  const { last_seen: lastSeen, stale } = await get(viewerPath(viewer));
  if (lastSeen || stale) return { isKnown: Boolean(lastSeen), stale };
  const visits = await historyItems("site/visits", { viewer, limit: 1 });
  if (visits.length > 0 || isGuest(viewer) || !session.current.history) {
    return { isKnown: visits.length > 0 };
  }
  // A page view that a backend records leaves a day, and no visit.
  return { isKnown: (await get(`${viewerPath(viewer)}/days`)).days.length > 0 };
}

/** Ids that a paste or a slip may have made into this one, and present viewers with it in theirs. */
async function similarViewers(viewer) {
  const text = viewer.trim();
  const spellings = new Set([
    text,
    text.toLowerCase(),
    `guest:${text}`,
    text.replace(/^guest:/, ""),
  ]);
  const guesses = [...spellings].filter((id) => id !== viewer && isViewerId(id));
  const [traces, present] = await Promise.all([
    Promise.all(guesses.map(trace)),
    searchViewers(null, text || viewer, OFFERED),
  ]);
  const found = guesses.filter((_, index) => traces[index].isKnown);
  return [...new Set([...found, ...present.items.map((item) => item.viewer)])];
}

async function probe(viewer) {
  const found = await trace(viewer);
  return found.isKnown || found.stale ? found : { similar: await similarViewers(viewer) };
}

/** A name and an avatar belong to a viewer's presence in a room. */
async function loadPresence(viewer) {
  const state = await get(viewerPath(viewer));
  const rooms = isGuest(viewer) ? [] : state.rooms.slice(0, ROOMS_ASKED_FOR_NAME);
  const entries = await Promise.all(rooms.map((room) => presentViewer(room, viewer)));
  return { ...state, info: entries.find((entry) => entry?.info)?.info };
}

function presence({ viewer, info, status, rooms, last_seen: lastSeen, stale }) {
  const [tone, text] = {
    online: ["good", t("Online")],
    away: ["warn", t("Away")],
    offline: ["plain", stale ? t("Unknown") : t("Offline")],
  }[status];
  const chip = (room) => h("span", { class: "chip" }, roomLink(room));
  const seen = status !== "offline" ? t("Now") : lastSeen ? exactTime(lastSeen) : t("Unknown");
  return valueRows([
    memberName(info) && [t("Name"), viewerLink(viewer, info)],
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

  function known(signal) {
    const live = new Feed(signal, LIVE, () => loadPresence(viewer));
    const kick = feedControls(live, (state) => state.status !== "offline" && kickButton(viewer));
    replace(actions, kick, banButton(viewer), eraseViewerButton(viewer));
    const status = card(t("Presence"), null, feedBody(live, presence));
    return [
      h(
        "div",
        { class: "columns" },
        h("div", { class: "stack" }, status, viewerBansCard(signal, viewer)),
        calendarCard(signal, viewer),
      ),
      visitsCard(signal, viewer),
    ];
  }

  function unknown(signal, feed) {
    const doubt = { isUnknown: true };
    replace(actions);
    return [
      unknownCard(feed, {
        title: t("No viewer is known by this id"),
        hint: t("Nobody with exactly this id is online, or has a visit on record."),
        link: (id) => viewerLink(id),
        actions: [banButton(viewer, null, doubt), eraseViewerButton(viewer, doubt)],
      }),
      viewerBansCard(signal, viewer),
    ];
  }

  const above = h("a", { href: "#/viewers" }, t("Viewers"));
  return [
    heading(visible(viewer), { above, beside: actions }),
    ifKnown(signal, { probe: () => probe(viewer), known, unknown }),
  ];
}
