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

const nodeName = ({ host, pid }) => `${host} · ${pid}`;

function keysText({ state }) {
  if (state !== "mismatch") return t("Compared between the nodes");
  return t(
    "Some nodes have no key in common, so one refuses what another accepts. Give all the same keys.",
  );
}

/** Each fingerprint, with the nodes that have it unless all do. */
function fingerprintList(nodes) {
  const kinds = {
    api_keys: t("API key"),
    read_keys: t("Read key"),
    token_keys: t("Token key"),
    webhook_secrets: t("Webhook secret"),
  };
  function line(kind, fingerprint) {
    const holders = nodes.filter((node) => node.fingerprints[kind].includes(fingerprint));
    const only = t("only on {nodes}", { nodes: holders.map(nodeName).join(", ") });
    const words = [kinds[kind], " ", h("code", {}, fingerprint)];
    return h("p", {}, words, holders.length < nodes.length && [" ", only]);
  }
  const lines = Object.keys(kinds).flatMap((kind) => {
    const all = new Set(nodes.flatMap((node) => node.fingerprints[kind]));
    return [...all].map((fingerprint) => line(kind, fingerprint));
  });
  return h("details", { class: "fingerprints" }, h("summary", {}, t("Fingerprints")), lines);
}

/** An old answer must not go on saying "Healthy". */
function services({ redis, database, history, archiving, keys, nodes, webhooks }, isOld) {
  const service = (name, about, { state, detail }, more) =>
    h(
      "li",
      {},
      h("strong", {}, name),
      h("div", { class: "detail" }, about, " ", serverWords(detail), more),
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
    service(t("History process"), t("Reports and files"), history),
    service(t("Archiving"), progress(archiving), archiving),
    service(t("Keys and secrets"), nodes.length > 1 && keysText(keys), keys, fingerprintList(nodes)),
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
      cell: (node) => h("span", { title: node.id }, nodeName(node)),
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
