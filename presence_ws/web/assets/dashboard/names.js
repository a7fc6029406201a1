// Rooms and viewers as they are shown: whole, with nothing invisible, and never as markup.
import { h } from "../dom.js";
import { icon } from "./icons.js";
import { roomHref, viewerHref } from "./routes.js";
import { session } from "./session.js";

// Any other address would be refused by the page's policy, or belongs to the viewer's own site.
const IMAGE = /^(https:\/\/|data:image\/)/i;

export const isGuest = (viewer) => viewer.startsWith("guest:");

/** Marks the spaces that a browser would not show, since they make it another name. */
export const visible = (name) => name.replace(/^\s+|\s+$|\s{2,}/g, (run) => "␣".repeat(run.length));

export const nameText = (name) => h("bdi", {}, visible(name));

export function roomLink(room) {
  return session.can("read") ? h("a", { href: roomHref(room) }, nameText(room)) : nameText(room);
}

/** `info` is whatever the viewer's token says, so its fields may be of any type. */
const field = (info, name) => (typeof info?.[name] === "string" ? info[name].trim() : "");

export const memberName = (info) => field(info, "name");

function avatar(viewer, info) {
  const hue = [...viewer].reduce((sum, letter) => ((sum + letter.codePointAt(0)) * 137) % 360, 0);
  const [initial] = memberName(info).toUpperCase();
  const src = field(info, "avatar");
  // The picture covers the initial. With no `alt`, one that cannot be loaded shows nothing.
  return h(
    "i",
    {
      class: isGuest(viewer) ? "avatar guest" : "avatar",
      style: `--hue: ${hue}`,
      "aria-hidden": "true",
    },
    initial ?? icon("viewers"),
    IMAGE.test(src) && h("img", { src, alt: "" }),
  );
}

/** A viewer's page covers every room, so a scoped key gets no link to it. */
export function viewerLink(viewer, info) {
  const name = memberName(info);
  const words = name
    ? [h("bdi", {}, name), " ", h("small", {}, nameText(viewer))]
    : nameText(viewer);
  const content = [avatar(viewer, info), h("span", {}, words)];
  if (session.isScoped) return h("span", { class: "person" }, content);
  return h("a", { class: "person", href: viewerHref(viewer) }, content);
}
