// The dashboard's own addresses: #/, #/rooms, #/rooms/NAME, #/rooms/NAME/shows/ID, #/viewers,
// #/viewers/ID and #/bans. A view's range and filters follow a `?`, so they survive Back.

/** Half of a surrogate pair, as a cut or a paste may leave, cannot be percent-encoded. */
const segment = (name) => encodeURIComponent(name.replace(/\p{Cs}/gu, "\ufffd"));

export const roomHref = (room) => `#/rooms/${segment(room)}`;
export const showHref = (room, id) => `${roomHref(room)}/shows/${id}`;
export const viewerHref = (viewer) => `#/viewers/${segment(viewer)}`;

function parts(hash = location.hash) {
  const [, path, query] = hash.match(/^#?(\/[^?]*)?\??(.*)$/s);
  return { path: path ?? "/", options: new URLSearchParams(query) };
}

export function currentRoute() {
  const [, section, name = "", show] = parts().path.match(
    /^\/([^/]*)(?:\/(.*?))?(?:\/shows\/(\d{1,18}|current))?$/s,
  );
  try {
    return { section, name: decodeURIComponent(name).normalize(), show };
  } catch {
    return { section: null };
  }
}

export const option = (name) => parts().options.get(name);

/** Changes the address in place. Null or "" takes an option out. */
export function setOptions(changes) {
  const { path, options } = parts();
  for (const [name, value] of Object.entries(changes)) {
    if (value) options.set(name, value);
    else options.delete(name);
  }
  const query = String(options);
  history.replaceState(history.state, "", `#${path}${query && "?"}${query}`);
}

/** Goes to `href` with the same options, leaving no step for Back. */
export function redirect(href) {
  const query = String(parts().options);
  location.replace(`${href}${query && "?"}${query}`);
}

// A key holds no space: that was a `+`.
const keyOf = (options) => options.get("key")?.replaceAll(" ", "+");

/** What was typed or pasted to sign in: a key, or a host's whole link. */
export function keyIn(text) {
  const hash = text.match(/^https?:\/\/[^#]*(#.*)$/s)?.[1];
  return (hash && keyOf(parts(hash).options)) ?? text;
}

/** The key of a link such as #key=KEY, which then leaves the address. */
export function takeLinkedKey() {
  const key = keyOf(parts().options);
  if (key !== undefined) setOptions({ key: null });
  return key;
}

/** For what is too long for the address. It is kept with this entry of the tab's history. */
export const remembered = (name) => history.state?.[name];

export function remember(name, value) {
  history.replaceState({ ...history.state, [name]: value }, "");
}
