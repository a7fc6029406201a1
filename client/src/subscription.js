// One thing that the page follows. It outlives sockets, and knows nothing of them.
import { dropQueued, reportLost } from "./adds.js";
import { changed } from "./changes.js";
import { absentFrom } from "./members.js";
import { isRemoval } from "./retry.js";

// The kinds. The first three are also the fields by which the server's errors name them.
export const ROOM = "room";
export const TOP = "glob";
export const VIEWER = "viewers";
export const SITE = "site";

/** The event for a subscription's main message, of whatever kind. Rooms gave it its name. */
export const FIGURES = "count";

// The states.
export const CONNECTING = "connecting";
export const OPEN = "open";
export const CLOSED = "closed";

let serial = 0;

export class Subscription {
  /** A new one makes the connection ask for it again. */
  id = ++serial;
  /** The latest last. */
  handles = new Set();
  /** The latest event of each type. */
  last = { state: CONNECTING };
  /** Additions to counters: the sums that wait, and those sent with no word from the room since. */
  queued = new Map();
  unconfirmed = [];
  #removed;
  #window;

  /**
   * Others keep these here:
   * - `connection`, which serves it now;
   * - `held`, the cause for which it waits to be tried again, and `failingSince`;
   * - `membersLostAt`, while the room goes on and its members wait for a fresh token;
   * - `viewSentBy`: what carried its page view, or true once that was answered;
   * - `covered`, while another tab of this browser is in the room as a user;
   * - `away`, `ownState` and `hasAdded`, from its handles.
   */
  constructor(kind, name, server, guest, counted) {
    this.kind = kind;
    this.name = name;
    this.server = server;
    this.guest = guest;
    this.counted = counted;
  }

  get isOpen() {
    return this.last.state === OPEN;
  }

  get isClosed() {
    return this.last.state === CLOSED;
  }

  /** What each handle gave for an option. */
  option(name) {
    return [...this.handles].map((handle) => handle.options[name]);
  }

  emit(type, detail) {
    if (this.last[type] === detail) return;
    this.last[type] = detail;
    for (const { relays } of this.handles) for (const relay of relays) relay(type, detail);
  }

  receive(type, message) {
    this.viewSentBy &&= true;
    this.failingSince = null;
    this.unconfirmed = [];
    if (!this.isOpen) changed();
    this.emit(type, message);
    this.emit("state", OPEN);
    if (type === "members" && !message.stale) {
      this.membersLostAt = null;
      const before = this.#window || message;
      this.#window = message;
      for (const member of absentFrom(message, before)) this.emit("left", member);
      for (const member of absentFrom(before, message)) this.emit("joined", member);
    }
  }

  /** Drops what it shows of other people. Null tells that from what has yet to come. */
  conceal() {
    this.last.members = this.#window = null;
    if (this.kind === VIEWER) this.last[FIGURES] &&= null;
  }

  /** `transport` did not get it into the room, so its page view is still to be counted. */
  unsendView(transport) {
    if (this.viewSentBy === transport) this.viewSentBy = null;
  }

  interrupt(state = CONNECTING) {
    reportLost(this, this.unconfirmed.splice(0));
    this.emit("state", state);
  }

  close(code) {
    this.#removed = isRemoval(code);
    this.interrupt(CLOSED);
    dropQueued(this);
  }

  release() {
    this.held = null;
    this.id = ++serial;
  }

  /** Another token may open what the last one did not. */
  reopen() {
    this.held = this.failingSince = null;
    if (!this.#removed) this.interrupt();
  }
}
