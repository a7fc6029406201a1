// Makes a link that signs somebody in with a scoped key for one room.
import { h } from "../dom.js";
import { t } from "../language.js";
import { actionButton, choice, openDialog } from "./actions.js";
import { send } from "./api.js";
import { deadline } from "./format.js";
import { spanChoices } from "./moderation.js";
import { session } from "./session.js";

const DAY_SECONDS = 86400;
const ROLES = { reader: ["read"], host: ["read", "moderate", "shows", "policy"] };

function showLink(link, expiresAt) {
  const input = h("input", { readonly: true, value: link, onfocus: () => input.select() });
  async function copy({ target }) {
    input.select();
    // There is no clipboard on a plain http:// page, and a browser may refuse it.
    const isCopied = await navigator.clipboard?.writeText(link).then(
      () => true,
      () => false,
    );
    target.textContent = isCopied ? t("Copied") : t("Selected");
  }
  const form = h(
    "form",
    { method: "dialog" },
    h("p", {}, t("Anybody who has it can use it until {time}.", { time: deadline(expiresAt) })),
    h("label", {}, t("Link"), input),
    h(
      "footer",
      {},
      h("button", {}, t("Close")),
      h("button", { type: "button", class: "primary", onclick: copy }, t("Copy")),
    ),
  );
  openDialog(t("The link is ready"), form);
}

/** `href` is the page that the link opens. */
export function shareButton(room, href) {
  async function act({ role, ttl }) {
    const body = { rooms: [room], can: ROLES[role], ttl: Number(ttl) };
    const { key, expires_at: expiresAt } = await send("POST", "keys", { body });
    // Once the first dialog has closed, and given the focus back.
    setTimeout(showLink, 0, `${location.origin}${location.pathname}${href}?key=${key}`, expiresAt);
  }
  const roles = [
    ["reader", t("Only look")],
    ["host", t("Run shows, kick, ban and set limits")],
  ];
  return actionButton({
    isAllowed: session.canWrite,
    label: t("Share"),
    subject: href,
    dialog: () => ({
      text: t(
        "A link opens this room, with all its shows and its viewers' ids, and no other. It cannot be withdrawn, except by replacing your API key.",
      ),
      verb: t("Make a link"),
      tone: "primary",
      fields: [
        choice(t("Its holder may"), "role", roles),
        choice(t("Valid for"), "ttl", spanChoices(), DAY_SECONDS),
      ],
      act,
    }),
  });
}
