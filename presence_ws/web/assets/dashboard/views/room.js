// One room: its live figures, its audience over time, its shows, its viewers, line, policy and bans.
import { h, replace } from "../../dom.js";
import { t } from "../../language.js";
import { get, roomPath } from "../api.js";
import { feedControls } from "../feed-views.js";
import { Feed, LIVE } from "../feed.js";
import { ifKnown, unknownCard } from "../known.js";
import { eraseRoomButton } from "../moderation.js";
import { roomLink, visible } from "../names.js";
import { roomHref } from "../routes.js";
import { shareButton } from "../share.js";
import { startShowButton } from "../show-actions.js";
import { counterChips, heading } from "../widgets.js";
import { audienceCard } from "./audience.js";
import { bansCard } from "./bans.js";
import { lineCard } from "./line.js";
import { liveFigures } from "./live-figures.js";
import { policyCard } from "./policy.js";
import { refusalsCard } from "./refusals.js";
import { similarRooms, traceOfRoom } from "./rooms.js";
import { firstArrivalsCard, showsCard } from "./shows.js";
import { viewersCard } from "./viewers.js";

const OFFERED = 8;

const period = (figures) => (figures?.off_air ? t("since the show ended") : t("in this show"));

async function probe(room) {
  const trace = await traceOfRoom(room);
  if (trace.isKnown || trace.stale) return trace;
  const similar = await similarRooms(room, OFFERED);
  return { isKnown: similar.includes(room), similar };
}

async function figuresWithSeats(room) {
  const path = roomPath(room);
  const [figures, { capacity, queue }] = await Promise.all([get(path), get(`${path}/policy`)]);
  return { ...figures, capacity, queue };
}

export function roomView(signal, room) {
  const actions = h("div", { class: "controls" });
  const share = () => shareButton(room, roomHref(room));

  function known(signal) {
    const live = new Feed(signal, LIVE, () => figuresWithSeats(room));
    const counters = feedControls(live, (figures) => counterChips(figures.counters));
    replace(actions, counters, share(), eraseRoomButton(room));
    return [
      liveFigures(live, (figures) => [
        ["count", t("Watching now"), t("each person once"), figures?.capacity],
        figures?.queue && ["waiting", t("In line"), t("waiting for a seat")],
        ["recent", t("Last 5 minutes"), t("here now or just left")],
        ["peak", t("Peak"), period(figures)],
        ["total", t("Total viewers"), period(figures)],
      ]),
      lineCard(signal, room, live),
      audienceCard(signal, roomPath(room), room),
      showsCard(signal, room),
      h("div", { class: "columns" }, viewersCard(signal, room, 8), firstArrivalsCard(signal, room)),
      h("div", { class: "columns" }, policyCard(signal, room), bansCard(signal, room, 5)),
      refusalsCard(signal, { room }),
    ];
  }

  function unknown(signal, feed) {
    replace(actions);
    const notice = unknownCard(feed, {
      title: t("Nothing is known of this room"),
      hint: t("It appears here with its first viewer or its first show."),
      link: roomLink,
      actions: [startShowButton(room), share()],
    });
    // A policy is best set before anybody comes.
    return [notice, refusalsCard(signal, { room }), policyCard(signal, room)];
  }

  return [
    heading(visible(room), { above: h("a", { href: "#/rooms" }, t("Rooms")), beside: actions }),
    ifKnown(signal, { probe: () => probe(room), known, unknown }),
  ];
}
