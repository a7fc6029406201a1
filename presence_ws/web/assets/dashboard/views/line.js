// Those who wait for a seat in a room, first in line first.
import { t } from "../../language.js";
import { get, roomPath } from "../api.js";
import { LIVE } from "../feed.js";
import { elapsed, number } from "../format.js";
import { banButton, kickButton } from "../moderation.js";
import { viewerLink } from "../names.js";
import { pagedTable } from "../paged-table.js";
import { card, emptyState } from "../widgets.js";

/** It shows only while somebody waits, which the room's `live` figures tell. */
export function lineCard(signal, room, live) {
  const hasLine = () => live.data?.waiting > 0;
  const actions = (person) => [kickButton(person, room), banButton(person, room)];
  const list = pagedTable(signal, {
    name: "line",
    period: LIVE,
    limit: 5,
    load: async (query) => (hasLine() ? get(`${roomPath(room)}/queue`, query) : { items: [] }),
    columns: [
      { title: t("Place"), kind: "rank", cell: ({ place }) => number(place) },
      { title: t("Viewer"), kind: "name", cell: viewerLink },
      { title: t("Waiting for"), kind: "numeric minor", cell: ({ since }) => elapsed(since) },
      { title: "", kind: "actions", cell: actions },
    ],
    empty: () => emptyState(t("Nobody is waiting")),
  });
  const element = card(t("Waiting line"), null, list.content);
  live.subscribe(() => {
    if (element.hidden && hasLine()) list.restart();
    element.hidden = !hasLine();
  });
  return element;
}
