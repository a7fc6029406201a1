"""What the tests of policies share."""

from tests.api.support import JWT_KEY
from tests.support import eventually

# With this grace period, a reload always fits in it, and only a kick frees a seat.
FLAGS = {
    "jwt_key": JWT_KEY,
    "guest_room": "*",
    "members_room": "t*",
    "top_rooms": "t*-ranked*",
    "counter": "likes",
    "grace": 600,
    "lease": 5,
}


async def set_policy(api, room, **policy):
    response = await api.put(f"/v1/rooms/{room}/policy", json=policy)
    assert response.status_code == 200, response.text


async def kick(api, viewer, **body):
    response = await api.post(f"/v1/viewers/{viewer}/kick", json=body)
    assert response.status_code == 200, response.text


async def outcome(viewer):
    """The word "in", or the code with which the socket's join was refused."""
    await eventually(lambda: viewer.states or viewer.errors, interval=0.01)
    return "in" if viewer.states else viewer.errors[0]["code"]


def places(viewer):
    return [message["place"] for message in viewer.messages if message["type"] == "queue"]


async def has_place(viewer, place, **fields):
    """Wait until the socket's newest message is this place."""

    def is_told():
        wanted = {"type": "queue", "place": place, **fields}
        assert viewer.messages and wanted.items() <= viewer.messages[-1].items(), viewer.messages
        return True

    await eventually(is_told, interval=0.01)


async def in_line(join, node, room, place, **query):
    """A new socket, whose first message must be this place."""
    viewer = await join(node, room, **query)
    await eventually(lambda: viewer.messages, interval=0.01)
    assert viewer.messages[0].get("place") == place, viewer.messages
    return viewer
