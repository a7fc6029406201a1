// Starts the dashboard and shows the view that the address names.
import { h, replace } from "../dom.js";
import { t } from "../language.js";
import { apiKey, chosenTheme } from "../preferences.js";
import { isName } from "./api.js";
import { currentRoute } from "./routes.js";
import { session } from "./session.js";
import { shell } from "./shell.js";
import { overview } from "./views/overview.js";
import { roomView } from "./views/room.js";
import { roomsView } from "./views/rooms.js";
import { signInView } from "./views/sign-in.js";
import { viewerView } from "./views/viewer.js";
import { viewersView } from "./views/viewers.js";
import { emptyState, heading } from "./widgets.js";

const VIEWS = new Map([
  ["", overview],
  ["rooms", (signal, name) => (name ? roomView(signal, name) : roomsView(signal))],
  ["viewers", (signal, name) => (name ? viewerView(signal, name) : viewersView(signal))],
]);
const app = document.getElementById("app");
let shown;

function notFound() {
  return [
    heading(t("Not found")),
    h("div", { class: "card" }, emptyState(t("There is no such page."))),
  ];
}

function render() {
  shown?.abort();
  shown = new AbortController();
  document.documentElement.dataset.theme = chosenTheme.get() ?? "";
  if (session.health) {
    const { section, name } = currentRoute();
    const view = ((!name || isName(name)) && VIEWS.get(section)) || notFound;
    replace(app, shell(section, view(shown.signal, name), render));
  } else {
    replace(app, signInView(apiKey.get(), render));
  }
  document.title = `${app.querySelector("h1").textContent} · presence-ws`;
  (app.querySelector("#key") ?? app.querySelector("h1")).focus({ preventScroll: true });
}

session.onChange = render;
addEventListener("hashchange", () => {
  render();
  scrollTo(0, 0);
});
render();
