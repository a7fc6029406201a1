// What one user adds to one room's counters. Each addition waits here until the server has counted
// it, or until the page is told that it may be lost.
//
// A message carries all that waits and the running sum, by which the server tells what is new to it.
// So anything may be sent again, by any transport.
import { tick } from "./changes.js";
import { randomId } from "./storage.js";

export const MAX_ADD = 100;
const KEPT_FOR = 30000;
// Additions that are this close in time wait together.
const MERGED_WITHIN = 200;

const total = (parts) => parts.reduce((sum, { by }) => sum + by, 0);

export class Additions {
  sender = randomId();
  /** By counter: the `sum` that is settled, and the `parts` that wait, oldest first. */
  #counters = new Map();
  #onLost;

  /** `onLost` is given a counter and an amount. */
  constructor(onLost) {
    this.#onLost = onLost;
  }

  get isEmpty() {
    return [...this.#counters.values()].every(({ parts }) => !parts.length);
  }

  /** It is not merged with any from before the tick `since`. */
  add(name, by, since) {
    if (!this.#counters.has(name)) this.#counters.set(name, { sum: 0, parts: [] });
    const { parts } = this.#counters.get(name);
    const last = parts[parts.length - 1];
    if (last?.moment > since && Math.abs(Date.now() - last.time) < MERGED_WITHIN) {
      last.by += by;
    } else {
      const part = { by, moment: tick(), time: Date.now() };
      part.timer = setTimeout(() => this.#lose(name, part.moment), KEPT_FOR);
      parts.push(part);
    }
  }

  /**
   * A message's fields for each counter, of what was added before that tick. `rest` is what does not
   * fit in one.
   */
  toSend(before) {
    return [...this.#counters].flatMap(([counter, state]) => {
      // Timers stand still while a laptop sleeps, and the server does not remember sums for long.
      const expired = state.parts.filter(({ time }) => Date.now() - time > KEPT_FOR).pop();
      if (expired) this.#lose(counter, expired.moment);
      const waiting = total(state.parts.filter(({ moment }) => moment < before));
      const by = Math.min(waiting, MAX_ADD);
      const { sender } = this;
      return by ? { counter, by, sender, sum: state.sum + by, rest: waiting - by } : [];
    });
  }

  /** All up to that sum waits no longer. */
  settle(name, sum) {
    const state = this.#counters.get(name);
    while (state?.sum < sum && state.parts.length) {
      const [first] = state.parts;
      const taken = Math.min(first.by, sum - state.sum);
      state.sum += taken;
      first.by -= taken;
      if (!first.by) clearTimeout(state.parts.shift().timer);
    }
  }

  /** Gives up one counter's additions, or else all. */
  drop(name) {
    for (const each of name === undefined ? this.#counters.keys() : [name]) {
      this.#lose(each, Infinity);
    }
  }

  /** Gives up those from before that tick. Returns the others, which were never sent. */
  handOver(since) {
    const next = new Additions(this.#onLost);
    for (const [name, state] of this.#counters) {
      this.#lose(name, since);
      const later = total(state.parts);
      if (later) next.add(name, later, since);
      this.settle(name, Infinity);
    }
    return next;
  }

  #lose(name, until) {
    const state = this.#counters.get(name);
    const by = total(state?.parts.filter(({ moment }) => moment <= until) || []);
    if (!by) return;
    this.settle(name, state.sum + by);
    this.#onLost(name, by);
  }
}
