"""`--max-guest-rooms`, as given to a running server."""

import pytest

from tests.api.support import JWT_KEY, token
from tests.presence.harness import names
from tests.support import eventually


@pytest.mark.parametrize("history", [{}, {"database": "none"}], ids=["history", "none"])
async def test_only_the_most_watched_guest_room_is_kept(serve, shared_redis, prefix, join, history):
    server = serve(max_guest_rooms=1, jwt_key=JWT_KEY, guest_room="*", grace=0, **history)
    # All in one shard, which keeps one.
    signed, watched, *made_up = names("room", 5)
    # It is occupied for as long as all the others together.
    audience = [await join(server, watched) for _ in range(10)]
    await audience[0].sees(10)
    for room, query in [(signed, {"token": token("ann")}), *((room, {}) for room in made_up)]:
        viewer = await join(server, room, **query)
        await viewer.sees(1)
        await viewer.close()
        await eventually(lambda room=room: not shared_redis.call("KEYS", f"*{prefix}*:room:{room}"))

    for viewer in audience:
        await viewer.close()
    await eventually(lambda: not shared_redis.call("KEYS", f"*{prefix}*:room:{watched}"))
    await (latest := await join(server, made_up[0])).sees(1)
    await latest.close()

    def with_figures():
        keys = shared_redis.call("KEYS", f"*{prefix}*:figures:*")
        return {key.rpartition(":")[2] for key in keys}

    await eventually(lambda: with_figures() == {signed, watched})
