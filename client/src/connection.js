// One identity's link to one server.
//
//   state    while                              it ends with
//   PAUSED   nothing is wanted, or the page     something being wanted -> WAITING
//            is not open
//   WAITING  the delay before a try runs        the timer -> OPENING
//   OPENING  the token and `hello` are awaited  `hello` -> OPEN; a failure or the timer -> WAITING
//   OPEN     messages come                      a close, or silence until the timer -> WAITING;
//                                               a move to another node -> OPENING
//
// Any state may become PAUSED. Each has at most one timer, and only the last two have a socket.
// Where sockets fail, polling serves the subscriptions beside WAITING and OPENING.
import { changed } from "./changes.js";
import { deliver, isAboutOneThing, namedBy } from "./delivery.js";
import { isSuspended } from "./page.js";
import { isCounted, makePlan } from "./plan.js";
import { startPolling } from "./polling.js";
import {
  endsAccess,
  isAboutToken,
  isFinal,
  isNotice,
  isRemoval,
  PATIENCE,
  retryDelay,
} from "./retry.js";
import { openSocket } from "./socket.js";
import { lastTransport, noteTransport } from "./storage.js";
import { SITE } from "./subscription.js";
import { keepToken } from "./token.js";

const PAUSED = 0;
const WAITING = 1;
const OPENING = 2;
const OPEN = 3;

const FINAL_CLOSES = [1009, 4400, 4403];
// Where sockets have worked, a shorter outage is more likely a restart than a firewall.
const FALL_BACK_AFTER = 12000;
const MORE_REFUSALS_WITHIN = 50;

export class Connection {
  #state = PAUSED;
  #subscriptions = [];
  #timer;
  #socket;
  #polling;
  #plan;
  #status;
  #online;
  #interval;
  #failingSince;
  /** A timer for each cause for which subscriptions are held. */
  #releases = {};
  /** Whether the server has shut out the guest id, without which the page may still observe. */
  #removed;

  constructor(server, guest, source) {
    this.server = server;
    this.guest = guest;
    this.source = source;
    this.renewable = source?.call;
    this.token = keepToken(source);
  }

  update(subscriptions, pageIsAway) {
    this.#subscriptions = subscriptions;
    if (!subscriptions.length || isSuspended()) return this.#pause();

    const counted = subscriptions.filter((each) => each.counted);
    const sites = subscriptions.filter((each) => each.kind === SITE);
    // A socket has one status, and a viewer is away only when they are away everywhere.
    const isAway = (each) => each.away;
    const away = pageIsAway || sites.some(isAway) || counted.every(isAway);
    this.#status = counted.length && away ? "away" : "online";

    const online = sites.some(isCounted);
    if (this.#state === PAUSED || online !== this.#online || (this.#removed && counted.length)) {
      this.#online = online;
      this.#removed = false;
      this.#begin();
    }
    this.#plan = makePlan(subscriptions.filter((each) => !each.held));
    if (!this.token.pending) this.#socket?.follow(this.#plan, this.#status, this.token.value);
    this.#polling?.(this.#plan, subscriptions, this.#status);
  }

  /** Begins again, with a fresh token. */
  restart(delay) {
    this.token = keepToken(this.source);
    this.#begin(delay);
  }

  // The state machine.

