// The words and numbers of the welcome and demo pages, in the reader's language.
import { locale, translator } from "../language.js";
import chinese from "./chinese.js";

export const t = translator(chinese);
export const number = new Intl.NumberFormat(locale()).format;

/** Leaves an unchanged text alone, since a live region would read it out again. */
export function say(element, text) {
  if (element.textContent !== text) element.textContent = text;
}
