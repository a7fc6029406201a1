import { createSSRApp, h, ref } from "vue";
// The manual's examples, which the test writes here.
import "./configure";
import Room from "./Room.vue";

export const room = ref("doc-vue");
export const app = createSSRApp(() => h(Room, { room: room.value }));
