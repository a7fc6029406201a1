// Follows the plan over HTTP, where no socket gets through. Each step is one repeated request.
import { queueAdd, takeAdd, withAdds } from "./adds.js";
import { changed } from "./changes.js";
import { isCounted, resumes } from "./plan.js";
import { PATIENCE } from "./retry.js";
import { noteTransport, randomId } from "./storage.js";

// Seconds between requests: when there is news to send, and for answers that name no `interval`.
const LEAST_INTERVAL = 1;
const USUAL_INTERVAL = 5;
// Proxies refuse long addresses.
const NAMES_PER_REQUEST = 100;
// Always the same object, which a subscription does not emit twice in a row.
const STATE_UNSENT = { code: "state_unsent", message: "no socket" };

async function request(server, token, path, query, body) {
  // Not AbortSignal.timeout, which Safari 15 lacks.
  const timeout = new AbortController();
  setTimeout(() => timeout.abort(), PATIENCE);
  const response = await fetch(`${server}/v1/${path}?${new URLSearchParams(query)}`, {
    ...(token && { headers: { authorization: `Bearer ${token}` } }),
    signal: timeout.signal,
    ...(body && { method: "POST", body: JSON.stringify(body), keepalive: true }),
  });
  const answer = await response.json();
  if (!response.ok) throw { ...answer, message: answer.detail };
  return answer;
}

/** Makes one round of a step's requests, and passes on the answers or the failure. */
async function run(connection, poll, step, status) {
  const { server, guest } = connection;
  const { room, observe, members, rooms, viewers, glob, limit } = step.message;
  try {
    const token = await connection.token.get();
    const ask = async (path, query, body) => {
      const answer = poll.isLive && (await request(server, token, path, query, body));
      if (!poll.isLive) return;
      noteTransport("http");
      poll.interval = answer.interval || poll.interval;
      connection.receive({ ...answer, interval: poll.interval });
    };
    const names = (rooms || viewers)?.map((name) => [rooms ? "room" : "viewer", name]);
    if (names) {
      const path = rooms ? "counts" : "statuses";
      while (names.length) await ask(path, names.splice(0, NAMES_PER_REQUEST));
    } else if (glob) {
      await ask("top", { glob, limit });
    } else {
      const base = room ? `rooms/${encodeURIComponent(room)}/` : "";
      const beat = `${base}heartbeat`;
      const [counter, by] = takeAdd(step);
      const query = { guest, tab: poll.tab, observe: +!!observe, resume: +resumes(step, poll) };
      // A beat counts even if its answer never comes.
      if (!observe) {
        poll.sayGoodbye = () => request(server, token, beat, query, { status: "offline" });
      }
      if (observe && !by) await ask(`${base}count`);
      else await ask(beat, query, { status, add: by && { [counter]: by } });
      if (members) await ask(`${base}members`, { limit: members });
    }
  } catch (error) {
    for (const each of step.group) {
      // A request that timed out may well have been counted, and one with a refused token was not.
      if (error.name !== "AbortError") each.unsendView(poll);
      if (error.status === 401) {
        for (const add of each.unconfirmed.splice(0)) queueAdd(each, ...add);
      }
    }
    // The browser's own errors have a name, and the page hears of them only as a change of state.
    if (poll.isLive) connection.refuse(error.name ? {} : error, step.group);
  }
  poll.busy = false;
  changed();
}

/**
 * Returns a function to call with each plan. Its `present` includes subscriptions that wait to be
 * tried again, and so are not in the plan. With none present, polling ends.
 */
export function startPolling(connection) {
  const polls = new Map();
  return (plan, present, status) => {
    for (const [key, poll] of polls) {
      const { timer, group, sayGoodbye } = poll;
      clearTimeout(timer);
      poll.isLive = group.some(
        (each) => present.includes(each) && (!sayGoodbye || isCounted(each)),
      );
      if (!poll.isLive) {
        polls.delete(key);
        sayGoodbye?.().catch(() => {});
      }
    }
    for (const [key, step] of plan) {
      // The server ignores a tab's beats for a while after its goodbye, so each poll has a new id.
      const poll = polls.get(key) || { tab: randomId(), isLive: true, interval: USUAL_INTERVAL };
      polls.set(key, poll);
      poll.group = step.group;
      for (const each of step.group) if (each.ownState) each.emit("error", STATE_UNSENT);
      if (poll.busy) continue;
      const version = step.version + status;
      const interval = poll.version !== version || withAdds(step) ? LEAST_INTERVAL : poll.interval;
      // Absolute, in case the clock was set back.
      const wait = interval * 1000 - Math.abs(Date.now() - poll.startedAt);
      if (wait > 0) {
        poll.timer = setTimeout(changed, wait);
      } else {
        poll.busy = true;
        poll.startedAt = Date.now();
        poll.version = version;
        run(connection, poll, step, status);
      }
    }
  };
}
