// One WebSocket. It sends what differs between the plan and what it has sent before.
import { takeAdd } from "./adds.js";
import { changed } from "./changes.js";
import { resumes } from "./plan.js";

// What changes meanwhile is merged, which keeps a page within the server's limit on messages.
export const LEAST_GAP = 100;
const MAX_BYTES = 65536;

/** `entry` is a `[key, step]` of the plan to join by the address, which saves a round trip. */
export function openSocket(server, query, sentToken, entry, onMessage, onClose) {
  const self = { follow, hangUp };
  // The address carries no state, whatever the last socket sent for this step.
  const sentSteps = new Map(entry ? [[entry[0], { ...entry[1], ownState: null }]] : []);
  let sentStatus = query.status;
  let resting;

  if (entry)
    query = { ...query, ...entry[1].message, type: null, resume: +resumes(entry[1], self) };
  const fields = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  const socket = new WebSocket(
    `${server.replace("http", "ws")}/v1/ws?${fields}`,
    sentToken ? ["presence.v1", `bearer.${sentToken}`] : [],
  );
  socket.onopen = changed;
  socket.onmessage = ({ data }) => onMessage(JSON.parse(data));
  socket.onclose = onClose;
  return self;

  function hangUp() {
    socket.onmessage = socket.onclose = null;
    socket.close();
  }

  function send(message) {
    const text = JSON.stringify(message);
    // The server would close the socket, and so end all else that the page follows.
    if (new Blob([text]).size > MAX_BYTES) {
      onMessage({ ...message, type: "error", code: "bad_message", message: "too large" });
    } else if (message.type) {
      socket.send(text);
    }
    resting ||= setTimeout(() => {
      resting = null;
      changed();
    }, LEAST_GAP);
  }

  function follow(plan, status, token) {
    if (socket.readyState !== 1) return;
    // At once, since a page that is being frozen runs no more timers.
    if (status !== sentStatus) send({ type: "status", status: (sentStatus = status) });
    else if (resting) return;
    if (token !== sentToken) send({ type: "token", token: (sentToken = token) });
    for (const [key, step] of sentSteps) {
      if (!plan.has(key)) {
        sentSteps.delete(key);
        send({ ...step.message, ...step.end });
      }
    }
    for (const [key, step] of plan) {
      const { room } = step.message;
      const sent = sentSteps.get(key);
      sentSteps.set(key, step);
      if (step.version !== sent?.version) {
        send({ ...step.message, resume: room && resumes(step, self) });
      }
      step.ownState = step.group.find((each) => each.isOpen && each.ownState)?.ownState;
      if (step.ownState && step.ownState !== sent?.ownState) {
        send({ type: "state", room, ...step.ownState });
      }
      const [counter, by] = takeAdd(step);
      if (by) send({ type: "add", room, counter, by });
    }
  }
}
