// The dashboard's own addresses: #/, #/rooms, #/rooms/NAME, #/viewers, #/viewers/ID.

export const roomHref = (room) => `#/rooms/${encodeURIComponent(room)}`;
export const viewerHref = (viewer) => `#/viewers/${encodeURIComponent(viewer)}`;

export function currentRoute() {
  const [, section = "", ...rest] = location.hash.split("/");
  try {
    return { section, name: decodeURIComponent(rest.join("/")).normalize() };
  } catch {
    return { section: null };
  }
}
