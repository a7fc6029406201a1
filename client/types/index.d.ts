export * from "./presence.js";
export * from "./attributes.js";

/** Such as React Native's AsyncStorage. Either method may return a promise. */
export interface GuestStorage {
  getItem(key: string): string | null | undefined | Promise<string | null | undefined>;
  setItem(key: string, value: string): unknown;
}

/** Holds for every call, hook and element. Call it before the first of them. It is safe on a server. */
export function configure(options: {
  /**
   * For those that have no `server` of their own: such as `https://presence.example.com`, or a path
   * on the page's own origin. Elements and hooks wait for it.
   */
  server?: string | URL;
  /** Keeps the guest's id where there is no `localStorage`. */
  storage?: GuestStorage;
  /** In place of the global class, such as the `ws` package's. */
  WebSocket?: new (address: string, protocols: string[]) => unknown;
}): void;
