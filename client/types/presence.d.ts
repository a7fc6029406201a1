// The client's API. The served presence.d.ts is a copy of client/types/presence.d.ts.

/** A room's figures. */
export interface RoomFigures {
  room: string;
  /** Distinct viewers in the room now. */
  count: number;
  /** Distinct viewers present at any time in the last 300 seconds. */
  recent: number;
  /** Distinct viewers since the show began. */
  total: number;
  counters: Record<string, number>;
  /** Set where the room's policy hides its count. `count`, `recent` and `total` are then absent. */
  hidden?: boolean;
}

/** A room's whole state. Each message replaces the one before. */
export interface CountMessage extends RoomFigures {
  type: "count";
  /** The longest time, in seconds, for which the server stays silent. */
  interval: number;
  /** Set while the server cannot vouch for the figures. */
  stale?: boolean;
}

/** The viewer waits in a full room's line. The room's `count` comes when they get in. */
export interface QueueMessage {
  type: "queue";
  room: string;
  /** 1 is next. */
  place: number;
  /** How many wait in all. Absent with `hidden`, where the room's policy hides its count. */
  waiting?: number;
  hidden?: boolean;
  interval: number;
  stale?: boolean;
}

export interface Member {
  viewer: string;
  /** The `info` claim of their token. */
  info: Record<string, unknown> | null;
  /** What they last gave to `setState`. */
  state: Record<string, unknown> | null;
  status: "online" | "away";
  /** When they entered, in ISO 8601. */
  since: string;
}

/** A room's newest users, newest first. Each message replaces the one before. */
export interface MembersMessage {
  type: "members";
  room: string;
  /** How many users the room has in all. */
  users: number;
  /** Set where the room's policy hides its count. `users` is then absent, as in a cleared window. */
  hidden?: boolean;
  /** With `hidden`: whether the room has users beyond the largest window that the page follows. */
  more?: boolean;
  items: Member[];
  stale?: boolean;
}

export interface ViewerStatus {
  viewer: string;
  status: "online" | "away" | "offline";
  /** In ISO 8601. Null if they were never seen. */
  last_seen: string | null;
}

export interface RankedRoom {
  room: string;
  count: number;
}

/**
 * A refusal by the server; `connect_failed` if no token could be had; or `add_lost` if an addition
 * may not have been counted.
 */
export interface RoomError {
  code: string;
  message: string;
  /** What was refused, if it was not the whole connection. */
  room?: string;
  glob?: string;
  viewers?: string[];
  /** What the operator said with a kick or a ban. */
  reason?: string;
  /** With `add_lost`. */
  counter?: string;
  by?: number;
}

/**
 * `open` while messages arrive, by socket or by HTTP; `waiting` while the viewer is in a room's
 * line; `closed` when no retry is planned.
 */
export type State = "connecting" | "waiting" | "open" | "closed";

/** A JWT, or a function that is asked for a fresh one whenever one is needed. Null is a guest. */
export type Token = string | null | (() => string | null | Promise<string | null>);

/** Calls and elements with the same server, guest and token share one socket. */
export interface Options {
  token?: Token;
  /** In place of `token`: fetched with the page's cookies. It answers a JWT, or 204 or 401. */
  tokenUrl?: string;
  /** The server's address. Default: where this module was loaded from. */
  server?: string;
  /** A guest id of your own: 1 to 64 of `A-Za-z0-9_-`. */
  guest?: string;
  /** `"none"` keeps out of `localStorage`, so that each page load is a new guest. */
  storage?: "none";
  /** Seconds without input, and with nothing playing, after which the page turns away. */
  idleAfter?: number;
}

export interface JoinOptions extends Options {
  /** Receive messages without being counted. */
  observe?: boolean;
  /** Follow this many of the newest members, from 1 to 100. */
  members?: number;
}

export interface ConnectOptions extends Options {
  /** The viewer is online on the site until `close`, even in no room. */
  online?: boolean;
}

