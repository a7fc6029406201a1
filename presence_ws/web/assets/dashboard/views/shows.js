// A room's shows, and who came first to each.
import { h, replace } from "../../dom.js";
import { t } from "../../language.js";
import { csvButton } from "../actions.js";
import { getHistory, roomPath, send } from "../api.js";
import { ARCHIVED } from "../feed.js";
import { UNKNOWN, date, dateTime, elapsed, exactClock, number } from "../format.js";
import { actionButton } from "../moderation.js";
import { pagedTable } from "../paged-table.js";
import { badge, card, emptyState, viewerLink } from "../widgets.js";

function firstArrivals(signal, room) {
  const path = `${roomPath(room)}/first`;
  const caption = h("span", { class: "hint" }, t("Current show"));
  const arrival = ({ at }) => [h("span", { class: "minor" }, date(at), " "), exactClock(at)];
  let show = null;
  const list = pagedTable(signal, {
    period: ARCHIVED,
    load: (query) => getHistory(path, { ...query, show }),
    columns: [
      { title: "#", kind: "numeric", cell: ({ rank }) => number(rank) },
      { title: t("Viewer"), kind: "name", cell: ({ viewer }) => viewerLink(viewer) },
      { title: t("Arrived"), kind: "numeric", cell: arrival },
    ],
    empty: () => emptyState(t("No signed-in viewers yet"), t("Guests are not ranked.")),
  });
  const csv = csvButton("CSV", () => [path, { show }, `${room}-first`]);
  return {
    element: card(t("First arrivals"), [caption, csv], list.content),
    /** Null is the current show. */
    pick(picked) {
      show = picked?.id;
      replace(caption, picked ? dateTime(picked.started_at) : t("Current show"));
      list.restart();
    },
  };
}

export function showCards(signal, room, onNewShow) {
  const path = `${roomPath(room)}/shows`;
  const first = firstArrivals(signal, room);
  const counters = (show) =>
    Object.entries(show.counters)
      .map(([name, value]) => `${name} ${number(value)}`)
      .join(" · ") || UNKNOWN;

  function started(show) {
    function onclick() {
      first.pick(show.ended_at ? show : null);
      first.element.scrollIntoView({ block: "nearest" });
    }
    const attributes = {
      class: "link",
      title: t("See its first arrivals"),
      "data-show": `${show.id} ${show.ended_at}`,
      onclick,
    };
    return [
      h("button", attributes, dateTime(show.started_at)),
      !show.ended_at && badge("good", t("Current")),
    ];
  }

  const list = pagedTable(signal, {
    period: ARCHIVED,
    limit: 5,
    load: (query) => getHistory(path, query),
    columns: [
      { title: t("Started"), kind: "name", cell: started },
      {
        title: t("Length"),
        kind: "numeric minor",
        cell: (show) => elapsed(show.started_at, show.ended_at),
      },
      { title: t("Peak"), kind: "numeric", cell: ({ peak }) => number(peak) },
      { title: t("Total"), kind: "numeric", cell: ({ total }) => number(total) },
      { title: t("Counters"), kind: "numeric minor", cell: counters },
    ],
    empty: () => emptyState(t("No shows yet"), t("The first begins with the first viewer.")),
  });

  function reload() {
    list.restart();
    first.pick(null);
  }

  const start = actionButton({
    verb: t("Start a new show"),
    title: t("Start a new show"),
    tone: "primary",
    text: t(
      "The total, peak, counters and first arrivals begin again. Those present count in the new show.",
    ),
    request: () => send("POST", path),
    done: t("A new show has begun."),
    after() {
      reload();
      onNewShow();
    },
  });
  const csv = csvButton("CSV", () => [path, {}, `${room}-shows`]);
  return { list: card(t("Shows"), [csv, start], list.content), first: first.element, reload };
}
