// One of the demo's rooms, entered with a name: the stage, who is here, and who has just come.
import { join } from "../../v1/presence.js";
import { kept } from "../preferences.js";
import { icon } from "./icons.js";
import { announceArrivals, listPeople } from "./people.js";
import { describeRoom, roomOf } from "./rooms.js";
import { remark, showOnStage } from "./stage.js";
import { number, say, t } from "./text.js";
import { guest, Visitor } from "./visitor.js";

const MAX_LISTED = 50;

export function showRoom(slug) {
  const name = roomOf(slug);
  const { title, hue, link, isSmall } = describeRoom(name);
  document.title = `${title} · ${document.title}`;
  document.getElementById("title").textContent = title;
  document.getElementById("stage").style.setProperty("--hue", hue);
  document.getElementById("second-visitor").href = `${link}&other`;
  document.getElementById("seats").hidden = !isSmall;

  const visitor = new Visitor();
  const room = join(name, { token: visitor.token, guest, members: MAX_LISTED });
  showOnStage(name, room);
  listPeople(room, visitor);
  announceArrivals(room, visitor);
  offerHand(room, visitor);
  offerRename(room, visitor);
}

function offerHand(room, visitor) {
  const button = document.getElementById("hand");
  const wasRaised = kept("sessionStorage", "demo-hand");
  function show(raised) {
    button.setAttribute("aria-pressed", raised);
    wasRaised.set(raised ? "1" : null);
  }
  function setHand(hand) {
    room.setState({ hand });
    show(hand);
  }
  button.prepend(icon("hand"));
  button.addEventListener("click", () => {
    if (button.getAttribute("aria-disabled") === "true") return;
    setHand(button.getAttribute("aria-pressed") !== "true");
  });
  // A state ends with the page that set it, so a reloaded page raises the hand again.
  const isReload = performance.getEntriesByType("navigation")[0]?.type === "reload";
  if (isReload && wasRaised.get()) setHand(true);
  let seenRaised = false;
  room.on("members", ({ items }) => {
    const me = items.find(({ viewer }) => viewer === visitor.viewer);
    // Another of the user's tabs may have set a newer state.
    if (me && seenRaised !== (me.state?.hand === true)) show((seenRaised = !seenRaised));
    const isUnlisted = !me && items.length === MAX_LISTED;
    const reason = t("Only the newest {count} people are listed, so nobody would see your hand.", {
      count: number(MAX_LISTED),
    });
    say(document.getElementById("unlisted"), isUnlisted ? reason : "");
    button.setAttribute("aria-disabled", isUnlisted);
  });
}

function offerRename(room, visitor) {
  const input = document.getElementById("name");
  input.value = visitor.name;
  document.getElementById("rename").addEventListener("submit", async (event) => {
    event.preventDefault();
    try {
      await visitor.rename(input.value.trim());
      // A name comes from the token alone, so a new name needs a new token.
      room.setToken(visitor.token);
      remark("");
    } catch (error) {
      remark(
        error.field === "name"
          ? t("A name needs 1 to 24 characters that can be seen.")
          : t("Your name was not changed. Try again in a moment."),
      );
    }
  });
}
