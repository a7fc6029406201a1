// The whole site at a glance.
import { h } from "../../dom.js";
import { t } from "../../language.js";
import { get } from "../api.js";
import { Feed, LIVE } from "../feed.js";
import { heading } from "../widgets.js";
import { audienceCard } from "./audience.js";
import { healthCard } from "./health.js";
import { liveFigures } from "./live-figures.js";
import { refusalsCard } from "./refusals.js";
import { busiestRoomsCard } from "./rooms.js";

export function overview(signal) {
  return [
    heading(t("Overview")),
    liveFigures(new Feed(signal, LIVE, () => get("site")), () => [
      ["count", t("Online now"), t("each person once")],
      ["recent", t("Last 5 minutes"), t("here now or just left")],
      ["connections", t("Connections"), t("a page counts in each of its rooms")],
      ["rooms", t("Live rooms"), t("with someone in them")],
    ]),
    audienceCard(signal, "site", "site"),
    h("div", { class: "columns" }, busiestRoomsCard(signal, 6), healthCard(signal)),
    refusalsCard(signal),
  ];
}
