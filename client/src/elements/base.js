// What the elements share: a handle that follows their attributes, and the marks of its state.
import { OPEN } from "../subscription.js";

export const COMMON_ATTRIBUTES = ["token", "token-url", "guest", "server", "storage"];
const STATUSES = ["online", "away", "offline"];

let warned;

/** No value removes the attribute. Nothing is written twice, since each write renders again. */
export function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null) element.removeAttribute(name);
    else if (element.getAttribute(name) !== value) element.setAttribute(name, value);
  }
}

export function create(tag, attributes, ...children) {
  const element = document.createElement(tag);
  setAttributes(element, attributes);
  element.append(...children);
  return element;
}

/** Gives the element a shadow root with this style and content. Returns the first child. */
export function attachStyled(element, css, ...children) {
  const root = element.attachShadow({ mode: "open" });
  // A Content-Security-Policy may forbid <style>, which only Safari before 16.4 needs.
  if (root.adoptedStyleSheets) {
    const sheet = new CSSStyleSheet();
    sheet.replaceSync(css);
    root.adoptedStyleSheets = [sheet];
  } else {
    root.append(create("style", {}, css));
  }
  root.append(...children);
  return children[0];
}

/**
 * A subclass has `event`, the type of message that it shows; `subscribe(options)`, which returns a
 * handle if the attributes name something; and `render(message)`.
 */
export class PresenceElement extends (globalThis.HTMLElement ?? Object) {
  #handle;
  #connected;

  constructor() {
    super();
    // Libraries that morph a page, such as Turbo, put an element back to its HTML.
    new MutationObserver(() => this.#show()).observe(this, { attributes: true, childList: true });
  }

  connectedCallback() {
    this.#connected = true;
    this.#follow();
  }

  disconnectedCallback() {
    this.#connected = false;
    this.#follow();
  }

  attributeChangedCallback(name, old, value) {
    if (!this.#connected) return;
    if (old !== value) this.#follow();
    else if (name === "token-url") this.#handle?.askAgain();
  }

  isOn(name) {
    return (this.getAttribute(name) ?? "false") !== "false";
  }

  numberFormat(compact) {
    const style = compact ? { notation: "compact", maximumFractionDigits: 1 } : {};
    try {
      const { lang } = this.closest("[lang]") || document.documentElement;
      return Intl.NumberFormat(lang.replace("_", "-"), style);
    } catch {
      return Intl.NumberFormat([], style);
    }
  }

  /** A status in the page's language. */
  label(status) {
    return this.getAttribute("labels")?.split(",")[STATUSES.indexOf(status)] || status;
  }

  #follow() {
    const [token, tokenUrl, guest, server, storage] = COMMON_ATTRIBUTES.map((name) =>
      this.getAttribute(name),
    );
    this.#handle?.methods.leave();
    const options = { token, tokenUrl, guest, server, storage, observe: this.isOn("observe") };
    const handle = (this.#handle = (this.#connected && this.subscribe(options)) || null);
    for (const type of [this.event, "state", "error"]) handle?.methods.on(type, () => this.#show());
    handle?.methods.on("error", (detail) => {
      // A connection's error reaches all its elements.
      if (detail !== warned)
        console.warn(`presence: ${handle.subscription.name}: ${detail.message}`);
      warned = detail;
      const init = { detail, bubbles: true, composed: true };
      this.dispatchEvent(new CustomEvent("presence-error", init));
    });
    this.#show();
  }

  #show() {
    const { state, [this.event]: message } = this.#handle?.subscription.last || {};
    const stale = message && (message.stale || state !== OPEN);
    setAttributes(this, { state, stale: stale ? "" : null });
    this.render(message);
  }
}
