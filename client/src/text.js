// Addresses and sizes, without the classes that React Native lacks or has only in part.

/** `fields` are pairs of a name and a value. One with no value is left out. */
export const toQuery = (fields) =>
  fields
    .filter(([, value]) => value)
    .map(([name, value]) => `${name}=${encodeURIComponent(value)}`)
    .join("&");

/** Of JSON in UTF-8. */
export const byteSize = (json) => encodeURI(json).replace(/%../g, "_").length;

/** As the server spells a name in its answers. Half a surrogate pair could not be sent at all. */
export const toName = (value) => `${value}`.normalize().replace(/[\ud800-\udfff]/gu, "\ufffd");
