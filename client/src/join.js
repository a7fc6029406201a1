import { MAX_ADD, queueAdd } from "./adds.js";
import { changed } from "./changes.js";
import { createHandle } from "./handle.js";
import { ROOM } from "./subscription.js";

export function roomHandle(room, options) {
  if (/^\.{0,2}$/.test(room ?? "")) throw RangeError("presence: bad room name");
  return createHandle(ROOM, room, options, !options.observe);
}

export function join(room, options = {}) {
  const handle = roomHandle(room, options);
  const { subscription } = handle;
  return {
    ...handle.methods,

    setState(state = null) {
      // A copy, so that what JSON cannot hold throws here.
      if (handle.isLive) subscription.ownState = JSON.parse(JSON.stringify({ state }));
      changed();
    },

    add(counter, by = 1) {
      if (!handle.isLive || subscription.isClosed) return false;
      if (by !== (by | 0) || by < 1 || by > MAX_ADD) {
        subscription.emit("error", { code: "bad_message", message: `add takes 1 to ${MAX_ADD}` });
        return false;
      }
      subscription.hasAdded = true;
      queueAdd(subscription, counter, by);
      return true;
    },
  };
}
