// A list from the API, one page at a time.
import { h } from "../dom.js";
import { t } from "../language.js";
import { feedBody, unlessInDoubt } from "./feed-views.js";
import { Feed } from "./feed.js";
import { number } from "./format.js";
import { remember, remembered } from "./routes.js";
import { emptyState, iconButton, table } from "./widgets.js";

const isGone = (page) => page.items.length === 0 && !page.next && !page.stale;

const hasPages = ({ next, trail }) => Boolean(next) || trail.length > 0;

function caption(page) {
  const parts = [
    page.total > 0 && t("{n} in all", { n: number(page.total) }),
    hasPages(page) && t("Page {n}", { n: number(page.trail.length + 1) }),
  ];
  return page.note ?? parts.filter(Boolean).join(" · ");
}

/**
 * `load({ limit, cursor })` gives a list; its `note` or `total`, if any, is shown below it.
 * The page is remembered under `name`, for Back and for a change of language.
 */
export function pagedTable(signal, { name, period, load, columns, empty, limit = 8 }) {
  // The cursors of the pages after the first, up to the one that is wanted.
  let wanted = remembered(name) ?? [];
  let total;
  const feed = new Feed(signal, period, loadWanted);

  function want(trail) {
    wanted = trail;
    remember(name, trail);
  }

  async function loadWanted() {
    const trail = wanted;
    const page = await load({ limit, cursor: trail.at(-1) }).catch((error) => {
      // The cursor belongs to a list that has changed, such as that of the last current show.
      if (trail.length > 0 && error.status === 400) return { items: [] };
      throw error;
    });
    if (trail.length > 0 && trail === wanted && isGone(page) && !signal.aborted) {
      want([]);
      return loadWanted();
    }
    // Only a first page need have a total.
    if (trail.length === 0) total = page.total;
    return { total, ...page, trail };
  }

  function turn(step) {
    const { trail, next } = feed.data;
    want(step > 0 ? [...trail, next] : trail.slice(0, -1));
    feed.reload();
  }

  function footer(page) {
    const paging = hasPages(page) && [
      iconButton("previous", t("Previous page"), () => turn(-1), page.trail.length === 0),
      iconButton("next", t("Next page"), () => turn(1), !page.next),
    ];
    const text = caption(page);
    return text ? h("footer", { class: "pager" }, h("span", {}, text), paging) : null;
  }

  function rows(page) {
    if (page.items.length > 0) return table(columns, page.items);
    // A search may go through a whole page of the server's without a match.
    return page.next ? emptyState(t("No match on this page")) : unlessInDoubt(page, empty());
  }

  return {
    feed,
    content: feedBody(feed, (page) => [rows(page), footer(page)]),
    /** For a new question. */
    restart() {
      want([]);
      feed.restart();
    },
  };
}
