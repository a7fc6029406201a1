// Which subscriptions a message of the server is for.
import { changed } from "./changes.js";
import { FIGURES } from "./subscription.js";

export const isAboutOneThing = ({ room, glob, viewers }) => room !== undefined || glob || viewers;

/** Over HTTP, `rooms` has all that are refused for the same cause. */
export const namedBy = (error, subscriptions) =>
  subscriptions.filter(
    (each) => !each.memory.held && [error.rooms || error[each.kind]].flat().includes(each.name),
  );

export function deliver(message, plan, interval) {
  const { type, items, stale } = message;
  const name = message.room || message.glob || "";
  const hasOwnEvent = type === "members" || type === "queue";
  const isOfJoin = hasOwnEvent || type === "added";
  for (const each of plan.get((isOfJoin ? "count" : type) + name)?.group || []) {
    const { additions, held, [FIGURES]: last } = each.memory;
    if (type === "added") {
      if (message.sender === additions.sender) additions.settle(message.counter, message.sum);
      changed();
      continue;
    }
    if (held || (type === "queue" && !each.counted)) continue;
    if (name) {
      each.receive(hasOwnEvent ? type : FIGURES, message);
      continue;
    }
    // A list may leave out what has not changed, or is not known. Its `stale` holds for all.
    const item =
      items.find(({ room, viewer }) => (room || viewer) === each.name) ||
      (last?.stale !== stale && last);
    if (!item) continue;
    // A listed room's listeners get what a joined room's do.
    each.receive(FIGURES, { ...(item.room && { type: "count", interval }), ...item, stale });
  }
}
