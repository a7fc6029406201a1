// What one connection asks of the server, as the socket's messages. Polling follows the same plan.
import { environment } from "./environment.js";
import { FIGURES, ROOM, SITE, TOP, VIEWER } from "./subscription.js";

const HIDDEN_EVERY = 15;
// More observed rooms than this share one list, which is paced to a message a second.
const JOINED_OBSERVERS = 3;
const MAX_LISTED = 200;
const MAX_ITEMS = 100;

export const figureIn = (message, metric) => ({ ...message, ...message?.counters })[metric];

export const isCounted = (subscription) => subscription.counted && !subscription.covered;

export const isInLine = (subscription) => subscription.memory.queue;

/** The newest state that any of them has to send. */
export const stateOf = (group) =>
  group
    .flatMap((each) => each.stateToSend || [])
    .sort((one, other) => one.moment - other.moment)
    .pop();

const optionOf = (group, name) => group.flatMap((subscription) => subscription.option(name));

/** The longest list of members, or of ranked rooms, that any handle asks for. */
const largest = (group) =>
  Math.min(Math.max(0, ...optionOf(group, "members").filter((each) => each)), MAX_ITEMS) | 0;

/** The subscriptions of one kind, in groups with the same name. */
function groupsOf(subscriptions, kind) {
  const groups = new Map();
  for (const each of subscriptions) {
    if (each.kind === kind) groups.set(each.name, [...(groups.get(each.name) || []), each]);
  }
  return [...groups.values()];
}

function coarseFigure(group) {
  const [figure, ...others] = new Set(optionOf(group, "coarse"));
  // The server refuses a counter that it does not have.
  const exists = figure === "count" || figureIn(group[0].memory[FIGURES], figure) >= 0;
  if (exists && !others.length) return figure;
}

/**
 * A Map of steps, by the type of their answer and the name in it. Each has the `message` that asks
 * for something, the fields that `end` it, the `group` of subscriptions that it serves, and a
 * `version` that changes when it must be sent again.
 */
export function makePlan(subscriptions) {
  const plan = new Map();

  function addStep(key, group, message, end) {
    // A newcomer to the group needs a first answer, even if the message is the same.
    const version = JSON.stringify([message, group.map((each) => each.id)]);
    plan.set(key, { group, message, end, version });
  }

  function addList(type, groups) {
    const names = groups.map(([first]) => first.name);
    const watch = { type: `watch_${type}`, [type]: names };
    if (names.length) addStep(type, groups.flat(), watch, { [type]: [] });
  }

  // A join that waits in line gets no figures, so those who only observe that room are listed.
  // One that adds stays with the join, since a list takes no additions.
  const onlookers = subscriptions.filter(
    ({ counted, hasAdded, name }) =>
      !(counted || hasAdded) && subscriptions.some((each) => isInLine(each) && each.name === name),
  );
  const rooms = groupsOf(
    subscriptions.filter((each) => !onlookers.includes(each)),
    ROOM,
  );
  const canBeListed = (group) =>
    !group.some((each) => each.counted || each.hasAdded) && !largest(group);
  let listed = rooms.filter(canBeListed).slice(0, MAX_LISTED);
  if (listed.length <= JOINED_OBSERVERS) listed = [];

  for (const group of rooms.filter((group) => !listed.includes(group))) {
    const room = group[0].name;
    const join = {
      type: "join",
      room,
      observe: !group.some(isCounted),
      members: largest(group),
      every: environment.isHidden ? HIDDEN_EVERY : 0,
      coarse: coarseFigure(group),
    };
    addStep(`count${room}`, group, join, { type: "leave" });
  }
  addList("rooms", [...listed, ...groupsOf(onlookers, ROOM)]);
  addList("viewers", groupsOf(subscriptions, VIEWER));
  for (const group of groupsOf(subscriptions, TOP)) {
    const glob = group[0].name;
    addStep(`top${glob}`, group, { type: "watch_top", glob, limit: largest(group) }, { limit: 0 });
  }
  const online = subscriptions.filter((each) => each.kind === SITE && isCounted(each));
  // It has no message: a socket says so in its address.
  if (online.length) addStep("online", online, {});
  return plan;
}

/** Whether a step is a return to its room. If it is not, `transport` now carries the page view. */
export function resumes({ group }, transport) {
  const counted = group.filter(isCounted);
  const resume = counted.some((each) => each.viewSentBy);
  for (const each of counted) each.viewSentBy ||= transport;
  return resume;
}
