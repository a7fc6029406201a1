// The client's main path, run by the page itself. It reports "passed", or what went wrong.
const { server, room, ann, bob } = JSON.parse(document.getElementById("setup").textContent);

let waitingFor;
async function until(what, check) {
  waitingFor = what;
  while (!check()) await new Promise((resolve) => setTimeout(resolve, 20));
}

function add(tag, attributes) {
  const element = document.body.appendChild(document.createElement(tag));
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

async function run() {
  const { join, connect } = await import(`${server}/v1/presence.js`);
  const count = add("presence-count", { room, "token-url": ann });
  const members = add("presence-members", { room, "token-url": ann });
  const status = add("presence-status", { viewer: `${room}-bob`, "token-url": ann });
  const faces = () => [...members.shadowRoot.querySelectorAll("[role=img]")];
  const initials = () => faces().map((face) => face.textContent);
  await until("the first count", () => count.textContent === "1");
  await until("an absent friend", () => status.getAttribute("status") === "offline");

  const friend = join(room, { tokenUrl: bob, guest: "bob" });
  await until("two faces", () => initials().join() === "B,A");
  await until("the style", () => faces()[0].offsetWidth === 32);
  await until("a present friend", () => status.getAttribute("status") === "online");

  let listed;
  connect().watchRooms([room], ([figures]) => (listed = figures));
  friend.add("likes", 3);
  await until("the likes", () => listed?.counters.likes === 3);
  friend.leave();
  await until("the friend to leave", () => count.textContent === "1" && initials().join() === "A");
  await until("a socket, not HTTP", () => localStorage["presence:transport"] === "socket");
}

const report = (body) => fetch("/report", { method: "POST", body });
addEventListener("error", (event) => report(event.message));
addEventListener("unhandledrejection", (event) => report(`${event.reason}`));
setTimeout(() => report(`still waiting for ${waitingFor}`), 60000);
run().then(() => report("passed"));
