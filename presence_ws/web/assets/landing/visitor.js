// Who this browser is in the demo's rooms, and the token that says so.
import { kept } from "../preferences.js";
import { t } from "./text.js";

const newSecret = () => crypto.getRandomValues(new BigUint64Array(2)).join("-");

// A tab opened as someone else stays so wherever it goes, and keeps its identity to itself.
const ownGuest = kept("sessionStorage", "demo-guest");
if (new URLSearchParams(location.search).has("other") && !ownGuest.get()) {
  ownGuest.set(`psg_${newSecret()}`);
}
/** Null in all other tabs, which share the client's own id. */
export const guest = ownGuest.get();

const area = guest ? "sessionStorage" : "localStorage";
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
    if (!secret.get()) secret.set(newSecret());
    if (!name.get()) name.set(t("{mood} {animal}", { mood: anyOf(MOODS), animal: anyOf(ANIMALS) }));
  }

  get name() {
    // Another tab may have changed it.
    return kept(area, "demo-name").get() ?? name.get();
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
    if (!response.ok) throw Object.assign(new Error(answer.detail), { field: answer.field });
    this.viewer = answer.viewer;
    return answer.token;
  }
}
