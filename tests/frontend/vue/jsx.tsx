/** @jsxImportSource vue */
// Compiled, never run. A line marked as an error fails the check if it compiles.
<presence-count room="lobby" class="big" token-url="/presence-token" compact />;
// @ts-expect-error
<presence-members storage="local" />;
