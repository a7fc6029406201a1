// A heart floats up for each like, whoever gave it.
import { h } from "../dom.js";

const MAX_HEARTS = 24;
const MAX_AT_ONCE = 6;
const stillness = matchMedia("(prefers-reduced-motion: reduce)");

export function floatHearts(room, container) {
  let likes;
  room.on("count", ({ counters }) => {
    const added = Math.min(counters.likes - likes, MAX_AT_ONCE);
    for (let index = 0; index < added; index++) floatHeart(container, index * 160);
    likes = counters.likes;
  });
}

function floatHeart(container, delay) {
  if (stillness.matches || container.childElementCount >= MAX_HEARTS) return;
  const heart = h("span", { class: "heart", style: `--hue: ${290 + Math.random() * 90}` });
  container.append(heart);
  const drift = Math.random() * 110 - 55;
  const path = [
    { opacity: 0, scale: 0.3 },
    { opacity: 1, scale: 1, offset: 0.15 },
    { opacity: 0, translate: `${drift}px -14rem`, rotate: `${drift / 2}deg` },
  ];
  const flight = heart.animate(path, { duration: 2200, delay, easing: "ease-out" });
  flight.onfinish = () => heart.remove();
}
