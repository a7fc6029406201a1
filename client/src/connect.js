import { batched } from "./changes.js";
import { createHandle } from "./handle.js";
import { FIGURES, ROOM, SITE, TOP, VIEWER } from "./subscription.js";

let clients = 0;

export function connect(options = {}) {
  const site = createHandle(SITE, "", { ...options, scope: ++clients }, options.online);
  const handles = new Set([site]);

  /** Follows each name, and gives `listener` what `toItems` makes of their latest messages. */
  function watch(kind, names, listener, limit, toItems = (latest) => latest) {
    const own = (site.isLive ? [...names] : []).map((name) =>
      createHandle(kind, name, { ...site.options, members: limit }),
    );
    let stopped;
    const report = batched(() => {
      const followed = own.map((handle) => handle.subscription).filter((each) => !each.isClosed);
      const known = followed.filter((each) => each.last[FIGURES]);
      const isConcealed = (each) => each.last[FIGURES] === null;
      // A name that was refused does not hold up the others.
      const isAwaited = (each) =>
        !each.last[FIGURES] && !isConcealed(each) && !(each.failingSince && known.length);
      if (stopped || !site.isLive || followed.some(isAwaited)) return;
      const isOld = (each) => !each.isOpen || each.last[FIGURES].stale;
      const stale = known.some(isOld) || followed.some(isConcealed);
      listener(toItems(known.map((each) => each.last[FIGURES])), { stale });
    });
    for (const handle of own) {
      handles.add(handle);
      handle.methods.on(FIGURES, report);
      handle.methods.on("state", report);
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
