// One show, as a report that its host can print or send on.
import { h, refresh } from "../../dom.js";
import { t } from "../../language.js";
import { csvButton } from "../actions.js";
import { getHistory, roomPath, showPath } from "../api.js";
import { firstKeptDay, firstKeptInstant } from "../days.js";
import { feedControls, feedNotice, placeholder, showing, unlessInDoubt } from "../feed-views.js";
import { ARCHIVED, Feed } from "../feed.js";
import { dateTime, duration, elapsed, number, percent, timeNear } from "../format.js";
import { figureWriter, pointsOf } from "../gaps.js";
import { nameText } from "../names.js";
import { stepFor } from "../range-picker.js";
import { roomHref, showHref } from "../routes.js";
import { session } from "../session.js";
import { shareButton } from "../share.js";
import * as actions from "../show-actions.js";
import {
  badge,
  bar,
  card,
  counterChips,
  emptyState,
  figure,
  heading,
  nameTab,
} from "../widgets.js";
import { attendanceCard } from "./attendance.js";
import { watchTimeFigure } from "./audience.js";
import { curve } from "./curve.js";
import { firstArrivalsCard } from "./shows.js";

/** The curve is kept by the minute, so its ends also hold the time before and after the show. */
function within(show, { at, mean, peak, gap }) {
  return { at, gap, mean: Math.min(mean, show.peak), peak: Math.min(peak, show.peak) };
}

async function loadShow(room, id) {
  const show = await getHistory(showPath(room, id));
  const end = show.ended_at ? Date.parse(show.ended_at) : session.now();
  const query = { show: show.id, step: stepFor(end - Date.parse(show.started_at)) };
  const series = await getHistory(`${roomPath(room)}/series`, { ...query, limit: 1000 });
  const isKept = (time) => time >= firstKeptDay();
  const points = pointsOf(series, query.step)
    .filter(({ at, gap }) => gap || isKept(at))
    .map((point) => within(show, point));
  return {
    ...show,
    query,
    points,
    isOver: Boolean(show.ended_at),
    isCut: !isKept(show.started_at),
    hasAllVisits: Date.parse(show.started_at) >= firstKeptInstant(),
    hasNoVisits: end < firstKeptInstant(),
  };
}

function summary(show) {
  const { started_at: start, ended_at: end } = show;
  const state = show.off_air ? t("Off air") : end ? t("Ended") : t("On air");
  return [
    badge(actions.isOnAir(show) ? "good" : "plain", state),
    h("span", {}, dateTime(start), end && ` – ${timeNear(end, start)}`),
    h("span", {}, elapsed(start, end)),
  ];
}

function mainFigures(show) {
  const peakAt = show.peak_at && timeNear(show.peak_at, show.started_at);
  const write = figureWriter(show);
  const average = (mean) => number(mean, mean < 100 ? 1 : 0);
  return [
    figure(t("Total viewers"), write(number, show.total), t("each person once")),
    figure(t("Peak"), write(number, show.peak), peakAt && t("at {time}", { time: peakAt })),
    figure(t("Average"), write(average, show.mean), t("watching at a time")),
    watchTimeFigure(show, show.total),
  ];
}

/** An entry is a label and how many of `whole` it stands for. */
function shareRows(entries, whole) {
  const row = ([label, count]) =>
    h(
      "li",
      {},
      h("span", {}, label),
      bar(count / whole),
      h("b", {}, number(count)),
      h("small", {}, percent(count / whole)),
    );
  return h("ul", { class: "shares" }, entries.map(row));
}

function stayed(show) {
  // `total` is an estimate in a large show, and may fall short of an exact count.
  const whole = Math.max(show.total, ...show.stayed.map(({ viewers }) => viewers));
  if (whole === 0) return unlessInDoubt(show, emptyState(t("Nobody has watched")));
  const label = (seconds) => t("{time} or more", { time: duration(seconds) });
  return shareRows(
    show.stayed.map(({ seconds, viewers }) => [label(seconds), viewers]),
    whole,
  );
}

function loyalty(show) {
  const { users, returning } = show;
  const nobody = emptyState(t("No signed-in viewers"), t("Guests cannot be told apart."));
  if (!users) return unlessInDoubt(show, nobody);
  const entries = [
    [t("New"), users - returning],
    [t("Returning"), returning],
  ];
  const note = t(
    "Of {n} signed-in viewers. Those returning were in an earlier show of this room.",
    {
      n: number(users),
    },
  );
  return [shareRows(entries, users), h("p", { class: "hint footnote" }, note)];
}

function report(signal, feed, room, id) {
  const file = (kind) => `${room}-show-${feed.data.id}-${kind}`;
  const download = (label, route, query) =>
    csvButton(label, () => [`${roomPath(room)}/${route}`, query(feed.data), file(route)]);
  const series = download(t("Curve CSV"), "series", (show) => show.query);
  const visits = download(t("Visits CSV"), "visits", (show) => ({ show: show.id }));
  const first = firstArrivalsCard(signal, room, id);
  feed.subscribe(({ data }) => {
    series.hidden = !data || data.isCut;
    visits.hidden = !data?.hasAllVisits;
    first.hidden = Boolean(data?.hasNoVisits);
  });

  const counters = feedControls(feed, (show) => counterChips(show.counters));
  const body = (render) => showing(feed, h("div", { class: "body" }), render);
  return [
    showing(feed, h("dl", { class: "tiles" }), mainFigures),
    card(t("Audience"), counters, curve(signal, feed, [series, visits])),
    h(
      "div",
      { class: "columns" },
      card(t("How long people stayed"), null, body(stayed)),
      card(t("New and returning"), null, body(loyalty)),
    ),
    attendanceCard(signal, room, id, feed),
    first,
  ];
}

/** `id` may be `current`. An end and a link name the show itself, since that moves on. */
export function showView(signal, room, id) {
  const feed = new Feed(signal, ARCHIVED, () => loadShow(room, id));
  const goTo = (show) => signal.aborted || (location.hash = showHref(room, show.id));
  const buttons = (show) => [
    h("button", { onclick: () => print() }, t("Print")),
    shareButton(room, showHref(room, show.id)),
    actions.renameShowButton(room, show),
    actions.endShowButton(room, show, goTo) || actions.startShowButton(room, goTo),
  ];
  const top = heading(t("Show"), {
    above: [
      h("a", { href: "#/rooms" }, t("Rooms")),
      h("a", { href: roomHref(room) }, nameText(room)),
    ],
    below: showing(feed, h("p", { class: "summary" }), summary),
    beside: feedControls(feed, buttons),
  });
  const standIn = h("div", { class: "card" });
  const content = h("div", { class: "stack" }, report(signal, feed, room, id));
  feed.subscribe(({ data }) => {
    const title = data ? actions.showTitle(data) : t("Show");
    refresh(top.querySelector("h1 bdi"), title);
    nameTab(title);
    refresh(standIn, !data && placeholder(feed));
    standIn.hidden = Boolean(data);
    content.hidden = !data;
  });
  return [top, feedNotice(feed), standIn, content];
}
