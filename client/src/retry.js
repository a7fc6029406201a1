// Whether and when to try again.

/** The wait for a token, a handshake or an HTTP answer. */
export const PATIENCE = 8000;
const SHORTEST_CEILING = 1500;
const BUSY_CEILING = 3000;
const LONGEST_CEILING = 30000;
const SHARE_OF_OUTAGE = 1 / 8;

/** The server turned down one message, and the subscription goes on. */
export const isNotice = (code) => /bad_message|bad_body|members_/.test(code);

/** The viewer was thrown out, which no new token changes. */
export const isRemoval = (code) => /kicked|banned|replaced/.test(code);

/** The token does not open it, though a newer one might. */
export const isForbidden = (code) => /(room|watch)_forbidden/.test(code);

export const isFinal = (code) => isRemoval(code) || /bad_|_forbidden/.test(code);

/** What the page has been shown of other people is no longer its to see. */
export const endsAccess = (code) => /token_|_forbidden/.test(code);

export const isAboutToken = (code) => /token_/.test(code);

/** A random wait, so that a crowd does not come back together. It grows with the outage. */
export function retryDelay(failingSince, code, slow) {
  const outage = Date.now() - failingSince;
  // Short at first, so that the viewer is back before a restarting server's lease ends.
  let ceiling = Math.max(outage * SHARE_OF_OUTAGE, SHORTEST_CEILING);
  if (/overloaded|room_full/.test(code)) ceiling = BUSY_CEILING + outage;
  if (slow || /rate_limited|too_many_/.test(code)) ceiling = LONGEST_CEILING;
  return Math.min(ceiling, LONGEST_CEILING) * (0.2 + 0.8 * Math.random());
}
