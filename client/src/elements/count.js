import { roomHandle } from "../join.js";
import { figureIn } from "../plan.js";
import { COMMON_ATTRIBUTES, PresenceElement } from "./base.js";

export class CountElement extends PresenceElement {
  static observedAttributes = [...COMMON_ATTRIBUTES, "room", "observe", "metric", "compact"];
  event = "count";
  #metric;
  #format;

  subscribe(options) {
    const room = this.getAttribute("room");
    this.#metric = this.getAttribute("metric") || "count";
    const compact = this.isOn("compact");
    this.#format = this.numberFormat(compact);
    return room && roomHandle(room, { ...options, coarse: compact && this.#metric });
  }

  render(message) {
    const value = figureIn(message, this.#metric);
    const text = typeof value === "number" ? this.#format.format(value) : "";
    if (this.textContent !== text) this.textContent = text;
    if (!this.getAttribute("aria-live")) this.setAttribute("aria-live", "off");
  }
}
