// The lobby: its own count on the stage, and a card for each room, busiest first. One socket.
import { connect, join } from "../../v1/presence.js";
import { conditionOf } from "./condition.js";
import { RoomCards } from "./room-cards.js";
import { ALL_ROOMS, slugOf, suggestedRooms } from "./rooms.js";
import { showOnStage } from "./stage.js";
import { say, t } from "./text.js";
import { guest, Visitor } from "./visitor.js";

const MAX_RANKED = 24;

export function showLobby() {
  showOnStage("lobby", join("lobby", { guest }));
  showRanking(connect({ guest }));

  const name = document.getElementById("room-name");
  name.placeholder = t("Name your room");
  name.setAttribute("aria-label", name.placeholder);
  document.getElementById("open-room").addEventListener("submit", (event) => {
    event.preventDefault();
    location.search = new URLSearchParams({ room: slugOf(name.value) });
  });
}

function showRanking(site) {
  const list = document.getElementById("rooms");
  const cards = new RoomCards(list);
  const status = { state: "connecting", figures: null, refusal: null };

  function update(changes) {
    const { kind, label, detail } = conditionOf(Object.assign(status, changes));
    list.dataset.condition = kind;
    const note = kind === "live" ? t("Busiest first, as people come and go.") : detail || label;
    say(document.getElementById("ranking-note"), note);
  }

  let watched = "";
  let stopWatching;
  function watchFigures(rooms) {
    const wanted = [...rooms].sort().join("\n");
    if (wanted === watched) return;
    watched = wanted;
    stopWatching?.();
    stopWatching = site.watchRooms(rooms, (items) => cards.showFigures(items));
  }

  cards.show(suggestedRooms.map((room) => ({ room })));
  site.on("state", (state) => update({ state }));
  let visitor;
  site.on("error", (refusal) => {
    if (!refusal.room) update({ refusal });
    // A ranking leaves out rooms that are closed to its reader, as these are with --no-guests.
    else if (refusal.code === "token_required" && !visitor) {
      visitor = new Visitor();
      site.setToken(visitor.token);
    }
  });
  site.watchTop(ALL_ROOMS, MAX_RANKED, (ranked, figures) => {
    const items = withSuggestions(ranked, figures.stale);
    cards.show(items);
    watchFigures(items.map(({ room }) => room));
    update({ figures, refusal: null });
  });
}

function withSuggestions(ranked, stale) {
  // A full ranking may have cut off a room that is not empty.
  if (ranked.length === MAX_RANKED) return ranked;
  const absent = suggestedRooms.filter((room) => !ranked.some((item) => item.room === room));
  // A stale ranking leaves out what the server does not know, which is not the same as zero.
  return [...ranked, ...absent.map((room) => (stale ? { room } : { room, count: 0 }))];
}
