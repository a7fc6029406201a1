// The API answers zeros for any name. This shows a page only for a name that something is known of.
import { h, refresh, replace } from "../dom.js";
import { t } from "../language.js";
import { feedNotice, placeholder } from "./feed-views.js";
import { Feed, STEADY } from "./feed.js";
import { emptyState } from "./widgets.js";

/** Where the question cannot be answered, the usual page says what is wrong, card by card. */
function stateOf({ data, error, isSlow }) {
  if (data) return data.isKnown || data.stale ? "known" : "unknown";
  return (error || isSlow) && !error?.isRefusal ? "known" : "waiting";
}

/**
 * `probe()` gives `{ isKnown, stale, similar }`. `known(signal)` and `unknown(signal, feed)` give
 * the content, and are called anew whenever the answer changes.
 */
export function ifKnown(signal, { probe, known, unknown }) {
  const feed = new Feed(signal, STEADY, probe);
  const element = h("div", { class: "stack" });
  let state, content;

  function waiting() {
    const box = h("div", { class: "card" });
    feed.subscribe(() => refresh(box, placeholder(feed)));
    return box;
  }

  signal.addEventListener("abort", () => content.abort());
  feed.subscribe(() => {
    if (state === stateOf(feed)) return;
    state = stateOf(feed);
    content?.abort();
    content = new AbortController();
    const focused = document.activeElement;
    replace(element, { known, unknown, waiting }[state](content.signal, feed));
    if (!focused.isConnected) element.closest("[tabindex]")?.focus({ preventScroll: true });
  });
  return element;
}

/** Says that a name is unknown, and offers the similar ones that the probe found. */
export function unknownCard(feed, { title, hint, link, actions }) {
  const offers = h("div", { class: "offers" });
  feed.subscribe(({ data }) => {
    const links = data?.similar?.map((name) => h("li", {}, link(name))) ?? [];
    refresh(offers, links.length > 0 && [h("p", {}, t("Did you mean:")), h("ul", {}, links)]);
  });
  const buttons = h("div", { class: "controls" }, actions);
  return [feedNotice(feed), h("div", { class: "card" }, emptyState(title, hint, offers, buttons))];
}
