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
