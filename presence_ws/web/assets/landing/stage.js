// The stage shows one room: its figures, whether they are live, and its like button.
import { conditionOf, refusalText } from "./condition.js";
import { floatHearts } from "./hearts.js";
import { number, say, t } from "./text.js";
import { guest } from "./visitor.js";

const REMARK_MS = 6000;
const stage = document.getElementById("stage");
const light = document.getElementById("state");
const notice = document.getElementById("notice");
const like = document.getElementById("like");

const status = { state: "connecting", figures: null, refusal: null };
let remarkText = "";
let remarkTimer;

/** `room` is the handle for `name`. The elements join after it, and so share its token. */
export function showOnStage(name, room) {
  for (const element of stage.querySelectorAll("presence-count, presence-members")) {
    element.guest = guest;
    element.room = name;
  }
  room.on("state", (state) => update({ state }));
  room.on("count", (figures) => update({ figures, refusal: null }));
  room.on("queue", (figures) => update({ figures, refusal: null }));
  room.on("error", (error) => {
    if (error.code === "add_lost") {
      remark(t("Likes that may not have been counted: {likes}.", { likes: number(error.by) }));
    } else if (error.code === "bad_message") remark(refusalText(error));
    else update({ refusal: error });
  });
  floatHearts(room, document.getElementById("hearts"));
  // During a reconnect the client keeps the likes, and sends them when it is back.
  like.onclick = () => room.add("likes");
}

/** Says for a while that one action failed. */
export function remark(text) {
  clearTimeout(remarkTimer);
  remarkText = text;
  if (text) remarkTimer = setTimeout(remark, REMARK_MS, "");
  update({});
}

function update(changes) {
  const { kind, label, detail } = conditionOf(Object.assign(status, changes));
  stage.dataset.condition = kind;
  // A place outlasts a reconnect, but no refusal.
  const waits = status.figures?.type === "queue" && status.refusal?.code !== "room_full";
  document.body.classList.toggle("waits", waits && kind !== "closed");
  say(light, label);
  const hidden = status.figures?.hidden && t("The host has hidden this room's count.");
  say(notice, [detail, remarkText, hidden].filter(Boolean).join(" "));
  // Not `disabled`, which would take the focus away.
  like.setAttribute("aria-disabled", kind === "closed");
}
