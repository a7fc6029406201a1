// The frame around every view: navigation, language, theme and signing out.
import { h } from "../dom.js";
import { isChinese, switchLanguage, t } from "../language.js";
import { chosenTheme } from "../preferences.js";
import { icon } from "./icons.js";
import { session } from "./session.js";
import { badge } from "./widgets.js";

// One element for every view: a new one would be a broken image while the server is away.
const logo = h("img", { src: new URL("../logo.svg", import.meta.url), alt: "" });

export function brand() {
  return h("a", { class: "brand", href: "#/" }, logo, "presence-ws");
}

function tool(name, label, onclick) {
  return h(
    "button",
    { id: name, class: "quiet", "aria-label": label, onclick },
    icon(name),
    h("span", {}, label),
  );
}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (chosenTheme.get() ?? system) === "dark" ? "light" : "dark";
  chosenTheme.set(next === system ? null : next);
  document.documentElement.dataset.theme = chosenTheme.get() ?? "";
}

export function preferenceTools(render) {
  function translate() {
    switchLanguage();
    render();
    document.getElementById("language").focus();
  }
  return [
    tool("language", isChinese() ? "English" : "中文", translate),
    tool("theme", t("Light or dark"), switchTheme),
  ];
}

export function shell(section, content, render) {
  const link = (target, name, label) =>
    h(
      "a",
      { href: `#/${target}`, "aria-current": target === section && "page" },
      icon(name),
      label,
    );
  return h(
    "div",
    { class: "shell" },
    h(
      "aside",
      {},
      brand(),
      h(
        "nav",
        {},
        link("", "overview", t("Overview")),
        link("rooms", "rooms", t("Rooms")),
        link("viewers", "viewers", t("Viewers")),
      ),
      h(
        "div",
        { class: "tools" },
        !session.canWrite && badge("plain", t("Read only")),
        preferenceTools(render),
        tool("leave", t("Sign out"), () => session.close()),
      ),
    ),
    h("main", {}, content),
  );
}
