"""A small room with a line. Whoever has been inside longest leaves, and a newcomer joins the end.

The room is never overfull, nobody is passed or refused, and no place rises. In the end every seat
is taken, and the line has all the others in their order of arrival.
"""

from typing import ClassVar

from loadtest.chaos.pages import ROOM_STEM, Message, Scene, ScenePage

SEATS, WAITING = 3, 9


class LineScene(Scene):
    room = f"{ROOM_STEM}line"
    policy: ClassVar[dict[str, object]] = {"capacity": SEATS, "queue": True}

    async def fill(self) -> None:
        self._seated: set[ScenePage] = set()
        for _ in range(SEATS + WAITING):
            await self.add_page()

    async def move(self) -> None:
        if page := next((page for page in self.pages if page in self._seated), None):
            self.pages.remove(page)
            self._seated.remove(page)
            await page.leave()
            await self.add_page()

    def on_message(self, page: ScenePage, message: Message) -> None:
        if page not in self.pages:
            return
        was_seated = page in self._seated
        if message["type"] == "count":
            self._seated.add(page)
        elif message["type"] == "queue" or message["code"] == "room_full":
            self._seated.discard(page)
        if message["type"] == "queue" and page.last and message["place"] > page.last["place"]:
            self.note(f"a place rose from {page.last['place']} to {message['place']}")
        if self.is_excused:
            return
        if message.get("code") == "room_full" or (was_seated and page not in self._seated):
            self.note(f"{page.guest} lost their seat or place")
        elif len(self._seated) > SEATS:
            self.note(f"{len(self._seated)} were inside")
        elif page in self._seated and self.pages.index(page) >= SEATS:
            self.note(f"{page.guest} passed the line")

    async def what_is_wrong(self) -> str | None:
        shown = {f"guest:{page.guest}": page.last or {"stale": True} for page in self.pages}
        counts = [message.get("count") for message in shown.values() if "place" not in message]
        if counts != [SEATS] * SEATS or any("stale" in message for message in shown.values()):
            return f"the pages show {list(shown.values())}"
        answer = (await self._api.get(f"/v1/rooms/{self.room}/queue")).json()
        listed = {item["viewer"]: item["place"] for item in answer.get("items", ())}
        told = {viewer: each["place"] for viewer, each in shown.items() if "place" in each}
        in_order = dict(zip(list(shown)[SEATS:], range(1, len(shown)), strict=False))
        is_right = listed.keys() == told.keys() if self.is_excused else listed == told == in_order
        return None if is_right else f"the line is {listed}, and the pages were told {told}"