  #begin(delay) {
    this.#pause();
    this.#failingSince = null;
    this.#enter(WAITING, delay);
    // A handshake that hangs would outlast the grace period of a reload.
    if (lastTransport === "http") this.#startPolling();
  }

  #enter(state, timeout) {
    this.#state = state;
    clearTimeout(this.#timer);
    if (state !== OPEN) {
      this.#socket?.hangUp();
      this.#socket = null;
    }
    const onTimer = () => (state === WAITING ? this.#open() : this.#fail());
    this.#timer = state !== PAUSED && setTimeout(onTimer, timeout);
  }

  #pause() {
    this.#enter(PAUSED);
    this.#stopPolling();
    this.#interrupt();
  }

  async #open(isMove) {
    this.#enter(OPENING, PATIENCE);
    const attempt = this.#timer;
    try {
      const token = isMove ? this.token.value : await this.token.get();
      if (this.#timer !== attempt) return;
      const query = {
        status: this.#status,
        guest: !this.#removed && this.guest,
        online: +this.#online,
        resume: +!!this.#interval,
        movable: 1,
      };
      // If a handshake hangs, nobody knows whether it counted a page view. So a room goes in the
      // address only where sockets are known to work.
      const isJoin = ([, step]) => step.message.room;
      const entry = lastTransport === "socket" && [...this.#plan].find(isJoin);
      const onMessage = (message) => this.#hear(message);
      const onClose = (event) => this.#fail(event.reason, event.code);
      this.#socket = openSocket(this.server, query, token, entry, onMessage, onClose);
    } catch (error) {
      if (this.#timer !== attempt) return;
      // Not the browser's own error, which may quote the token.
      if (!error.name) this.#report(error);
      this.#fail();
    }
  }

  #hear(message) {
    if (message.type === "token_expiring") return this.#renewToken();
    if (message.type === "error") {
      if (isAboutOneThing(message)) return this.refuse(message);
      // The token ran out while the socket was down, so the server could not end anything.
      if (this.#state === OPENING && endsAccess(message.code)) {
        for (const each of this.#subscriptions) each.conceal();
      }
      this.#report(message);
      // A fresh token that is not the same user's needs a new socket.
      if (message.request === "token") this.restart();
      return;
    }
    if (this.#state === OPENING) {
      this.#interval = message.interval;
      this.#failingSince = null;
      this.token.forget();
      this.#stopPolling();
      noteTransport("socket");
    }
    this.#enter(OPEN, this.#interval * 1500 + 2000);
    this.receive(message);
  }

  /** `refusal` is the server's code, if it was the server that closed the socket. */
  #fail(refusal, closeCode) {
    const subscriptions = this.#subscriptions;
    // The server paces its moves, and has checked that the token has time left. The state stays.
    if (refusal === "moved" && this.#state === OPEN) {
      for (const each of subscriptions) each.interrupt(each.last.state);
      return this.#open(true);
    }
    if (this.#state === OPENING && closeCode) {
      for (const each of subscriptions) each.unsendView(this.#socket);
    }
    if (FINAL_CLOSES.includes(closeCode)) {
      // Anybody may see what a guest sees, but what a token opened ends with its user's kick.
      const observersGoOn = isRemoval(refusal) && !this.token.value;
      for (const each of subscriptions) if (each.counted || !observersGoOn) each.close(refusal);
      this.#removed = true;
    }
    const tokenRefused = isAboutToken(refusal);
    if (tokenRefused) this.token = keepToken(this.source);
    if (!this.#polling) this.#interrupt();

    const since = (this.#failingSince ||= Date.now());
    const isServed = this.#polling && lastTransport === "http";
    const slow = isServed || (tokenRefused && !this.renewable);
    this.#enter(WAITING, retryDelay(since, refusal, slow));
    const hadSocket = this.#interval;
    if (!refusal && (!hadSocket || Date.now() - since > FALL_BACK_AFTER)) this.#startPolling();
    changed();
  }

  #startPolling() {
    this.#polling ||= startPolling(this);
    changed();
  }

  #stopPolling() {
    this.#polling?.([], []);
    this.#polling = null;
  }

  // What the socket and polling have in common.

  receive(message) {
    deliver(message, this.#plan, message.interval || this.#interval);
    for (const each of this.#subscriptions) {
      if (each.kind === SITE && !each.held) each.receive();
    }
  }

  /** Ends or delays those subscriptions that the error names, or else those that `asked`. */
  refuse(error, asked) {
    const { code } = error;
    let refused = namedBy(error, asked || this.#subscriptions);
    if (!refused.length) refused = asked;
    // It is about something that the page no longer follows.
    if (!refused) return;
    if (isNotice(code) || /add|state/.test(error.request)) return this.#report(error, refused);
    if (error.request === "members") return this.#loseMembers(error, refused);
    // Those who only observe the room are asked about by themselves, afterwards.
    if (refused.some((each) => each.counted)) refused = refused.filter((each) => each.counted);

    const [first] = refused;
    const isRenewal = code === "token_expired" && this.renewable && !first.failingSince;
    const since = first.failingSince || Date.now();
    const cause = `${code} ${isRenewal}`;
    if (code && !isRenewal) this.#report(error, refused);
    for (const each of refused) {
      each.failingSince = since;
      each.unsendView(this.#socket);
      if (endsAccess(code) && !isRenewal) each.conceal();
      if (isFinal(code)) each.close(code);
      else if (!isRenewal) each.interrupt();
      each.held = cause;
    }
    if (isAboutToken(code)) this.#renewToken();
    const slow = isAboutToken(code) && !this.renewable;
    // The rooms of a list are refused one by one, and are tried again together.
    const release = () => {
      delete this.#releases[cause];
      // One of `refused` may have moved to another connection while its request was under way.
      for (const each of [...refused, ...this.#subscriptions]) {
        if (each.held === cause) each.release();
      }
      changed();
    };
    this.#releases[cause] ||= setTimeout(release, isRenewal ? 0 : retryDelay(since, code, slow));
    setTimeout(changed, MORE_REFUSALS_WITHIN);
  }

  /** The room goes on counting the viewer, so it is not held: it only asks again later. */
  #loseMembers(error, refused) {
    const since = refused[0].membersLostAt;
    const isRenewal = error.code === "token_expired" && this.renewable && !since;
    for (const each of refused) {
      each.membersLostAt ||= Date.now();
      if (!isRenewal) each.conceal();
    }
    if (!isRenewal) this.#report(error, refused);
    if (isAboutToken(error.code)) {
      if (!this.renewable) return;
      this.#renewToken();
    }
    const askAgain = () => {
      for (const each of refused) if (!each.held) each.release();
      changed();
    };
    setTimeout(askAgain, isRenewal ? 0 : retryDelay(since || Date.now(), error.code));
  }

  /** The socket sends the answer, if that is another token. */
  #renewToken() {
    this.token.forget();
    this.token.get().catch((error) => this.#report(error));
  }

  #report(error, subscriptions = this.#subscriptions) {
    for (const each of subscriptions) each.emit("error", error);
  }

  #interrupt() {
    for (const each of this.#subscriptions) if (!each.isClosed) each.interrupt();
  }
}
