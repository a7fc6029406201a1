// Who watched a show, for how long, and how much of that time they were not away.
import { h } from "../../dom.js";
import { t } from "../../language.js";
import { fitsInName, getHistory, showPath } from "../api.js";
import { firstKeptInstant } from "../days.js";
import { downloadButtons } from "../downloads.js";
import { showing } from "../feed-views.js";
import { ARCHIVED } from "../feed.js";
import { minutesField, searchField, segments } from "../filters.js";
import { UNKNOWN, dateTime, duration, number, span, timeNear } from "../format.js";
import { viewerLink } from "../names.js";
import { pagedTable } from "../paged-table.js";
import { card, emptyState } from "../widgets.js";
import { Printout } from "./printout.js";

function expiryNotice({ hasAllVisits, hasNoVisits }) {
  if (hasAllVisits || hasNoVisits) return null;
  const time = dateTime(firstKeptInstant());
  return t("Visits that ended before {time} are no longer kept, and are left out.", { time });
}

function attendanceFilters(signal, onChange) {
  const kinds = { all: t("Everyone"), users: t("Signed in") };
  const who = segments("who", t("Viewers"), kinds, "all", onChange);
  const watched = minutesField(signal, "watched", t("Watched at least"), onChange);
  const active = minutesField(signal, "active", t("Active at least"), onChange);
  const search = searchField(signal, "viewer", t("Name or id"), onChange);
  const controls = [who, watched, active, search].map((control) => control.element);
  return {
    element: h("div", { class: "toolbar" }, controls),
    query: () => ({
      users: who.value() === "users" ? 1 : null,
      min_seconds: watched.seconds() || null,
      min_active_seconds: active.seconds() || null,
      q: search.text() || null,
    }),
  };
}

/** In words, or "" for the whole list. */
function describe({ users, min_seconds: watched, min_active_seconds: active, q }) {
  const minutes = (seconds) => ({ n: number(seconds / 60, 2) });
  const parts = [
    users && t("signed in"),
    watched && t("watched at least {n} min", minutes(watched)),
    active && t("active at least {n} min", minutes(active)),
    q && t("name or id has “{text}”", { text: q }),
  ];
  return parts.filter(Boolean).join(" · ");
}

function attendanceColumns(report) {
  const start = () => report.data?.started_at;
  const time = (field) => (item) => timeNear(item[field], start());
  const person = (item) => viewerLink(item, { withProfile: true });
  const times = (item) => span(item.first_at, item.last_at, { near: start() });
  // Visits that were stored by 0.2 have no active time.
  const active = ({ active_seconds: seconds }) => (seconds == null ? UNKNOWN : duration(seconds));
  return [
    { title: t("Viewer"), kind: "name", cell: person },
    { title: t("Arrived"), kind: "time minor", cell: time("first_at") },
    { title: t("Last seen"), kind: "time minor", cell: time("last_at") },
    { title: "", kind: "times", cell: times },
    { title: t("Watch time"), kind: "numeric", cell: (item) => duration(item.watch_seconds) },
    { title: t("Active time"), kind: "numeric", cell: active },
  ];
}

/** The card for the screen, and the `printout` for paper. `report` is the show's own feed. */
export function attendance(signal, room, id, report) {
  const path = `${showPath(room, id)}/viewers`;
  const filters = attendanceFilters(signal, () => list.restart());
  const columns = attendanceColumns(report);

  // An answer carries its own filter, so that neither a file nor paper can be given another's.
  async function load(paging) {
    const query = filters.query();
    const page = fitsInName(query.q ?? "")
      ? await getHistory(path, { ...paging, ...query })
      : { items: [], total: 0 };
    return { ...page, query, filter: describe(query) };
  }

  function empty() {
    if (report.data?.hasNoVisits) return emptyState(t("Names are no longer kept for this show"));
    return emptyState(list.feed.data.filter ? t("Nobody matches") : t("Nobody is listed"));
  }

  const list = pagedTable(signal, {
    name: "attendance",
    period: ARCHIVED,
    limit: 10,
    atLeast: () => printout.rowsNeeded,
    load,
    columns,
    empty,
  });
  const printout = new Printout(signal, { room, report, list: list.feed, columns, expiryNotice });

  const files = downloadButtons(() => {
    const { query, filter } = list.feed.data;
    return [path, query, `${room}-show-${id}-attendance${filter && "-filtered"}`];
  });
  const count = showing(list.feed, h("span", { class: "count" }), ({ total }) => number(total));
  list.feed.subscribe(({ data }) => {
    filters.element.hidden = Boolean(report.data?.hasNoVisits);
    files.hidden = !data || filters.element.hidden;
  });
  // The times and the empty state depend on the show, which may be the later to come.
  report.subscribe(() => list.feed.publish());

  const notice = showing(report, h("p", { class: "notice" }), expiryNotice);
  const hint = h("p", { class: "hint lead" }, t("Active time leaves out the time spent away."));
  const element = card(
    t("Attendance"),
    [count, files],
    hint,
    filters.element,
    notice,
    list.content,
  );
  element.classList.add("attendance", "screen-only");
  return { element, printout };
}
