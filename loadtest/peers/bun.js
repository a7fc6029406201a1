// One count room on Bun's own publish and subscribe (uWebSockets).
const [port, pushInterval, pingInterval] = process.argv.slice(2).map(Number);
const room = "bench";
// Bun pings only on a coarse idle timer, so pings go out here, a slice at a time.
const slices = Array.from({ length: 100 }, () => new Set());
let count = 0, recent = 0, changed = false, resting = false, turn = 0;

const message = () =>
  JSON.stringify({ type: "count", room, count, recent, total: recent, counters: {}, interval: 15 });

function push() {
  resting = changed;
  if (!changed) return;
  changed = false;
  server.publish(room, message());
  // Bun writes when this turn of the loop ends, and the rest starts after that.
  setTimeout(() => setTimeout(push, pushInterval * 1000), 1);
}

function change() {
  changed = true;
  if (!resting) push();
}

const server = Bun.serve({
  hostname: "127.0.0.1",
  port,
  fetch: (request, server) =>
    server.upgrade(request, { data: recent % slices.length })
      ? undefined
      : new Response(null, { status: 426 }),
  websocket: {
    perMessageDeflate: false,
    sendPings: false,
    open(socket) {
      count++, recent++;
      slices[socket.data].add(socket);
      socket.send(message());
      socket.subscribe(room);
      change();
    },
    message() {},
    close(socket) {
      count--;
      slices[socket.data].delete(socket);
      change();
    },
  },
});

setInterval(() => {
  for (const socket of slices[turn++ % slices.length]) socket.ping();
}, (pingInterval * 1000) / slices.length);
