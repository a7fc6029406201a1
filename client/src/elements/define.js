import { CountElement } from "./count.js";
import { MembersElement } from "./members.js";
import { StatusElement } from "./status.js";

function define(name, element) {
  // A page may load the script twice, from two addresses.
  if (!customElements.get(name)) customElements.define(name, element);
}

export function defineElements() {
  define("presence-count", CountElement);
  define("presence-members", MembersElement);
  define("presence-status", StatusElement);
}
