// Puts the state of a subscription into words: whether its figures are current, and if not, why.
import { t } from "./text.js";

const REFUSALS = {
  banned: t("You are banned from this room."),
  kicked: t("You were removed from this room."),
  replaced: t("You joined on another device, so this one has left."),
  room_full: t("This room is full. You will get in when a seat is free."),
  bad_room: t("A room cannot have this name."),
  token_required: t("This server does not let guests in here."),
  origin_forbidden: t("This server does not allow pages from this address."),
  overloaded: t("The server is busy. Trying again."),
  node_full: t("The server is full. Trying again."),
  restarting: t("The server is restarting."),
  rate_limited: t("There were too many requests from your address. Trying again."),
  too_many_connections: t("There are too many connections from your address. Trying again."),
  connect_failed: t("The server cannot be reached. Trying again."),
};

/** The operator's `reason` and the server's `message` are shown as they came. */
export function refusalText({ code, message, reason }) {
  const text = REFUSALS[code] ?? t("The server refused: {message}.", { message });
  return reason ? t("{text} Reason: “{reason}”.", { text, reason }) : text;
}

/**
 * `state` is the client's, `figures` is null until some have come and then `{stale}`, and `refusal`
 * is the last error since they came. Gives a `kind` to style by, a short `label` and a `detail`.
 */
export function conditionOf({ state, figures, refusal }) {
  if (state === "open" && figures) {
    if (!figures.stale) return { kind: "live", label: t("Live"), detail: "" };
    const detail = t("The server is catching up, so these figures may be out of date.");
    return { kind: "stale", label: t("Delayed"), detail };
  }
  if (state === "waiting") {
    const detail = t("This room is full. Keep this page open, and you will get in by turn.");
    return { kind: "in-line", label: t("In line"), detail };
  }
  const cause = refusal ? refusalText(refusal) : figures && t("The connection was lost.");
  const age = figures && t("These are the last known figures.");
  const detail = age ? t("{cause} {age}", { cause, age }) : (cause ?? "");
  if (state === "closed") return { kind: "closed", label: t("Not connected"), detail };
  return { kind: "waiting", label: figures ? t("Reconnecting") : t("Connecting"), detail };
}
