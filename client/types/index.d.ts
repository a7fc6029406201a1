export * from "./presence.js";
export * from "./attributes.js";

/**
 * Names the server for every call, hook and element that has no `server` of its own. Call it once,
 * as the page starts: elements and hooks wait for it. It is safe on a server.
 */
export function configure(options: {
  /** Such as `https://presence.example.com`, or a path on the page's own origin. */
  server: string | URL;
}): void;
