// Who is present, in one room or on the whole site, with search, kick and ban.
import { h } from "../../dom.js";
import { t } from "../../language.js";
import { get, isName, roomPath, viewerPath } from "../api.js";
import { STEADY } from "../feed.js";
import { UNKNOWN, elapsed, number } from "../format.js";
import { banButton, kickButton } from "../moderation.js";
import { pagedTable } from "../paged-table.js";
import { viewerHref } from "../routes.js";
import { card, emptyState, heading, jumpForm, viewerLink } from "../widgets.js";

const SEARCHED = 1000;
const TYPING_MS = 250;

/** The API finds only whole ids, so a part of one is looked for among the newest arrivals. */
async function search(path, room, text, limit) {
  const [newest, named] = await Promise.all([
    get(path, { order: "newest", limit: SEARCHED }),
    isName(text) ? get(viewerPath(text)) : null,
  ]);
  const found = newest.items.filter(({ viewer }) =>
    viewer.toLowerCase().includes(text.toLowerCase()),
  );
  const isPresent = room ? named?.rooms.includes(room) : named?.rooms.length > 0;
  const exact = found.find(({ viewer }) => viewer === text) ?? (isPresent && { viewer: text });
  const items = exact ? [exact, ...found.filter((item) => item !== exact)] : found;
  const notes = [
    items.length > limit &&
      t("{shown} of {found} matches.", { shown: limit, found: number(items.length) }),
    newest.next &&
      t("Beyond the newest {n} viewers, only a whole id is found.", { n: number(SEARCHED) }),
  ];
  return { items: items.slice(0, limit), note: notes.filter(Boolean).join(" ") || null };
}

/** Without `room`, the whole site. */
export function viewersCard(signal, room, limit) {
  const path = room ? `${roomPath(room)}/viewers` : "viewers";
  let text = "";
  let typing;

  function oninput({ target }) {
    clearTimeout(typing);
    typing = setTimeout(() => {
      text = target.value.trim().toWellFormed().normalize();
      list.restart();
    }, TYPING_MS);
  }

  const actions = ({ viewer }) => [
    kickButton(viewer, room, list.reload),
    banButton(viewer, room, list.reload),
  ];
  const list = pagedTable(signal, {
    period: STEADY,
    limit,
    load: (query) =>
      text ? search(path, room, text, limit) : get(path, { ...query, order: "newest" }),
    columns: [
      { title: t("Viewer"), kind: "name", cell: ({ viewer }) => viewerLink(viewer) },
      {
        title: t("Here for"),
        kind: "numeric minor",
        cell: ({ since }) => (since ? elapsed(since) : UNKNOWN),
      },
      { title: "", kind: "actions", cell: actions },
    ],
    empty: () => emptyState(text ? t("Nobody here matches") : t("Nobody is here")),
  });
  const label = t("Search viewers");
  const field = h("input", {
    type: "search",
    "aria-label": label,
    placeholder: label,
    maxlength: 200,
    oninput,
  });
  return card(room ? t("Viewers") : t("Online now"), field, list.content);
}

export function viewersView(signal) {
  return [
    heading(t("Viewers"), { beside: jumpForm(t("Any viewer's id"), t("Open"), viewerHref) }),
    viewersCard(signal, undefined, 15),
  ];
}
