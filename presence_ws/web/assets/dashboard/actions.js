// Asking before an action, and saying how it went.
import { h, replace } from "../dom.js";
import { t } from "../language.js";
import { explain } from "./errors.js";
import { reloadAll } from "./feed.js";

const TOAST_MS = 5000;
const FAILURE_TOAST_MS = 20000;

export function toast(text, { isFailure = false } = {}) {
  const element = h("p", { class: isFailure && "failed", role: isFailure && "alert" }, text);
  document.getElementById("toasts").append(element);
  setTimeout(() => element.remove(), isFailure ? FAILURE_TOAST_MS : TOAST_MS);
}

/** Unlike a disabled button, a busy one keeps the focus. */
export async function whileBusy(button, work) {
  if (button.hasAttribute("aria-busy")) return;
  button.setAttribute("aria-busy", "true");
  await work().finally(() => button.removeAttribute("aria-busy"));
}

/** Opens `form` as a dialog. The control that had the focus may be gone by the time it closes. */
export function openDialog(title, form) {
  const opener = document.activeElement;
  const surroundings = opener.closest("[tabindex]");
  function onclose() {
    dialog.remove();
    if (!opener.isConnected) surroundings?.focus({ preventScroll: true });
  }
  form.prepend(h("h2", {}, title));
  const dialog = h("dialog", { "aria-label": title, onclose }, form);
  document.getElementById("app").append(dialog);
  dialog.showModal();
  return dialog;
}

/**
 * Once confirmed, runs `act(form values)`, which gives the text that says what happened, if any.
 * A failure stays in the dialog, to be tried again. `warn(form values)` may give a reason to think
 * twice, and the action never runs before that has been shown.
 */
export function confirmAction({ title, text, fields, verb, tone = "danger", warn, act }) {
  const warning = h("p", { class: "notice", role: "alert" });
  const failure = h("div", { class: "failure", role: "alert" });
  const confirm = h("button", { class: tone }, verb);
  const cancel = h("button", { type: "button", onclick: () => dialog.close() }, t("Cancel"));
  const values = () => Object.fromEntries(new FormData(form));
  const isOpen = () => dialog.open && dialog.isConnected;
  let checks = 0;
  let isSent = false;

  async function check() {
    const turn = ++checks;
    const found = (await warn?.(values())) || "";
    if (turn === checks) warning.textContent = found;
    return found;
  }

  async function submit() {
    replace(failure);
    isSent = false;
    const [shown, chosen] = [warning.textContent, values()];
    const found = await check();
    if (found && found !== shown) {
      if (!isOpen()) toast(`${title}: ${t("Nothing was done.")} ${found}`, { isFailure: true });
      return;
    }
    isSent = true;
    const done = await act(chosen);
    dialog.close();
    if (done) toast(done);
  }

  function fail(error) {
    const maybe = isSent && !error.isRefusal ? t("It may or may not have taken effect.") : "";
    if (isOpen()) replace(failure, maybe, " ", explain(error));
    else toast(`${title}: ${error.message} ${maybe}`, { isFailure: true });
  }

  function onsubmit(event) {
    event.preventDefault();
    whileBusy(confirm, () => submit().catch(fail).finally(reloadAll));
  }

  // A check that fails is made again on submitting, which then shows why.
  const onchange = () => check().catch(() => {});
  const footer = h("footer", {}, cancel, confirm);
  const form = h(
    "form",
    { onsubmit, onchange },
    h("p", {}, text),
    fields,
    warning,
    failure,
    footer,
  );
  const dialog = openDialog(title, form);
  onchange();
}

/**
 * A button for `confirmAction`, or nothing unless `isAllowed`. `dialog()` is called at each click.
 * A refresh keeps the old button while `title` and `subject` stay the same.
 */
export function actionButton({ isAllowed, label, title = label, subject, dialog }) {
  const onclick = () => confirmAction({ title, verb: label, ...dialog() });
  return isAllowed && h("button", { "aria-label": title, "data-subject": subject, onclick }, label);
}

/** An option is a value and its text. */
export function choice(label, name, options, chosen) {
  const option = ([value, text]) => h("option", { value, selected: value === chosen }, text);
  return h("label", {}, label, h("select", { name }, options.map(option)));
}

/** The server's limits on text are in bytes. */
export function textField(label, name, value, maxBytes) {
  function oninput() {
    const isTooLong = new Blob([input.value]).size > maxBytes;
    input.setCustomValidity(isTooLong ? t("This is too long.") : "");
  }
  const input = h("input", { name, value, autocomplete: "off", oninput });
  return h("label", {}, label, input);
}
