// The audience curve: mean and peak over time, with values under the pointer or the arrow keys.
import { h, replace, svg } from "../dom.js";
import { t } from "../language.js";
import { DAY_MS, startOfMinute, wallClock } from "./days.js";
import { flowBars, hasFlow } from "./flow.js";
import * as format from "./format.js";
import { causeText } from "./gaps.js";

const ROWS = 4;
// The room that one label of the time axis needs, in pixels.
const TICK_WIDTH = 64;
const MAX_TICKS = 8;
// Between the cursor and its tooltip, in pixels.
const TOOLTIP_GAP = 10;
const TICK_DAYS = [1, 2, 3, 5, 14, 30, 60, 120, 240];
const TICK_MINUTES = [
  1,
  2,
  5,
  10,
  15,
  30,
  60,
  120,
  180,
  360,
  720,
  ...TICK_DAYS.map((n) => n * 1440),
];

/** The smallest round distance between grid lines that fits `highest`. */
function rowHeight(highest) {
  const least = Math.max(highest / ROWS, 1);
  const power = 10 ** Math.floor(Math.log10(least));
  const steps = [1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10].map((factor) => factor * power);
  return steps.find((step) => step >= least && Number.isInteger(step));
}

/** The points at which the server's clock passes a round time, with their labels. */
function timeTicks(points, width) {
  const read = wallClock();
  const walls = points.map((point) => read(startOfMinute(point.at)));
  const span = walls.at(-1) - walls[0];
  const units = TICK_MINUTES.map((minutes) => minutes * 60000);
  const most = Math.min(width / TICK_WIDTH, MAX_TICKS);
  const unit = units.find((length) => span / length <= most) ?? units.at(-1);
  return walls.flatMap((wall, index) => {
    const before = walls[index - 1] ?? wall - 1;
    const passes = (length) => Math.floor(wall / length) > Math.floor(before / length);
    const label = span > DAY_MS && passes(DAY_MS) ? format.monthAndDay : format.axisClock;
    return passes(unit) ? [{ index, text: label(points[index].at) }] : [];
  });
}

/** The API gives zeros for a gap. What is left of a step in one is still drawn. */
const isKnown = (point) => !point.gap || point.peak > 0;

/** The first and last index of each unbroken run of points that pass the test. */
function runs(points, test) {
  const found = [];
  points.forEach((point, index) => {
    if (!test(point)) return;
    const run = found.at(-1);
    if (run?.last === index - 1) run.last = index;
    else found.push({ first: index, last: index });
  });
  return found;
}

export class Chart {
  #given = null;
  #points = []; // a single one is doubled, to make a line
  #top = 1;
  #picked = null;
  #drawing = h("div", { class: "drawing", "aria-hidden": "true" });
  #readout = h("div", { class: "readout", role: "status" });

  element = h(
    "div",
    {
      class: "chart",
      tabindex: 0,
      role: "group",
      "aria-label": t("Viewers over time. The arrow keys read out values."),
      onpointermove: (event) => this.#point(event),
      onpointerdown: (event) => this.#point(event),
      onpointerleave: (event) => event.pointerType === "mouse" && this.#pick(null),
      onblur: () => this.#pick(null),
      onkeydown: (event) => this.#press(event),
    },
    this.#drawing,
    this.#readout,
  );

