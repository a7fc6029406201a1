// What went wrong, in the reader's language. The server's own words are English, and come second.
import { h } from "../dom.js";
import { isChinese, t } from "../language.js";

function sentence(status, code) {
  const known = {
    no_answer: t("The server cannot be reached."),
    store_unavailable: t("Redis or the database is unavailable."),
    rate_limited: t("Too many requests came from this address. Wait a moment."),
    key_invalid: t("The server does not accept this key. It may have been replaced."),
    key_expired: t("This key has expired. Ask for a new one."),
    key_out_of_scope: t("This key does not open this."),
    no_such_show: t(
      "There is no such show on record. It may have only just begun, or been erased.",
    ),
    too_many_bans: t("There are too many bans. Lift some first."),
    too_many_policies: t("Too many rooms have a policy. Remove some first."),
    idempotency_key_reused: t("An earlier attempt has already taken effect."),
  };
  if (code in known) return known[code];
  if (status === 400) return t("The server refused this as invalid.");
  return t("The server answered {status}.", { status });
}

/** `status` is the HTTP status, or 0 if there was no answer. The rest is the problem document. */
export class ApiError extends Error {
  constructor(status, { code, detail }) {
    super(sentence(status, code));
    Object.assign(this, { status, code, detail });
  }

  /** Whether the server said no. After any other failure, nothing is known either way. */
  get isRefusal() {
    return this.code != null && this.status >= 400 && this.status < 500 && this.status !== 429;
  }

  /** A proxy in front may also answer 401, about credentials of its own. */
  get isAboutKey() {
    return this.status === 401 && Boolean(this.code?.startsWith("key_"));
  }
}

/** The reader chose something that has no answer. As after a refusal, the old answer goes. */
export class BadChoice extends Error {
  isRefusal = true;
}

/** Not a fault: the server was told to keep no history. */
export class HistoryOff extends Error {}

export function serverWords(detail) {
  if (!detail) return null;
  const words = h("small", { class: "server-words", lang: "en" }, detail);
  return isChinese() ? h("details", {}, h("summary", {}, t("Details")), words) : words;
}

export function explain(error) {
  return [error.message, " ", serverWords(error.detail)];
}
