// Who this browser is in the demo's rooms, and the token that says so.
import { kept } from "../preferences.js";
import { t } from "./text.js";

// A tab opened as someone else keeps its identity to itself.
export const isSomeoneElse = new URLSearchParams(location.search).has("other");
const area = isSomeoneElse ? "sessionStorage" : "localStorage";
const secret = kept(area, "demo-secret");
const name = kept(area, "demo-name");

const MOODS = [t("Brave"), t("Calm"), t("Happy"), t("Lucky"), t("Quick"), t("Sleepy"), t("Witty")];
const ANIMALS = [t("Fox"), t("Koala"), t("Otter"), t("Panda"), t("Rabbit"), t("Tiger"), t("Whale")];

function anyOf(choices) {
  return choices[Math.floor(Math.random() * choices.length)];
}

export class Visitor {
  /** The id that members' lists show. It is known from the first token on. */
  viewer = null;

  constructor() {
    if (!secret.get()) secret.set(crypto.getRandomValues(new BigUint64Array(2)).join("-"));
    if (!name.get()) name.set(t("{mood} {animal}", { mood: anyOf(MOODS), animal: anyOf(ANIMALS) }));
  }

  get name() {
    return name.get();
  }

  /** Throws if the server will not sign the name, which is then not kept. */
  async rename(wanted) {
    await this.#signIn(wanted);
    name.set(wanted);
  }

  token = () => this.#signIn(this.name);

  async #signIn(shownName) {
    const response = await fetch("demo/token", {
      method: "POST",
      body: JSON.stringify({ secret: secret.get(), name: shownName }),
    });
    const answer = await response.json();
    if (!response.ok) throw new Error(answer.detail);
    this.viewer = answer.viewer;
    return answer.token;
  }
}
