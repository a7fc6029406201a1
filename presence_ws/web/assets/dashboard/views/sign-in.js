// Asks for a key, or tries the one that this tab already holds.
import { h } from "../../dom.js";
import { t } from "../../language.js";
import { apiKey } from "../../preferences.js";
import { get } from "../api.js";
import { ApiError } from "../errors.js";
import { keyIn } from "../routes.js";
import { session } from "../session.js";
import { brand, preferenceTools } from "../shell.js";

export function signInView(signal, keptKey, render) {
  const input = h("input", {
    id: "key",
    type: "password",
    required: true,
    autocomplete: "current-password",
  });
  const submit = h("button", { class: "primary" }, t("Sign in"));
  const failure = h("p", { class: "failure", role: "alert" }, session.endedBy?.message);

  async function signIn(key) {
    submit.disabled = true;
    failure.textContent = "";
    try {
      // A header cannot carry other characters, so no key has them.
      if (/[^ -~]/.test(key)) throw new ApiError(401, { code: "key_invalid" });
      session.open(key, await get("keys/current", {}, key));
    } catch (error) {
      if (signal.aborted) return;
      if (error.isAboutKey) apiKey.set(null);
      const isMistyped = error.code === "key_invalid" && key !== keptKey;
      failure.textContent = isMistyped ? t("The server does not know this key.") : error.message;
      submit.disabled = false;
      view.classList.remove("resuming");
      input.select();
    }
  }

  function onsubmit(event) {
    event.preventDefault();
    signIn(keyIn(input.value.trim()));
  }

  const view = h(
    "main",
    { class: keptKey ? "sign-in resuming" : "sign-in" },
    brand(),
    h(
      "form",
      { class: "card", onsubmit },
      h("h1", {}, t("Sign in")),
      h(
        "p",
        {},
        t("Were you sent a link? Each tab signs in by itself: open it again, or paste it here."),
      ),
      h("input", { autocomplete: "username", value: location.host, hidden: true }),
      h("label", {}, t("Key or link"), input),
      failure,
      submit,
      h(
        "p",
        { class: "hint" },
        t("An API key can do everything, and a read key can only look."),
        " ",
        t("If you set no key, the server made one. Its start-up message says where it is."),
      ),
    ),
    h("div", { class: "controls" }, preferenceTools(render)),
  );
  if (keptKey) {
    input.value = keptKey;
    signIn(keptKey);
  }
  return view;
}
