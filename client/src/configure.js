// What holds for every call, hook and element.
import { environment } from "./environment.js";
import { plugInStorage } from "./storage.js";

export let configuredServer;
/** Called after each `configure` that names a server. */
export const serverListeners = new Set();

export function configure({ server, storage, WebSocket } = {}) {
  // Without a scheme or a slash, a host's name would be read as a folder of the page.
  if ((server !== undefined || !(storage || WebSocket)) && !/^((http|ws)s?:\/)?\//.test(server)) {
    throw TypeError(`presence: server must start with http://, https:// or /, and is "${server}"`);
  }
  if (storage && !(storage.getItem && storage.setItem)) {
    throw TypeError("presence: storage needs the methods getItem and setItem");
  }
  if (storage) plugInStorage(storage);
  if (WebSocket) environment.WebSocket = WebSocket;
  if (!server) return;
  configuredServer = `${server}`;
  for (const listener of [...serverListeners]) {
    serverListeners.delete(listener);
    listener();
  }
}
