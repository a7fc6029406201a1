// The frame around every view: navigation, language, theme and signing out.
import { h, refresh } from "../dom.js";
import { isChinese, switchLanguage, t } from "../language.js";
import { chosenTheme } from "../preferences.js";
import { get } from "./api.js";
import { Feed, LIVE, setServerSilent } from "./feed.js";
import { dateTime } from "./format.js";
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

/** The parts of the dashboard that the key opens. The overview is "". */
export function openSections() {
  if (!session.isScoped) return ["", "rooms", "viewers", "bans"];
  if (session.can("read")) return ["rooms", "bans"];
  return session.can("moderate") ? ["bans"] : [];
}

/** Keeps the server's time and the key's validity fresh, and says when the server is silent. */
function serverNotice(signal) {
  const notice = h("div", { class: "notice pinned", role: "alert" });
  const feed = new Feed(signal, LIVE, async () => {
    const current = await get("keys/current");
    if (!signal.aborted) session.update(current);
    return current;
  });
  feed.subscribe(({ error, isSlow }) => {
    const cause = error?.message ?? (isSlow && t("The server is not answering."));
    refresh(notice, cause && `${cause} ${t("Showing the last known figures.")}`);
    setServerSilent(Boolean(cause));
  });
  return notice;
}

function keyNote() {
  const { access, expires_at: expiresAt } = session.current;
  if (access === "read") return badge("plain", t("Read only"));
  const until = expiresAt && t("Access until {time}", { time: dateTime(expiresAt) });
  return until && h("p", { class: "hint" }, until);
}

function navigation(current) {
  const labels = { "": t("Overview"), rooms: t("Rooms"), viewers: t("Viewers"), bans: t("Bans") };
  const link = (section) =>
    h(
      "a",
      { href: `#/${section}`, "aria-current": section === current && "page" },
      icon(section || "overview"),
      labels[section],
    );
  return h("nav", {}, openSections().map(link));
}

export function shell(signal, section, content, render) {
  const signOut = tool("leave", t("Sign out"), () => session.close());
  const tools = h("div", { class: "tools" }, preferenceTools(render), signOut);
  const note = h("div", { class: "key-note" }, keyNote());
  return h(
    "div",
    { class: "shell" },
    h("aside", {}, brand(), navigation(section), note, tools),
    h("main", { tabindex: -1 }, serverNotice(signal), content),
  );
}
