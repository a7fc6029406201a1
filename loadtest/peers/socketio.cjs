// One count room on Socket.IO, over WebSockets only.
const { Server } = require("socket.io");

const [port, pushInterval, pingInterval] = process.argv.slice(2).map(Number);
const room = "bench";
const http = require("node:http").createServer();
const io = new Server(http, {
  transports: ["websocket"],
  perMessageDeflate: false,
  serveClient: false,
  pingInterval: pingInterval * 1000,
});
let count = 0, recent = 0, changed = false, resting = false;

const message = () => ({ type: "count", room, count, recent, total: recent, counters: {}, interval: 15 });

function push() {
  resting = changed;
  if (!changed) return;
  changed = false;
  io.to(room).emit("count", message());
  setImmediate(() => setTimeout(push, pushInterval * 1000));
}

function change() {
  changed = true;
  if (!resting) push();
}

io.on("connection", (socket) => {
  count++, recent++;
  socket.emit("count", message());
  socket.join(room);
  socket.on("disconnect", () => {
    count--;
    change();
  });
  change();
});

http.listen({ host: "127.0.0.1", port, backlog: 4096 });
