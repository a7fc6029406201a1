// The demo has two views: the lobby, and with `?room=` one of its rooms.
import "./page.js";
import { showLobby } from "./lobby.js";
import { showRoom } from "./room.js";

const slug = new URLSearchParams(location.search).get("room")?.trim();
const view = slug ? "room" : "lobby";

for (const element of document.querySelectorAll("[data-view]")) {
  if (element.dataset.view !== view) element.remove();
}
document.body.classList.add(`in-${view}`);
document.querySelector("main").hidden = false;

if (slug) showRoom(slug);
else showLobby();
