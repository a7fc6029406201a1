import type { DetailedHTMLProps, HTMLAttributes } from "react";
import type { CountAttributes, MembersAttributes, StatusAttributes } from "./attributes.js";
import type {
  Member,
  Options,
  RankedRoom,
  Room,
  RoomError,
  RoomFigures,
  State,
  ViewerStatus,
} from "./presence.js";

/** Any of these may be written inline, and may change. */
export interface HookOptions extends Options {
  /**
   * Who is signed in, such as their id. When it changes, a `token` function or `tokenUrl` is asked
   * again. A new function alone does not do that: it is only the one to be called next.
   */
  tokenKey?: string | number | boolean | null;
  onError?: (error: RoomError) => void;
}

export interface RoomHookOptions extends HookOptions {
  /** Follow the room without being counted. */
  observe?: boolean;
}

export interface MembersHookOptions extends RoomHookOptions {
  /** How many of the newest members to follow, from 1 to 100. Default 20. */
  max?: number;
  onJoined?: (member: Member) => void;
  onLeft?: (member: Member) => void;
}

export interface ListHookOptions extends HookOptions {
  /** The viewer is online on the site while the component is mounted, even in no room. */
  online?: boolean;
}

export interface Followed {
  /** What is given is the last known: the link is down, or the server cannot vouch for it. */
  stale: boolean;
  /** The latest error. One that can pass is cleared when the link opens again. */
  error: RoomError | undefined;
}

/** The methods stay the same until the room, `server`, `guest` or `observe` changes. */
export interface FollowedRoom extends Followed, Pick<Room, "add" | "setState" | "setStatus"> {
  state: State;
  /** While the viewer waits in the room's line. 1 is next. */
  place: number | undefined;
  /** How many wait with them, unless the room hides its count. */
  waiting: number | undefined;
}

/** Is in the room while mounted, unless `room` is empty. Figures are undefined until known. */
export function useRoom(
  room: string | null | undefined,
  options?: RoomHookOptions,
): FollowedRoom & Partial<Omit<RoomFigures, "room">>;

/** As `useRoom`, with the newest members. `users` is how many the room has in all. */
export function useMembers(
  room: string | null | undefined,
  options?: MembersHookOptions,
): FollowedRoom & { members: readonly Member[]; users: number | undefined };

/** These users' statuses, in the order asked, without those that are refused or not yet known. */
export function useViewers(
  viewers: Iterable<string | number>,
  options?: ListHookOptions,
): Followed & { viewers: readonly ViewerStatus[] };

/** These rooms' figures, in the same way, without entering them. */
export function useRooms(
  rooms: Iterable<string>,
  options?: ListHookOptions,
): Followed & { rooms: readonly RoomFigures[] };

/** The busiest rooms. `glob` is one of the server's `--top-rooms`, and `limit` is from 1 to 100. */
export function useTopRooms(
  glob: string | null | undefined,
  limit: number,
  options?: ListHookOptions,
): Followed & { rooms: readonly RankedRoom[] };

type ElementProps<Attributes> = DetailedHTMLProps<HTMLAttributes<HTMLElement>, HTMLElement> &
  Attributes & {
    /** React 18 does not turn `className` into this on a custom element. */
    class?: string;
  };

declare module "react" {
  namespace JSX {
    interface IntrinsicElements {
      "presence-count": ElementProps<CountAttributes>;
      "presence-members": ElementProps<MembersAttributes>;
      "presence-status": ElementProps<StatusAttributes>;
    }
  }
}
