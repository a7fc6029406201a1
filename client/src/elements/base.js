// What the elements share: a handle that follows their attributes, and the marks of its state.
import { isAnswered } from "../subscription.js";

export const COMMON_ATTRIBUTES = ["token", "token-url", "guest", "server", "storage"];
const STATUSES = ["online", "away", "offline"];

const SWITCHES = ["observe", "compact"];

let warned;

const propertyOf = (attribute) => attribute.replace(/-(.)/g, (_, letter) => letter.toUpperCase());
const mirroredBy = (Element) => [...Element.observedAttributes, "labels"];

/** Gives the class a property for each attribute, which is what some frameworks set. */
export function mirrorAttributes(Element) {
  for (const name of mirroredBy(Element)) {
    Object.defineProperty(Element.prototype, propertyOf(name), {
      get() {
        return SWITCHES.includes(name) ? this.isOn(name) : this.getAttribute(name);
      },
      set(value) {
        if (value == null || value === false) this.removeAttribute(name);
        else this.setAttribute(name, value === true ? "" : value);
      },
    });
  }
}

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
 * A subclass has `event`, the type of message that it shows; `subscribe(options, isFresh)`, which
 * returns a handle if the attributes name something; and `render(message)`, which
 * gets the line's message while the viewer waits.
 */
export class PresenceElement extends (globalThis.HTMLElement ?? Object) {
  #handle;
  #last;
  #connected;

  constructor() {
    super();
    // Libraries that morph a page, such as Turbo, put an element back to its HTML.
    new MutationObserver(() => {
      // That page may be another user's.
      if (!this.hasAttribute("state")) this.#handle?.subscription.doubt();
      this.#show();
    }).observe(this, { attributes: true, childList: true });
  }

  connectedCallback() {
    // A property that was set before the element was defined hides the class's.
    for (const name of mirroredBy(this.constructor).map(propertyOf)) {
      const value = this[name];
      if (Object.keys(this).includes(name) && delete this[name]) this[name] = value;
    }
    this.#connected = true;
    // One that is only being moved still has its handle in the subscription.
    this.#follow(!this.#last?.subscription.handles.has(this.#last));
  }

  disconnectedCallback() {
    this.#connected = false;
    this.#follow();
  }

  attributeChangedCallback(name, old, value) {
    // To name the same source again is how a page says that somebody has signed in or out.
    const namesToken = name.startsWith("token");
    if (!this.#connected || (old === value && !namesToken)) return;
    this.#follow(namesToken || !this.#handle);
    if (namesToken) this.#handle?.subscription.doubt(true);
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

  #follow(isFresh) {
    const [token, tokenUrl, guest, server, storage] = COMMON_ATTRIBUTES.map((name) =>
      this.getAttribute(name),
    );
    isFresh ||= !!this.#handle?.subscription.doubtedAt;
    this.#last = this.#handle;
    this.#last?.methods.leave();
    const options = { token, tokenUrl, guest, server, storage, observe: this.isOn("observe") };
    const handle = (this.#handle = (this.#connected && this.subscribe(options, isFresh)) || null);
    for (const type of [this.event, "queue", "state", "reset"]) {
      handle?.methods.on(type, () => this.#show());
    }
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
    const state = this.#handle?.latest("state");
    const message = this.#handle?.latest(this.event) || this.#handle?.latest("queue");
    const stale = message && (message.stale || !isAnswered(state));
    setAttributes(this, { state, stale: stale ? "" : null });
    this.render(message);
  }
}
