// Finding viewers by part of an id or of a name.
import { t } from "../language.js";
import { MAX_LIMIT, get, historyItems, isViewerId, roomPath, send, viewerPath } from "./api.js";
import { number } from "./format.js";
import { isGuest, nameOf, profileValues } from "./names.js";
import { session } from "./session.js";

// Each of these takes a request of its own.
const NAMES_CHECKED = 20;

export const viewersPath = (room) => (room ? `${roomPath(room)}/viewers` : "viewers");

/** As the server's search does, this overlooks letter case, width and the kind of space. */
const fold = (text) => text.normalize("NFKC").toLowerCase().replace(/\s+/g, " ");

export function matches(person, text) {
  const words = [person.viewer, nameOf(person), nameOf({ info: person.info })];
  return [...words, ...profileValues(person)].some((it) => fold(it).includes(fold(text)));
}

/** Of several entries for one viewer, the first. */
export function distinct(people) {
  const seen = new Set();
  return people.filter(({ viewer }) => !seen.has(viewer) && seen.add(viewer));
}

/** The entry of exactly this viewer, if they are present. */
export async function presentViewer(room, viewer) {
  if (!isViewerId(viewer)) return null;
  if (room) return (await get(viewersPath(room), { viewer })).items[0];
  const state = await get(viewerPath(viewer));
  return state.status === "offline" ? null : state;
}

export async function latestVisit(viewer) {
  return (await historyItems("site/visits", { viewer, order: "newest", limit: 1 }))[0];
}

/** Whether anything is known of this id. A ban is no sign: a mistyped id can have one. */
export async function traceOf(viewer) {
  const { last_seen: lastSeen, stale } = await get(viewerPath(viewer));
  if (lastSeen || stale) return { isKnown: Boolean(lastSeen), stale };
  const isKnown = Boolean(await latestVisit(viewer));
  if (isKnown || isGuest(viewer) || !session.current.history) return { isKnown };
  // A page view that a backend records leaves a day, and no visit.
  return { isKnown: (await get(`${viewerPath(viewer)}/days`)).days.length > 0 };
}

/** Users with `text` in their id or profile, present or not. */
export async function namedUsers(room, text, limit) {
  return isViewerId(text) ? historyItems("profiles", { q: text, room, limit }) : [];
}

/** A map from each of these users to their profile, if they have one. */
export async function profilesOf(room, users) {
  if (users.length === 0) return new Map();
  // A scoped key may only search, and only among those who have been in its room.
  const found = session.isScoped
    ? (await Promise.all(users.map((user) => namedUsers(room, user, MAX_LIMIT)))).flat()
    : (await send("POST", "viewers/lookup", { body: { ids: users } })).items;
  const profileOf = (user) => found.find(({ viewer }) => viewer === user)?.profile;
  return new Map(users.map((user) => [user, profileOf(user)]));
}

/** Those present, in a room or on the site. A whole id comes first. */
export async function searchViewers(room, text) {
  const newest = await get(viewersPath(room), { order: "newest", limit: MAX_LIMIT });
  const found = newest.items.filter((person) => matches(person, text));
  let note = null;
  if (newest.next) {
    const named = await namedUsers(room, text, NAMES_CHECKED);
    const ids = new Set([text, ...named.map(({ viewer }) => viewer)]);
    const present = await Promise.all([...ids].map((id) => presentViewer(room, id)));
    found.push(...present.filter(Boolean));
    note =
      named.length < NAMES_CHECKED
        ? t("Beyond the newest {n} viewers, only a name or a whole id is found.", {
            n: number(MAX_LIMIT),
          })
        : t("More may match. Type more of the name.");
  }
  const exact = found.filter(({ viewer }) => viewer === text);
  return { items: distinct([...exact, ...found]), note, stale: newest.stale };
}
