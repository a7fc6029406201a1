// The state of the nodes and of what they depend on.
import { h } from "../../dom.js";
import { t } from "../../language.js";
import { get } from "../api.js";
import { serverWords } from "../errors.js";
import { feedBody } from "../feed-views.js";
import { Feed, STEADY } from "../feed.js";
import { elapsed, exactTime, number } from "../format.js";
import { badge, card, table } from "../widgets.js";

function stateBadge(state) {
  const [tone, text] = {
    ok: ["good", t("Healthy")],
    recovering: ["warn", t("Recovering")],
    repaired: ["warn", t("Repaired")],
    late: ["warn", t("Late")],
    starting: ["plain", t("Starting")],
    stale: ["bad", t("Overdue")],
    full: ["bad", t("Full")],
    evicting: ["bad", t("Evicting")],
    failing: ["bad", t("Failing")],
    down: ["bad", t("Down")],
    mismatch: ["bad", t("Mismatch")],
    none: ["plain", t("Off")],
    unknown: ["plain", t("Unknown")],
  }[state] ?? ["plain", state];
  return badge(tone, text);
}

function progress({ state, complete_at }) {
  if (complete_at) return t("Complete up to {time}", { time: exactTime(complete_at) });
  return state === "none" ? t("History is off") : t("Nothing archived yet");
}

function keysText({ state }) {
  if (state !== "mismatch") return t("Compared between the nodes");
  return t(
    "Some nodes have no key in common, so one refuses what another accepts. Give all the same keys.",
  );
}

/** An old answer must not go on saying "Healthy". */
function services({ redis, database, history, archiving, keys, nodes, webhooks }, isOld) {
  const service = (name, about, { state, detail }) =>
    h(
      "li",
      {},
      h("strong", {}, name),
      h("div", { class: "detail" }, about, " ", serverWords(detail)),
      stateBadge(isOld && state !== "none" ? "unknown" : state),
    );
  // A database that works has a detail only after a repair.
  const isRepaired = database.state === "ok" && database.detail;
  const hook = (it) =>
    service(t("Webhook"), `${it.url} · ${t("{n} waiting", { n: number(it.backlog) })}`, it);
  return h(
    "ul",
    { class: "rows" },
    service("Redis", t("Live presence"), redis),
    service("SQL", t("History"), isRepaired ? { ...database, state: "repaired" } : database),
    service(t("History process"), t("Queries and CSV"), history),
    service(t("Archiving"), progress(archiving), archiving),
    nodes.length > 1 && service(t("Keys and secrets"), keysText(keys), keys),
    webhooks.map(hook),
    webhooks.length === 0 && service(t("Webhooks"), t("None configured"), { state: "none" }),
  );
}

export function healthCard(signal) {
  const feed = new Feed(signal, STEADY, () => get("health"));
  const columns = [
    {
      title: t("Node"),
      kind: "name",
      cell: ({ id, host, pid }) => h("span", { title: id }, `${host} · ${pid}`),
    },
    { title: t("Version"), kind: "minor", cell: (node) => node.version },
    { title: t("Uptime"), kind: "numeric", cell: (node) => elapsed(node.started_at) },
    { title: t("Sockets"), kind: "numeric", cell: (node) => number(node.connections) },
  ];
  return card(
    t("Health"),
    null,
    feedBody(feed, (health) => [
      services(health, !feed.isCurrent),
      health.nodes.length > 0 && table(columns, health.nodes),
    ]),
  );
}
