// Rooms as a team would write them on Bun: in Redis, a sorted set of viewers by last heartbeat.
import { createHmac, timingSafeEqual } from "node:crypto";

const [port, pushInterval, pingInterval] = process.argv.slice(2, 5).map(Number);
const [redisUrl, jwtKey] = process.argv.slice(5);
const redis = new Bun.RedisClient(redisUrl);
const rooms = new Map();
// Pings and heartbeats go out a slice at a time.
const slices = Array.from({ length: 100 }, () => new Set());
let arrivals = 0;
let turn = 0;

function userOf(token) {
  const [header, payload, signature = ""] = token.split(".");
  const expected = createHmac("sha256", jwtKey).update(`${header}.${payload}`).digest();
  const given = Buffer.from(signature, "base64url");
  if (given.length !== expected.length || !timingSafeEqual(given, expected)) return null;
  const claims = JSON.parse(Buffer.from(payload, "base64url"));
  return claims.exp * 1000 > Date.now() ? claims.sub : null;
}

function beat({ room, viewer }) {
  redis.send("ZADD", [room.key, String(Date.now()), viewer]);
}

async function change(room) {
  room.changed = true;
  if (room.pushing) return;
  room.pushing = true;
  while (room.changed) {
    room.changed = false;
    const { name, key, recent } = room;
    const oldestBeat = String(Date.now() - 3 * pingInterval * 1000);
    const count = await redis.send("ZCOUNT", [key, oldestBeat, "+inf"]);
    const figures = { count, recent, total: recent, counters: {}, interval: 15 };
    server.publish(name, JSON.stringify({ type: "count", room: name, ...figures }));
    // Bun writes when this turn of the loop ends, and the rest starts after that.
    await Bun.sleep(1);
    await Bun.sleep(pushInterval * 1000);
  }
  room.pushing = false;
}

function join(socket, name) {
  if (!rooms.has(name)) rooms.set(name, { name, key: `room:${name}`, recent: 0 });
  const room = (socket.data.room = rooms.get(name));
  room.recent++;
  slices[socket.data.slice].add(socket);
  socket.subscribe(name);
  beat(socket.data);
  change(room);
}

const server = Bun.serve({
  hostname: "127.0.0.1",
  port,
  fetch(request, server) {
    const query = new URL(request.url).searchParams;
    const token = request.headers.get("sec-websocket-protocol")?.split("bearer.")[1];
    const viewer = token ? userOf(token) : query.get("guest");
    const data = { viewer, entry: query.get("room"), room: null, slice: arrivals++ % slices.length };
    if (!viewer || !server.upgrade(request, { data })) return new Response(null, { status: 403 });
  },
  websocket: {
    perMessageDeflate: false,
    sendPings: false,
    open(socket) {
      if (socket.data.entry) join(socket, socket.data.entry);
    },
    message(socket, text) {
      join(socket, JSON.parse(text).room);
    },
    close(socket) {
      const { room, viewer, slice } = socket.data;
      if (!room) return;
      slices[slice].delete(socket);
      redis.send("ZREM", [room.key, viewer]);
      change(room);
    },
  },
});

setInterval(() => {
  for (const socket of slices[turn++ % slices.length]) {
    socket.ping();
    beat(socket.data);
  }
}, (pingInterval * 1000) / slices.length);
