// Tells the core of a web page: whether a person is looking at it, and where it may store things.
import { changed } from "./changes.js";
import { environment, host } from "./environment.js";
import { pageStorage, watchTabs } from "./tabs.js";

const INPUT = ["pointerdown", "pointermove", "keydown", "wheel"];
// A crawler calls itself compatible, gives an address, or is a product with a version. A word alone
// is not enough, since phones have such names too.
const CRAWLER = /compatible;|\+https?:|(bot|spider|crawler)(-\w+)?\/\d/i;

const isPlaying = () =>
  navigator.mediaSession?.playbackState === "playing" ||
  [...document.querySelectorAll("video,audio")].some((media) => !media.paused);

/** In the capture phase, since some events do not bubble and a page may stop others. */
const listen = (target, types, listener) =>
  types.forEach((type) => target.addEventListener(type, listener, true));

const watchAllInput = () => watchInput(window);

/** In a window and its frames, whose events do not reach it. To do so again changes nothing. */
function watchInput(view) {
  try {
    listen(view, INPUT, host.noteInput);
    // A frame may have loaded, or have been written anew and now taken the focus.
    listen(view, ["blur"], watchAllInput);
    listen(view.document, ["load"], watchAllInput);
    let focused = view.document.activeElement;
    while (focused?.shadowRoot?.activeElement) focused = focused.shadowRoot.activeElement;
    // A window does not list the frames in shadow roots.
    if (focused?.contentWindow) watchInput(focused.contentWindow);
    for (let index = 0; index < view.length; index++) watchInput(view[index]);
  } catch {} // The frame is of another origin.
}

export function watchPage() {
  const noteVisibility = () => host.setHidden(document.hidden);
  const noteOpening = () => host.setSuspended(document.prerendering);
  const noteFreezing = ({ type }) => {
    environment.isFrozen = type === "freeze";
    changed();
  };
  environment.isCrawler = CRAWLER.test(navigator.userAgent);
  environment.isPlaying = isPlaying;
  environment.storage = pageStorage;
  environment.tabs = watchTabs();
  listen(window, ["pagehide"], () => host.setSuspended(true));
  listen(window, ["pageshow", "prerenderingchange"], noteOpening);
  listen(window, ["freeze", "resume"], noteFreezing);
  listen(window, ["online", "offline"], host.noteNetworkChange);
  listen(window, ["visibilitychange"], noteVisibility);
  listen(window, ["storage", "play", "pause"], changed);
  watchAllInput();
  noteOpening();
  noteVisibility();
}
