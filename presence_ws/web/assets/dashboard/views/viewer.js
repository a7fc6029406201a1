// One viewer: status, rooms, bans, days and visits.
import { h } from "../../dom.js";
import { t } from "../../language.js";
import { get, getHistory, viewerPath } from "../api.js";
import { addDays, today } from "../days.js";
import { ARCHIVED, Feed, LIVE, STEADY, feedBody } from "../feed.js";
import { dateTime, elapsed, exactTime } from "../format.js";
import { banButton, eraseViewerButton, kickButton, liftButton } from "../moderation.js";
import { pagedTable } from "../paged-table.js";
import { badge, card, emptyState, heading, roomLink, table } from "../widgets.js";
import { calendarCard } from "./calendar.js";

function presence({ status, rooms, last_seen: lastSeen }) {
  const [tone, text] = {
    online: ["good", t("Online")],
    away: ["warn", t("Away")],
    offline: ["plain", t("Offline")],
  }[status];
  const row = (label, value) =>
    h("li", {}, h("strong", {}, label), h("span", { class: "value" }, value));
  const chip = (room) => h("span", { class: "chip" }, roomLink(room));
  return h(
    "ul",
    { class: "rows" },
    row(t("Status"), badge(tone, text)),
    row(
      t("Last seen"),
      status !== "offline" ? t("Now") : lastSeen ? exactTime(lastSeen) : t("Unknown"),
    ),
    row(t("Rooms"), rooms.length ? rooms.map(chip) : t("None")),
  );
}

function banList(viewer, bans, after) {
  if (bans.length === 0) return emptyState(t("No bans"));
  const columns = [
    {
      title: t("From"),
      kind: "name",
      cell: ({ room }) => (room ? roomLink(room) : t("Every room")),
    },
    { title: t("Until"), kind: "numeric", cell: ({ until }) => dateTime(until) },
  ];
  return [table(columns, bans), h("footer", { class: "pager" }, liftButton(viewer, after))];
}

function visitList(signal, viewer) {
  return pagedTable(signal, {
    period: ARCHIVED,
    load: (query) =>
      getHistory("site/visits", {
        ...query,
        viewer,
        order: "newest",
        since: `${addDays(today(), -6)}T00:00:00`,
      }),
    columns: [
      { title: t("Room"), kind: "name", cell: ({ room }) => roomLink(room) },
      { title: t("Arrived"), kind: "numeric", cell: (visit) => dateTime(visit.joined_at) },
      {
        title: t("Stayed"),
        kind: "numeric",
        cell: (visit) =>
          visit.left_at ? elapsed(visit.joined_at, visit.left_at) : badge("good", t("Still here")),
      },
    ],
    empty: () => emptyState(t("No visits in the last 7 days")),
  });
}

export function viewerView(signal, viewer) {
  const live = new Feed(signal, LIVE, () => get(viewerPath(viewer)));
  const bans = new Feed(signal, STEADY, () => get(`${viewerPath(viewer)}/bans`));
  const calendar = calendarCard(signal, viewer);
  const visits = visitList(signal, viewer);
  const reload = () => [live, bans, calendar, visits].forEach((part) => part.reload());
  return [
    heading(viewer, {
      above: h("a", { href: "#/viewers" }, t("Viewers")),
      beside: [
        kickButton(viewer, undefined, reload),
        banButton(viewer, undefined, reload),
        eraseViewerButton(viewer, reload),
      ],
    }),
    h(
      "div",
      { class: "columns" },
      h(
        "div",
        { class: "stack" },
        card(t("Presence"), null, feedBody(live, presence)),
        card(
          t("Bans"),
          null,
          feedBody(bans, ({ items }) => banList(viewer, items, reload)),
        ),
      ),
      calendar.element,
    ),
    card(t("Visits in the last 7 days"), null, visits.content),
  ];
}
