// The page's subscriptions, and the connection that each belongs on.
import { onChange } from "./changes.js";
import { Connection } from "./connection.js";
import { isAway, isCrawler, isSuspended, watchPage } from "./page.js";
import { guestId, isSignedIn, noteSignedIn, useStorage } from "./storage.js";
import { Subscription } from "./subscription.js";
import { tokenSource } from "./token.js";

const WAKE_JITTER = 500;

const subscriptions = new Map();
let connections;
let defaultServer;

/** `find` gives the address for those who name none. Each entry point has its own. */
export function setDefaultServer(find) {
  defaultServer = find;
}

/** Those who ask for the same thing in the same `scope` share a subscription, and so its token. */
export function subscribe(kind, name, options, counted) {
  if (!connections) start();
  const base = options.server || defaultServer();
  const server = new URL(base.replace(/^ws/, "http"), location).href.replace(/\/$/, "");
  const { guest, scope } = options;
  // As the server does, so that its answers carry the same name.
  name = `${name}`.normalize();
  const key = [kind, name, server, guest, counted, scope].join("\n");
  if (!subscriptions.has(key)) {
    subscriptions.set(key, new Subscription(kind, name, server, guest, counted && !isCrawler()));
  }
  return subscriptions.get(key);
}

/** Its token function may have another answer now, which may open what was refused. */
export function renew(connection) {
  for (const each of subscriptions.values()) if (each.connection === connection) each.reopen();
  connection.restart();
}

function start() {
  connections = [];
  onChange(update);
  watchPage(() => {
    for (const each of connections) each.restart(Math.random() * WAKE_JITTER);
  });
}

function connectionFor(subscription) {
  const { server, handles } = subscription;
  const guest = subscription.guest || guestId;
  const source = [...handles]
    .map((handle) => tokenSource(handle.options))
    .filter((each) => each)
    .pop();
  let connection = connections.find(
    (each) => each.server === server && each.guest === guest && each.source === source,
  );
  if (!connection) connections.push((connection = new Connection(server, guest, source)));
  return connection;
}

/** Where a browser is counted as a user, in a room or in none, it is not a guest too. */
function coverGuests(all) {
  const placeOf = ({ server, connection, name }) => `${server} ${connection.guest} ${name}`;
  const isUser = (each) => each.connection.token.value;
  const counted = isSuspended() ? [] : all.filter((each) => each.counted);
  noteSignedIn(counted.filter((each) => isUser(each) && !each.failingSince).map(placeOf));
  for (const each of counted) each.covered = !isUser(each) && isSignedIn(placeOf(each));
}

function update() {
  for (const [key, each] of subscriptions) if (!each.handles.size) subscriptions.delete(key);
  const all = [...subscriptions.values()];
  const counted = all.filter((each) => each.counted);

  const mayStore = (each) => !each.guest && !each.option("storage").includes("none");
  if (all.length) useStorage((counted.length ? counted : all).some(mayStore), counted.length);

  for (const each of all) {
    const connection = connectionFor(each);
    if (each.connection !== connection) each.reopen();
    each.connection = connection;
  }
  const live = all.filter((each) => !each.isClosed);
  coverGuests(live);

  const idleTimes = all.flatMap((each) => each.option("idleAfter")).filter((each) => each);
  const away = isAway(Math.min(...idleTimes));
  connections = connections.filter((connection) => {
    const isOnIt = (each) => each.connection === connection;
    connection.update(live.filter(isOnIt), away);
    return all.some(isOnIt);
  });
}
