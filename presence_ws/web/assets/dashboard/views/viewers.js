// Who is present, in one room or on the whole site, with search, kick and ban.
import { t } from "../../language.js";
import { get, getHistory, isViewerId } from "../api.js";
import { ARCHIVED, STEADY } from "../feed.js";
import { jumpForm, searchField } from "../filters.js";
import { UNKNOWN, elapsed } from "../format.js";
import { banButton, kickButton } from "../moderation.js";
import { viewerLink } from "../names.js";
import { pagedTable } from "../paged-table.js";
import { viewerHref } from "../routes.js";
import { distinct, namedUsers, searchViewers, traceOf, viewersPath } from "../search.js";
import { card, emptyState, heading } from "../widgets.js";

/** Without `room`, the whole site. */
function presentViewers(signal, room, limit, searched) {
  const actions = (person) => [kickButton(person, room), banButton(person, room)];
  return pagedTable(signal, {
    name: "viewers",
    period: STEADY,
    limit,
    load: (query) =>
      searched()
        ? searchViewers(room, searched())
        : get(viewersPath(room), { ...query, order: "newest" }),
    columns: [
      { title: t("Viewer"), kind: "name", cell: viewerLink },
      {
        title: t("Here for"),
        kind: "numeric minor",
        cell: ({ since }) => (since ? elapsed(since) : UNKNOWN),
      },
      { title: "", kind: "actions", cell: actions },
    ],
    empty: () => emptyState(searched() ? t("Nobody here matches") : t("Nobody is here")),
  });
}

export function viewersCard(signal, room, limit) {
  const search = searchField(signal, "q", t("Name or id"), () => list.restart());
  const list = presentViewers(signal, room, limit, search.text);
  return card(t("Viewers"), search.element, list.content);
}

function usersOnRecord(signal, searched) {
  const cell = (person) => viewerLink(person, { withProfile: true });
  return pagedTable(signal, {
    name: "users",
    period: ARCHIVED,
    load: async (query) =>
      isViewerId(searched()) ? getHistory("profiles", { ...query, q: searched() }) : { items: [] },
    columns: [{ title: t("Viewer"), kind: "name", cell }],
    empty: () => emptyState(t("Nobody matches"), t("Names come from a token's profile claim.")),
  });
}

async function findViewers(text) {
  if (isViewerId(text) && (await traceOf(text)).isKnown) return [text];
  const [present, named] = await Promise.all([
    searchViewers(null, text),
    namedUsers(null, text, 2),
  ]);
  return distinct([...present.items, ...named]).map(({ viewer }) => viewer);
}

export function viewersView(signal) {
  const search = searchField(signal, "q", t("Name or id"), () => {
    present.restart();
    users.restart();
    usersCard.hidden = !search.text();
  });
  const present = presentViewers(signal, undefined, 15, search.text);
  const users = usersOnRecord(signal, search.text);
  const usersCard = card(t("Users with a name, online or not"), null, users.content);
  usersCard.hidden = !search.text();
  return [
    heading(t("Viewers"), { beside: jumpForm(search.element, findViewers, viewerHref) }),
    card(t("Online now"), null, present.content),
    usersCard,
  ];
}
