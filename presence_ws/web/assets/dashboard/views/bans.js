// Bans in force: all that the key may see, those from one room, or those of one viewer.
import { h } from "../../dom.js";
import { t } from "../../language.js";
import { MAX_LIMIT, fitsInName, get, viewerPath } from "../api.js";
import { feedControls } from "../feed-views.js";
import { STEADY } from "../feed.js";
import { searchField } from "../filters.js";
import { dateTime, deadline, number, timeLeft } from "../format.js";
import { liftAllButton, liftButton } from "../moderation.js";
import { roomLink, viewerLink } from "../names.js";
import { pagedTable } from "../paged-table.js";
import { matches } from "../search.js";
import { card, emptyState, heading } from "../widgets.js";

const place = ({ room }) => (room ? roomLink(room) : t("Every room"));

/** The other columns of a ban go under its name where the card is narrow. */
function banTable(signal, { title, name, from, ...options }) {
  const until = (ban) => t("until {time}", { time: deadline(ban.until) });
  const end = (ban) => [dateTime(ban.until), h("small", {}, timeLeft(ban.until))];
  const folded = (ban) => h("small", { class: "folded" }, from && [place(ban), " · "], until(ban));
  const columns = [
    { title, kind: "name", cell: (ban) => [name(ban), folded(ban)] },
    from && { title: t("From"), kind: "name minor", cell: place },
    { title: t("Until"), kind: "time minor", cell: end },
    { title: "", kind: "actions", cell: liftButton },
  ].filter(Boolean);
  return pagedTable(signal, { name: "bans", period: STEADY, columns, ...options });
}

/** The API searches the ids of bans, and not the names. */
async function searchBans(room, text) {
  const query = { room, limit: MAX_LIMIT };
  const first = await get("bans", query);
  const found = first.items.filter((ban) => matches(ban, text));
  if (!first.next || !fitsInName(text)) return { items: found, stale: first.stale };
  const byId = await get("bans", { ...query, q: text });
  const bans = new Map([...found, ...byId.items].map((it) => [`${it.viewer}\n${it.room}`, it]));
  const note = byId.next
    ? t("More may match. Type more of the name.")
    : t("Beyond the first {n} bans, only ids are searched.", { n: number(MAX_LIMIT) });
  return { items: [...bans.values()], note, stale: first.stale };
}

/** Without `room`, those from every place. */
export function bansCard(signal, room, limit) {
  const search = searchField(signal, "banned", t("Search bans"), () => list.restart());
  const list = banTable(signal, {
    title: t("Viewer"),
    name: viewerLink,
    from: !room,
    limit,
    load: (query) =>
      search.text() ? searchBans(room, search.text()) : get("bans", { ...query, room }),
    empty: () => emptyState(search.text() ? t("Nobody matches") : t("No bans")),
  });
  return card(room ? t("Bans from this room") : t("Bans in force"), search.element, list.content);
}

/** `person()` gives the viewer, with their name once that is known. */
export function viewerBansCard(signal, person) {
  async function load(query) {
    const page = await get(`${viewerPath(person().viewer)}/bans`, query);
    return { ...page, items: page.items.map((ban) => ({ ...person(), ...ban })) };
  }
  const empty = () => emptyState(t("No bans"));
  const list = banTable(signal, { title: t("From"), name: place, limit: 5, load, empty });
  const liftAll = feedControls(
    list.feed,
    ({ items }) => items.length > 0 && liftAllButton(person()),
  );
  return card(t("Bans"), liftAll, list.content);
}

export function bansView(signal) {
  return [heading(t("Bans")), bansCard(signal, null, 15)];
}
