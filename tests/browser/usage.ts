// Compiled, never run. A line marked as an error fails the check if it compiles.
import { join, type CountMessage, type State } from "../../presence_ws/web/presence.js";

const room = join("lobby", { token: async () => "jwt", server: "https://example.com" });
join("lobby", { guest: "abc", observe: true, storage: "none", token: null });
const off: () => void = room.on("count", (message: CountMessage) => message.counters.likes + 1);
room.on("state", (state: State) => state === "open");
room.on("error", (error) => error.code.toUpperCase());
room.setStatus("away");
room.setToken("jwt");
const sent: boolean = room.add("likes", 2);
document.createElement("presence-count").setAttribute("room", "lobby");
off();
room.leave();

// @ts-expect-error
join();
// @ts-expect-error
room.setStatus("offline");
// @ts-expect-error
room.on("counts", () => {});
// @ts-expect-error
room.on("count", (message) => message.count.toUpperCase());
