/** A room's whole state. Each message replaces the one before. */
export interface CountMessage {
  type: "count";
  room: string;
  /** Distinct viewers in the room now. */
  count: number;
  /** Distinct viewers present at any time in the last 300 seconds. */
  recent: number;
  /** Distinct viewers since the show began. */
  total: number;
  counters: Record<string, number>;
  /** The longest time, in seconds, until the next message. */
  interval: number;
  /** Set while the server cannot vouch for the figures. */
  stale?: boolean;
}

/** A refusal by the server, or `connect_failed` if no token or socket could be made. */
export interface RoomError {
  code: string;
  message: string;
}

/** `open` while counts arrive, by socket or by heartbeat; `closed` when no retry is planned. */
export type State = "connecting" | "open" | "closed";

/** A JWT, or a function that is asked for a fresh one whenever one is needed. Null is a guest. */
export type Token = string | null | (() => string | null | Promise<string | null>);

export interface JoinOptions {
  token?: Token;
  /** The server's address. Default: where this module was loaded from. */
  server?: string;
  /** A guest id of your own: 1 to 64 of `A-Za-z0-9_-`. */
  guest?: string;
  /** Receive counts without being counted. */
  observe?: boolean;
  /** `"none"` keeps the guest id out of `localStorage`, so that each page load is a new guest. */
  storage?: "none";
}

export interface RoomEvents {
  count: CountMessage;
  state: State;
  error: RoomError;
}

export interface Room {
  /** Listens until the returned function is called. The latest count and state are replayed. */
  on<Type extends keyof RoomEvents>(
    type: Type,
    listener: (detail: RoomEvents[Type]) => void,
  ): () => void;
  /** `"away"` holds until `"online"`, after which a long-hidden tab turns away by itself again. */
  setStatus(status: "online" | "away"): void;
  /** Signs in, or with null signs out, without a new page view. */
  setToken(token: Token): void;
  /** Adds 1 to 100 to a counter. False if there is no open socket, and nothing was sent. */
  add(counter: string, by?: number): boolean;
  /**
   * Ends this handle. The connection closes with the last handle or element in the room, and signs
   * out with the last that gave a token.
   */
  leave(): void;
}

/** Enters a room. Calls and elements for one room share one connection. */
export function join(room: string, options?: JoinOptions): Room;

declare global {
  interface HTMLElementTagNameMap {
    "presence-count": HTMLElement;
  }
}
