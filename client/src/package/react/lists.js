import { useMemo } from "react";
import { connect } from "../index.js";
import { useFollow } from "./follow.js";

const NO_ITEMS = Object.freeze([]);

/** `watch(client, listener)` starts one of the client's watches. */
function useWatch(subject, asked, options, watch) {
  const online = !!options.online;
  const noted = useFollow(subject, [asked, online], options, (common, note) => {
    const client = connect({ ...common, online });
    watch(client, (items, { stale }) => note({ items, stale }));
    return { source: client, close: client.close };
  });
  const { items = NO_ITEMS, stale = false, error } = noted;
  return { items, stale, error };
}

/** While a changed list is awaited, the names that stay keep their items, so nothing flickers. */
function useNamed(field, given, options, watch) {
  // As the server spells them in its answers.
  const names = [...given].map((name) => `${name}`.normalize());
  const list = useWatch(field, names, options, (client, listener) =>
    watch(client, names, listener),
  );
  const items = useMemo(() => {
    const byName = new Map(list.items.map((item) => [item[field], item]));
    return names.flatMap((name) => byName.get(name) ?? []);
  }, [list.items, JSON.stringify(names)]);
  return { ...list, items };
}

export function useViewers(ids, options = {}) {
  const { items, ...rest } = useNamed("viewer", ids, options, (client, names, listener) =>
    client.watchViewers(names, listener),
  );
  return { viewers: items, ...rest };
}

export function useRooms(rooms, options = {}) {
  const { items, ...rest } = useNamed("room", rooms, options, (client, names, listener) =>
    client.watchRooms(names, listener),
  );
  return { rooms: items, ...rest };
}

export function useTopRooms(glob, limit, options = {}) {
  const { items, ...rest } = useWatch(glob || null, limit, options, (client, listener) =>
    client.watchTop(glob, limit, listener),
  );
  return { rooms: items, ...rest };
}
