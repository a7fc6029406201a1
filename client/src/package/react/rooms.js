import { useMemo } from "react";
import { endsAccess } from "../../retry.js";
import { CLOSED, CONNECTING, isAnswered, OPEN } from "../../subscription.js";
import { join } from "../index.js";
import { useFollow } from "./follow.js";
import { useLatest } from "./latest.js";

const DEFAULT_MEMBERS = 20;
const NOBODY = Object.freeze([]);

/**
 * A room's methods, which outlast its handles. A child's effect runs before its parent has joined,
 * so the status and the state are kept for `attach`.
 */
function createActions() {
  let room, status, ownState, owner;
  return {
    attach(joined, user) {
      // A state ends with its handle, so the next handle sets it again, if it is the same user's.
      if (owner !== undefined && owner !== user) ownState = undefined;
      room = joined;
      owner = user;
      room.on("reset", () => (ownState = undefined));
      if (ownState) room.setState(ownState);
      if (status) room.setStatus(status);
      // Only once: a later handle shares the subscription, where another caller may have set more.
      status = undefined;
    },
    detach(left) {
      if (room === left) room = null;
    },
    methods: {
      add: (counter, by) => room?.add(counter, by) ?? false,
      setState(state = null) {
        ownState = state;
        room?.setState(state);
      },
      setStatus: (next) => void (room ? room.setStatus(next) : (status = next)),
    },
  };
}

/** Joins the room, and follows its messages of one `type`. `listen` may add other listeners. */
function useJoined(name, options, type, joinOptions, listen) {
  // With any of these it is another subscription, and effects that set its state must run again.
  const actions = useMemo(createActions, [name, options.server, options.guest, joinOptions.observe]);
  const noted = useFollow(name || null, joinOptions, options, open);

  function open(common, note, user) {
    const room = join(name, { ...common, ...joinOptions });
    room.on(type, (message) => note({ message }));
    room.on("queue", (line) => note({ line }));
    room.on("state", (state) => (state === OPEN || state === CLOSED) && note({ line: null }));
    room.on("error", ({ code }) => code === "room_full" && note({ line: null }));
    listen?.(room, note);
    actions.attach(room, user);
    // After the component's other cleanups, one of which may take its state back.
    const close = () =>
      queueMicrotask(() => {
        actions.detach(room);
        room.leave();
      });
    return { source: room, close };
  }

  const { message, line, error, state = name ? CONNECTING : CLOSED } = noted;
  const shown = line ?? message;
  const stale = Boolean(shown && (shown.stale || !isAnswered(state)));
  const { place, waiting } = line ?? {};
  return [message, { state, stale, error, place, waiting, ...actions.methods }];
}

export function useRoom(name, options = {}) {
  const [message, common] = useJoined(name, options, "count", { observe: !!options.observe });
  const { count, recent, total, counters } = message ?? {};
  return { count, recent, total, counters, ...common };
}

export function useMembers(name, options = {}) {
  const latest = useLatest(options);
  const joinOptions = {
    observe: !!options.observe,
    members: options.max ?? DEFAULT_MEMBERS,
    // It gives no count, so it needs no more of them than a compact one.
    coarse: "count",
  };
  const [message, common] = useJoined(name, options, "members", joinOptions, (room, note) => {
    room.on("error", ({ code }) => endsAccess(code) && note({ message: null }));
    room.on("joined", (member) => latest.current.onJoined?.(member));
    room.on("left", (member) => latest.current.onLeft?.(member));
  });
  return { members: message?.items ?? NOBODY, users: message?.users, ...common };
}
