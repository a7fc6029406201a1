// Compiled, never run. A line marked as an error fails the check if it compiles.
import { createRef } from "react";
import { configure, connect, join, type Member } from "presence-ws";
import { useMembers, useRoom, useRooms, useTopRooms } from "presence-ws/react";

configure({ server: new URL("https://example.com") });
join("lobby").leave();
connect().close();
useMembers(null, { max: 3, token: async () => null, onLeft: (member: Member) => member.viewer });
useRoom("drop").place?.toFixed();
useRooms(new Set(["a"]), { online: true, tokenKey: 7 }).rooms[0].room.toUpperCase();
useTopRooms("live-*", 3).rooms[0].room.toUpperCase();
<presence-count key="a" ref={createRef<HTMLElement>()} class="big" metric="likes" observe="" />;
<presence-status viewer={42} aria-label="Ann">Ann</presence-status>;

// @ts-expect-error
configure({ server: 8765 });
// @ts-expect-error
useRoom("lobby").count.toFixed();
// @ts-expect-error
useRoom("lobby").setStatus("busy");
// @ts-expect-error
<presence-count rooom="lobby" />;
// @ts-expect-error
<presence-members storage="local" />;
// @ts-expect-error
<presence-status room="lobby" />;
