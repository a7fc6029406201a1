/** On when present, unless it is `false`. */
export type Switch = boolean | "" | "true" | "false";

export interface ElementAttributes {
  /** A JWT. Remove it to sign out. */
  token?: string | null;
  /** In place of `token`: fetched with the page's cookies. It answers a JWT, or 204 or 401. */
  "token-url"?: string | null;
  /** A guest id of your own: 1 to 64 of `A-Za-z0-9_-`. */
  guest?: string | null;
  /** The server's address, in place of the one given to `configure`. */
  server?: string | null;
  /** `"none"` keeps out of `localStorage`. */
  storage?: "none" | null;
}

export interface RoomAttributes extends ElementAttributes {
  /** Without it the element does nothing. */
  room?: string | null;
  /** Shows the room without being counted. */
  observe?: Switch;
}

export interface CountAttributes extends RoomAttributes {
  /** Default `count`. `place` and `waiting` show in a room's line. Any other is a counter's name. */
  metric?: "count" | "recent" | "total" | "place" | "waiting" | (string & {});
  /** 123456 reads 123.5K. */
  compact?: Switch;
}

export interface MembersAttributes extends RoomAttributes {
  /** How many members are drawn. Default 5. */
  max?: number | string;
  /** Your words for online, away and offline, with commas between. */
  labels?: string;
}

export interface StatusAttributes extends ElementAttributes {
  /** The user's id. */
  viewer?: string | number | null;
  /** Your words for online, away and offline, with commas between. */
  labels?: string;
}
