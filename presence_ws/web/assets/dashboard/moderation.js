// Kicks, bans and erasure. Each function returns a button, or nothing under a read key.
import { h } from "../dom.js";
import { t } from "../language.js";
import { choice, confirmAction } from "./actions.js";
import { roomPath, send, viewerPath } from "./api.js";
import { session } from "./session.js";

/** `after` runs once `request(form values)` has succeeded. */
export function actionButton({ request, after, ...dialog }) {
  const act = (values) => request(values).then(after);
  const onclick = () => confirmAction({ ...dialog, act });
  return session.canWrite && h("button", { "aria-label": dialog.title, onclick }, dialog.verb);
}

export function kickButton(viewer, room, after) {
  return actionButton({
    verb: t("Kick"),
    title: t("Kick {viewer}", { viewer }),
    text: room
      ? t("Their connections to this room close. They may come back.")
      : t("Their connections to every room close. They may come back."),
    request: () => send("POST", `${viewerPath(viewer)}/kick`, { room }),
    done: t("{viewer} was kicked.", { viewer }),
    after,
  });
}

export function banButton(viewer, room, after) {
  const spans = [
    [600, t("10 minutes")],
    [3600, t("1 hour")],
    [86400, t("1 day")],
    [604800, t("7 days")],
    [2592000, t("30 days")],
  ];
  const places = [...(room ? [["room", t("This room")]] : []), ["site", t("Every room")]];
  return actionButton({
    verb: t("Ban"),
    title: t("Ban {viewer}", { viewer }),
    text: t("They are disconnected, and refused until the ban ends."),
    fields: [choice(t("For"), "seconds", spans), choice(t("From"), "place", places)],
    request: ({ seconds, place }) =>
      send("POST", `${viewerPath(viewer)}/kick`, {
        room: place === "room" ? room : undefined,
        ban_seconds: Number(seconds),
      }),
    done: t("{viewer} was banned.", { viewer }),
    after,
  });
}

export function liftButton(viewer, after) {
  return actionButton({
    verb: t("Lift bans"),
    tone: "primary",
    title: t("Lift bans on {viewer}", { viewer }),
    text: t("They may enter every room again."),
    request: () => send("DELETE", `${viewerPath(viewer)}/bans`),
    done: t("The bans were lifted."),
    after,
  });
}

export function eraseViewerButton(viewer, after) {
  return actionButton({
    verb: t("Erase"),
    title: t("Erase {viewer}", { viewer }),
    text: t(
      "They are disconnected and their id is removed from history. Totals and bans stay. This cannot be undone.",
    ),
    request: () => send("DELETE", viewerPath(viewer)),
    done: t("{viewer} was erased.", { viewer }),
    after,
  });
}

export function eraseRoomButton(room, after) {
  return actionButton({
    verb: t("Erase history"),
    title: t("Erase history of {room}", { room }),
    text: t("This room's figures, visits and shows are removed. This cannot be undone."),
    request: () => send("DELETE", roomPath(room)),
    done: t("The room's history was erased."),
    after,
  });
}
