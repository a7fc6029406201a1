"""A room that allows a user one device, and users who keep taking up another.

The newest is never replaced, and in the end it is the only one.
"""

from typing import ClassVar

from loadtest.chaos.pages import ROOM_STEM, Scene, ScenePage
from presence_ws.gateway.tokens import mint

USERS = [f"switcher{number}" for number in range(3)]


class DeviceScene(Scene):
    room = f"{ROOM_STEM}devices"
    policy: ClassVar[dict[str, object]] = {"devices": 1}

    async def fill(self) -> None:
        self._devices: dict[str, list[ScenePage]] = {user: [] for user in USERS}
        for user in USERS:
            await self._add_device(user)

    async def move(self) -> None:
        await self._add_device(USERS[self.moves % len(USERS)])

    async def _add_device(self, user: str) -> None:
        token = mint(str(self.nodes[0].flags["jwt_key"]), user, [self.room], 3600)
        self.pages.append(page := ScenePage(self, token=token))
        self._devices[user].append(page)
        await page.answered.wait()

    async def what_is_wrong(self) -> str | None:
        for user, devices in self._devices.items():
            left = [page for page in devices if not page.is_replaced]
            if len(left) != 1 or not (self.is_excused or left == devices[-1:]):
                return (
                    f"of {user}'s {len(devices)} devices, {list(map(devices.index, left))} stayed"
                )
            if not left[0].last or left[0].last["count"] != len(USERS):
                return f"{user} was last sent {left[0].last}"
        return None
