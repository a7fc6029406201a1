// What holds for every call, hook and element.
import { changed } from "../changes.js";
import { environment } from "../environment.js";
import { PREFIX } from "../storage.js";

export let configuredServer;
/** Called after each `configure` that names a server. */
export const serverListeners = new Set();

/** An app's own, with `getItem` and `setItem`. These may give promises, so it is read only once. */
async function plugInStorage(storage) {
  const values = {};
  const warn = (error) => console.warn(`presence: storage failed: ${error}`);
  environment.isLoading = true;
  try {
    for (const key of ["guest", "transport"]) values[key] = await storage.getItem(PREFIX + key);
    environment.storage = {
      read: (key) => values[key],
      async write(key, value) {
        try {
          if (values[key] !== value) await storage.setItem(PREFIX + key, (values[key] = value));
        } catch (error) {
          warn(error);
        }
      },
    };
  } catch (error) {
    warn(error);
  }
  environment.isLoading = false;
  changed();
}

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
