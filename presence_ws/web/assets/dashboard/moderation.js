// Kicks, bans and erasure. Each function returns a button, or nothing if the key may not.
// A `person` is as in names.js.
import { h } from "../dom.js";
import { t } from "../language.js";
import { actionButton, choice, textField } from "./actions.js";
import { get, roomPath, send, viewerPath } from "./api.js";
import { deadline } from "./format.js";
import { personText, visible } from "./names.js";
import { session } from "./session.js";

const MAX_REASON_BYTES = 200;

export const spanChoices = () => [
  [600, t("10 minutes")],
  [3600, t("1 hour")],
  [86400, t("1 day")],
  [604800, t("7 days")],
  [2592000, t("30 days")],
];

const reasonField = () =>
  textField(t("A reason to tell them, if any"), "reason", "", MAX_REASON_BYTES);

function kick(viewer, reason, options) {
  const body = { ...options, reason: reason.trim() || undefined };
  return send("POST", `${viewerPath(viewer)}/kick`, { body });
}

export function kickButton(person, room) {
  const { viewer } = person;
  const names = { viewer: personText(person) };
  async function act({ reason }) {
    // A viewer can be online and in no room, which the kick's answer does not tell.
    const wasOnline = !room && (await get(viewerPath(viewer))).status !== "offline";
    const { rooms } = await kick(viewer, reason, { room });
    if (wasOnline || rooms.length > 0) return t("{viewer} was kicked.", names);
    return t("{viewer} had already left.", names);
  }
  const text = room
    ? t("Their connections to this room close. They may come back.")
    : t("Their connections to every room close. They may come back.");
  return actionButton({
    isAllowed: session.can("moderate"),
    label: t("Kick"),
    title: t("Kick {viewer}", names),
    dialog: () => ({ text, fields: reasonField(), act }),
  });
}

/** A new ban replaces the one from the same place, however long that was. */
async function shorteningWarning(viewer, room, seconds) {
  const { items } = await get(`${viewerPath(viewer)}/bans`, { limit: 1000 });
  const earlier = items.find((ban) => ban.room === room);
  if (!earlier || Date.parse(earlier.until) <= session.now() + seconds * 1000) return null;
  const time = deadline(earlier.until);
  return t("They are already banned until {time}. This would shorten that ban.", { time });
}

const unknownWarning = () => t("No viewer is known by this id. Check it for a typing mistake.");

export function banButton(person, room, { isUnknown = false } = {}) {
  const { viewer } = person;
  const names = { viewer: personText(person) };
  const places = [
    room && ["room", t("This room")],
    !session.isScoped && ["site", t("Every room")],
  ].filter(Boolean);
  const roomOf = (place) => (place === "room" ? room : null);

  async function warn({ seconds, place }) {
    const shortening = await shorteningWarning(viewer, roomOf(place), Number(seconds));
    return shortening ?? (isUnknown && unknownWarning());
  }

  async function act({ seconds, place, reason }) {
    const answer = await kick(viewer, reason, {
      room: roomOf(place),
      ban_seconds: Number(seconds),
    });
    return t("{viewer} is banned until {time}.", { ...names, time: deadline(answer.banned_until) });
  }

  return actionButton({
    isAllowed: session.can("moderate"),
    label: t("Ban"),
    title: t("Ban {viewer}", names),
    dialog: () => ({
      text: t("They are disconnected, and refused until the ban ends."),
      fields: [
        choice(t("For"), "seconds", spanChoices()),
        choice(t("From"), "place", places),
        reasonField(),
      ],
      warn,
      act,
    }),
  });
}

function liftDialog(viewer, query, text, done) {
  const act = () => send("DELETE", `${viewerPath(viewer)}/bans`, { query }).then(() => done);
  return () => ({ text, tone: "primary", act });
}

/** A `room` of null is the ban from everywhere. */
export function liftButton(ban) {
  const { viewer, room } = ban;
  const names = { viewer: personText(ban), room: room && visible(room) };
  const query = room ? { room } : { everywhere: 1 };
  return actionButton({
    isAllowed: session.can("moderate"),
    label: t("Lift"),
    title: room
      ? t("Lift the ban of {viewer} from {room}", names)
      : t("Lift the ban of {viewer} from every room", names),
    dialog: liftDialog(viewer, query, t("Any other ban stays."), t("The ban was lifted.")),
  });
}

export function liftAllButton(person) {
  const text = t("They may enter every room again.");
  return actionButton({
    isAllowed: session.canWrite,
    label: t("Lift bans"),
    title: t("Lift bans on {viewer}", { viewer: personText(person) }),
    dialog: liftDialog(person.viewer, {}, text, t("The bans were lifted.")),
  });
}

const whatStays = (text) => h("p", {}, h("strong", {}, t("What stays:")), " ", text);

export function eraseViewerButton(person, { isUnknown = false } = {}) {
  const names = { viewer: personText(person) };
  const done = isUnknown
    ? t("Nothing was known of {viewer}, and nothing is stored now.", names)
    : t("{viewer} was erased.", names);
  return actionButton({
    isAllowed: session.canWrite,
    label: t("Erase"),
    title: t("Erase {viewer}", names),
    dialog: () => ({
      text: t(
        "They are disconnected. Their id, name, visits and attendance are erased. This cannot be undone.",
      ),
      fields: whatStays(
        t("their bans, all totals, the server's log, backups, and files that were downloaded."),
      ),
      warn: () => isUnknown && unknownWarning(),
      act: () => send("DELETE", viewerPath(person.viewer)).then(() => done),
    }),
  });
}

export function eraseRoomButton(room) {
  return actionButton({
    isAllowed: session.canWrite,
    label: t("Erase history"),
    title: t("Erase history of {room}", { room: visible(room) }),
    dialog: () => ({
      text: t("This room's figures, visits and shows are removed. This cannot be undone."),
      fields: whatStays(
        t(
          "those present, who begin a new history; the policy and bans; the room's share of the site's figures; backups, and files that were downloaded.",
        ),
      ),
      act: () => send("DELETE", roomPath(room)).then(() => t("The room's history was erased.")),
    }),
  });
}
