// Starting, naming and ending shows. Each function returns a button, or nothing if the key may not.
import { t } from "../language.js";
import { actionButton, textField } from "./actions.js";
import { roomPath, send, showPath } from "./api.js";
import { dateTime } from "./format.js";
import { session } from "./session.js";

const MAX_TITLE_BYTES = 200;
// For this long after an attempt with no clear answer, a new dialog is taken for a retry of it.
const RETRY_MS = 120000;

let unanswered = null;

export function showTitle({ title, off_air: isOffAir, started_at: startedAt }) {
  if (title) return title;
  const time = dateTime(startedAt);
  return isOffAir ? t("Break from {time}", { time }) : t("Show of {time}", { time });
}

const titleField = (value) => textField(t("Title"), "title", value, MAX_TITLE_BYTES);
const titleBody = ({ title }) => ({ title: title.trim() || null });

function newAttempt(room) {
  if (unanswered?.room === room && session.now() - unanswered.at < RETRY_MS) return unanswered;
  return { room, key: crypto.getRandomValues(new Uint32Array(4)).join("-"), title: "" };
}

/** Every try of one attempt carries the same Idempotency-Key, so that it starts one show. */
async function start(attempt, values) {
  const options = { body: titleBody(values), headers: { "Idempotency-Key": attempt.key } };
  unanswered = { ...attempt, title: values.title, at: session.now() };
  try {
    const show = await send("POST", `${roomPath(attempt.room)}/shows`, options);
    unanswered = null;
    return show;
  } catch (error) {
    if (error.isRefusal) unanswered = null;
    throw error;
  }
}

export function startShowButton(room, onStart) {
  function dialog() {
    const attempt = newAttempt(room);
    async function act(values) {
      const show = await start(attempt, values);
      onStart?.(show);
      return t("A new show has begun.");
    }
    const text = t(
      "Any show on air ends. The total, peak, counters and first arrivals begin again, and those present count in the new show.",
    );
    return { text, tone: "primary", fields: titleField(attempt.title), act };
  }
  return actionButton({ isAllowed: session.can("shows"), label: t("Start a new show"), dialog });
}

export function renameShowButton(room, show) {
  async function act(values) {
    await send("PATCH", showPath(room, show.id), { body: titleBody(values) });
    return t("The title was saved.");
  }
  return actionButton({
    isAllowed: session.can("shows"),
    label: t("Rename"),
    title: t("Rename {show}", { show: showTitle(show) }),
    subject: show.id,
    dialog: () => ({
      text: t("Without a title, a show goes by the time when it began."),
      verb: t("Save"),
      tone: "primary",
      fields: titleField(show.title),
      act,
    }),
  });
}

export const isOnAir = (show) => !show.ended_at && !show.off_air;

/** It names the show by its id: `current` may be another one by the time of the click. */
export function endShowButton(room, show) {
  async function act() {
    await send("POST", `${showPath(room, show.id)}/end`);
    return t("The show has ended.");
  }
  return actionButton({
    isAllowed: session.can("shows") && isOnAir(show),
    label: t("End the show"),
    subject: show.id,
    dialog: () => ({
      text: t("Its figures become final. Viewers stay connected, and count in the next show."),
      act,
    }),
  });
}
