// The row of large live numbers at the top of a view.
import { h, refresh } from "../../dom.js";
import { explain } from "../errors.js";
import { feedNotice } from "../feed-views.js";
import { figure, occupancy } from "../widgets.js";

/**
 * `fields(data)` gives a `[name in the answer, label, hint, limit]` for each figure, or something
 * false. With a limit it reads "3 of 3". One that is not yet known is a dash, never 0.
 */
export function liveFigures(feed, fields) {
  const tiles = h("dl", { class: "tiles" });
  const failure = h("div", { class: "notice", role: "alert" });
  feed.subscribe(({ data, error, isCurrent, isServerSilent }) => {
    const known = (value) => (data?.stale && value === 0 ? null : value);
    tiles.classList.toggle("current", isCurrent);
    tiles.classList.toggle("doubtful", !isCurrent);
    const tile = ([name, label, hint, limit]) =>
      figure(label, occupancy(known(data?.[name]), limit), hint);
    const shown = fields(data).filter(Boolean);
    tiles.style.setProperty("--tiles", shown.length);
    refresh(tiles, shown.map(tile));
    refresh(failure, !data && !isServerSilent && error && explain(error));
  });
  return [feedNotice(feed), failure, tiles];
}
