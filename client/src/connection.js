// One user's link to one server.
//
//   state    while                              it ends with
//   PAUSED   nothing is wanted, or the page     something being wanted -> WAITING
//            is not open
//   WAITING  the delay before a try runs        the timer -> DUE
//   DUE      a fresh token is awaited           the token -> OPENING
//   OPENING  `hello` is awaited                 `hello` -> OPEN; a failure or the timer -> WAITING
//   OPEN     messages come                      a close, or silence until the timer -> WAITING;
//                                               a move to another node -> OPENING
//
// Any state may become PAUSED. Only the last two have a socket. Where sockets fail, polling serves
// the subscriptions beside all but PAUSED and OPEN.
import { ageOf, changed, tick } from "./changes.js";
import { deliver, isAboutOneThing } from "./delivery.js";
import { environment } from "./environment.js";
import { isCounted, makePlan } from "./plan.js";
import { sendLastAdditions, startPolling } from "./polling.js";
import { Refusals } from "./refusals.js";
import { endsAccess, isAboutToken, isRemoval, PATIENCE, retryDelay } from "./retry.js";
import { openSocket } from "./socket.js";
import { lastTransport, newGuest, noteTransport } from "./storage.js";
import { SITE } from "./subscription.js";

const PAUSED = 0;
const WAITING = 1;
const DUE = 2;
const OPENING = 3;
const OPEN = 4;

const FINAL_CLOSES = [1009, 4400, 4403];
// Where sockets have worked, a shorter outage is more likely a restart than a firewall.
const FALL_BACK_AFTER = 12000;
// Where they are not known to work, a handshake that takes this long may be hanging in a proxy.
const SLOW_HANDSHAKE = 2500;
const WAKE_JITTER = 500;

export class Connection {
  #state = PAUSED;
  #subscriptions = [];
  #timer;
  #slowTimer;
  #socket;
  #polling;
  #plan;
  #status;
  #online;
  #isCounted;
  #interval;
  #failingSince;
  #refusals;
  #networkChanges = environment.networkChanges;
  /** The tick after which the next socket's token must have been asked for. */
  #tokenAfter = 0;
  /** Set when the server has shut out the guest. Under another id the page may still observe. */
  #observerId;

  constructor(identity) {
    this.identity = identity;
    this.#refusals = new Refusals(identity, () => this.#subscriptions);
  }

  get guest() {
    return this.#observerId || this.identity.guest;
  }

