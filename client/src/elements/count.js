import { roomHandle } from "../join.js";
import { figureIn } from "../plan.js";
import { COMMON_ATTRIBUTES, PresenceElement } from "./base.js";

// From each size on, the server pushes a coarse figure only in such steps.
const COARSE_STEPS = [
  [1e4, 50],
  [1e5, 50],
  [1e6, 500],
];

/** Whether it shows nothing finer. Some languages shorten no number below a million. */
const isCoarse = ({ format }) =>
  COARSE_STEPS.every(([size, step]) => format(size) === format(size + step - 1));

export class CountElement extends PresenceElement {
  static observedAttributes = [...COMMON_ATTRIBUTES, "room", "observe", "metric", "compact"];
  event = "count";
  #metric;
  #format;

  subscribe(options, isFresh) {
    const room = this.getAttribute("room");
    this.#metric = this.getAttribute("metric") || "count";
    const compact = this.isOn("compact");
    this.#format = this.numberFormat(compact);
    const coarse = compact && isCoarse(this.#format) && this.#metric;
    return room && roomHandle(room, { ...options, coarse }, isFresh);
  }

  render(message) {
    const value = figureIn(message, this.#metric);
    const text = typeof value === "number" ? this.#format.format(value) : "";
    if (this.textContent !== text) this.textContent = text;
    if (!this.getAttribute("aria-live")) this.setAttribute("aria-live", "off");
  }
}
