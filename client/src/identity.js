// Who the page is to one server: a guest id, a source of tokens, and that source's latest answer.
// Each user whom it names gets a new connection, so nothing that one has learnt reaches the next.
//
// Whoever needs a token says from which tick on. One question then serves all who wait.
import { changed, tick } from "./changes.js";
import { Connection } from "./connection.js";
import { retryDelay } from "./retry.js";
import { fetchToken, readToken } from "./token.js";

// Between two questions, however many elements come.
const LEAST_GAP = 500;
// So many answers for one user, each soon after the last, are often.
const OFTEN = 3;
const SOON = 15000;
const GAP_WHEN_OFTEN = 10000;
// A token is renewed after this share of the time that it has left, and up to a tenth more.
const RENEWED_AFTER = 0.8;
const SHORTEST_RENEWAL = 1000;
const LONGEST_RENEWAL = 86_400_000;

export class Identity {
  token = "";
  /** As `readToken` gives it. There is no connection while nobody knows who the user is. */
  user;
  connection = null;
  receivedAt;
  answers = 0;
  /** The user may have changed, and the source cannot say. */
  isDistrusted = false;

  // Ticks: of the latest need, and at which the latest question of each outcome was put.
  #wanted = 0;
  #asked = 0;
  #answered = 0;
  #failed = 0;
  #waiters = [];
  #isAsking;
  #streak = 0;
  #failingSince;
  #timers = {};

  /** `onError` is told when the source fails. */
  constructor(server, guest, source, onError) {
    this.server = server;
    this.guest = guest;
    this.source = source;
    this.isRenewable = !!source?.call;
    this.onError = onError;
  }

  /** Whether the token was asked for after that tick. If not, it will be. */
  isFresherThan(moment) {
    if (!this.isRenewable) moment = 0;
    this.#wanted = Math.max(this.#wanted, moment);
    return this.#answered > moment;
  }

  get isAskedOften() {
    return this.#streak > OFTEN && this.connection;
  }

  renewLater() {
    if (!this.#timers.later) this.#wait("later", GAP_WHEN_OFTEN, () => this.renew());
  }

  hasFailedSince(moment) {
    return this.#failed > Math.max(moment, this.#answered);
  }

  /** Asks again. `then` is called once the source has answered or failed. */
  renew(then) {
    const moment = tick();
    if (this.isFresherThan(moment)) then?.();
    else if (then) this.#waiters.push({ moment, then });
    changed();
  }

  /** As after a load, nothing is shown or sent until the source answers. */
  distrust() {
    this.isDistrusted = true;
    this.#disconnect();
  }

  askIfWanted() {
    const isWanted = this.#answered <= this.#wanted;
    const mustWait = this.#timers.gap || (this.#timers.retry && this.#wanted < this.#asked);
    if (isWanted && !mustWait && !this.#isAsking) this.#ask();
  }

  end() {
    this.#disconnect();
    Object.values(this.#timers).forEach(clearTimeout);
    this.#timers = null;
  }

  #disconnect() {
    this.connection?.end();
    this.connection = null;
  }

  #wait(name, delay, action = changed) {
    clearTimeout(this.#timers[name]);
    this.#timers[name] = setTimeout(() => {
      this.#timers[name] = null;
      action();
    }, delay);
  }

  async #ask() {
    const moment = (this.#asked = tick());
    this.#isAsking = true;
    if (this.isRenewable) this.#wait("gap", LEAST_GAP);
    const answer = await fetchToken(this.source).catch((error) => ({ error }));
    if (!this.#timers) return;
    this.#isAsking = false;
    if (typeof answer === "string") {
      this.#answered = moment;
      this.#take(answer);
    } else {
      this.#failed = moment;
      this.#wait("retry", retryDelay((this.#failingSince ||= Date.now())));
      this.onError({ code: "connect_failed", message: `${answer.error}` });
    }
    const served = this.#waiters.filter((each) => each.moment < moment);
    this.#waiters = this.#waiters.slice(served.length);
    for (const { then } of served) then();
    changed();
  }

  #take(token) {
    const { user, expires } = readToken(token);
    if (user !== this.user) this.#disconnect();
    this.#streak = user === this.user ? this.#streak + 1 : 0;
    if (this.isRenewable) this.#wait("streak", SOON, () => (this.#streak = 0));
    if (token !== this.token) this.receivedAt = Date.now();
    this.token = token;
    this.user = user;
    this.answers++;
    this.isDistrusted = this.#failingSince = false;
    this.connection ||= new Connection(this);

    // With a wrong clock this may come too late, and the server's warning or refusal then serves.
    // Or every token may seem about to expire, so only the first gets a short delay.
    const delay = Math.round((expires - Date.now()) * (RENEWED_AFTER + Math.random() / 10));
    clearTimeout(this.#timers.renewal);
    if (this.isRenewable && delay > (this.answers > 1 ? GAP_WHEN_OFTEN : SHORTEST_RENEWAL)) {
      this.#wait("renewal", Math.min(delay, LONGEST_RENEWAL), () => this.renew());
    }
  }
}