  update(subscriptions, pageIsAway) {
    this.#subscriptions = subscriptions;
    if (environment.isSuspended) {
      this.#socket?.flush();
      for (const each of subscriptions) sendLastAdditions(this, each);
    }
    if (!subscriptions.length || environment.isSuspended) return this.#pause();

    const counted = subscriptions.filter((each) => each.counted);
    const sites = subscriptions.filter((each) => each.kind === SITE);
    // A socket has one status, and a viewer is away only when they are away everywhere.
    const isAway = (each) => each.away;
    const away = pageIsAway || sites.some(isAway) || counted.every(isAway);
    this.#status = counted.length && away ? "away" : "online";
    this.#beginIfOutdated(sites.some(isCounted), counted);

    this.#plan = makePlan(subscriptions.filter((each) => !each.memory.held));
    const needsToken = this.#state === DUE || this.#polling;
    if (needsToken && !this.identity.isFresherThan(this.#tokenAfter)) return;
    if (this.#state === DUE) this.#open();
    this.#socket?.follow(this.#plan, this.#status);
    this.#polling?.(this.#plan, subscriptions, this.#status);
  }

  /** Its subscriptions are going elsewhere. */
  end() {
    this.#pause();
    this.#subscriptions = [];
    this.#refusals.end();
  }

  // The state machine.

  /** A socket's address says some things that no message can change. */
  #beginIfOutdated(online, counted) {
    const wasCounted = this.#isCounted;
    this.#isCounted = counted.some(isCounted);
    const mustNameUser = this.identity.isBesideUser && this.#isCounted && !wasCounted;
    const isBackAsGuest = this.#observerId && counted.length;
    const hasNewNetwork = this.#networkChanges !== environment.networkChanges;
    this.#networkChanges = environment.networkChanges;
    if (isBackAsGuest) this.#observerId = null;
    if (hasNewNetwork && this.#state !== PAUSED) {
      this.#tokenAfter = tick();
      this.#begin(Math.random() * WAKE_JITTER);
    } else if (this.#state === PAUSED || online !== this.#online || isBackAsGuest || mustNameUser) {
      this.#begin();
    }
    this.#online = online;
  }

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
    clearTimeout(this.#slowTimer);
    if (state !== OPEN) {
      this.#socket?.hangUp();
      this.#socket = null;
    }
    if (state === DUE) changed();
    else if (state === WAITING) this.#timer = setTimeout(() => this.#enter(DUE), timeout);
    else if (state !== PAUSED) this.#timer = setTimeout(() => this.#fail(), timeout);
  }

  #pause() {
    this.#enter(PAUSED);
    this.#stopPolling();
    this.#interrupt();
  }

  #open() {
    const { identity } = this;
    this.#enter(OPENING, PATIENCE);
    const query = {
      status: this.#status,
      guest: this.guest,
      online: +this.#online,
      resume: +!!this.#interval,
      movable: 1,
      token_age: identity.token && +ageOf(identity.receivedAt).toFixed(1),
      beside_user: +(identity.isBesideUser && this.#isCounted),
    };
    // If a handshake hangs, nobody knows whether it counted a page view. So a room goes in the
    // address only where sockets are known to work.
    const works = lastTransport === "socket";
    const entry = works && [...this.#plan].find(([, step]) => step.message.room);
    if (!works) this.#slowTimer = setTimeout(() => this.#startPolling(), SLOW_HANDSHAKE);
    const onMessage = (message) => this.#hear(message);
    const onClose = (event) => this.#fail(event.reason, event.code);
    try {
      this.#socket = openSocket(identity, query, entry, onMessage, onClose);
    } catch {
      // There is no WebSocket here, or it is forbidden. The error is not shown: it may quote the token.
      this.#fail();
    }
  }

  #hear(message) {
    if (message.type === "token_expiring") return this.identity.renew();
    if (message.type === "error") {
      if (isAboutOneThing(message)) return this.refuse(message);
      // The token ran out while the socket was down, so the server could not end anything.
      if (this.#state === OPENING && endsAccess(message.code)) {
        for (const each of this.#subscriptions) each.conceal();
      }
      for (const each of this.#subscriptions) each.emit("error", message);
      // The socket has the rights of a token that the source no longer gives.
      if (message.request === "token") this.#fail(message.code);
      return;
    }
    if (this.#state === OPENING) {
      this.#interval = message.interval;
      this.#failingSince = null;
      this.#stopPolling();
      noteTransport("socket");
    }
    this.#enter(OPEN, this.#interval * 1500 + 2000);
    this.receive(message);
  }

  /** `refusal` is the server's code, if it was the server that closed the socket. */
  #fail(refusal, closeCode) {
    const { identity } = this;
    const subscriptions = this.#subscriptions;
    // The server paces its moves, and has checked that the token has time left. The state stays.
    if (refusal === "moved" && this.#state === OPEN) return this.#open();
    if (this.#state === OPENING && closeCode) {
      for (const each of subscriptions) each.unsendView(this.#socket);
    }
    if (FINAL_CLOSES.includes(closeCode)) {
      // Anybody may see what a guest sees, but what a token opened ends with its user's kick.
      const observersGoOn = isRemoval(refusal) && !identity.token;
      for (const each of subscriptions) if (each.counted || !observersGoOn) each.close(refusal);
      this.#observerId = newGuest();
    }
    this.isRefused = isAboutToken(refusal);
    // Otherwise one token serves a whole outage.
    if (this.#state === OPEN || this.isRefused) this.#tokenAfter = tick();
    if (!this.#polling) this.#interrupt();

    const since = (this.#failingSince ||= Date.now());
    const isServed = this.#polling && lastTransport === "http";
    const slow = isServed || (this.isRefused && !identity.isRenewable);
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

  #interrupt() {
    for (const each of this.#subscriptions) if (!each.isClosed) each.interrupt();
  }

  // What the socket and polling have in common.

  receive(message) {
    this.isRefused = false;
    deliver(message, this.#plan, message.interval || this.#interval);
    for (const each of this.#subscriptions) {
      if (each.kind === SITE && !each.memory.held) each.receive();
    }
  }

  /** `asked` are the subscriptions whose request it answers, where that is known. */
  refuse(error, asked) {
    this.#refusals.take(error, asked, this.#socket);
  }
}
