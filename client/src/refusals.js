// What becomes of subscriptions that the server refuses while their connection goes on.
import { changed } from "./changes.js";
import { namedBy } from "./delivery.js";
import { endsAccess, isAboutToken, isFinal, isForbidden, isNotice, retryDelay } from "./retry.js";

const MORE_REFUSALS_WITHIN = 50;

function report(error, subscriptions) {
  for (const each of subscriptions) each.emit("error", error);
}

export class Refusals {
  #identity;
  #subscriptions;
  #timers = new Set();
  /** The causes for which subscriptions are held. */
  #causes = new Set();

  /** `subscriptions` gives those of the connection. */
  constructor(identity, subscriptions) {
    this.#identity = identity;
    this.#subscriptions = subscriptions;
  }

  end() {
    this.#timers.forEach(clearTimeout);
  }

  /** It concerns those that the error names, or else those that `asked`. */
  take(error, asked, socket) {
    let refused = namedBy(error, asked || this.#subscriptions());
    if (!refused.length) refused = asked;
    // It is about something that the page no longer follows.
    if (!refused) return;
    if (isNotice(error.code) || /add|state/.test(error.request)) {
      report(error, refused);
      if (error.request !== "add" || !isNotice(error.code)) return;
      for (const each of refused) each.memory.additions.drop(error.counter);
    } else if (error.request === "members") {
      this.#loseMembers(error, refused);
    } else {
      // Those who only observe the room are asked about by themselves, afterwards.
      const counted = refused.filter((each) => each.counted);
      this.#hold(error, counted.length ? counted : refused, socket);
    }
  }

  #hold(error, refused, socket) {
    const { code } = error;
    const { failingSince, hasNewToken } = refused[0].memory;
    // The page is not troubled with what a new token may mend at once.
    const mayMend = isForbidden(code) ? !hasNewToken : code === "token_expired" && !failingSince;
    const isRenewal = mayMend && this.#identity.isRenewable;
    const since = failingSince || Date.now();
    const cause = `${code} ${isRenewal}`;
    if (code && !isRenewal) report(error, refused);
    for (const each of refused) {
      each.memory.failingSince = since;
      each.memory.hasNewToken ||= isRenewal;
      each.memory.held = cause;
      if (code === "room_full") each.memory.queue = null;
      each.unsendView(socket);
      if (endsAccess(code)) each.conceal();
      if (isRenewal) continue;
      if (isFinal(code)) each.close(code);
      else each.interrupt();
    }
    // The rooms of a list are refused one by one, and are tried again together.
    setTimeout(changed, MORE_REFUSALS_WITHIN);
    if (this.#causes.has(cause) || (isFinal(code) && !isRenewal)) return;
    this.#causes.add(cause);
    this.#retry(code, isRenewal, since, () => {
      this.#causes.delete(cause);
      for (const each of this.#subscriptions()) if (each.memory.held === cause) each.release();
    });
  }

  /** The room goes on counting the viewer, so it is not held: it only asks again later. */
  #loseMembers(error, refused) {
    const { code } = error;
    const { isRenewable } = this.#identity;
    const since = refused[0].memory.membersLostAt;
    const isRenewal = code === "token_expired" && isRenewable && !since;
    for (const each of refused) {
      each.memory.membersLostAt ||= Date.now();
      each.conceal();
    }
    if (!isRenewal) report(error, refused);
    if (isAboutToken(code) && !isRenewable) return;
    this.#retry(code, isRenewal, since || Date.now(), () => {
      for (const each of refused) if (!each.memory.held) each.release();
    });
  }

  #retry(code, isRenewal, since, action) {
    const needsToken = isRenewal || isAboutToken(code);
    const slow = needsToken && !this.#identity.isRenewable;
    const onTime = () => {
      this.#timers.delete(timer);
      if (needsToken) this.#identity.renew(action);
      else action();
      changed();
    };
    const timer = setTimeout(onTime, isRenewal ? 0 : retryDelay(since, code, slow));
    this.#timers.add(timer);
  }
}
