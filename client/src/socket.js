// One WebSocket. It sends what differs between the plan and what it has sent before.
import { ageOf, changed } from "./changes.js";
import { environment } from "./environment.js";
import { resumes, stateOf } from "./plan.js";
import { isAnswered } from "./subscription.js";
import { byteSize, toQuery } from "./text.js";

// What changes meanwhile is merged, which keeps a page within the server's limit on messages.
const LEAST_GAP = 100;
const MAX_BYTES = 65536;
// An addition that the server has not acknowledged by then is sent again.
const RESENT_AFTER = 5000;
const ABNORMAL_CLOSE = { code: 1006 };

/** `entry` is a `[key, step]` of the plan to join by the address, which saves a round trip. */
export function openSocket(identity, query, entry, onMessage, onClose) {
  const self = { follow, flush, hangUp };
  // The address carries no state, whatever the last socket sent for this step.
  const sentSteps = new Map(entry ? [[entry[0], { ...entry[1], state: null }]] : []);
  /** The sums that were sent lately, by sender and counter. */
  const sentSums = new Map();
  let sentToken = identity.token;
  let sentStatus = query.status;
  let resting, resendTimer;

  if (entry) {
    query = { ...query, ...entry[1].message, type: null, resume: +resumes(entry[1], self) };
  }
  const socket = new (environment.WebSocket || WebSocket)(
    `${identity.server.replace("http", "ws")}/v1/ws?${toQuery(Object.entries(query))}`,
    sentToken ? ["presence.v1", `bearer.${sentToken}`] : [],
  );
  let isLive = true;
  socket.onopen = changed;
  socket.onmessage = ({ data }) => isLive && onMessage(JSON.parse(data));
  socket.onclose = (event) => isLive && onClose(event);
  // Outside browsers, an error may not be followed by a close, and one that nobody takes throws.
  socket.onerror = () => socket.onclose(ABNORMAL_CLOSE);
  return self;

  function hangUp() {
    isLive = false;
    clearTimeout(resendTimer);
    socket.close();
  }

  function send(message) {
    const text = JSON.stringify(message);
    // The server would close the socket, and so end all else that the page follows.
    if (byteSize(text) > MAX_BYTES) {
      onMessage({ ...message, type: "error", code: "bad_message", message: "too large" });
    } else if (message.type) {
      socket.send(text);
    }
    resting ||= setTimeout(() => {
      resting = null;
      changed();
    }, LEAST_GAP);
  }

  function sendAdditions({ message: { room }, group }) {
    for (const each of group.filter((each) => isAnswered(each.state))) {
      for (const { counter, by, sender, sum } of each.additionsToSend) {
        const key = `${sender} ${counter}`;
        if (sentSums.get(key) >= sum) continue;
        sentSums.set(key, sum);
        send({ type: "add", room, counter, by, sender, sum });
        resendTimer ||= setTimeout(() => {
          resendTimer = null;
          sentSums.clear();
          changed();
        }, RESENT_AFTER);
      }
    }
  }

  /** For a page that runs no more timers. */
  function flush() {
    if (socket.readyState === 1) sentSteps.forEach(sendAdditions);
  }

  function follow(plan, status) {
    if (socket.readyState !== 1) return;
    // At once, since a page that is being frozen runs no more timers.
    if (status !== sentStatus) send({ type: "status", status: (sentStatus = status) });
    else if (resting) return;
    if (identity.token !== sentToken) send({ type: "token", token: (sentToken = identity.token) });
    for (const [key, step] of sentSteps) {
      if (!plan.has(key)) {
        sentSteps.delete(key);
        send({ ...step.message, ...step.end });
      }
    }
    for (const [key, step] of plan) {
      const { room, observe } = step.message;
      const sent = sentSteps.get(key);
      sentSteps.set(key, step);
      if (step.version !== sent?.version) {
        send({ ...step.message, resume: room && resumes(step, self) });
      }
      step.state = stateOf(step.group.filter((each) => each.isOpen));
      // The server drops the state of a viewer who turns into an observer, or is refused.
      if (step.state && (step.state !== sent?.state || (step.version !== sent.version && !observe))) {
        send({ type: "state", room, state: step.state.value, age: ageOf(step.state.time) });
      }
      sendAdditions(step);
    }
  }
}
