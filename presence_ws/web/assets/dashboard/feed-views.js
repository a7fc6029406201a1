// The loading, error and stale states of whatever shows a feed.
import { h, refresh } from "../dom.js";
import { t } from "../language.js";
import { BadChoice, HistoryOff, explain } from "./errors.js";
import { isFromRedis } from "./feed.js";
import { exactClock, exactTime } from "./format.js";
import { whyPartial } from "./gaps.js";
import { emptyState } from "./widgets.js";

const catchingUp = () => t("The server is catching up, so these figures may be out of date.");

function whyStale(data) {
  if (isFromRedis(data)) return catchingUp();
  if (data.complete_at === null) return t("Nothing archived yet");
  const time = exactTime(data.complete_at);
  return t("History is overdue, and complete only up to {time}.", { time });
}

function doubt({ data, error, isSlow, isHeld, isServerSilent, loadedAt }) {
  // The frame says once, for all feeds, that the server is silent.
  if (!data || isServerSilent) return null;
  const lastKnown = t("Showing the figures of {time}.", { time: exactClock(loadedAt) });
  if (error) return [lastKnown, " ", explain(error)];
  if (isHeld) return [lastKnown, " ", t("The server is catching up.")];
  if (isSlow) return [lastKnown, " ", t("The server is slow to answer.")];
  return data.stale && whyStale(data);
}

/** A line that appears while the feed's figures cannot be trusted to be current and whole. */
export function feedNotice(feed) {
  const notice = h("div", { class: "notice", role: "status" });
  feed.subscribe(() => refresh(notice, doubt(feed), feed.data && whyPartial(feed.data)));
  return notice;
}

/** What stands in for a feed that has no data. */
export function placeholder(feed) {
  const { error } = feed;
  if (error instanceof HistoryOff) {
    return emptyState(t("History is off"), t("Start the server with a database to keep it."));
  }
  if (error instanceof BadChoice) {
    return h("div", { class: "empty failed", role: "alert" }, h("strong", {}, error.message));
  }
  if (error?.isRefusal && error.status !== 400) return emptyState(error.message);
  if (error) {
    return h(
      "div",
      { class: "empty failed", role: "alert" },
      h("strong", {}, t("Could not load this")),
      h("div", {}, explain(error)),
      h("button", { onclick: () => feed.restart() }, t("Try again")),
    );
  }
  return h(
    "div",
    { class: "skeleton", role: "img", "aria-label": t("Loading") },
    h("i"),
    h("i"),
    h("i"),
  );
}

/** Shows `state` for an answer that is empty, unless it is stale or partial, and proves nothing. */
export function unlessInDoubt(data, state) {
  if (data.partial) return emptyState(t("Nothing is on record"));
  return data.stale || data.pending ? emptyState(t("Not known yet")) : state;
}

/** Keeps `render(data)` in `element`, which is empty while there is no data. */
export function showing(feed, element, render) {
  feed.subscribe(({ data }) => refresh(element, data && render(data)));
  return element;
}

/** Buttons or chips that follow the feed's data. */
export const feedControls = (feed, render) =>
  showing(feed, h("div", { class: "controls" }), render);

/** Keeps `render(data)` on the page, or what stands in for it, below the feed's notice. */
export function feedBody(feed, render) {
  const body = h("div", { class: "body", tabindex: -1 });
  feed.subscribe(({ data }) => refresh(body, data ? render(data) : placeholder(feed)));
  return [feedNotice(feed), body];
}
