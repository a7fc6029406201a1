// Whether a person is looking at this page.
import { changed } from "./changes.js";

const AWAY_WHEN_HIDDEN_FOR = 60000;
// Media stop, and other tabs' notes expire, without an event.
const RECHECK_EVERY = 20000;
const INPUT = ["pointerdown", "pointermove", "keydown", "wheel"];

let unloaded, frozen, longHidden, idle, lastInput, hiddenTimer, idleTimer;

export const isCrawler = () => /bot[/;-]|crawler|spider|google(other|-)/i.test(navigator.userAgent);

/** Nobody has opened the page yet, or they have left it. */
export const isSuspended = () => unloaded || document.prerendering;

const isPlaying = () =>
  navigator.mediaSession?.playbackState === "playing" ||
  [...document.querySelectorAll("video,audio")].some((media) => !media.paused);

/** `idleAfter` is in seconds, and may be Infinity. */
export function isAway(idleAfter) {
  const left = lastInput + idleAfter * 1000 - Date.now();
  idle = left <= 0;
  clearTimeout(idleTimer);
  if (!idle && left < RECHECK_EVERY) idleTimer = setTimeout(changed, left);
  return frozen || ((longHidden || idle) && !isPlaying());
}

function noteInput() {
  lastInput = Date.now();
  if (idle) changed();
}

function noteVisibility(waited) {
  longHidden = waited;
  clearTimeout(hiddenTimer);
  if (document.hidden) hiddenTimer = setTimeout(noteVisibility, AWAY_WHEN_HIDDEN_FOR, true);
  else noteInput();
  changed();
}

export function watchPage(onNetworkChange) {
  function on(type, note) {
    const listener = () => {
      note?.();
      changed();
    };
    // In the capture phase, since some of these do not bubble and a page may stop others.
    addEventListener(type, listener, true);
  }
  on("pagehide", () => (unloaded = true));
  on("pageshow", () => (unloaded = false));
  on("freeze", () => (frozen = true));
  on("resume", () => (frozen = false));
  on("prerenderingchange");
  on("storage");
  on("online", onNetworkChange);
  on("offline", onNetworkChange);
  on("visibilitychange", noteVisibility);
  for (const type of INPUT) addEventListener(type, noteInput, true);
  setInterval(changed, RECHECK_EVERY);
  noteInput();
  noteVisibility();
}