  constructor(signal) {
    const resizes = new ResizeObserver(() => this.#given && this.draw(this.#given));
    resizes.observe(this.#drawing);
    signal.addEventListener("abort", () => resizes.disconnect());
  }

  draw(points) {
    const row = rowHeight(Math.max(...points.map((point) => point.peak)));
    this.#given = points;
    this.#points = points.length === 1 ? [points[0], points[0]] : points;
    this.#top = row * ROWS;
    const known = runs(this.#points, isKnown);
    const line = (field) => (run) =>
      svg("polyline", { class: field, points: this.#line(run, field) });
    const area = (run) => {
      const [left, right] = this.#edges(run);
      return svg("polygon", { points: `${left},100 ${this.#line(run, "mean")} ${right},100` });
    };
    const band = (run) => {
      const [left, right] = this.#edges(run);
      return h("i", { class: "gap", style: `left: ${left}%; width: ${right - left}%` });
    };
    const levels = Array.from({ length: ROWS + 1 }, (_, level) => level * row);
    this.element.classList.toggle("with-flow", hasFlow(points));
    replace(
      this.#drawing,
      hasFlow(points) && flowBars(points, (index) => this.#x(index)),
      runs(this.#points, (point) => point.gap).map(band),
      levels.map((value) =>
        h(
          "div",
          { class: "level", style: `top: ${this.#y(value)}%` },
          h("span", {}, format.compact(value)),
        ),
      ),
      timeTicks(points, this.#drawing.clientWidth).map(({ index, text }) =>
        h("time", { style: `left: ${this.#x(index)}%` }, text),
      ),
      svg(
        "svg",
        { class: "area", viewBox: "0 0 100 100", preserveAspectRatio: "none" },
        known.map(area),
      ),
      svg(
        "svg",
        { viewBox: "0 0 100 100", preserveAspectRatio: "none" },
        known.map(line("peak")),
        known.map(line("mean")),
      ),
    );
    this.#pick(this.#picked);
  }

  /** A run reaches halfway to its neighbours, so that even a single point shows. */
  #edges({ first, last }) {
    return [Math.max(0, this.#x(first - 0.5)), Math.min(100, this.#x(last + 0.5))];
  }

  #line(run, field) {
    const heights = this.#points.slice(run.first, run.last + 1).map((it) => this.#y(it[field]));
    const [left, right] = this.#edges(run);
    return [
      ...(run.first > 0 ? [`${left},${heights[0]}`] : []),
      ...heights.map((y, index) => `${this.#x(run.first + index)},${y}`),
      ...(right < 100 ? [`${right},${heights.at(-1)}`] : []),
    ].join(" ");
  }

  #x(index) {
    return (index / (this.#points.length - 1)) * 100;
  }

  #y(value) {
    return 100 - (value / this.#top) * 100;
  }

  #point({ clientX }) {
    const { left, width } = this.#drawing.getBoundingClientRect();
    this.#pick(Math.round(((clientX - left) / width) * (this.#points.length - 1)));
  }

  #press(event) {
    const from = this.#picked ?? this.#points.length;
    const to = { ArrowLeft: from - 1, ArrowRight: from + 1, Home: 0, End: Infinity, Escape: null }[
      event.key
    ];
    if (to === undefined) return;
    event.preventDefault();
    this.#pick(to);
  }

  #pick(index) {
    this.#picked = index === null ? null : Math.max(0, Math.min(index, this.#points.length - 1));
    if (index === null) return replace(this.#readout);
    const point = this.#points[this.#picked];
    const { at, mean, peak, joined, left, gap } = point;
    const x = this.#x(this.#picked);
    const entry = (kind, label, value) =>
      h("p", { class: `key ${kind}` }, label, " ", h("b", {}, value));
    const tooltip = h(
      "div",
      { class: this.#y(mean) < 50 ? "tooltip low" : "tooltip" },
      h("strong", {}, format.dateTime(at)),
      isKnown(point) && [
        entry("peak", t("Peak"), format.number(peak)),
        entry("mean", t("Average"), format.number(mean, mean < 100 ? 1 : 0)),
        joined != null && entry("joined", t("Arrivals"), format.number(joined)),
        left != null && entry("left", t("Departures"), format.number(left)),
      ],
      gap && h("p", { class: "key gap" }, causeText(gap.cause)),
    );
    replace(
      this.#readout,
      h("i", { class: "cursor", style: `left: ${x}%` }),
      isKnown(point) && h("i", { class: "dot", style: `left: ${x}%; top: ${this.#y(mean)}%` }),
      tooltip,
    );
    this.#place(tooltip, x);
  }

  /** Beside the cursor where there is room, and never outside the chart. */
  #place(tooltip, x) {
    const { offsetWidth: width, offsetLeft: margin } = this.#readout;
    const cursor = (x / 100) * width;
    const beside = x > 50 ? cursor - TOOLTIP_GAP - tooltip.offsetWidth : cursor + TOOLTIP_GAP;
    tooltip.style.left = `${Math.max(-margin, Math.min(beside, width - tooltip.offsetWidth))}px`;
  }
}
