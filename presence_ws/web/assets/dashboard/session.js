// Who is signed in, and what the server last said of itself.
import { apiKey } from "../preferences.js";

export const session = {
  /** The answer of /v1/health, or null while signed out. */
  health: null,
  onChange() {},

  get canWrite() {
    return this.health?.access === "write";
  },

  get timeZone() {
    return this.health?.timezone;
  },

  open(key, health) {
    apiKey.set(key);
    this.health = health;
    this.onChange();
  },

  close() {
    apiKey.set(null);
    this.health = null;
    this.onChange();
  },
};
