// One show, as a report that its host can print or send on.
import { h, refresh } from "../../dom.js";
import { t } from "../../language.js";
import { MAX_LIMIT, getHistory, roomPath, showPath } from "../api.js";
import { firstKeptDay, firstKeptInstant } from "../days.js";
import { downloadButtons } from "../downloads.js";
import {
  feedBody,
  feedControls,
  feedNotice,
  placeholder,
  showing,
  unlessInDoubt,
} from "../feed-views.js";
import { ARCHIVED, Feed, STEADY } from "../feed.js";
import { dateTime, duration, elapsed, number, percent, span, timeNear } from "../format.js";
import { figureWriter, pointsOf } from "../gaps.js";
import { nameText } from "../names.js";
import { stepFor } from "../range-picker.js";
import { redirect, roomHref, showHref } from "../routes.js";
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
  retitle,
} from "../widgets.js";
import { attendance } from "./attendance.js";
import { watchTimeFigure } from "./audience.js";
import { curve, upToLastPoint } from "./curve.js";
import { firstArrivalsCard } from "./shows.js";

async function loadShow(room, id) {
  const show = await getHistory(showPath(room, id));
  const end = show.ended_at ? Date.parse(show.ended_at) : session.now();
  const query = { show: show.id, step: stepFor(end - Date.parse(show.started_at)) };
  const series = await getHistory(`${roomPath(room)}/series`, { ...query, limit: MAX_LIMIT });
  const isKept = (time) => time >= firstKeptDay();
  const points = pointsOf(series, query.step).filter(({ at, gap }) => gap || isKept(at));
  const newest = show.ended_at && (await getHistory(`${roomPath(room)}/shows`, { limit: 1 }));
  return {
    ...show,
    onAirNow: newest?.items.find(actions.isOnAir),
    query: show.ended_at ? query : upToLastPoint(query, points),
    points,
    isOver: Boolean(show.ended_at),
    isCut: !isKept(show.started_at),
    hasAllVisits: Date.parse(show.started_at) >= firstKeptInstant(),
    hasNoVisits: end < firstKeptInstant(),
  };
}

function summary(room, show) {
  const { started_at: start, ended_at: end, onAirNow } = show;
  const state = show.off_air ? t("Off air") : end ? t("Ended") : t("On air");
  return [
    badge(actions.isOnAir(show) ? "good" : "plain", state),
    h("span", {}, end ? span(start, end) : dateTime(start)),
    h("span", {}, elapsed(start, end)),
    onAirNow &&
      h(
        "a",
        { class: "link screen-only", href: showHref(room, onAirNow.id) },
        t("Now on air: {show}", { show: actions.showTitle(onAirNow) }),
      ),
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
  // In a large show that 0.2 stored, `total` is an estimate and may fall short of these counts.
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

function report(signal, feed, room, id, attendanceCard) {
  const file = (kind) => `${room}-show-${id}-${kind}`;
  const download = (label, route, query) =>
    downloadButtons(() => [`${roomPath(room)}/${route}`, query(feed.data), file(route)], label);
  const series = download(t("Curve"), "series", (show) => show.query);
  const visits = download(t("Visits"), "visits", (show) => ({ show: show.id }));
  const first = firstArrivalsCard(signal, room, id);
  first.classList.add("screen-only");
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
    attendanceCard,
    first,
  ];
}

const trail = (room) => [
  h("a", { href: "#/rooms" }, t("Rooms")),
  h("a", { href: roomHref(room) }, nameText(room)),
];

/** `current` moves on at each start and end, so the reader is sent to the show's own address. */
export function currentShowView(signal, room) {
  const feed = new Feed(signal, STEADY, () => getHistory(showPath(room, "current")));
  feed.subscribe(({ data }) => data && redirect(showHref(room, data.id)));
  const body = feedBody(feed, () => null);
  return [heading(t("Show"), { above: trail(room) }), h("div", { class: "card" }, body)];
}

export function showView(signal, room, id) {
  const feed = new Feed(signal, ARCHIVED, () => loadShow(room, id));
  const { element: attendanceCard, printout } = attendance(signal, room, id, feed);
  const goTo = (show) => signal.aborted || (location.hash = showHref(room, show.id));
  const buttons = (show) => [
    printout.button(),
    shareButton(room, showHref(room, show.id)),
    actions.renameShowButton(room, show),
    actions.endShowButton(room, show) || actions.startShowButton(room, goTo),
  ];
  const top = heading(t("Show"), {
    above: trail(room),
    below: showing(feed, h("p", { class: "summary" }), (show) => summary(room, show)),
    beside: feedControls(feed, buttons),
  });
  const standIn = h("div", { class: "card" });
  const content = h("div", { class: "stack" }, report(signal, feed, room, id, attendanceCard));
  feed.subscribe(({ data }) => {
    retitle(top, data ? actions.showTitle(data) : t("Show"));
    refresh(standIn, !data && placeholder(feed));
    standIn.hidden = Boolean(data);
    content.hidden = !data;
  });
  return [top, feedNotice(feed), standIn, content, printout.element];
}
