// The lobby counts a guest and a room a user, and the server cannot tell that the two are one
// person. So a tab that is in a room says so, and the lobby's tabs only observe meanwhile.

const KEY = "presence:demo-in-room";
const RENEW_MS = 20000;
// A tab that crashed cannot take its note back. A hidden one renews it only once a minute.
const VALID_MS = 120000;

export function isInRoom() {
  try {
    return Date.now() - localStorage.getItem(KEY) < VALID_MS;
  } catch {
    return false; // Storage is blocked, so each tab is somebody else.
  }
}

function note(present) {
  try {
    if (present) localStorage.setItem(KEY, Date.now());
    else localStorage.removeItem(KEY);
  } catch {}
}

export function stayInRoom() {
  note(true);
  setInterval(note, RENEW_MS, true);
  addEventListener("pageshow", () => note(true));
  addEventListener("pagehide", () => note(false));
  // Another tab has left its room.
  addEventListener("storage", () => isInRoom() || note(true));
}

/** `listener` is called whenever `isInRoom` may have another answer. */
export function watchWhereabouts(listener) {
  setInterval(listener, RENEW_MS);
  for (const type of ["storage", "pageshow"]) addEventListener(type, listener);
}
