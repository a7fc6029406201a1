// Who is present, in one room or on the whole site, with search, kick and ban.
import { h } from "../../dom.js";
import { t } from "../../language.js";
import { get, isViewerId, roomPath, viewerPath } from "../api.js";
import { STEADY } from "../feed.js";
import { jumpForm, searchField } from "../filters.js";
import { UNKNOWN, elapsed, number } from "../format.js";
import { banButton, kickButton } from "../moderation.js";
import { memberName, viewerLink } from "../names.js";
import { pagedTable } from "../paged-table.js";
import { viewerHref } from "../routes.js";
import { card, emptyState, heading } from "../widgets.js";

const SEARCHED = 1000;

const listPath = (room) => (room ? `${roomPath(room)}/viewers` : "viewers");

/** The entry of exactly this viewer, if they are present. */
export async function presentViewer(room, viewer) {
  if (!isViewerId(viewer)) return null;
  if (room) return (await get(listPath(room), { viewer })).items[0];
  return (await get(viewerPath(viewer))).status === "offline" ? null : { viewer };
}

/** The API finds only whole ids, so a part of one is looked for among the newest arrivals. */
export async function searchViewers(room, text, limit) {
  const [newest, named] = await Promise.all([
    get(listPath(room), { order: "newest", limit: SEARCHED }),
    presentViewer(room, text),
  ]);
  const holdsText = (name) => name.toLowerCase().includes(text.toLowerCase());
  const found = newest.items.filter((it) => holdsText(it.viewer) || holdsText(memberName(it.info)));
  const exact = found.find(({ viewer }) => viewer === text) ?? named;
  const items = exact ? [exact, ...found.filter((item) => item !== exact)] : found;
  const notes = [
    items.length > limit &&
      t("{shown} of {found} matches.", { shown: limit, found: number(items.length) }),
    newest.next &&
      t("Beyond the newest {n} viewers, only a whole id is found.", { n: number(SEARCHED) }),
  ];
  const note = notes.filter(Boolean).join(" ") || null;
  return { items: items.slice(0, limit), note, stale: newest.stale };
}

/** Without `room`, the whole site. */
export function viewersCard(signal, room, limit) {
  const search = searchField(signal, "q", t("Search viewers"), () => list.restart());
  const actions = ({ viewer }) => [kickButton(viewer, room), banButton(viewer, room)];
  const list = pagedTable(signal, {
    name: "viewers",
    period: STEADY,
    limit,
    load: (query) =>
      search.text()
        ? searchViewers(room, search.text(), limit)
        : get(listPath(room), { ...query, order: "newest" }),
    columns: [
      { title: t("Viewer"), kind: "name", cell: ({ viewer, info }) => viewerLink(viewer, info) },
      {
        title: t("Here for"),
        kind: "numeric minor",
        cell: ({ since }) => (since ? elapsed(since) : UNKNOWN),
      },
      { title: "", kind: "actions", cell: actions },
    ],
    empty: () => emptyState(search.text() ? t("Nobody here matches") : t("Nobody is here")),
  });
  return card(room ? t("Viewers") : t("Online now"), search.element, list.content);
}

export function viewersView(signal) {
  const label = t("Any viewer's id");
  const input = h("input", { "aria-label": label, placeholder: label, maxlength: 200 });
  return [
    heading(t("Viewers"), { beside: jumpForm(input, t("Open"), viewerHref) }),
    viewersCard(signal, undefined, 15),
  ];
}