export interface ClientEvents {
  state: State;
  error: RoomError;
}

export interface RoomEvents extends ClientEvents {
  count: CountMessage;
  queue: QueueMessage;
  members: MembersMessage;
  joined: Member;
  left: Member;
  /** The figures that came so far no longer hold: the user has changed, or is not known. */
  reset: Record<string, never>;
}

export interface Room {
  /** Listens until the returned function is called. The latest count, queue, members and state are replayed. */
  on<Type extends keyof RoomEvents>(
    type: Type,
    listener: (detail: RoomEvents[Type]) => void,
  ): () => void;
  /** `"away"` holds until `"online"`, after which a long-hidden tab turns away by itself again. */
  setStatus(status: "online" | "away"): void;
  /** Signs in, or with null signs out, without a new page view. */
  setToken(token: Token): void;
  /** Shows other members an object of up to 256 bytes, as JSON, until this handle leaves. */
  setState(state: object | null): void;
  /** Adds 1 to 100 to a counter, once, or reports `add_lost`. False if nothing will be sent. */
  add(counter: string, by?: number): boolean;
  /**
   * Ends this handle. The viewer leaves with the last handle or element in the room, and signs out
   * with the last that gave a token.
   */
  leave(): void;
}

/** Gets the whole list each time. */
export type ListListener<Item> = (items: Item[], list: { stale: boolean }) => void;

/** Each `watch` method returns a function that ends the watch. */
export interface Client {
  /** The errors of its watches come here. */
  on<Type extends keyof ClientEvents>(
    type: Type,
    listener: (detail: ClientEvents[Type]) => void,
  ): () => void;
  watchViewers(
    viewers: Iterable<string | number>,
    listener: ListListener<ViewerStatus>,
  ): () => void;
  watchRooms(rooms: Iterable<string>, listener: ListListener<RoomFigures>): () => void;
  /** `glob` is one of the server's `--top-rooms`, and `limit` is from 1 to 100. */
  watchTop(glob: string, limit: number, listener: ListListener<RankedRoom>): () => void;
  /** As a room's `setStatus`, for all rooms of this identity. */
  setStatus(status: "online" | "away"): void;
  setToken(token: Token): void;
  /** Ends its watches, its listeners and its being online. */
  close(): void;
}

/** Enters a room. Calls and elements for one room share its token and its status. */
export function join(room: string, options?: JoinOptions): Room;

/** Watches rooms and users, and can keep the viewer online, without entering a room. */
export function connect(options?: ConnectOptions): Client;

/** Where there is no page, the app tells the client what a page would. */
export const host: {
  /** Fewer pushes at once, and `away` after a minute. */
  setHidden(hidden: boolean): void;
  /** While it is suspended, the viewer is in no room. */
  setSuspended(suspended: boolean): void;
  /** The person did something, which starts `idleAfter` anew. */
  noteInput(): void;
  /** Reconnects at once. */
  noteNetworkChange(): void;
};

/** Each property mirrors the attribute of that name. */
export interface PresenceElement extends HTMLElement {
  token: string | null;
  tokenUrl: string | null;
  guest: string | null;
  server: string | null;
  storage: "none" | null;
}

export interface PresenceCountElement extends PresenceElement {
  room: string | null;
  observe: boolean;
  metric: string | null;
  compact: boolean;
}

export interface PresenceMembersElement extends PresenceElement {
  room: string | null;
  observe: boolean;
  max: string | number | null;
  labels: string | null;
}

export interface PresenceStatusElement extends PresenceElement {
  viewer: string | number | null;
  labels: string | null;
}

declare global {
  interface HTMLElementTagNameMap {
    "presence-count": PresenceCountElement;
    "presence-members": PresenceMembersElement;
    "presence-status": PresenceStatusElement;
  }
  interface GlobalEventHandlersEventMap {
    "presence-error": CustomEvent<RoomError>;
  }
}
