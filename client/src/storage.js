// What outlasts a page: the guest's id, and the transport that worked last.
import { environment } from "./environment.js";

export const PREFIX = "presence:";
// The server shows only a digest of an id that starts so, and nobody can act as this guest by it.
const SECRET_GUEST = "psg_";

export const randomId = () => environment.crypto.getRandomValues(new Uint32Array(4)).join("-");

export const newGuest = () => SECRET_GUEST + randomId();

export let guestId;
/** "socket" or "http": whichever worked last. */
export let lastTransport;
export let mayWrite;

const read = (key) => environment.storage?.read(key);
const write = (key, value) => mayWrite && environment.storage?.write(key, value);

/** Only a page that is counted stores an id, or follows another tab's. */
export function useStorage(allowed, counted) {
  mayWrite = allowed && counted;
  if (allowed && (counted || !guestId)) {
    const stored = read("guest");
    if (stored?.startsWith(SECRET_GUEST)) guestId = stored;
    lastTransport ||= read("transport");
  }
  write("guest", (guestId ||= newGuest()));
}

export function noteTransport(transport) {
  write("transport", (lastTransport = transport));
}
