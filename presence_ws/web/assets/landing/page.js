// What the welcome and demo pages share: language, theme, and the embed code to copy.
import { h } from "../dom.js";
import { isChinese, switchLanguage } from "../language.js";
import { chosenTheme } from "../preferences.js";
import { t } from "./text.js";

document.documentElement.dataset.theme = chosenTheme.get() ?? "";

for (const element of document.querySelectorAll("[data-t]")) {
  element.textContent = t(element.textContent.trim().replace(/\s+/g, " "));
}

const language = document.getElementById("language");
language.textContent = isChinese() ? "English" : "中文";
language.addEventListener("click", () => {
  switchLanguage();
  location.reload();
});

const snippet = document.getElementById("snippet");
const client = new URL("../../v1/presence.js", import.meta.url).href;
snippet.append(
  '<script type="module" src="',
  h("mark", {}, client),
  '"></script>\n<presence-count room="',
  h("mark", {}, "lobby"),
  `"></presence-count> ${t("watching")}`,
);

const copy = document.getElementById("copy");
copy.addEventListener("click", async () => {
  try {
    await navigator.clipboard.writeText(snippet.textContent);
    copy.textContent = t("Copied");
  } catch {
    // Plain HTTP on anything but localhost has no clipboard.
    getSelection().selectAllChildren(snippet);
    copy.textContent = t("Selected");
  }
  setTimeout(() => (copy.textContent = t("Copy")), 2000);
});
