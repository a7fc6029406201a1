"""The client with no document: in a Web Worker, in Node, and with React Native's globals."""

import asyncio
import json

import pytest

from presence_ws.core.ids import guest_viewer
from tests.browser.sites import FRONTEND, ROOT, run
from tests.browser.support import EVERY_FEATURE, token
from tests.support import require_program

pytestmark = [pytest.mark.asyncio(loop_scope="module"), pytest.mark.without_history]

# Prints what it saw, and then ends only if the client has left nothing running.
APP = """
import { createRequire } from "node:module";

const { frontend, client, server, room, token, runtime } = JSON.parse(process.argv[1]);
const Socket = createRequire(`${frontend}/`)("ws");
const stored = {};
const storage = {
  getItem: async (key) => stored[key] ?? null,
  setItem: async (key, value) => void (stored[key] = value),
};
delete globalThis.WebSocket;
if (runtime === "react-native") {
  for (const name of ["crypto", "Blob", "URLSearchParams", "BroadcastChannel"]) {
    Object.defineProperty(globalThis, name, { value: undefined });
  }
  Object.defineProperty(globalThis, "navigator", { value: { product: "ReactNative" } });
  Object.assign(globalThis, { window: globalThis, WebSocket: Socket });
}
const { configure, host, join } = await import(client);
configure({ server, storage, ...(runtime === "ws" && { WebSocket: Socket }) });

const joined = join(room, { token: () => token, members: 1, idleAfter: 0.2 });
const until = (type, check) =>
  new Promise((done) => joined.on(type, (it) => check(it) && done(it)));
joined.add("likes", 2);
joined.setState({ on: runtime });
const { count } = await until("count", ({ counters }) => counters.likes === 2);
await until("members", ({ items: [me] }) => me?.state?.on === runtime && me.status === "away");
host.setSuspended(true);
await until("state", (state) => state === "connecting");
joined.leave();
console.log(JSON.stringify({ count, stored }));
"""
WORKER = """async ([script, room]) => {
  const source = `import { join } from "${script}";
    join("${room}").on("count", ({ count }) => postMessage(count));`;
  const address = URL.createObjectURL(new Blob([source], { type: "text/javascript" }));
  const worker = new Worker(address, { type: "module" });
  return new Promise((resolve, reject) => {
    worker.onmessage = ({ data }) => resolve(data);
    worker.onerror = ({ message }) => reject(Error(message));
  });
}"""


@pytest.fixture(scope="module")
def server(serve_for_module):
    return serve_for_module(**EVERY_FEATURE)


async def test_a_web_worker_is_counted(server, profile, api, room):
    page = await profile.open(f"{server.url}/healthz")
    assert await page.evaluate(WORKER, [f"{server.url}/v1/presence.js", room]) == 1
    await api.sees(f"/v1/rooms/{room}", connections=1)


@pytest.mark.parametrize(
    ("runtime", "transport"), [("node", "http"), ("ws", "socket"), ("react-native", "socket")]
)
async def test_an_app_is_counted_and_can_end(server, room, runtime, transport):
    node = require_program("node")
    await asyncio.to_thread(run, require_program("make"), "frameworks", cwd=ROOT)
    setup = {
        "frontend": str(FRONTEND),
        "client": (ROOT / "client" / "src" / "package" / "index.js").as_uri(),
        "server": server.url,
        "room": f"doc-{room}",
        "token": token("ann"),
        "runtime": runtime,
    }
    command = (node, "--input-type=module", "--eval", APP, json.dumps(setup))
    said = json.loads(await asyncio.to_thread(run, *command, cwd=ROOT))
    assert (said["count"], said["stored"]["presence:transport"]) == (1, transport)
    assert guest_viewer(said["stored"]["presence:guest"]).startswith("guest:psg_")
