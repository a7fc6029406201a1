// The page's subscriptions, and the identity that each belongs to.
import { changed, onChange } from "./changes.js";
import { environment, isAway } from "./environment.js";
import { Identity } from "./identity.js";
import { isInLine } from "./plan.js";
import { guestId, mayWrite, useStorage } from "./storage.js";
import { Subscription } from "./subscription.js";
import { toName } from "./text.js";
import { tokenSource } from "./token.js";

// Other tabs' notes expire, and some media stop, without an event.
const RECHECK_EVERY = 20000;

const subscriptions = new Map();
let identities = [];
let defaultServer, recheckTimer;
let resumptions = 0;

/** `find` gives the address for those who name none. Each entry point has its own. */
export function setDefaultServer(find) {
  defaultServer = find;
}

function toAddress(given) {
  const address = `${given}`.replace(/^ws/, "http");
  // React Native's URL is not a real one, so it is not asked unless the address is relative.
  const whole = /^https?:/.test(address) ? address : new URL(address, globalThis.location).href;
  return whole.replace(/\/$/, "");
}

/** Those who ask for the same thing in the same `scope` share a subscription, and so its token. */
export function subscribe(kind, given, options, counted) {
  onChange(update);
  const server = toAddress(options.server || defaultServer());
  const { guest, scope } = options;
  const name = toName(given);
  const key = [kind, name, server, guest, counted, scope].join("\n");
  if (!subscriptions.has(key)) {
    const isCounted = counted && !environment.isCrawler;
    subscriptions.set(key, new Subscription(kind, name, server, guest, isCounted));
  }
  return subscriptions.get(key);
}

function identityFor(subscription) {
  const { server } = subscription;
  const guest = subscription.guest || guestId;
  const handles = [...subscription.handles];
  // One that has left stays only to see its additions through.
  const live = handles.filter((handle) => handle.isLive);
  const sources = (live.length ? live : handles).map((handle) => tokenSource(handle.options));
  const source = sources.filter((each) => each).pop() || null;
  let identity = identities.find(
    (each) => each.server === server && each.guest === guest && each.source === source,
  );
  if (!identity) {
    identity = new Identity(server, guest, source, (error) => {
      for (const each of subscriptions.values()) {
        if (each.identity === identity) each.emit("error", error);
      }
    });
    identities.push(identity);
  }
  return identity;
}

/** Somebody may have signed in or out: in another tab, or while this page was suspended. */
function doubtUsers(all) {
  const news = environment.tabs?.news.splice(0) || [];
  const hasResumed = resumptions !== environment.resumptions;
  resumptions = environment.resumptions;
  for (const each of all) {
    const { identity } = each;
    const differs = (other) => other?.server === identity.server && other.user !== identity.user;
    if (!identity.isRenewable) continue;
    if (hasResumed) {
      each.doubt(true);
      identity.distrust();
    } else if (news.some(differs)) {
      each.doubt();
      identity.isFollowingTab = true;
    }
  }
}

/** In a chat, say, elements keep coming beside others. Not each is worth a question. */
function easeDoubts(all) {
  const isSteady = (each) => !each.doubtedAt && [...each.handles].some((handle) => handle.isLive);
  const steady = new Set(all.filter(isSteady).map((each) => each.identity));
  for (const each of all) {
    if (each.isMildDoubt && each.identity.isAskedOften && steady.has(each.identity)) {
      each.endDoubt();
      each.identity.renewLater();
    }
  }
}

/** Gives a subscription its identity's connection, once it is sure enough whose that is. */
function attach(subscription) {
  const { identity, doubtedAt } = subscription;
  const isSettled = identity.isFresherThan(doubtedAt);
  if (identity.isDistrusted) subscription.blank();
  if (identity.connection && (isSettled || identity.connection === subscription.connection)) {
    const hadOwner = subscription.memory.owner;
    if (subscription.belongTo(identity, isSettled) && (hadOwner || identity.source)) {
      identity.isNews = true;
    }
  } else if (subscription.connection) {
    // An answer from before the doubt may already have named somebody else.
    if (subscription.connection.identity === identity) subscription.blank();
    subscription.detach();
  }
  for (const handle of subscription.handles) handle.catchUp();
}

/** Where a browser is counted as a user, in a room or in none, it is not a guest too. */
function coverGuests(served) {
  const browserOf = ({ server, guest }) => `${server} ${guest} `;
  const placeOf = (each) => browserOf(each.identity) + each.name;
  const isUser = (each) => each.identity.token;
  const counted = environment.isSuspended ? [] : served.filter((each) => each.counted);
  const isLetIn = (each) =>
    !each.memory.failingSince && !each.connection.isRefused && !isInLine(each);
  const places = counted.filter((each) => isUser(each) && isLetIn(each)).map(placeOf);
  const { tabs } = environment;
  if (mayWrite && tabs) places.push(...tabs.exchangePlaces(places));
  else tabs?.withdrawPlaces();
  for (const each of counted) each.covered = !isUser(each) && places.includes(placeOf(each));
  for (const each of identities) {
    each.isBesideUser = !each.token && places.some((place) => place.startsWith(browserOf(each)));
  }
}

function update() {
  if (environment.isLoading) return;
  for (const [key, each] of subscriptions) if (!each.handles.size) subscriptions.delete(key);
  const all = [...subscriptions.values()];
  const counted = all.filter((each) => each.counted);

  const mayStore = (each) => !each.guest && !each.option("storage").includes("none");
  if (all.length) useStorage((counted.length ? counted : all).some(mayStore), counted.length);

  for (const each of all) each.identity = identityFor(each);
  doubtUsers(all);
  easeDoubts(all);
  for (const { identity, doubtedAt } of all) {
    if (doubtedAt && identity.hasFailedSince(doubtedAt)) identity.distrust();
  }
  all.forEach(attach);
  const served = all.filter((each) => each.connection && !each.isClosed);
  coverGuests(served);

  const idleTimes = all.flatMap((each) => each.option("idleAfter")).filter((each) => each);
  const away = isAway(Math.min(...idleTimes));
  const isUsed = (identity) => all.some((each) => each.identity === identity);
  for (const each of identities) if (!isUsed(each)) each.end();
  identities = identities.filter(isUsed);
  for (const identity of identities) {
    const { server, user, connection } = identity;
    // Or two tabs whose source names a new user each time would keep each other asking.
    if (identity.isNews && !identity.isFollowingTab) environment.tabs?.tell({ server, user });
    identity.isNews = false;
    identity.isFollowingTab &&= all.some((each) => each.identity === identity && each.doubtedAt);
    connection?.update(
      served.filter((each) => each.connection === connection),
      away,
    );
    if (!environment.isSuspended) identity.askIfWanted();
  }
  clearTimeout(recheckTimer);
  if (all.length) recheckTimer = setTimeout(changed, RECHECK_EVERY);
}
