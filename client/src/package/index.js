// The client as a site's bundler takes it. types/index.d.ts describes its API.
import { define, forEachElement } from "../elements/define.js";
import { environment } from "../environment.js";
import { watchPage } from "../page.js";
import { setDefaultServer } from "../registry.js";
import { hasServer, requireServer, waitForServer } from "./server.js";

export { connect } from "../connect.js";
export { host } from "../environment.js";
export { join } from "../join.js";
export { configure } from "./configure.js";

/** Elements in the page's HTML come alive on import, which is before `configure`. */
function waitingForServer(Element) {
  return class extends Element {
    #stopWaiting;

    subscribe(options, isFresh) {
      this.#stopWaiting?.();
      if (hasServer(options)) return super.subscribe(options, isFresh);
      this.#stopWaiting = waitForServer(() => this.connectedCallback());
    }

    disconnectedCallback() {
      this.#stopWaiting?.();
      super.disconnectedCallback();
    }
  };
}

// React Native and Node 18 have none.
environment.crypto ??= {
  getRandomValues: (numbers) => numbers.map(() => Math.random() * 2 ** 32 + Date.now()),
};
setDefaultServer(requireServer);
if (globalThis.document) watchPage();
if (globalThis.customElements) {
  forEachElement((name, Element) => define(name, waitingForServer(Element)));
}
