// English and Chinese. The English text is its own key.
import chinese from "./chinese.js";
import { chosenLanguage } from "./preferences.js";

export function locale() {
  const wanted = chosenLanguage.get() ?? navigator.language;
  if (wanted.startsWith("zh")) return "zh-CN";
  return navigator.language.match(/^en-[A-Z]{2}/)?.[0] ?? "en";
}

export function isChinese() {
  return locale() === "zh-CN";
}

export function switchLanguage() {
  chosenLanguage.set(isChinese() ? "en" : "zh");
  document.documentElement.lang = locale();
}

/** Makes a function that translates `text` and fills its `{name}` gaps from `values`. */
export function translator(dictionary) {
  return (text, values = {}) => {
    const template = (isChinese() && dictionary[text]) || text;
    return template.replace(/\{(\w+)\}/g, (_, name) => values[name]);
  };
}

export const t = translator(chinese);

document.documentElement.lang = locale();
