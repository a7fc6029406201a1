// Follows the plan over HTTP, where no socket gets through. Each step is one repeated request.
import { ageOf, changed } from "./changes.js";
import { isCounted, isInLine, resumes, stateOf } from "./plan.js";
import { PATIENCE } from "./retry.js";
import { noteTransport, randomId } from "./storage.js";
import { toQuery } from "./text.js";

// Seconds between requests: when there is news to send, and for answers that name no `interval`.
const LEAST_INTERVAL = 1;
const USUAL_INTERVAL = 5;
// Proxies refuse long addresses.
const NAMES_PER_REQUEST = 100;

/** `fields` are the query's names and values. */
async function request({ server, token }, path, fields, body) {
  // Not AbortSignal.timeout, which Safari 15 lacks.
  const timeout = new AbortController();
  const timer = setTimeout(() => timeout.abort(), PATIENCE);
  try {
    const response = await fetch(`${server}/v1/${path}?${toQuery(fields)}`, {
      ...(token && { headers: { authorization: `Bearer ${token}` } }),
      signal: timeout.signal,
      ...(body && { method: "POST", body: JSON.stringify(body), keepalive: true }),
    });
    const answer = await response.json();
    if (!response.ok) throw { ...answer, message: answer.detail };
    return answer;
  } finally {
    clearTimeout(timer);
  }
}

const pathOf = (room, route) => (room ? `rooms/${encodeURIComponent(room)}/${route}` : route);

const toBody = ({ counter, by, sender, sum }) => ({
  add: { [counter]: by },
  ...(sender && { sender, sums: { [counter]: sum } }),
});

/** For a page that is being left, and so will hear no answer. */
export function sendLastAdditions(connection, subscription) {
  const fields = Object.entries({ guest: connection.guest, observe: 1 });
  const send = (addition) =>
    request(connection.identity, pathOf(subscription.name, "heartbeat"), fields, toBody(addition));
  const { additions } = subscription.memory;
  for (const addition of additions.toSend(Infinity)) {
    const { counter, by, sum, rest } = addition;
    const sendOnce = (part) => send(part).catch(() => subscription.reportLost(counter, part.by));
    if (!rest) {
      send(addition).catch(() => {});
      continue;
    }
    // More requests may overtake one another, so they have no sum, and none is ever sent again.
    additions.settle(counter, sum + rest);
    sendOnce(addition);
    for (let left = rest; left > 0; left -= by) sendOnce({ counter, by: Math.min(left, by) });
  }
}

/** One counter's, and each counter in its turn. */
function nextAddition(poll, { group }) {
  const waiting = group.flatMap((each) =>
    each.additionsToSend.map((addition) => ({ ...addition, additions: each.memory.additions })),
  );
  return waiting[poll.turn % waiting.length];
}

