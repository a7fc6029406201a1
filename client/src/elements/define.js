import { mirrorAttributes } from "./base.js";
import { CountElement } from "./count.js";
import { MembersElement } from "./members.js";
import { StatusElement } from "./status.js";

export function define(name, element) {
  // A page may load the script twice, from two addresses.
  if (customElements.get(name)) return;
  mirrorAttributes(element);
  customElements.define(name, element);
}

export function forEachElement(action) {
  action("presence-count", CountElement);
  action("presence-members", MembersElement);
  action("presence-status", StatusElement);
}
