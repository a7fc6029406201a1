// The lobby's cards. Each room keeps its element, so that focus survives a change of order.
import { h } from "../dom.js";
import { icon } from "./icons.js";
import { describeRoom } from "./rooms.js";
import { number, say, t } from "./text.js";
import { guest } from "./visitor.js";

const stillness = matchMedia("(prefers-reduced-motion: reduce)");

class RoomCard {
  #room;
  #count = h("span", { class: "room-count" });
  #avatars = h("presence-members", { observe: true, max: 3, guest });
  #likes = h("span", {});

  constructor(room) {
    const { title, hue, link, symbol, isSmall } = describeRoom(room);
    const heart = h("span", { class: "heart", role: "img", "aria-label": t("Likes") });
    const seats = isSmall && h("span", { class: "room-seats" }, t("2 seats, and a line"));
    this.#room = room;
    this.element = h(
      "li",
      { style: `--hue: ${hue}` },
      h(
        "a",
        { class: "card room-card", href: link },
        h("h3", { title }, title),
        h("div", { class: "cover" }, icon(symbol), this.#count, seats),
        h(
          "div",
          { class: "room-facts" },
          this.#avatars,
          h("span", { class: "invitation" }, t("Be the first")),
          h("span", { class: "room-likes" }, heart, this.#likes),
        ),
      ),
    );
  }

  showCount(count) {
    this.element.dataset.occupied = count > 0;
    say(this.#count, count ? t("{count} watching", { count: number(count) }) : t("Empty"));
    if (count) this.#avatars.setAttribute("room", this.#room);
    else this.#avatars.removeAttribute("room");
  }

  showFigures({ counters, hidden = false }) {
    say(this.#likes, counters.likes ? number(counters.likes) : "");
    // Such a room is in no ranking, and would pass for an empty one.
    this.element.classList.toggle("count-hidden", hidden);
  }
}

export class RoomCards {
  #list;
  #cards = new Map();

  constructor(list) {
    this.#list = list;
  }

  /** `items` are `{room, count}`, in order. A card whose count is not known keeps what it shows. */
  show(items) {
    const cards = new Map();
    for (const { room, count } of items) {
      cards.set(room, this.#cards.get(room) ?? new RoomCard(room));
      if (count !== undefined) cards.get(room).showCount(count);
    }
    this.#cards = cards;
    const elements = [...cards.values()].map(({ element }) => element);
    arrange(this.#list, elements);
  }

  showFigures(items) {
    for (const item of items) this.#cards.get(item.room)?.showFigures(item);
  }
}

function arrange(list, elements) {
  const focused = document.activeElement;
  const places = new Map([...list.children].map((child) => [child, placeOf(child)]));
  for (const child of places.keys()) if (!elements.includes(child)) child.remove();
  elements.forEach((element, index) => {
    if (list.children[index] !== element) list.insertBefore(element, list.children[index] ?? null);
  });
  // Moving an element takes the focus from it.
  if (focused !== document.activeElement) focused.focus({ preventScroll: true });
  if (!stillness.matches) places.forEach((place, element) => slideFrom(place, element));
}

function placeOf(element) {
  return { x: element.offsetLeft, y: element.offsetTop };
}

function slideFrom(before, element) {
  const { x, y } = placeOf(element);
  if (x === before.x && y === before.y) return;
  const translate = [`${before.x - x}px ${before.y - y}px`, "0 0"];
  element.animate({ translate }, { duration: 400, easing: "ease-in-out" });
}
