// A room's policy: its seats, the devices of one user, and whether viewers see the count.
import { h } from "../../dom.js";
import { t } from "../../language.js";
import { actionButton, choice } from "../actions.js";
import { get, roomPath, send } from "../api.js";
import { feedBody, feedControls, unlessInDoubt } from "../feed-views.js";
import { Feed, STEADY } from "../feed.js";
import { number } from "../format.js";
import { session } from "../session.js";
import { card, valueRows } from "../widgets.js";

const MAX_CAPACITY = 100_000_000;
const MAX_DEVICES = 100;

const isSet = (policy) => policy.capacity !== null || policy.devices !== null || policy.hide_count;
const limitOf = (text) => (text === "" ? null : Number(text));

function summary(policy) {
  const limit = (value) => (value === null ? t("No limit") : number(value));
  const rows = valueRows([
    [t("Seats"), limit(policy.capacity)],
    [t("Devices for each user"), limit(policy.devices)],
    [t("The count"), policy.hide_count ? t("Hidden from viewers") : t("Shown to viewers")],
  ]);
  return isSet(policy) ? rows : unlessInDoubt(policy, rows);
}

function limitField(label, name, value, min, max) {
  const input = h("input", { type: "number", name, value, min, max, placeholder: t("No limit") });
  return h("label", {}, label, input);
}

function fields({ capacity, devices, hide_count: isHidden }) {
  const counts = [
    ["shown", t("Shown to viewers")],
    ["hidden", t("Hidden from viewers")],
  ];
  return [
    limitField(t("Seats"), "capacity", capacity, 0, MAX_CAPACITY),
    limitField(t("Devices for each user"), "devices", devices, 1, MAX_DEVICES),
    choice(t("The count"), "count", counts, isHidden ? "hidden" : "shown"),
  ];
}

export function policyCard(signal, room) {
  const path = `${roomPath(room)}/policy`;
  const feed = new Feed(signal, STEADY, () => get(path));

  async function act({ capacity, devices, count }) {
    const limits = { capacity: limitOf(capacity), devices: limitOf(devices) };
    await send("PUT", path, { body: { ...limits, hide_count: count === "hidden" } });
    return t("The policy was saved.");
  }

  const edit = () => ({
    text: t(
      "A full room refuses newcomers, and fewer seats remove nobody. A user's newest device takes the place of the oldest.",
    ),
    verb: t("Save"),
    tone: "primary",
    fields: fields(feed.data),
    act,
  });
  const remove = () => ({
    text: t("The room will have no limits, and viewers will see its count."),
    act: () => send("DELETE", path).then(() => t("The policy was removed.")),
  });
  const mayChange = session.can("policy");
  const buttons = (policy) => [
    actionButton({
      isAllowed: mayChange,
      label: t("Edit"),
      title: t("Edit the policy"),
      dialog: edit,
    }),
    actionButton({
      isAllowed: mayChange && isSet(policy),
      label: t("Remove"),
      title: t("Remove the policy"),
      dialog: remove,
    }),
  ];
  return card(t("Policy"), feedControls(feed, buttons), feedBody(feed, summary));
}
