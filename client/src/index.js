// The client as the server serves it. types/presence.d.ts describes its API.
import { define, forEachElement } from "./elements/define.js";
import { watchPage } from "./page.js";
import { setDefaultServer } from "./registry.js";

export { connect } from "./connect.js";
export { host } from "./environment.js";
export { join } from "./join.js";

// Through a variable, or a site's bundler would take the folder for an asset.
const script = import.meta.url;
setDefaultServer(() => new URL("..", script).href);

if (globalThis.document) watchPage();
if (globalThis.customElements) forEachElement(define);
