import { app, room } from "./App";

app.config.warnHandler = (message) => console.error(message);

Object.assign(window, {
  hydrate: () => void app.mount("#app"),
  moveTo: (name: string) => (room.value = name),
  unmount: () => app.unmount(),
});
