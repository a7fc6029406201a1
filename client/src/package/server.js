// The server's address. A bundle cannot tell it from its own, as the served script does.
import { configuredServer, serverListeners } from "./configure.js";

const WARN_AFTER = 3000;
const NO_SERVER = "presence: no server address: call configure({ server }), or give `server`";

let warning;

export function requireServer() {
  if (!configuredServer) throw Error(NO_SERVER);
  if (configuredServer.startsWith("/") && !globalThis.location) {
    throw TypeError(`presence: without a page, server must start with http, and is "${configuredServer}"`);
  }
  return configuredServer;
}

export const hasServer = (options) => Boolean(options.server || configuredServer);

/**
 * Calls `resume` after `configure`, since a bundler decides which module runs first. Returns a
 * function that ends the wait.
 */
export function waitForServer(resume) {
  serverListeners.add(resume);
  warning ??= setTimeout(() => {
    warning = null;
    if (serverListeners.size) console.warn(NO_SERVER);
  }, WARN_AFTER);
  return () => serverListeners.delete(resume);
}
