import { createSignal } from "solid-js";
import { render } from "solid-js/web";
import "./configure";

const [room, moveTo] = createSignal("doc-solid");
const [observe, setObserve] = createSignal(false);
Object.assign(window, { moveTo, setObserve });

render(
  () => (
    <>
      <presence-count room={room()} observe={observe()} token-url="/presence-token" />
      <presence-members room={room()} max={1} observe token-url={`/presence-${"token"}`} />
    </>
  ),
  document.body,
);
