"""A node of a release removes viewers with its own scripts, which know no list of members."""

from tests.release.support import Installation, ready, token
from tests.support import eventually


async def test_whoever_a_released_node_adds_or_removes_is_listed_or_not(release, join, operator):
    with Installation(release, "none") as installation:
        old, new = installation.spawn_released(), installation.spawn_present(members_room="doc")
        await ready(old), await ready(new)
        ann = await join(new, "doc", token=token("ann", info={"name": "Ann"}))
        await ann.sees(1)
        bob = await join(old, "doc", token=token("bob"))

        async def lists(*members):
            page = await operator(new).read("/v1/rooms/doc/members")
            assert [(item["viewer"], item["info"]) for item in page["items"]] == list(members)
            return page["users"] == len(members)

        await eventually(lambda: lists(("bob", None), ("ann", {"name": "Ann"})))
        new.kill()
        await bob.sees(1)  # Only the release was there to sweep the lease.
        new = await ready(installation.spawn_present(members_room="doc"))
        await eventually(lambda: lists(("bob", None)))
        [details] = installation.redis.call("KEYS", "*details:doc")
        assert "Ann" not in str(installation.redis.call("HGETALL", details))
