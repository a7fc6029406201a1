import { batched } from "./changes.js";
import { createHandle } from "./handle.js";
import { CLOSED, FIGURES, ROOM, SITE, TOP, VIEWER } from "./subscription.js";

let clients = 0;

export function connect(options = {}) {
  const site = createHandle(SITE, "", { ...options, scope: ++clients }, options.online);
  const handles = new Set([site]);

  /** Follows each name, and gives `listener` what `toItems` makes of their latest messages. */
  function watch(kind, names, listener, limit, toItems = (latest) => latest) {
    const isFresh = !!site.subscription.doubtedAt;
    const own = (site.isLive ? [...names] : []).map((name) =>
      createHandle(kind, name, { ...site.options, members: limit }, false, isFresh),
    );
    let stopped;
    const report = batched(() => {
      const followed = own.filter((each) => each.latest("state") !== CLOSED);
      const known = followed.filter((each) => each.latest(FIGURES));
      const isConcealed = (each) => each.latest(FIGURES) === null;
      // A name that was refused does not hold up the others.
      const isRefused = (each) => each.subscription.memory.failingSince && known.length;
      const isAwaited = (each) => each.latest(FIGURES) === undefined && !isRefused(each);
      const hasLostSome = followed.some(isConcealed);
      if (stopped || !site.isLive || (followed.some(isAwaited) && !hasLostSome)) return;
      const isOld = (each) => !each.subscription.isOpen || each.latest(FIGURES).stale;
      const stale = known.some(isOld) || hasLostSome;
      listener(toItems(known.map((each) => each.latest(FIGURES))), { stale });
    });
    for (const handle of own) {
      handles.add(handle);
      for (const type of [FIGURES, "state", "reset"]) handle.methods.on(type, report);
      handle.methods.on("error", (error) => site.subscription.emit("error", error));
    }
    report();
    return () => {
      stopped = true;
      for (const handle of own) {
        handle.methods.leave();
        handles.delete(handle);
      }
    };
  }

  return {
    on: site.methods.on,
    watchRooms: (rooms, listener) => watch(ROOM, rooms, listener),
    watchViewers: (viewers, listener) => watch(VIEWER, viewers, listener),
    watchTop: (glob, limit, listener) =>
      watch(TOP, [glob], listener, limit, ([top]) => top?.items.slice(0, limit) || []),
    setStatus: site.methods.setStatus,
    setToken(token) {
      for (const handle of handles) handle.methods.setToken(token);
    },
    close() {
      for (const handle of handles) handle.methods.leave();
    },
  };
}
