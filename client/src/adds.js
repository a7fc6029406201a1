// A subscription's additions to counters. They are merged while they wait, and never sent twice.
import { changed } from "./changes.js";

export const MAX_ADD = 100;
const KEPT_FOR = 30000;

/** `adds` holds `[counter, by]` pairs. */
export function reportLost(subscription, adds) {
  for (const [counter, by] of adds) {
    subscription.emit("error", { code: "add_lost", message: "add lost", counter, by });
  }
}

export function dropQueued(subscription) {
  reportLost(subscription, subscription.queued);
  subscription.queued.clear();
}

export function queueAdd(subscription, counter, by) {
  const { queued } = subscription;
  if (!queued.size) {
    clearTimeout(subscription.dropTimer);
    subscription.dropTimer = setTimeout(dropQueued, KEPT_FOR, subscription);
  }
  queued.set(counter, (queued.get(counter) || 0) + by);
  changed();
}

/** The subscription of a plan's step whose additions can be sent now, if any. */
export const withAdds = ({ group }) => group.find((each) => each.isOpen && each.queued.size);

/** As much as one message may carry, as `[counter, by]`. Empty if there is nothing to send. */
export function takeAdd(step) {
  const subscription = withAdds(step);
  if (!subscription) return [];
  const { queued } = subscription;
  const [[counter, sum]] = queued;
  const by = Math.min(sum, MAX_ADD);
  queued.delete(counter);
  if (sum > by) queued.set(counter, sum - by);
  subscription.unconfirmed.push([counter, by]);
  return [counter, by];
}
