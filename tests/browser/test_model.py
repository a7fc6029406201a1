"""Seeded histories of one browser, against a plain model of what pages and server must show.

`MODEL_SEEDS=40` runs more of them.
"""

import asyncio
import os
import random

import pytest

from loadtest.rig import Proxy
from tests.browser.support import EVERY_FEATURE, Firewall, Session, token
from tests.support import eventually

pytestmark = [pytest.mark.asyncio(loop_scope="module"), pytest.mark.without_history]

ROUNDS, STEPS, MOST_TABS = 5, 10, 3
PAGE = """async (room) => {
  const { join } = await import(document.querySelector("script").src);
  window.lost = 0;
  window.enter = () => {
    window.room?.leave();
    window.room = join(room, { tokenUrl: "/who" });
    window.room.on("state", (state) => (window.state = state));
    window.room.on("error", ({ code, by }) => code === "add_lost" && (lost += by));
  };
  window.addStrip = (room, born) => {
    const strip = document.createElement("presence-members");
    document.body.append(Object.assign(strip, { room, born, observe: true, tokenUrl: "/who" }));
  };
  window.strips = () =>
    [...document.querySelectorAll("presence-members")].map((strip) => ({
      room: strip.room,
      born: strip.born,
      faces: strip.shadowRoot.querySelectorAll("[role=img]").length,
    }));
  enter();
}"""


@pytest.fixture(scope="module")
def server(serve_for_module):
    return serve_for_module(**EVERY_FEATURE | {"guest_room": "doc-open-*", "user_room": "*"})


class BrowserWorld:
    """Each sign-in is a new user, with a private room of their own that has one resident."""

    def __init__(self, chance, room, **parts):
        vars(self).update(parts)
        self.chance, self.name, self.room = chance, room, f"doc-open-{room}"
        self.tabs = []
        self.era = 0  # counts sign-ins and sign-outs
        self.user = None
        self.private_rooms = [f"doc-{room}-nobody"]
        self.is_kicked = False
        self.given = self.in_doubt = 0

    @property
    def tab(self):
        return self.chance.choice(self.tabs)

    @property
    def own_room(self):
        return self.user and f"doc-{self.user}"

    async def open_tab(self):
        # A new page would let a kicked user in again, and the older ones would stay out.
        if len(self.tabs) < MOST_TABS and not self.is_kicked:
            self.tabs.append(await self.profile.open(self.url))
            await self.tabs[-1].evaluate(PAGE, self.room)

    async def close_tab(self):
        if len(self.tabs) > 1:
            await self.settle()
            self.tabs.remove(tab := self.tab)
            self.in_doubt += await tab.evaluate("lost")
            await tab.goto("about:blank")
            await tab.close()

    async def change_user(self):
        self.era += 1
        signs_out = self.user and self.chance.random() < 0.4
        self.user, self.is_kicked = None if signs_out else f"{self.name}-{self.era}", False
        if self.user:
            self.private_rooms.append(self.own_room)
            await self.enter(self.own_room, token=token(f"friend-{self.user}"))
        self.session.token = self.user and token(self.user, rooms=[self.room, self.own_room])
        if self.chance.random() < 0.5:
            await self.tab.evaluate("enter()")
        else:
            await self.add_element()

    async def add_element(self):
        room = self.chance.choice(self.private_rooms[-2:])
        await self.tab.evaluate("([room, era]) => addStrip(room, era)", [room, self.era])

    async def remove_element(self):
        if any([await tab.evaluate("strips().length") for tab in self.tabs]):
            # It may be the one that was to tell of a login.
            await self.settle()
            await self.tab.evaluate("document.querySelector('presence-members')?.remove()")

    async def like(self):
        by = self.chance.choice((1, 3, 100))
        self.given += by * await self.tab.evaluate("(by) => room.add('likes', by)", by)

    async def set_state(self):
        await self.tab.evaluate("(era) => room.setState({ era })", self.era)

    async def cut(self):
        if self.chance.random() < 0.5:
            self.proxy.lose_replies()
            await self.like()
            await asyncio.sleep(0.15)
        self.firewall.blocking = self.chance.random() < 0.1
        self.proxy.cut()
        if self.firewall.blocking:
            await self.tab.evaluate("dispatchEvent(new Event('online'))")
            await asyncio.sleep(0.5)
            self.firewall.blocking = False

    async def kick(self):
        if self.user and not self.is_kicked:
            await self.settle()
            await self.api.post(f"/v1/viewers/{self.user}/kick", json={"room": self.room})
            self.is_kicked = True
            await self.settle()

    async def check_for_leaks(self):
        for tab in self.tabs:
            for strip in await tab.evaluate("strips()"):
                era = strip["room"].rpartition("-")[2]
                assert not strip["faces"] or int(era) >= strip["born"], "the last user's room"
        for message in self.observer.messages:
            for member in message.get("items", ()):
                era = int(member["viewer"].rpartition("-")[2])
                assert not member["state"] or member["state"]["era"] >= era, "the last user's state"

    async def settle(self):
        async def agrees():
            for tab in self.tabs:
                assert await tab.evaluate("window.state") == (
                    "closed" if self.is_kicked else "open"
                )
                for strip in await tab.evaluate("strips()"):
                    assert strip["faces"] == (strip["room"] == self.own_room), strip
            items = (await self.api.read(f"/v1/rooms/{self.room}/viewers"))["items"]
            present = [None if it["viewer"].startswith("guest:") else it["viewer"] for it in items]
            assert present == ([] if self.is_kicked else [self.user])
            lost = self.in_doubt + sum([await tab.evaluate("lost") for tab in self.tabs])
            likes = (await self.api.read(f"/v1/rooms/{self.room}"))["counters"].get("likes", 0)
            assert self.given - lost <= likes <= self.given
            return True

        await eventually(agrees)


ACTIONS = {
    BrowserWorld.open_tab: 2,
    BrowserWorld.close_tab: 1,
    BrowserWorld.change_user: 3,
    BrowserWorld.add_element: 3,
    BrowserWorld.remove_element: 1,
    BrowserWorld.like: 5,
    BrowserWorld.set_state: 3,
    BrowserWorld.cut: 2,
    BrowserWorld.kick: 1,
}


@pytest.mark.parametrize("seed", range(int(os.environ.get("MODEL_SEEDS", 2))))
async def test_pages_and_server_agree_with_the_model(
    server, publish, profile, api, enter, room, seed
):
    profile.expects_failed_requests = True
    chance = random.Random(seed)
    with Proxy(server.port) as proxy:
        async with Firewall(proxy, blocking=False).running() as firewall:
            parts = {"profile": profile, "api": api, "enter": enter, "proxy": proxy}
            world = BrowserWorld(chance, room, firewall=firewall, url=publish(firewall), **parts)
            world.session = await Session.of(profile)
            world.observer = await enter(world.room, observe=1, members=10)
            await world.open_tab()
            await world.settle()
            for _ in range(ROUNDS):
                for action in chance.choices(list(ACTIONS), list(ACTIONS.values()), k=STEPS):
                    print(action.__name__)
                    await action(world)
                    await world.check_for_leaks()
                await world.settle()
            for tab in world.tabs:
                await tab.close()
