// Who was turned away or put out in the last hour, why, and what to do about it.
import { h } from "../../dom.js";
import { t } from "../../language.js";
import { get } from "../api.js";
import { serverWords } from "../errors.js";
import { STEADY } from "../feed.js";
import { exactClock, number } from "../format.js";
import { isGuest, nameText, roomLink, viewerLink } from "../names.js";
import { pagedTable } from "../paged-table.js";
import { explainRefusal } from "../remedies.js";
import { profilesOf } from "../search.js";
import { badge, card, emptyState } from "../widgets.js";

const NAMES_KEPT = 1000;

/** Anybody can write any id into a token that does not verify, so such an id gets no name. */
function who(refusal) {
  const { viewer, verified } = refusal;
  if (!viewer) return h("small", {}, t("No id"));
  if (verified) return viewerLink(refusal);
  return [nameText(viewer), " ", badge("warn", t("Id not verified"))];
}

function why({ code, detail }) {
  const { reason, remedy } = explainRefusal(code);
  // A line may not break within the name of a flag.
  const words = remedy
    ?.split(/(--[a-z-]+)/)
    .map((it, index) => (index % 2 ? h("code", {}, it) : it));
  return [h("strong", {}, reason), h("p", {}, words), serverWords(`${code}: ${detail}`)];
}

function when({ at, times }) {
  return [exactClock(at), times > 1 && h("small", {}, t("{n} times", { n: number(times) }))];
}

/** `only` may name a `viewer` or a `room`. */
export function refusalsCard(signal, only = {}) {
  const profiles = new Map();

  /** Each name is asked for once. The list is worth having without them. */
  async function named(items) {
    const ids = items.filter((it) => it.viewer && it.verified).map((it) => it.viewer);
    const users = [...new Set(ids)].filter((id) => !isGuest(id) && !profiles.has(id));
    const found = await profilesOf(only.room, users).catch(() => []);
    for (const [user, profile] of found) profiles.set(user, profile);
    const withNames = items.map((item) => ({ ...item, profile: profiles.get(item.viewer) }));
    if (profiles.size > NAMES_KEPT) profiles.clear();
    return withNames;
  }

  async function load(query) {
    const page = await get("refusals", { ...query, ...only });
    const n = number(page.dropped);
    const note = page.dropped > 0 && t("Too many to keep: {n} on this server are missing.", { n });
    return { ...page, items: await named(page.items), note };
  }
  const where = ({ room }) => !only.room && room && h("small", {}, t("Room"), " ", roomLink(room));
  const list = pagedTable(signal, {
    name: "refusals",
    period: STEADY,
    limit: 5,
    load,
    columns: [
      { title: t("Viewer"), kind: "who", cell: (it) => [who(it), where(it)] },
      { title: t("Why, and what to do"), kind: "why", cell: why },
      { title: t("Last time"), kind: "time", cell: when },
    ],
    empty: () => emptyState(list.feed.data.dropped ? t("Nothing is on record") : t("No refusals")),
  });
  const element = card(t("Refusals in the last hour"), null, list.content);
  element.classList.add("refusals");
  return element;
}
