"""A release's archiver and webhook sender meet events of shows that they do not know."""

import asyncio

import pytest

from tests.release.support import answers, page, ready, token, write
from tests.support import eventually

SHOWS = "/v1/rooms/stage/shows"


@pytest.mark.parametrize("installation", ["sqlite"], indirect=True)
async def test_a_release_takes_over_a_stream_with_our_shows(installation, join, operator, tmp_path):
    async with installation.receiver() as receiver:
        # Ours reaches neither SQL nor the receiver, so all its events are left to the release.
        receiver.mode = 503
        away = "postgresql://nobody@/none?host=" + str(tmp_path)
        new = await ready(installation.spawn_present(database=away))
        await write(operator(new), "POST", SHOWS)
        await write(operator(new), "POST", f"{SHOWS}/current/end")
        show = await write(operator(new), "POST", SHOWS, {"title": "Premiere"})
        await asyncio.to_thread(new.stop)

        receiver.mode = 200
        old = await ready(installation.spawn_released())
        await (await join(old, "stage", token=token("ann"))).sees(1)
        await eventually(lambda: receiver.events(type="viewer.joined", viewer="ann"))
        await answers(operator(old), {SHOWS: page("total", 1, 0, 0)})
        assert "Traceback" not in old.log
        assert [kind for kind in receiver.types() if kind.startswith("show.")] == []

        api = operator(await ready(installation.spawn_present()))
        # Any change to a show archives the room, and the title is still in its record in Redis.
        earliest = (await api.read(SHOWS))["items"][-1]["id"]
        await write(api, "PATCH", f"{SHOWS}/{earliest}", {"title": "Rehearsal"})
        await answers(api, {f"{SHOWS}/{show['id']}": {"title": "Premiere", "users": 1}})
