// One room: its live figures, its audience over time, its viewers and its shows.
import { h, refresh } from "../../dom.js";
import { t } from "../../language.js";
import { get, roomPath } from "../api.js";
import { Feed, LIVE } from "../feed.js";
import { number } from "../format.js";
import { eraseRoomButton } from "../moderation.js";
import { heading } from "../widgets.js";
import { audienceCard } from "./audience.js";
import { liveFigures } from "./live-figures.js";
import { showCards } from "./shows.js";
import { viewersCard } from "./viewers.js";

function counterChips(feed) {
  const chips = h("div", { class: "controls" });
  const chip = ([name, value]) =>
    h("span", { class: "chip" }, name, " ", h("b", {}, number(value)));
  feed.subscribe(({ data }) => refresh(chips, Object.entries(data?.counters ?? {}).map(chip)));
  return chips;
}

export function roomView(signal, room) {
  const live = new Feed(signal, LIVE, () => get(roomPath(room)));
  const audience = audienceCard(signal, roomPath(room), room);
  const shows = showCards(signal, room, () => live.reload());
  const reloadAll = () => [live, audience, shows].forEach((part) => part.reload());
  return [
    heading(room, {
      above: h("a", { href: "#/rooms" }, t("Rooms")),
      beside: [counterChips(live), eraseRoomButton(room, reloadAll)],
    }),
    liveFigures(live, [
      ["count", t("Watching now"), t("each person once")],
      ["recent", t("Last 5 minutes"), t("here now or just left")],
      ["peak", t("Peak"), t("in this show")],
      ["total", t("Total viewers"), t("in this show")],
    ]),
    audience.element,
    h("div", { class: "columns" }, viewersCard(signal, room, 8), shows.first),
    shows.list,
  ];
}
