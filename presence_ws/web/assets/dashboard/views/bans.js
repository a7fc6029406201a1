// Bans in force: all that the key may see, those from one room, or those of one viewer.
import { h } from "../../dom.js";
import { t } from "../../language.js";
import { get, viewerPath } from "../api.js";
import { feedControls } from "../feed-views.js";
import { STEADY } from "../feed.js";
import { searchField } from "../filters.js";
import { dateTime } from "../format.js";
import { liftAllButton, liftButton } from "../moderation.js";
import { roomLink, viewerLink } from "../names.js";
import { pagedTable } from "../paged-table.js";
import { card, emptyState, heading } from "../widgets.js";

const place = ({ room }) => (room ? roomLink(room) : t("Every room"));

/** The other columns of a ban go under its name where the card is narrow. */
function banTable(signal, { title, name, from, ...options }) {
  const until = (ban) => t("until {time}", { time: dateTime(ban.until) });
  const folded = (ban) => h("small", { class: "folded" }, from && [place(ban), " · "], until(ban));
  const columns = [
    { title, kind: "name", cell: (ban) => [name(ban), folded(ban)] },
    from && { title: t("From"), kind: "name minor", cell: place },
    { title: t("Until"), kind: "time minor", cell: (ban) => dateTime(ban.until) },
    { title: "", kind: "actions", cell: liftButton },
  ].filter(Boolean);
  return pagedTable(signal, { name: "bans", period: STEADY, columns, ...options });
}

/** Without `room`, those from every place. */
export function bansCard(signal, room, limit) {
  const search = searchField(signal, "banned", t("Search bans"), () => list.restart());
  const list = banTable(signal, {
    title: t("Viewer"),
    name: (ban) => viewerLink(ban.viewer),
    from: !room,
    limit,
    load: (query) => get("bans", { ...query, room, q: search.text() || null }),
    empty: () => emptyState(search.text() ? t("Nobody matches") : t("No bans")),
  });
  return card(room ? t("Bans from this room") : t("Bans in force"), search.element, list.content);
}

export function viewerBansCard(signal, viewer) {
  async function load(query) {
    const page = await get(`${viewerPath(viewer)}/bans`, query);
    return { ...page, items: page.items.map((ban) => ({ viewer, ...ban })) };
  }
  const empty = () => emptyState(t("No bans"));
  const list = banTable(signal, { title: t("From"), name: place, limit: 5, load, empty });
  const liftAll = feedControls(list.feed, ({ items }) => items.length > 0 && liftAllButton(viewer));
  return card(t("Bans"), liftAll, list.content);
}

export function bansView(signal) {
  return [heading(t("Bans")), bansCard(signal, null, 15)];
}
