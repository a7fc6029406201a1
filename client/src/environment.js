// All that the core knows of where it runs. In a page, page.js fills this in. Elsewhere the app
// may, through `configure` and `host`.
import { changed } from "./changes.js";

const AWAY_WHEN_HIDDEN_FOR = 60000;

/**
 * These may be set too:
 * - `WebSocket`, in place of the global one;
 * - `storage`, with `read(key)` and `write(key, value)`, and `isLoading` while that is being read;
 * - `tabs`, the browser's others, as in tabs.js;
 * - `isSuspended`, `isHidden`, `isFrozen` and `isCrawler`.
 */
export const environment = {
  crypto: globalThis.crypto,
  isPlaying: () => false,
  // These count events, so that a connection can tell that it has missed one.
  networkChanges: 0,
  resumptions: 0,
};

let isLongHidden, hiddenTimer, isIdle, idleTimer;
let lastInput = Date.now();

export const host = {
  setHidden(hidden) {
    if (!environment.isHidden === !hidden) return;
    environment.isHidden = hidden;
    isLongHidden = false;
    clearTimeout(hiddenTimer);
    if (hidden) hiddenTimer = setTimeout(onLongHidden, AWAY_WHEN_HIDDEN_FOR);
    else host.noteInput();
    // In Node, it must not keep the program running.
    hiddenTimer?.unref?.();
    changed();
  },

  setSuspended(suspended) {
    if (environment.isSuspended && !suspended) environment.resumptions++;
    environment.isSuspended = suspended;
    changed();
  },

  noteInput() {
    lastInput = Date.now();
    if (isIdle) changed();
  },

  noteNetworkChange() {
    environment.networkChanges++;
    changed();
  },
};

function onLongHidden() {
  isLongHidden = true;
  changed();
}

/** `idleAfter` is in seconds, and may be Infinity. */
export function isAway(idleAfter) {
  const left = lastInput + idleAfter * 1000 - Date.now();
  isIdle = left <= 0;
  clearTimeout(idleTimer);
  if (!isIdle && left < AWAY_WHEN_HIDDEN_FOR) idleTimer = setTimeout(changed, left);
  return environment.isFrozen || ((isLongHidden || isIdle) && !environment.isPlaying());
}