/** Makes one round of a step's requests, and passes on the answers or the failure. */
async function run(connection, poll, step, status) {
  const { guest, identity } = connection;
  const { room, observe, members, rooms, viewers, glob, limit } = step.message;
  const addition = nextAddition(poll, step);
  const state = stateOf(step.group);

  async function ask(path, fields, body) {
    const answer = poll.isLive && (await request(identity, path, fields, body));
    if (answer.added) addition.additions.settle(addition.counter, addition.sum);
    if (!poll.isLive) return;
    const { added, error, ...message } = answer;
    noteTransport("http");
    poll.interval = message.interval || poll.interval;
    connection.receive({ ...message, interval: poll.interval });
    // In line a state is refused, and goes again with the next beat.
    if (!error || step.group.some(isInLine)) return;
    if (poll.refusedState !== state) connection.refuse(error, step.group);
    poll.refusedState = state;
  }

  async function beat() {
    const path = pathOf(room, "heartbeat");
    const query = { guest, tab: poll.tab, observe: +!!observe, resume: +resumes(step, poll) };
    const fields = Object.entries({ ...query, beside_user: +identity.isBesideUser });
    // A beat counts even if its answer never comes.
    if (!observe) {
      poll.lastSender = { server: identity.server, token: identity.token };
      poll.sayGoodbye = () => request(poll.lastSender, path, fields, { status: "offline" });
    }
    await ask(path, fields, {
      status,
      // Not in the address: each new one would need a CORS preflight.
      ...(identity.token && { token_age: ageOf(identity.receivedAt) }),
      ...(addition && toBody(addition)),
      ...(state && { state: state.value, age: ageOf(state.time) }),
    });
  }

  try {
    const names = (rooms || viewers)?.map((name) => [rooms ? "room" : "viewer", name]);
    if (names) {
      const path = rooms ? "counts" : "statuses";
      while (names.length) await ask(path, names.splice(0, NAMES_PER_REQUEST));
    } else if (glob) {
      await ask("top", Object.entries({ glob, limit }));
    } else {
      if (observe && !addition && state === poll.refusedState) await ask(pathOf(room, "count"), []);
      else await beat();
      if (members && !step.group.some(isInLine)) await ask(pathOf(room, "members"), [["limit", members]]);
    }
  } catch (error) {
    // A request that timed out may well have been counted.
    if (error.name !== "AbortError") for (const each of step.group) each.unsendView(poll);
    // An unknown counter has cost the viewer this beat.
    const subject = error.code === "bad_body" && { request: "add", counter: addition?.counter };
    if (subject) poll.version = null;
    // The browser's own errors have a name, and the page hears of them only as a change of state.
    if (poll.isLive) connection.refuse(error.name ? {} : { ...error, ...subject }, step.group);
  }
  poll.busy = false;
  changed();
}

/** Runs the step if it is due, and otherwise sees to a timer. */
function advance(connection, poll, step, status) {
  const state = stateOf(step.group);
  const version = `${step.version} ${status} ${state?.moment}`;
  const hasNews = poll.version !== version;
  const isUrgent = hasNews || poll.awaitsOwnState || nextAddition(poll, step);
  const interval = isUrgent ? LEAST_INTERVAL : poll.interval;
  // Absolute, in case the clock was set back.
  const wait = interval * 1000 - Math.abs(Date.now() - poll.startedAt);
  // The timer is set after an answer, and left alone. Set from another timer's callback, it would
  // fire only once a minute in a hidden tab.
  if (wait > 0 && poll.timer && poll.timerInterval <= interval) return;
  clearTimeout(poll.timer);
  poll.timer = null;
  if (wait > 0) {
    poll.timerInterval = interval;
    poll.timer = setTimeout(() => {
      poll.timer = null;
      changed();
    }, wait);
    return;
  }
  // The members that come with this beat may be from before it.
  poll.awaitsOwnState = hasNews && state && step.message.members;
  poll.busy = true;
  poll.startedAt = Date.now();
  poll.version = version;
  poll.turn++;
  run(connection, poll, step, status);
}

/**
 * Returns a function to call with each plan. Its `present` includes subscriptions that wait to be
 * tried again, and so are not in the plan. With none present, polling ends.
 */
export function startPolling(connection) {
  const polls = new Map();
  return (plan, present, status) => {
    for (const [key, poll] of polls) {
      const { group, sayGoodbye } = poll;
      poll.isLive = group.some(
        (each) => present.includes(each) && (!sayGoodbye || isCounted(each)),
      );
      if (!poll.isLive) {
        clearTimeout(poll.timer);
        polls.delete(key);
        sayGoodbye?.().catch(() => {});
      } else if (sayGoodbye) {
        // The last beat's token may have expired by the time of the goodbye.
        poll.lastSender.token = connection.identity.token;
      }
    }
    for (const [key, step] of plan) {
      // The server ignores a tab's beats for a while after its goodbye, so each poll has a new id.
      const fresh = { tab: randomId(), isLive: true, interval: USUAL_INTERVAL, turn: 0 };
      const poll = polls.get(key) || fresh;
      polls.set(key, poll);
      poll.group = step.group;
      if (!poll.busy) advance(connection, poll, step, status);
    }
  };
}
