// A list from the API, one page at a time.
import { h } from "../dom.js";
import { t } from "../language.js";
import { Feed, feedBody } from "./feed.js";
import { iconButton, table } from "./widgets.js";

/** `load({ limit, cursor })` gives a list; its `note`, if any, is shown below it. */
export function pagedTable(signal, { period, load, columns, empty, limit = 8 }) {
  const cursors = [];
  const feed = new Feed(signal, period, () => load({ limit, cursor: cursors.at(-1) }));

  function back() {
    cursors.pop();
    feed.reload();
  }

  function forward() {
    if (cursors.at(-1) !== feed.data.next) cursors.push(feed.data.next);
    feed.reload();
  }

  function footer({ next, note }) {
    const paging = (next || cursors.length > 0) && [
      iconButton("previous", t("Previous page"), back, cursors.length === 0),
      iconButton("next", t("Next page"), forward, !next),
    ];
    const text = note ?? t("Page {n}", { n: cursors.length + 1 });
    return paging || note
      ? h("footer", { class: "pager" }, h("span", {}, text), paging || null)
      : null;
  }

  return {
    content: feedBody(feed, (page) => [
      page.items.length ? table(columns, page.items) : empty(),
      footer(page),
    ]),
    reload: () => feed.reload(),
    restart() {
      cursors.length = 0;
      feed.restart();
    },
  };
}
