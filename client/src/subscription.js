// One thing that the page follows. It outlives sockets and users, and knows nothing of sockets.
import { Additions } from "./additions.js";
import { changed, tick } from "./changes.js";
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
export const WAITING = "waiting";
export const CLOSED = "closed";

/** Whether messages come in that state. */
export const isAnswered = (state) => state === OPEN || state === WAITING;

/**
 * All that a subscription knows for one user. When the user changes, it gets a new one.
 *
 * - `owner`: unset until the first token's source has answered.
 * - `count` and `members`: the latest messages. Null tells one that was taken away from one that
 *   has yet to come. `window` is the last of the members that was not stale.
 * - `queue`: the latest place in line, until the viewer gets in or loses it.
 * - `ownState` and `publicState`: the latest that was set, and the latest that may be sent.
 * - `held`: the cause for which it waits to be tried again, and `failingSince`.
 * - `membersLostAt`: set while the room goes on and its members wait for a fresh token.
 * - `hasNewToken`: one was fetched for it, so a refusal is final.
 * - `isRemoved`: the user was thrown out.
 */
const newMemory = (additions) => ({ additions });

export class Subscription {
  /** A new one makes the connection ask for it again. */
  id = tick();
  /** The latest last. */
  handles = new Set();
  state = CONNECTING;
  memory = newMemory(new Additions((counter, by) => this.reportLost(counter, by)));
  /**
   * Ticks, while the user may have changed: of the latest sign of that, and from which on the page's
   * actions are the next user's.
   */
  doubtedAt = 0;
  #nextUserFrom = 0;
  #token;

  /**
   * Others keep these here:
   * - `identity`, which is to serve it, and `connection`, once it does;
   * - `viewSentBy`: what carried its page view, or true once that was answered;
   * - `covered`, while another tab of this browser is in the room as a user;
   * - `away` and `hasAdded`, from its handles.
   */
  constructor(kind, name, server, guest, counted) {
    this.kind = kind;
    this.name = name;
    this.server = server;
    this.guest = guest;
    this.counted = counted;
  }

  get isOpen() {
    return this.state === OPEN;
  }

  get isClosed() {
    return this.state === CLOSED;
  }

  /** What each handle gave for an option. */
  option(name) {
    return [...this.handles].map((handle) => handle.options[name]);
  }

  emit(type, detail) {
    for (const handle of this.handles) handle.hear(type, detail);
  }

  #setState(state) {
    if (this.state !== state) this.emit("state", (this.state = state));
  }

  // Whose it is.

  /**
   * With `isCertain`, what the page did until now was the last user's. `isMild` says that the only
   * sign is a fresh handle.
   */
  doubt(isCertain, isMild) {
    this.isMildDoubt = isMild && (this.isMildDoubt || !this.doubtedAt);
    this.doubtedAt = tick();
    if (isCertain || !this.#nextUserFrom) this.#nextUserFrom = this.doubtedAt;
    changed();
  }

  endDoubt() {
    this.doubtedAt = this.#nextUserFrom = this.isMildDoubt = 0;
  }

  /** Returns whether that is news. `isSettled` says that the token is newer than any doubt. */
  belongTo(identity, isSettled) {
    const { user, guest, token, connection } = identity;
    // What is no token names nobody, and the server will refuse it.
    const owner = user === null ? this.memory.owner : user || guest;
    const isNews = owner !== this.memory.owner;
    if (isNews && this.memory.owner) this.#forget();
    this.memory.owner = owner;
    // Another token may open what the last one did not.
    const mayOpen = this.isClosed || (isSettled && this.doubtedAt && !this.isOpen);
    if (connection !== this.connection || (mayOpen && token !== this.#token)) this.#reopen();
    if (isSettled && this.doubtedAt) this.memory.hasNewToken = identity.answers > 1;
    if (isSettled) this.endDoubt();
    this.connection = connection;
    this.#token = token;
    return isNews;
  }

  detach() {
    this.connection = null;
    if (!this.isClosed) this.interrupt();
  }

  #forget() {
    const { additions, ownState } = this.memory;
    const since = this.#nextUserFrom || Infinity;
    this.blank();
    const { [FIGURES]: figures } = this.memory;
    this.memory = newMemory(additions.handOver(since));
    this.memory[FIGURES] = figures;
    if (ownState?.moment > since) this.memory.ownState = ownState;
  }

  #reopen() {
    this.memory.failingSince = null;
    this.release();
    if (!this.memory.isRemoved) this.interrupt();
  }

  // What the user does. While it is in doubt who that is, it waits.

  add(counter, by) {
    this.hasAdded = true;
    this.memory.additions.add(counter, by, this.#nextUserFrom);
    changed();
  }

  reportLost(counter, by) {
    this.emit("error", { code: "add_lost", message: "add lost", counter, by });
    changed();
  }

  setState(value, handle) {
    this.memory.ownState = { value, handle, moment: tick(), time: Date.now() };
    changed();
  }

  get additionsToSend() {
    return this.memory.additions.toSend(this.#nextUserFrom || Infinity);
  }

  get stateToSend() {
    const { ownState } = this.memory;
    if (ownState?.moment < (this.#nextUserFrom || Infinity)) this.memory.publicState = ownState;
    return this.memory.publicState;
  }

  // What the server says.

  receive(type, message) {
    const { memory } = this;
    this.viewSentBy &&= true;
    memory.failingSince = memory.hasNewToken = null;
    if (!this.isOpen) changed();
    memory.queue = null;
    // They may have had a seat, and lost it in an outage.
    if (type === "queue") this.blank();
    if (type) this.emit(type, (memory[type] = message));
    this.#setState(type === "queue" ? WAITING : OPEN);
    if (type === "members" && !message.stale) {
      const before = memory.window || message;
      memory.window = message;
      memory.membersLostAt = null;
      for (const member of absentFrom(message, before)) this.emit("left", member);
      for (const member of absentFrom(before, message)) this.emit("joined", member);
    }
  }

  /** Drops what it shows of other people. */
  conceal() {
    const { memory } = this;
    // So that a page which draws each window draws nobody.
    const nobody = { type: "members", room: this.name, items: [], stale: true };
    if (memory.members) this.emit("members", nobody);
    memory.members = memory.window = null;
    if (this.kind === VIEWER) this.#dropFigures();
  }

  /** Drops all that it shows. */
  blank() {
    this.memory.queue = null;
    this.conceal();
    this.#dropFigures();
  }

  #dropFigures() {
    if (!this.memory[FIGURES]) return;
    this.memory[FIGURES] = null;
    this.emit("reset", {});
  }

  /** `transport` did not get it into the room, so its page view is still to be counted. */
  unsendView(transport) {
    if (this.viewSentBy === transport) this.viewSentBy = null;
  }

  interrupt() {
    this.#setState(CONNECTING);
  }

  close(code) {
    this.memory.isRemoved = isRemoval(code);
    this.memory.queue = null;
    this.#setState(CLOSED);
    this.memory.additions.drop();
  }

  release() {
    this.memory.held = null;
    this.id = tick();
  }
}
