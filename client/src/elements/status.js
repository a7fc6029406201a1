import { createHandle } from "../handle.js";
import { FIGURES, VIEWER } from "../subscription.js";
import { attachStyled, COMMON_ATTRIBUTES, create, PresenceElement, setAttributes } from "./base.js";

// A disc, a half disc and a ring, so that colour is not the only sign.
const STYLE = /* css */ `
  span {
    display: inline-flex;
    width: var(--presence-size, 0.7em);
    height: var(--presence-size, 0.7em);
    border-radius: 9em;
    box-shadow: inset 0 0 0 2px;
    forced-color-adjust: none;
    color: #0000;
  }
  [part~="online"] {
    color: var(--presence-online, #194);
    background: var(--presence-online, #194);
  }
  [part~="away"] {
    color: var(--presence-away, #c70);
    background: linear-gradient(90deg, var(--presence-away, #c70) 50%, #0000 50%);
  }
  [part~="offline"] {
    color: var(--presence-offline, #888);
  }
`;

export class StatusElement extends PresenceElement {
  static observedAttributes = [...COMMON_ATTRIBUTES, "viewer"];
  event = FIGURES;
  #dot = attachStyled(this, STYLE, create("span", {}), " ", create("slot", {}));

  subscribe(options, isFresh) {
    const viewer = this.getAttribute("viewer");
    return viewer && createHandle(VIEWER, viewer, options, false, isFresh);
  }

  render(message) {
    const status = message?.status;
    const label = status && this.label(status);
    setAttributes(this, { status });
    setAttributes(this.#dot, {
      role: status && "img",
      part: status && `dot ${status}`,
      "aria-label": label,
      title: label,
    });
  }
}
