// The client as a site's bundler takes it. types/index.d.ts describes its API.
import { connect as connectInPage } from "../connect.js";
import { define, forEachElement } from "../elements/define.js";
import { join as joinInPage } from "../join.js";
import { setDefaultServer } from "../registry.js";
import { configuredServer, hasServer, waitForServer } from "./server.js";

export { configure } from "./server.js";

function requirePage(name) {
  if (!globalThis.document) throw Error(`presence: ${name} needs a page; call it in the browser`);
}

export function join(room, options) {
  requirePage("join");
  return joinInPage(room, options);
}

export function connect(options) {
  requirePage("connect");
  return connectInPage(options);
}

/** Elements in the page's HTML come alive on import, which is before `configure`. */
function waitingForServer(Element) {
  return class extends Element {
    #stopWaiting;

    subscribe(options) {
      this.#stopWaiting?.();
      if (hasServer(options)) return super.subscribe(options);
      this.#stopWaiting = waitForServer(() => this.connectedCallback());
    }

    disconnectedCallback() {
      this.#stopWaiting?.();
      super.disconnectedCallback();
    }
  };
}

setDefaultServer(configuredServer);
if (globalThis.customElements) {
  forEachElement((name, Element) => define(name, waitingForServer(Element)));
}
