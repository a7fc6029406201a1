// The demo's rooms. A slug is a room's name without the prefix that keeps it from real rooms.
import chinese from "./chinese.js";
import { t } from "./text.js";

const PREFIX = "presence-demo:";
export const ALL_ROOMS = `${PREFIX}*`;

// Listed even while they are empty, so that a first visitor has somewhere to go.
const SUGGESTED = new Map([
  ["music", { title: t("Live music"), hue: 285 }],
  ["games", { title: t("Game night"), hue: 248 }],
  ["study", { title: t("Study hall"), hue: 180 }],
  // The server gives this one its seats (features/demo/small_room.py).
  ["table", { title: t("Table for two"), hue: 352, isSmall: true }],
  ["sports", { title: t("Match day"), hue: 212 }],
  ["travel", { title: t("On the road"), hue: 140 }],
]);

export const suggestedRooms = [...SUGGESTED.keys()].map((slug) => PREFIX + slug);

/** Somebody who types a card's title, in either language, means that card's room. */
export function slugOf(typed) {
  const plain = (text) => text.normalize().trim().replace(/\s+/g, " ").toLowerCase();
  for (const [slug, { title }] of SUGGESTED) {
    const translations = Object.entries(chinese).find((pair) => pair.includes(title));
    if ([slug, ...translations].map(plain).includes(plain(typed))) return slug;
  }
  return typed.normalize().trim();
}

export function roomOf(slug) {
  return PREFIX + slugOf(slug);
}

export function describeRoom(room) {
  const slug = room.slice(PREFIX.length);
  const link = `?${new URLSearchParams({ room: slug })}`;
  const suggested = SUGGESTED.get(slug);
  if (suggested) return { ...suggested, link, symbol: slug };
  return { title: slug, hue: hueOf(slug), link, symbol: "custom" };
}

function hueOf(text) {
  const sum = [...text].reduce((total, letter) => (total * 31 + letter.codePointAt(0)) % 9973, 0);
  // From teal round to red: dark yellows and greens look muddy.
  return 150 + (sum % 200);
}
