// Data that keeps itself fresh, and the loading, error and stale states of what shows it.
import { h, refresh } from "../dom.js";
import { t } from "../language.js";
import { HistoryOff } from "./api.js";
import { exactTime } from "./format.js";
import { emptyState } from "./widgets.js";

export const LIVE = 2000;
export const STEADY = 5000;
export const ARCHIVED = 10000;

/** Calls `load` every `period` ms while the tab is visible, until `signal` aborts. */
export class Feed {
  data = null;
  error = null;
  #listeners = [];
  #turn = 0;
  #timer;

  constructor(signal, period, load) {
    Object.assign(this, { signal, period, load });
    signal.addEventListener("abort", () => clearTimeout(this.#timer));
    document.addEventListener("visibilitychange", () => document.hidden || this.reload(), {
      signal,
    });
    queueMicrotask(() => this.reload());
  }

  subscribe(listener) {
    this.#listeners.push(listener);
    listener(this);
  }

  /** For a new question, to which the old data is no answer. */
  restart() {
    this.#publish(null, null);
    return this.reload();
  }

  async reload() {
    if (this.signal.aborted) return;
    clearTimeout(this.#timer);
    const turn = ++this.#turn;
    const [data, error] = await this.load().then(
      (loaded) => [loaded, null],
      (failure) => [this.data, failure],
    );
    if (turn !== this.#turn || this.signal.aborted) return;
    this.postpone();
    this.#publish(data, error);
  }

  /** Puts the next reload a whole period from now. */
  postpone() {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => document.hidden || this.reload(), this.period);
  }

  #publish(data, error) {
    Object.assign(this, { data, error });
    for (const listener of this.#listeners) listener(this);
  }
}

/** Answers from SQL have `complete_at`, and those from Redis do not. */
function whyStale({ complete_at }) {
  if (complete_at === undefined) return t("The server is catching up, so these figures may be out of date.");
  if (complete_at === null) return t("Nothing archived yet");
  return t("History is overdue, and complete only up to {time}.", { time: exactTime(complete_at) });
}

/** A line that appears while the feed's figures cannot be trusted to be current. */
export function feedNotice(feed) {
  const notice = h("p", { class: "notice", role: "status" });
  feed.subscribe(({ data, error }) => {
    if (error && data) refresh(notice, `${t("Showing the last known figures.")} ${error.message}`);
    else if (data?.stale) refresh(notice, whyStale(data));
    else refresh(notice);
  });
  return notice;
}

/** What stands in for a feed that has no data. */
export function placeholder(feed) {
  if (feed.error instanceof HistoryOff) {
    return emptyState(t("History is off"), t("Start the server with a database to keep it."));
  }
  if (feed.error) {
    const retry = h("button", { onclick: () => feed.restart() }, t("Try again"));
    return h(
      "div",
      { class: "empty failed", role: "alert" },
      h("strong", {}, t("Could not load this")),
      h("span", {}, feed.error.message),
      retry,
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

/** Keeps `render(data)` on the page. */
export function feedBody(feed, render) {
  // Rows must not shift under a pointer that is on its way to one of them.
  const body = h("div", { class: "body", tabindex: -1, onpointermove: () => feed.postpone() });
  feed.subscribe(({ data }) => refresh(body, data ? render(data) : placeholder(feed)));
  return [feedNotice(feed), body];
}
