// Compiled, never run. A line marked as an error fails the check if it compiles.
import { connect, join, type CountMessage, type State } from "../../presence_ws/web/presence.js";

const room = join("lobby", { token: async () => "jwt", server: "https://example.com" });
join("lobby", { guest: "abc", observe: true, storage: "none", token: null });
const off: () => void = room.on("count", (message: CountMessage) => message.counters.likes + 1);
room.on("state", (state: State) => state === "open");
room.on("queue", ({ place, waiting }) => place.toFixed() + (waiting ?? ""));
room.on("state", (state) => state === "waiting");
room.on("error", (error) => error.code.toUpperCase());
room.setStatus("away");
room.setToken("jwt");
const sent: boolean = room.add("likes", 2);
document.createElement("presence-count").setAttribute("room", "lobby");
off();
room.leave();

const doc = join("doc:1", { tokenUrl: "/presence-token", members: 20 });
doc.on("members", ({ users, items }) => users - items.length);
doc.on("left", (member) => member.viewer + member.info?.name);
doc.setState({ typing: true });
const me = connect({ token: "jwt", online: true, idleAfter: 300 });
const stop: () => void = me.watchViewers(["7", 8], ([first]) => first.status === "offline");
me.watchRooms(new Set(["a"]), ([first], { stale }) => stale || first.counters.likes);
me.watchTop("live-*", 60, (rooms) => rooms.map(({ count }) => count + 1));
me.close();
document.addEventListener("presence-error", ({ detail }) => detail.code === "token_expired");

// @ts-expect-error
join();
// @ts-expect-error
doc.setState("typing");
// @ts-expect-error
me.on("count", () => {});
// @ts-expect-error
room.setStatus("offline");
// @ts-expect-error
room.on("counts", () => {});
// @ts-expect-error
room.on("count", (message) => message.count.toUpperCase());
