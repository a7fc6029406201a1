// A token's source is a string, a function, or nothing for a guest.
import { changed } from "./changes.js";
import { PATIENCE } from "./retry.js";

const fetchers = {};

/** One address always gives the same function, so that those who name it share a socket. */
export function tokenSource({ token, tokenUrl }) {
  if (token || !tokenUrl) return token || null;
  return (fetchers[tokenUrl] ||= async () => {
    const response = await fetch(tokenUrl, { credentials: "include", cache: "no-store" });
    if (response.status === 401) return;
    if (!response.ok) throw Error(`token-url: ${response.status}`);
    return response.text();
  });
}

async function ask(source) {
  const token = `${(await (source?.call ? source() : source)) || ""}`.trim();
  // An error page, perhaps.
  if (/[^\w.=-]/.test(token)) throw Error("bad token");
  return token;
}

/**
 * `get` keeps its answer until `forget`, so that one token serves a whole outage. It rejects with
 * an error for the page's listeners. `value` is the latest token, if there has been one.
 */
export function keepToken(source) {
  let request;
  const token = {
    get: () => (request ||= fetchToken()),
    forget() {
      if (!token.pending) request = null;
    },
  };

  async function fetchToken() {
    token.pending = true;
    try {
      return (token.value = await new Promise((resolve, reject) => {
        setTimeout(reject, PATIENCE, "token timed out");
        ask(source).then(resolve, reject);
      }));
    } catch (error) {
      request = null;
      throw { code: "connect_failed", message: `${error}` };
    } finally {
      token.pending = false;
      changed();
    }
  }

  return token;
}
