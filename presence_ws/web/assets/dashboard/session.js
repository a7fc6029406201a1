// Who is signed in, and what the server last said of itself.
import { apiKey } from "../preferences.js";

let clockOffset = 0;

export const session = {
  /** The answer of /v1/keys/current, or null while signed out. */
  current: null,
  /** The error with which the server ended the last session, if it did. */
  endedBy: null,
  onChange() {},

  /** Whether this is an API key, which alone may erase and make keys. */
  get canWrite() {
    return this.current?.access === "write";
  },

  get isScoped() {
    return this.current?.access === "scoped";
  },

  get timeZone() {
    return this.current?.timezone;
  },

  can(ability) {
    return Boolean(this.current?.can.includes(ability));
  },

  /** The server's time. The browser's own clock may be hours off. */
  now() {
    return performance.now() + clockOffset;
  },

  update(current) {
    this.current = current;
    clockOffset = Date.parse(current.now) - performance.now();
  },

  open(key, current) {
    apiKey.set(key);
    this.endedBy = null;
    this.update(current);
    this.onChange();
  },

  /** `nextKey`, if given, is tried at once. */
  close({ endedBy = null, nextKey = null } = {}) {
    apiKey.set(nextKey);
    Object.assign(this, { current: null, endedBy });
    this.onChange();
  },
};
