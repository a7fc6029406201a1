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

// Controls, and the marks that would turn the text after a name around.
const UNPRINTABLE = /[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu;

const printable = (value) => String(value).replace(UNPRINTABLE, " ").trim();

/** A claim is whatever the viewer's token says, so its fields may be of any type. */
const field = (claim, name) => (typeof claim?.[name] === "string" ? printable(claim[name]) : "");

/** A person is any item of the API with a `viewer`, and perhaps a `profile` or a member's `info`. */
export const nameOf = ({ profile, info }) =>
  field(profile, "name") || field(info, "name") || field(profile, "email");

export const profileEntries = ({ profile }) =>
  Object.entries(profile ?? {})
    .map(([name, value]) => [printable(name), printable(value ?? "")])
    .filter(([, value]) => value);

export const profileValues = (person) => profileEntries(person).map(([, value]) => value);

/** For a sentence. Two people may share a name, so the id stays. */
export function personText(person) {
  const [name, id] = [nameOf(person), visible(person.viewer)];
  return name ? `${name} (${id})` : id;
}

function avatar(person) {
  const { viewer, info } = person;
  const hue = [...viewer].reduce((sum, letter) => ((sum + letter.codePointAt(0)) * 137) % 360, 0);
  const [initial] = nameOf(person).toUpperCase();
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
export function viewerLink(person, { withProfile = false } = {}) {
  const [{ viewer }, name] = [person, nameOf(person)];
  const others = withProfile ? profileValues(person).filter((value) => value !== name) : [];
  const details = [...(name ? [nameText(viewer)] : []), ...others.map((it) => h("bdi", {}, it))];
  const parted = details.map((detail, index) => [index > 0 && " · ", detail]);
  const words = [
    name ? h("bdi", {}, name) : nameText(viewer),
    details.length > 0 && [" ", h("small", {}, parted)],
  ];
  const content = [avatar(person), h("span", {}, words)];
  if (session.isScoped) return h("span", { class: "person" }, content);
  return h("a", { class: "person", href: viewerHref(viewer) }, content);
}
