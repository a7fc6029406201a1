// The presence-ws browser client. presence.d.ts describes its API.
import { defineElements } from "./elements/define.js";

export { connect } from "./connect.js";
export { join } from "./join.js";

// A framework may import this on a server, where there is no DOM.
if (globalThis.customElements) defineElements();
