// One caller's share in a subscription.
import { changed } from "./changes.js";
import { renew, subscribe } from "./registry.js";
import { LEAST_GAP } from "./socket.js";
import { tokenSource } from "./token.js";

/** Another handle may have asked for a longer list. */
const ownShare = (message, { members }) =>
  message.items ? { ...message, items: message.items.slice(0, members) } : message;

/** `methods` are the ones that the API hands out. */
export function createHandle(kind, name, given, counted) {
  const options = { ...given };
  const subscription = subscribe(kind, name, options, !!counted);
  const { handles } = subscription;
  const relays = new Set();
  const handle = { options, subscription, relays, isLive: true };

  handle.askAgain = () => {
    const { connection } = subscription;
    if (connection?.renewable && connection.source === tokenSource(options)) renew(connection);
  };

  function release() {
    // Additions that were accepted go out first.
    if (subscription.queued.size) return setTimeout(release, LEAST_GAP);
    handles.delete(handle);
    changed();
  }

  handle.methods = {
    on(type, listener) {
      const relay = (heard, detail) => {
        if (heard !== type) return;
        // Later, so that a listener can neither break nor re-enter the client.
        queueMicrotask(
          () => handle.isLive && relays.has(relay) && listener(ownShare(detail, options)),
        );
      };
      relays.add(relay);
      const missed = subscription.last[type];
      if (missed && /count|members|state/.test(type)) relay(type, missed);
      return () => {
        relays.delete(relay);
      };
    },

    setStatus(status) {
      if (status !== "online" && status !== "away") throw RangeError("presence: bad status");
      if (handle.isLive) subscription.away = status === "away";
      changed();
    },

    /** Null signs out all who share the subscription. */
    setToken(token) {
      if (!handle.isLive) return;
      for (const each of token ? [handle] : handles) {
        each.options.token = token;
        each.options.tokenUrl = null;
      }
      // The last handle's token is the one in use.
      handles.delete(handle);
      handles.add(handle);
      handle.askAgain();
      changed();
    },

    leave() {
      handle.isLive = false;
      // Deferred, so that remounting keeps the subscription.
      setTimeout(release);
    },
  };

  handles.add(handle);
  changed();
  return handle;
}
