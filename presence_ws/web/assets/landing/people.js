// A room's members: the list beside the stage, and a toast for each arrival.
import { h, refresh } from "../dom.js";
import { icon } from "./icons.js";
import { number, t } from "./text.js";

const MAX_TOASTS = 3;
const TOAST_MS = 4000;

export function listPeople(room, visitor) {
  const list = document.getElementById("people");
  list.setAttribute("aria-label", t("In this room"));
  room.on("members", ({ items, users, stale }) => {
    const rest = users - items.length;
    refresh(
      list,
      items.map((member) => row(member, member.viewer === visitor.viewer)),
      rest > 0 && h("li", { class: "note" }, t("and {count} more", { count: number(rest) })),
      users === 1 && !stale && h("li", { class: "note" }, t("Share this page to have company.")),
    );
  });
}

export function announceArrivals(room, visitor) {
  const toasts = document.getElementById("toasts");
  room.on("joined", (member) => {
    if (member.viewer === visitor.viewer) return;
    const name = h("bdi", {}, nameOf(member));
    const toast = h("p", { class: "toast" }, avatar(member), name, ` ${t("joined")}`);
    toasts.append(toast);
    setTimeout(() => toast.remove(), TOAST_MS);
    if (toasts.childElementCount > MAX_TOASTS) toasts.firstElementChild.remove();
  });
}

function row(member, isMe) {
  const hand = { class: "raised", role: "img", "aria-label": t("Hand raised") };
  return h(
    "li",
    {},
    avatar(member),
    h("bdi", {}, nameOf(member)),
    isMe && h("span", { class: "tag" }, t("You")),
    member.status === "away" && h("span", { class: "tag" }, t("Away")),
    member.state?.hand === true && h("span", hand, icon("hand")),
  );
}

function nameOf({ info, viewer }) {
  return String(info?.name ?? viewer);
}

/** A flag is two code points. Firefox before 125 cannot tell. */
function firstLetter(word) {
  const [first] = Intl.Segmenter ? new Intl.Segmenter().segment(word) : word;
  return first.segment ?? first;
}

/** With the letters and the colour that `<presence-members>` gives the same member. */
function avatar(member) {
  const words = nameOf(member).split(/\s+/, 2);
  const initials = words.map(firstLetter).join("");
  const mix = (hash, letter) => (hash * 31 + letter.codePointAt(0) * 47) % 360;
  const style = `--avatar-hue: ${[...member.viewer].reduce(mix, 0)}`;
  return h("span", { class: "avatar", style, "aria-hidden": "true" }, initials.toUpperCase());
}
