// Data that keeps itself fresh, and knows how far it can be trusted.
import { session } from "./session.js";

export const LIVE = 2000;
export const STEADY = 5000;
export const ARCHIVED = 10000;

// With LIVE, this has a server that hangs noticed within five seconds.
const SLOW_MS = 2500;
// A refill takes seconds. After this long, doubtful figures are better than old ones.
const HOLD_MS = 60000;

const running = new Set();
let isServerSilent = false;

/** Answers from SQL have `complete_at`, and those from Redis do not. */
export const isFromRedis = (data) => data.complete_at === undefined;

/** After a change, which may show anywhere on the page. */
export function reloadAll() {
  for (const feed of running) feed.reload();
}

/** While the server is silent, no feed is current, however lately it was loaded. */
export function setServerSilent(isSilent) {
  if (isSilent === isServerSilent) return;
  isServerSilent = isSilent;
  for (const feed of running) {
    if (!isSilent && feed.error) feed.reload();
    feed.publish();
  }
}

/** Calls `load` every `period` ms while the tab is visible, until `signal` aborts. */
export class Feed {
  data = null;
  error = null;
  /** When `data` came, by the server's clock. */
  loadedAt = null;
  isSlow = false;
  /** Whether `data` is being kept in place of answers from a Redis that may lack viewers. */
  isHeld = false;
  #listeners = [];
  #turn = 0;
  #isLoading = false;
  #timer;

  constructor(signal, period, load) {
    Object.assign(this, { signal, period, load });
    running.add(this);
    signal.addEventListener("abort", () => {
      running.delete(this);
      clearTimeout(this.#timer);
    });
    document.addEventListener("visibilitychange", () => this.#poll(), { signal });
    queueMicrotask(() => this.reload());
  }

  get isServerSilent() {
    return isServerSilent;
  }

  get isCurrent() {
    const isInDoubt = this.error || this.isSlow || this.isHeld || isServerSilent;
    return Boolean(this.data && !this.data.stale && !isInDoubt);
  }

  subscribe(listener) {
    this.#listeners.push(listener);
    listener(this);
  }

  publish() {
    for (const listener of this.#listeners) listener(this);
  }

  /** For a new question, to which the old data is no answer. */
  restart() {
    this.#set({ data: null, error: null, isSlow: false, isHeld: false });
    return this.reload();
  }

  reload() {
    return this.#fetch({ mayHold: false });
  }

  #poll() {
    if (!document.hidden && !this.#isLoading) this.#fetch({ mayHold: true });
  }

  async #fetch({ mayHold }) {
    if (this.signal.aborted) return;
    const turn = ++this.#turn;
    this.#isLoading = true;
    this.#schedule(SLOW_MS, () => this.#set({ isSlow: true }));
    const outcome = await this.load().then(
      (data) => this.#onAnswer(data, mayHold),
      // A refusal is an answer too: what was shown is gone, or is not ours to show.
      (error) => ({ error, data: error.isRefusal ? null : this.data }),
    );
    if (turn !== this.#turn || this.signal.aborted) return;
    this.#isLoading = false;
    this.#schedule(this.period, () => this.#poll());
    this.#set({ error: null, isSlow: false, isHeld: false, ...outcome });
  }

  #onAnswer(data, mayHold) {
    const now = session.now();
    const hasBetter = this.data && !this.data.stale && now - this.loadedAt < HOLD_MS;
    if (mayHold && hasBetter && data.stale && isFromRedis(data)) return { isHeld: true };
    return { data, loadedAt: now };
  }

  #schedule(delay, action) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(action, delay);
  }

  #set(fields) {
    Object.assign(this, fields);
    this.publish();
  }
}
