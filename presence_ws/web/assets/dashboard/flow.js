// The bars under a curve: arrivals above their line and departures below it, on one scale.
import { h, svg } from "../dom.js";
import { compact } from "./format.js";

// Of a step's width. The rest parts a bar from its neighbours.
const BAR_SHARE = 0.7;
// In hundredths of the strip's width, so that a curve of few steps still has bars and not blocks.
const WIDEST_BAR = 3;
// Of the strip's height, so that one person shows beside thousands.
const LEAST_HEIGHT = 2;

export const hasFlow = (points) => points.some(({ joined, left }) => joined > 0 || left > 0);

/** `x(index)` is a step's place, in hundredths of the width. */
export function flowBars(points, x) {
  const most = Math.max(...points.flatMap(({ joined, left }) => [joined ?? 0, left ?? 0]));
  const width = Math.min(x(BAR_SHARE), WIDEST_BAR);
  function bars(field, direction) {
    const outlines = points.map((point, index) => {
      if (!point[field]) return "";
      const from = Math.max(0, x(index) - width / 2);
      const to = Math.min(100, x(index) + width / 2);
      const height = Math.max(LEAST_HEIGHT, (point[field] / most) * 50);
      return `M${from},50v${direction * height}H${to}V50z`;
    });
    return svg("path", { class: field, d: outlines.join("") });
  }
  const level = (top, text) =>
    h("div", { class: "level", style: `top: ${top}%` }, h("span", {}, text));
  return h(
    "div",
    { class: "flow" },
    level(0, `+${compact(most)}`),
    level(50, ""),
    level(100, `−${compact(most)}`),
    svg(
      "svg",
      { viewBox: "0 0 100 100", preserveAspectRatio: "none" },
      bars("joined", -1),
      bars("left", 1),
    ),
  );
}
