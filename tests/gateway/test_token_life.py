"""What shows other people ends with the token, and a fresh token alone counts."""

import time

import pytest

from presence_ws.gateway.token_expiry import TokenExpiry
from tests.api.support import JWT_KEY
from tests.gateway.test_access import signed
from tests.gateway.test_shared_socket import named
from tests.gateway.test_tokens_key_set import Issuer
from tests.support import SharedViewer, eventually

pytestmark = pytest.mark.without_history

LIFETIME = 4


@pytest.fixture(scope="module")
def server(serve_for_module):
    return serve_for_module(jwt_key=JWT_KEY, guest_room="open*", members_room="*", top_rooms="t*")


@pytest.fixture
async def own():
    """A room's own socket, with the methods of a shared one."""
    viewers = []

    async def own(server, room, **query):
        viewers.append(await SharedViewer.open(server.socket_url(room, **query)))
        return viewers[-1]

    yield own
    for viewer in viewers:
        await viewer.abort()


def token(user, ttl=600, **claims):
    return signed({"sub": user, "exp": time.time() + ttl, "room_globs": ["*"], **claims})


def has_heard_of(page, user):
    return any(item.get("viewer") == user for m in page.messages for item in m.get("items", ()))


async def test_members_and_statuses_end_with_the_token_and_the_count_goes_on(
    server, shared, own, room
):
    late, public = f"late-{room}", f"open-{room}"
    expires = time.time() + LIFETIME
    ann = token("ann", exp=expires, watch=[late])
    page = await shared(server, token=ann, room=room, members=5)
    await page.say("join", room=public, members=5)
    await page.say("watch_viewers", viewers=[late])
    plain = await own(server, room, token=ann)
    lapsing = await own(server, room, token=ann, members=5)
    renewing = [await open(server, token=ann, room=room, members=5) for open in (own, shared)]
    for each in renewing:
        await each.gets("token_expiring")
        await each.say("token", token=token("ann", padding="x" * 10_000))

    await page.gets("error", viewers=[late])
    await lapsing.gets("error")
    assert expires <= time.time() <= expires + 5
    assert named(page.errors, "request") == [
        ("token_expired", "members"),
        ("token_expired", "watch_viewers"),
    ]
    assert named(lapsing.errors, "room", "request") == [("token_expired", room, "members")]

    newcomer = await shared(server, token=token(late, watch=[late]), room=room, members=5)
    await newcomer.say("watch_viewers", viewers=[late])
    await newcomer.gets("viewers")
    await newcomer.gets("members")
    for each in renewing:
        await each.until(lambda each=each: has_heard_of(each, late))
        assert not each.errors
    page.messages.clear()
    await newcomer.say("join", room=public)
    await page.gets("members", room=public, users=2)
    await newcomer.say("status", status="away")
    await newcomer.until(lambda: "away" in str(newcomer.got("viewers")))
    await page.ask("status", status="online")
    assert not page.got("members", room=room) and not page.got("viewers")
    for each in (plain, lapsing):
        await each.sees(2)
        assert not has_heard_of(each, late)
    assert {message["type"] for message in plain.messages} == {"count"}


async def test_a_fresh_token_ends_what_it_no_longer_allows(server, shared, own, operator, room):
    kept, listed = f"{room}-kept", f"{room}-listed"
    await (await own(server, listed, token=token("cy"))).sees(1)
    page = await shared(server, token=token("ann", watch=["7", "8"]), room=room, members=5)
    await page.say("join", room=kept)
    await page.say("watch_rooms", rooms=[listed, kept, room])
    await page.say("watch_viewers", viewers=["7", "8"])
    await page.say("watch_top", glob="t*")
    alone = await own(server, room, token=token("ann"), members=5)
    await page.until(lambda: listed in str(page.got("top")))

    less = token("ann", room_globs=None, rooms=[kept], watch=["8"])
    errors = await page.ask("token", token=less)
    assert [(e["code"], e.get("room", e.get("viewers"))) for e in errors] == [
        ("room_forbidden", room),
        ("room_forbidden", listed),
        ("watch_forbidden", ["7"]),
    ]
    for kind, field, left in (
        ("rooms", "room", kept),
        ("top", "room", kept),
        ("viewers", "viewer", "8"),
    ):
        await page.until(
            lambda kind=kind, field=field, left=left: (
                [item[field] for message in page.got(kind)[-1:] for item in message["items"]]
                == [left]
            )
        )
    await alone.say("token", token=less)
    assert await alone.closed() == (4403, "room_forbidden")
    await operator(server).sees(f"/v1/rooms/{room}", count=0)


async def test_a_rooms_own_socket_keeps_its_token_if_the_fresh_one_is_bad(server, own, room):
    viewer = await own(server, room, token=token("ann"), members=5)
    for bad in (token("bob"), token("ann", is_anonymous=True), "junk"):
        await viewer.say("token", token=bad)
    await viewer.say("token", token=token("ann", info={"name": "Ann"}))
    await viewer.gets("hello", viewer="ann")
    assert named(viewer.errors, "request") == [("token_invalid", "token")] * 3
    await viewer.until(lambda: "Ann" in str(viewer.got("members")))


async def test_a_rooms_own_socket_waits_for_the_key_of_a_fresh_token(serve, own, room):
    async with Issuer() as issuer:
        server = serve(jwks_url=issuer.url, jwt_audience="site", user_room="*")
        await eventually(lambda: issuer.requests)
        viewer = await own(server, room, token=issuer.token("old"))
        await viewer.sees(1)
        issuer.publish(issuer.jwk("new"))
        await viewer.say("token", token=issuer.token("new"))
        await viewer.gets("hello")


async def test_a_ban_takes_a_room_out_of_a_ranking(server, shared, own, operator, room):
    await (await own(server, room, token=token("cy"))).sees(1)
    page = await shared(server, token=token(room))
    await page.say("watch_top", glob="t*")
    await page.until(lambda: room in str(page.got("top")))
    await operator(server).post(f"/v1/viewers/{room}/kick", json={"room": room, "ban_seconds": 60})
    await page.until(lambda: room not in str(page.got("top")[-1]))


class Holder:
    def __init__(self):
        self.heard = []

    def on_token_expiring(self, seconds):
        self.heard.append(seconds)

    def on_token_expired(self):
        self.heard.append("expired")


async def test_warnings_come_ever_closer_and_nothing_is_kept_afterwards():
    expiry, (lapsing, renewed, gone) = TokenExpiry(), (Holder(), Holder(), Holder())
    for holder in (lapsing, renewed, gone):
        expiry.watch(holder, 1300, now=1000)
    expiry.forget(gone)
    for now in range(1000, 1300):
        await expiry.tell(now)
        if now == 1280:
            expiry.watch(renewed, 1600, now)
    assert lapsing.heard == [30, 15, 8, 4, 2, 1]
    await expiry.tell(1300)
    assert (lapsing.heard[6:], renewed.heard, gone.heard) == (["expired"], [30], [])
    await expiry.tell(9000)
    assert renewed.heard == [30, "expired"]
    assert vars(expiry) == vars(TokenExpiry())
