// Starts the dashboard and shows the view that the address names.
import { h, replace } from "../dom.js";
import { t } from "../language.js";
import { apiKey, chosenTheme } from "../preferences.js";
import { cancelReads, isRoomName, isViewerId } from "./api.js";
import { currentRoute, takeLinkedKey } from "./routes.js";
import { session } from "./session.js";
import { openSections, shell } from "./shell.js";
import { bansView } from "./views/bans.js";
import { overview } from "./views/overview.js";
import { roomView } from "./views/room.js";
import { roomsView } from "./views/rooms.js";
import { currentShowView, showView } from "./views/show.js";
import { signInView } from "./views/sign-in.js";
import { viewerView } from "./views/viewer.js";
import { viewersView } from "./views/viewers.js";
import { emptyState, heading, nameTab } from "./widgets.js";

const app = document.getElementById("app");
let shown;

const message = (title, text) => [heading(title), h("div", { class: "card" }, emptyState(text))];

/** The function that builds a route's view from a signal, or a false value if there is none. */
function viewOf({ section, name, show }) {
  if (section === "rooms" && isRoomName(name)) {
    if (show === "current") return (signal) => currentShowView(signal, name);
    return (signal) => (show ? showView(signal, name, show) : roomView(signal, name));
  }
  if (section === "viewers" && isViewerId(name)) return !show && ((s) => viewerView(s, name));
  const lists = { "": overview, rooms: roomsView, viewers: viewersView, bans: bansView };
  return !name && !show && new Map(Object.entries(lists)).get(section);
}

/** A scoped key has no overview. It starts in its only room, or in the first section it has. */
function startOfScopedKey() {
  const { rooms, room_globs: globs } = session.current;
  const [section = ""] = openSections();
  const hasOneRoom = section === "rooms" && rooms.length === 1 && globs.length === 0;
  return { section, name: hasOneRoom ? rooms[0] : "" };
}

function content(route, signal) {
  const view = viewOf(route);
  if (!view) return message(t("Not found"), t("There is no such page."));
  if (openSections().includes(route.section)) return view(signal);
  return message(t("No access"), t("This key does not open this."));
}

function render() {
  shown?.abort();
  shown = new AbortController();
  cancelReads();
  document.documentElement.dataset.theme = chosenTheme.get() ?? "";
  if (session.current) {
    let route = currentRoute();
    if (session.isScoped && route.section === "") route = startOfScopedKey();
    replace(app, shell(shown.signal, route.section, content(route, shown.signal), render));
  } else {
    replace(app, signInView(shown.signal, apiKey.get(), render));
  }
  nameTab(app.querySelector("h1").textContent);
  (app.querySelector("#key") ?? app.querySelector("h1")).focus({ preventScroll: true });
}

function navigate() {
  const nextKey = takeLinkedKey();
  if (nextKey) session.close({ nextKey });
  else render();
  scrollTo(0, 0);
}

session.onChange = render;
addEventListener("hashchange", navigate);
navigate();
