// The days of a month on which a user was seen.
import { h } from "../../dom.js";
import { t } from "../../language.js";
import { getHistory, viewerPath } from "../api.js";
import { addDays, addMonths, countDays, today } from "../days.js";
import { feedBody } from "../feed-views.js";
import { ARCHIVED, Feed } from "../feed.js";
import { day } from "../format.js";
import { causeText, isLoss } from "../gaps.js";
import { isGuest } from "../names.js";
import { remember, remembered } from "../routes.js";
import { card, emptyState, iconButton } from "../widgets.js";

/** Times in answers are in the server's zone, so they compare with its days as text. */
const touches = ({ since, until }, date) =>
  since.slice(0, 10) <= date && until.slice(0, 23) > `${date}T00:00:00.000`;

function monthGrid({ month, days, gaps }) {
  const first = `${month}-01`;
  const length = countDays(first, `${addMonths(month, 1)}-01`) - 1;
  const sinceMonday = (new Date(first).getUTCDay() + 6) % 7;
  const now = today();
  const weekday = (_, index) =>
    h(
      "b",
      { "aria-hidden": "true" },
      day(addDays(first, index - sinceMonday), { weekday: "short" }),
    );
  function cell(_, index) {
    const date = addDays(first, index);
    const seen = days.includes(date);
    const gap = !seen && gaps?.find((it) => isLoss(it) && touches(it, date));
    return h(
      "time",
      {
        datetime: date,
        class: seen ? "seen" : gap ? "gap" : date > now && "future",
        title: gap && causeText(gap.cause),
        role: seen && "img",
        "aria-label": seen && t("Seen on {day}", { day: day(date) }),
        "aria-current": date === now && "date",
        style: index === 0 && `grid-column: ${sinceMonday + 1}`,
      },
      index + 1,
    );
  }
  return [
    h(
      "div",
      { class: "calendar" },
      Array.from({ length: 7 }, weekday),
      Array.from({ length }, cell),
    ),
    h(
      "footer",
      { class: "pager" },
      h("span", {}, t("Days seen this month: {n}", { n: days.length })),
    ),
  ];
}

export function calendarCard(signal, viewer) {
  const title = t("Days seen");
  if (isGuest(viewer)) {
    return card(title, null, emptyState(t("Days are kept for signed-in viewers only")));
  }
  let month = remembered("month") ?? today().slice(0, 7);
  const caption = h("span", { class: "month", role: "status" });
  const feed = new Feed(signal, ARCHIVED, async () => ({
    month,
    ...(await getHistory(`${viewerPath(viewer)}/days`, { month })),
  }));
  feed.subscribe(
    () => (caption.textContent = day(`${month}-01`, { year: "numeric", month: "long" })),
  );
  const turn = (count) => () => {
    month = addMonths(month, count);
    remember("month", month);
    feed.restart();
  };
  const controls = h(
    "div",
    { class: "controls" },
    iconButton("previous", t("Previous month"), turn(-1)),
    caption,
    iconButton("next", t("Next month"), turn(1)),
  );
  return card(title, controls, feedBody(feed, monthGrid));
}
