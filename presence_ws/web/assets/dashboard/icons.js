// Line icons on a 20 by 20 grid.
import { svg } from "../dom.js";

const PATHS = {
  overview: "M2.5 10.5h3l2.5-6 4 11 2.5-5h3",
  rooms:
    "M4.5 4h11a2 2 0 0 1 2 2v8a2 2 0 0 1-2 2h-11a2 2 0 0 1-2-2V6a2 2 0 0 1 2-2zM8.5 7.5v5l4-2.5z",
  viewers: "M10 3a3.2 3.2 0 1 0 0 6.4A3.2 3.2 0 0 0 10 3zM4 17c.4-3 2.7-4.7 6-4.7s5.6 1.7 6 4.7",
  bans: "M10 3a7 7 0 1 0 0 14 7 7 0 0 0 0-14zM5 5l10 10",
  theme: "M16.5 12A7 7 0 0 1 8 3.5a7 7 0 1 0 8.5 8.5z",
  language: "M10 3a7 7 0 1 0 0 14 7 7 0 0 0 0-14zM3 10h14M10 3c-4 4-4 10 0 14 4-4 4-10 0-14z",
  leave: "M8 3.5H4v13h4M8.5 10H17m-3-3 3 3-3 3",
  download: "M10 3v9.5M6.5 9l3.5 3.5L13.5 9M4 16.5h12",
  previous: "m12 5-5 5 5 5",
  next: "m8 5 5 5-5 5",
};

export function icon(name) {
  return svg(
    "svg",
    { class: "icon", viewBox: "0 0 20 20", "aria-hidden": "true" },
    svg("path", { d: PATHS[name] }),
  );
}
