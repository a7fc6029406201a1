// A room's policy: its seats and their line, the devices of one user, and whether viewers see the count.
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

const NO_POLICY = { capacity: null, queue: false, devices: null, hide_count: false };

const isSet = (policy) => policy.capacity !== null || policy.devices !== null || policy.hide_count;
const limitOf = (text) => (text === "" ? null : Number(text));

/** The label and the text of each field, by its name in the API. */
function inWords(policy) {
  const limit = (value) => (value === null ? t("No limit") : number(value));
  const count = policy.hide_count ? t("Hidden from viewers") : t("Shown to viewers");
  return {
    capacity: [t("Seats"), limit(policy.capacity)],
    queue: [t("Waiting line"), policy.queue ? t("On") : t("Off")],
    devices: [t("Devices for each user"), limit(policy.devices)],
    hide_count: [t("The count"), count],
  };
}

function summary(policy) {
  const rows = valueRows(Object.values(inWords(policy)));
  return isSet(policy) ? rows : unlessInDoubt(policy, rows);
}

function limitField(label, name, value, min, max) {
  const input = h("input", { type: "number", name, value, min, max, placeholder: t("No limit") });
  return h("label", {}, label, input);
}

function fields({ capacity, queue, devices, hide_count: isHidden }) {
  const lines = [
    ["off", t("Off: a full room refuses newcomers")],
    ["on", t("On: they get in by order of arrival")],
  ];
  const counts = [
    ["shown", t("Shown to viewers")],
    ["hidden", t("Hidden from viewers")],
  ];
  return [
    limitField(t("Seats"), "capacity", capacity, 0, MAX_CAPACITY),
    choice(t("Waiting line"), "line", lines, queue ? "on" : "off"),
    limitField(t("Devices for each user"), "devices", devices, 1, MAX_DEVICES),
    choice(t("The count"), "count", counts, isHidden ? "hidden" : "shown"),
  ];
}

/** Only what this host has changed, so that another's changes meanwhile are not undone. */
function changes(before, { capacity, line, devices, count }) {
  const after = {
    capacity: limitOf(capacity),
    queue: line === "on" && capacity !== "",
    devices: limitOf(devices),
    hide_count: count === "hidden",
  };
  return Object.fromEntries(Object.entries(after).filter(([name, it]) => it !== before[name]));
}

/** Names what somebody else has set since `before`, and `body` would set otherwise. */
function undoWarning(before, now, body) {
  const isUndone = (name) => now[name] !== before[name] && now[name] !== body[name];
  const undone = Object.keys(body).filter(isUndone);
  const list = undone.map((name) => inWords(now)[name].join(": ")).join(", ");
  return list && t("This would undo what somebody else has just set ({list}).", { list });
}

async function lineWarning(room, before, { capacity, line }) {
  if (capacity === "") {
    return line === "on" && t("A line needs a number of seats. Without one, everybody gets in.");
  }
  if (!before.queue || line === "on") return null;
  const { waiting } = await get(roomPath(room));
  return waiting > 0 && t("Those in line lose their places: {n}.", { n: number(waiting) });
}

export function policyCard(signal, room) {
  const path = `${roomPath(room)}/policy`;
  const feed = new Feed(signal, STEADY, () => get(path));

  function edit() {
    const before = feed.data;
    async function act(values) {
      const body = changes(before, values);
      if (Object.keys(body).length === 0) return null;
      await send("PATCH", path, { body });
      return t("The policy was saved.");
    }
    async function warn(values) {
      const now = await get(path);
      const undoing = undoWarning(before, now, changes(before, values));
      return [undoing, await lineWarning(room, before, values)].filter(Boolean).join(" ");
    }
    return {
      text: t("Fewer seats remove nobody. A user's newest device takes the place of the oldest."),
      verb: t("Save"),
      tone: "primary",
      fields: fields(before),
      warn,
      act,
    };
  }

  function remove() {
    const before = feed.data;
    return {
      text: t("The room will have no limits, and viewers will see its count."),
      warn: async () => undoWarning(before, await get(path), NO_POLICY),
      act: () => send("DELETE", path).then(() => t("The policy was removed.")),
    };
  }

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
