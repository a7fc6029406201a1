import { MAX_ADD } from "./additions.js";
import { createHandle } from "./handle.js";
import { ROOM } from "./subscription.js";
import { byteSize } from "./text.js";

const MAX_STATE = 256;

export function roomHandle(room, options, isFresh) {
  if (/^\.{0,2}$/.test(room ?? "")) throw RangeError("presence: bad room name");
  return createHandle(ROOM, room, options, !options.observe, isFresh);
}

export function join(room, options = {}) {
  const handle = roomHandle(room, options);
  const { subscription } = handle;
  const refuse = (message) => subscription.emit("error", { code: "bad_message", message });
  return {
    ...handle.methods,

    setState(state = null) {
      // It is copied, so that what JSON cannot hold throws here.
      const json = JSON.stringify(state);
      if (!handle.isLive) return;
      if (/^({|null)/.test(json) && byteSize(json) <= MAX_STATE) {
        subscription.setState(JSON.parse(json), handle);
      } else {
        refuse(`setState takes an object of up to ${MAX_STATE} bytes`);
      }
    },

    add(counter, by = 1) {
      if (!handle.isLive || (subscription.isClosed && !subscription.doubtedAt)) return false;
      if (by !== (by | 0) || by < 1 || by > MAX_ADD) {
        refuse(`add takes 1 to ${MAX_ADD}`);
        return false;
      }
      subscription.add(`${counter}`, by);
      return true;
    },
  };
}
