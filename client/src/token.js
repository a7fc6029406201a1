// A token's source is a string, a function, or nothing for a guest.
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

/** The source's token, which is empty for a guest. */
export async function fetchToken(source) {
  let timer;
  const timeout = new Promise((_, reject) => {
    timer = setTimeout(reject, PATIENCE, "token timed out");
  });
  try {
    const answer = await Promise.race([source?.call ? source() : source, timeout]);
    const token = `${answer || ""}`.trim();
    // An error page, perhaps.
    if (/[^\w.=-]/.test(token)) throw Error("bad token");
    return token;
  } finally {
    clearTimeout(timer);
  }
}

/**
 * What a token says, unchecked: its `user`, and when it `expires`. The user is "" for a guest, and
 * null if this is no JWT, which the server will refuse.
 */
export function readToken(token) {
  if (!token) return { user: "" };
  try {
    const payload = atob(token.split(".")[1].replace(/-/g, "+").replace(/_/g, "/"));
    // As a number, a long id would be rounded into somebody else's.
    const json = payload.replace(/("sub"\s*:\s*)(-?\d+)/g, '$1"$2"');
    const { sub, exp } = JSON.parse(json);
    return { user: `user ${sub}`, expires: exp * 1000 };
  } catch {
    return { user: null };
  }
}
