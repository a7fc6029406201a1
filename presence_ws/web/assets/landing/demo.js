// The demo room: its on-air light and its like button. The counts are plain elements.
import { join } from "../../v1/presence.js";
import { h } from "../dom.js";
import { t } from "../language.js";
import "./page.js";

const MAX_HEARTS = 24;
const room = join("lobby");
const light = document.getElementById("state");
const like = document.getElementById("like");
const hearts = document.getElementById("hearts");
const stillness = matchMedia("(prefers-reduced-motion: reduce)");

room.on("state", (state) => {
  light.dataset.state = state;
  light.textContent = { open: t("Live"), connecting: t("Connecting"), closed: t("Closed") }[state];
  like.disabled = state !== "open";
});

like.addEventListener("click", () => room.add("likes"));
// A held key would click faster than the server's message limit.
like.addEventListener("keydown", (event) => {
  if (event.repeat && event.key === "Enter") event.preventDefault();
});

let likes;
room.on("count", ({ counters }) => {
  const added = Math.min(counters.likes - likes, 6);
  for (let index = 0; index < added; index++) floatHeart(index * 60);
  likes = counters.likes;
});

function floatHeart(delay) {
  if (stillness.matches || hearts.childElementCount >= MAX_HEARTS) return;
  const heart = h("span", { class: "heart" });
  heart.style.setProperty("--hue", 290 + Math.random() * 90);
  hearts.append(heart);
  const drift = Math.random() * 110 - 55;
  const path = [
    { opacity: 0, scale: 0.3 },
    { opacity: 1, scale: 1, offset: 0.15 },
    { opacity: 0, translate: `${drift}px -16rem`, rotate: `${drift / 2}deg` },
  ];
  heart.animate(path, { duration: 2200, delay, easing: "ease-out" }).onfinish = () =>
    heart.remove();
}
