// The row of large live numbers at the top of a view.
import { h, refresh } from "../../dom.js";
import { feedNotice } from "../feed.js";
import { number } from "../format.js";
import { figure } from "../widgets.js";

/** A field is `[name in the answer, label, hint]`. A figure not yet known is a dash, never 0. */
export function liveFigures(feed, fields) {
  const tiles = h("dl", { class: "tiles" });
  const failure = h("p", { class: "notice", role: "alert" });
  feed.subscribe(({ data, error }) => {
    tiles.classList.toggle("current", Boolean(data && !error && !data.stale));
    refresh(
      tiles,
      fields.map(([name, label, hint]) => figure(label, number(data?.[name]), hint)),
    );
    refresh(failure, !data && error?.message);
  });
  return [feedNotice(feed), failure, tiles];
}
