// One caller's share in a subscription.
import { changed } from "./changes.js";
import { subscribe } from "./registry.js";
import { CONNECTING } from "./subscription.js";
import { tokenSource } from "./token.js";

const RELEASE_GAP = 100;
const NOT_YET_KNOWN = "?";

/** Another handle may have asked for a longer list. */
const ownShare = (message, { members }) =>
  message.items ? { ...message, items: message.items.slice(0, members) } : message;

/**
 * `methods` are the ones that the API hands out.
 *
 * A fresh handle may be on a page that has been drawn anew after a login. So its token's source is
 * asked again, and it is shown nothing until that has answered. One that `continues` another's work
 * is not fresh.
 */
export function createHandle(kind, name, given, counted, isFresh = !given.continues) {
  const options = { ...given };
  const subscription = subscribe(kind, name, options, !!counted);
  const { handles } = subscription;
  const listeners = new Set();

  function tell(listener, detail) {
    // The page must hear of a lost addition, even after it has left the room.
    const isDue = () => listeners.has(listener) && (handle.isLive || detail.code === "add_lost");
    if (listener.last === detail) return;
    listener.last = detail;
    // Later, so that a listener can neither break nor re-enter the client.
    queueMicrotask(() => isDue() && listener.action(ownShare(detail, options)));
  }

  /** Only the state and the server's latest messages are remembered. */
  function replay(listener) {
    const missed = handle.latest(listener.type);
    if (missed) tell(listener, missed);
  }

  function release() {
    const { additions, ownState } = subscription.memory;
    if (ownState?.handle === handle) subscription.setState(null);
    if (!additions.isEmpty) return setTimeout(release, RELEASE_GAP);
    handles.delete(handle);
    changed();
  }

  const handle = {
    options,
    subscription,
    isLive: true,

    latest(type) {
      if (type === "state") return isFresh ? CONNECTING : subscription.state;
      return isFresh ? undefined : subscription.memory[type];
    },

    hear(type, detail) {
      if (isFresh && type !== "error") return;
      for (const each of listeners) if (each.type === type) tell(each, detail);
    },

    catchUp() {
      if (!isFresh) return;
      isFresh = !!subscription.doubtedAt;
      listeners.forEach(replay);
    },
  };

  handle.methods = {
    on(type, action) {
      const listener = { type, action };
      listeners.add(listener);
      if (isFresh) changed();
      else replay(listener);
      return () => void listeners.delete(listener);
    },

    setStatus(status) {
      if (status !== "online" && status !== "away") throw RangeError("presence: bad status");
      if (handle.isLive) subscription.away = status === "away";
      changed();
    },

    /** Null signs out all who share the subscription. */
    setToken(token) {
      if (!handle.isLive) return;
      // The last source may not have answered yet, and what was done so far is its user's.
      if (tokenSource(options)) subscription.memory.owner ||= NOT_YET_KNOWN;
      for (const each of token ? [handle] : handles) {
        each.options.token = token;
        each.options.tokenUrl = null;
      }
      // The last handle's token is the one in use.
      handles.delete(handle);
      handles.add(handle);
      subscription.doubt(true);
    },

    leave() {
      handle.isLive = false;
      // Deferred, so that remounting keeps the subscription.
      setTimeout(release);
      changed();
    },
  };

  handles.add(handle);
  if (isFresh) subscription.doubt(false, true);
  isFresh ||= !!subscription.doubtedAt;
  changed();
  return handle;
}
