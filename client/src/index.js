// The client as the server serves it. types/presence.d.ts describes its API.
import { define, forEachElement } from "./elements/define.js";
import { setDefaultServer } from "./registry.js";

export { connect } from "./connect.js";
export { join } from "./join.js";

// Through a variable, or a site's bundler would take the folder for an asset.
const script = import.meta.url;
setDefaultServer(() => new URL("..", script).href);

// A framework may import this on a server, where there is no DOM.
if (globalThis.customElements) forEachElement(define);
