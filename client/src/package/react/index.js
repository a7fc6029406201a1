// React hooks. types/react.d.ts describes them.
export { useMembers, useRoom } from "./rooms.js";
export { useRooms, useTopRooms, useViewers } from "./lists.js";
