// A list from the API, one page at a time.
import { h } from "../dom.js";
import { t } from "../language.js";
import { MAX_LIMIT } from "./api.js";
import { feedBody, unlessInDoubt } from "./feed-views.js";
import { Feed } from "./feed.js";
import { number } from "./format.js";
import { remember, remembered } from "./routes.js";
import { iconButton, table } from "./widgets.js";

/** The start of a list: at least `count` items, if it has so many. */
async function loadStart(load, count) {
  const list = await load({ limit: Math.min(count, MAX_LIMIT) });
  while (list.next && list.items.length < count) {
    const limit = Math.min(count - list.items.length, MAX_LIMIT);
    const { items, next, stale } = await load({ limit, cursor: list.next });
    Object.assign(list, { items: list.items.concat(items), next, stale: list.stale || stale });
  }
  return list;
}

/**
 * `load({ limit, cursor })` gives a list; its `note` and `total`, if any, are shown below it.
 * The page is remembered under `name`, for Back and for a change of language. The feed's `items`
 * reach from the start of the list through that page, or to `atLeast()` if that is further.
 */
export function pagedTable(signal, { name, period, load, columns, empty, limit = 8, atLeast }) {
  let wanted = Number(remembered(name)) || 0;
  const feed = new Feed(signal, period, loadWanted);

  function want(index) {
    wanted = index;
    remember(name, index);
  }

  // A cursor keeps to the moment and the show of its first page, so none outlives a refresh.
  async function loadWanted() {
    const asked = wanted;
    const list = await loadStart(load, Math.max((asked + 1) * limit + 1, atLeast?.() ?? 0));
    const index = Math.min(asked, Math.max(0, Math.ceil(list.items.length / limit) - 1));
    if (index < asked && asked === wanted && !list.stale && !signal.aborted) want(index);
    return { ...list, index };
  }

  function turn(step) {
    want(feed.data.index + step);
    feed.reload();
  }

  function footer({ items, index, total, note }) {
    const hasPages = items.length > limit;
    const isLast = items.length <= (index + 1) * limit;
    const parts = [
      total > 0 && t("{n} in all", { n: number(total) }),
      hasPages && t("Page {n}", { n: number(index + 1) }),
      note,
    ].filter(Boolean);
    const paging = hasPages && [
      iconButton("previous", t("Previous page"), () => turn(-1), index === 0),
      iconButton("next", t("Next page"), () => turn(1), isLast),
    ];
    const caption = h("span", {}, parts.join(" · "));
    return parts.length > 0 && h("footer", { class: "pager" }, caption, paging);
  }

  function rows(list) {
    const shown = list.items.slice(list.index * limit, (list.index + 1) * limit);
    return shown.length > 0 ? table(columns, shown) : unlessInDoubt(list, empty());
  }

  return {
    feed,
    content: feedBody(feed, (list) => [rows(list), footer(list)]),
    /** For a new question. */
    restart() {
      want(0);
      feed.restart();
    },
  };
}
