// Asking before an action, and saying how it went.
import { h } from "../dom.js";
import { t } from "../language.js";
import { downloadCsv } from "./api.js";
import { icon } from "./icons.js";
import { session } from "./session.js";

const TOAST_MS = 5000;

export function toast(text) {
  const element = h("p", {}, text);
  document.getElementById("toasts").append(element);
  setTimeout(() => element.remove(), TOAST_MS);
}

/** Runs `act(form values)` once confirmed. A failure stays in the dialog, to be tried again. */
export function confirmAction({ title, text, fields, verb, tone = "danger", act, done }) {
  const failure = h("p", { class: "failure", role: "alert" });
  const confirm = h("button", { class: tone }, verb);
  const cancel = h("button", { type: "button", onclick: () => dialog.close() }, t("Cancel"));
  async function onsubmit(event) {
    event.preventDefault();
    confirm.disabled = true;
    try {
      await act(Object.fromEntries(new FormData(event.target)));
      dialog.close();
      toast(done);
    } catch (error) {
      failure.textContent = error.message;
      confirm.disabled = false;
    }
  }
  const form = h(
    "form",
    { onsubmit },
    h("h2", {}, title),
    h("p", {}, text),
    fields,
    failure,
    h("footer", {}, cancel, confirm),
  );
  const dialog = h("dialog", { "aria-label": title, onclose: () => dialog.remove() }, form);
  document.getElementById("app").append(dialog);
  dialog.showModal();
}

export function choice(label, name, options) {
  const select = h(
    "select",
    { name },
    options.map(([value, text]) => h("option", { value }, text)),
  );
  return h("label", {}, label, select);
}

/** `source()` gives the path, the query and the file's name at the time of the click. */
export function csvButton(label, source) {
  if (session.health.database.state === "none") return null;
  async function onclick() {
    if (button.ariaBusy) return;
    button.ariaBusy = "true";
    await downloadCsv(...source()).catch((error) => toast(error.message));
    button.ariaBusy = null;
  }
  const button = h("button", { class: "quiet", onclick }, icon("download"), label);
  return button;
}
