// The row of large live numbers at the top of a view.
import { h, refresh } from "../../dom.js";
import { explain } from "../errors.js";
import { feedNotice } from "../feed-views.js";
import { number } from "../format.js";
import { figure } from "../widgets.js";

/**
 * `fields(data)` gives a `[name in the answer, label, hint]` for each figure.
 * One that is not yet known is a dash, never 0.
 */
export function liveFigures(feed, fields) {
  const tiles = h("dl", { class: "tiles" });
  const failure = h("div", { class: "notice", role: "alert" });
  feed.subscribe(({ data, error, isCurrent, isServerSilent }) => {
    const known = (value) => (data?.stale && value === 0 ? null : value);
    tiles.classList.toggle("current", isCurrent);
    tiles.classList.toggle("doubtful", !isCurrent);
    refresh(
      tiles,
      fields(data).map(([name, label, hint]) => figure(label, number(known(data?.[name])), hint)),
    );
    refresh(failure, !data && !isServerSilent && error && explain(error));
  });
  return [feedNotice(feed), failure, tiles];
}
