// What a browser's tabs tell one another, through localStorage.

// A tab that crashed cannot take its note back. Hidden tabs renew theirs once a minute.
const NOTE_MINUTES = 2;

// The server shows only a digest of an id that starts so, and nobody can act as this guest by it.
const SECRET_GUEST = "psg_";

export const randomId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

export let guestId;
/** "socket" or "http": whichever worked last. */
export let lastTransport;
let mayWrite;
let ownNotes = [];

function read(key) {
  try {
    return localStorage[`presence:${key}`];
  } catch {} // The browser blocks storage.
}

function write(key, value) {
  try {
    if (!value) delete localStorage[`presence:${key}`];
    else if (mayWrite) localStorage[`presence:${key}`] = value;
  } catch {} // The browser blocks storage, or it is full.
}

/** Only a page that is counted stores an id, or follows another tab's. */
export function useStorage(allowed, counted) {
  mayWrite = allowed && counted;
  if (allowed && (counted || !guestId)) {
    const stored = read("guest");
    if (stored?.startsWith(SECRET_GUEST)) guestId = stored;
    lastTransport ||= read("transport");
  }
  write("guest", (guestId ||= SECRET_GUEST + randomId()));
}

export function noteTransport(transport) {
  write("transport", (lastTransport = transport));
}

// Writing the same value again wakes no other tab.
const thisMinute = () => (Date.now() / 60000) | 0;

/** Replaces this tab's notes of where it is signed in. */
export function noteSignedIn(places) {
  for (const place of ownNotes) if (!places.includes(place)) write(place);
  ownNotes = mayWrite ? places : [];
  for (const place of ownNotes) write(place, thisMinute());
}

export const isSignedIn = (place) => mayWrite && thisMinute() - read(place) <= NOTE_MINUTES;
