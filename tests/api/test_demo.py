"""The demo's tokens: anybody gets one, so they must be good for the demo and nothing else."""

import secrets
import time

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from loadtest.rig.server import API_KEY
from presence_ws.gateway.demo_tokens import KEY_ID, DemoTokens, signing_key, visitor_id
from presence_ws.gateway.tokens import TokenVerifier, mint
from presence_ws.settings import Settings
from presence_ws.settings.demo import DEMO_PREFIX, DEMO_ROOMS
from tests.api.support import JWT_KEY, assert_problem
from tests.gateway.test_tokens import pem_of, refused
from tests.support import Viewer, eventually

pytestmark = pytest.mark.without_history

VISITOR = visitor_id("a-browsers-own-secret")
SLOTS, RATE, NEW_ROOMS = 3, 20, 2


@pytest.fixture(scope="module")
def servers(serve_for_module):
    """Two nodes of a site that has users and rooms of its own, and no guests."""
    flags = {
        "demo": True,
        "no_guests": True,
        "jwt_key": JWT_KEY,
        "user_room": "*",
        "jwt_audience": "site",
        "members_room": "real-*",
        "top_rooms": "real-*",
        "max_per_address": SLOTS,
        "address_rate": RATE,
        "address_new_rooms": NEW_ROOMS,
    }
    return serve_for_module(**flags), serve_for_module(**flags)


@pytest.fixture
def ask(servers, operator):
    async def ask(headers=None, **changes):
        body = {"secret": secrets.token_hex(16), "name": "Visitor"} | changes
        return await operator(servers[0], "").post("/demo/token", json=body, headers=headers)

    return ask


def demo_token(api_key=API_KEY):
    return DemoTokens([api_key]).sign(VISITOR, "Visitor", time.time())


def forged(**claims):
    """What a faulty token route might sign."""
    claims = {"sub": VISITOR, "exp": time.time() + 60} | claims
    return jwt.encode(claims, signing_key(API_KEY), headers={"kid": KEY_ID})


async def test_a_token_from_one_node_shows_a_name_on_another(servers, ask, join, operator, room):
    answer = await ask(name="  小 \n明 ")
    assert answer.headers["cache-control"] == "no-store"
    token, viewer = answer.json()["token"], answer.json()["viewer"]
    await (await join(servers[1], DEMO_PREFIX + room, token=token)).sees(1)
    members = await operator(servers[1], token).read(f"/v1/rooms/{DEMO_PREFIX}{room}/members")
    [member] = members["items"]
    assert (member["viewer"], member["info"]) == (viewer, {"name": "小 明"})


async def test_only_a_browsers_secret_gives_its_id(ask):
    secret = secrets.token_hex(16)
    viewer = (await ask(secret=secret)).json()["viewer"]
    assert (await ask(secret=secret, name="Other")).json()["viewer"] == viewer
    assert (await ask(secret=viewer.removeprefix(DEMO_PREFIX))).json()["viewer"] != viewer


@pytest.mark.parametrize(
    ("field", "value"),
    [("name", " "), ("name", "x" * 25), ("name", "a\0"), ("secret", "short"), ("sub", "42")],
)
async def test_a_bad_request_for_a_token_names_its_fault(ask, field, value):
    assert_problem(await ask(**{field: value}), 400, "bad_body", field)


async def test_whatever_a_demo_token_claims_it_reaches_nothing_real(servers, join, operator):
    await (await join(servers[0], "real-1", token=mint(JWT_KEY, "42", (), 60, aud="site"))).sees(1)
    token = forged(rooms=["real-1"], room_globs=["*"], watch=["42"], watch_globs=["*"])
    client = operator(servers[0], token)
    for path, code in [
        ("/v1/rooms/real-1/count", "room_forbidden"),
        ("/v1/rooms/real-1/members", "room_forbidden"),
        ("/v1/rooms/lobby/count", "room_forbidden"),
        ("/v1/counts?room=real-1", "room_forbidden"),
        ("/v1/top?glob=real-*", "watch_forbidden"),
        ("/v1/statuses?viewer=42", "watch_forbidden"),
        ("/v1/rooms", "key_invalid"),
    ]:
        assert (await client.get(path)).json().get("code") == code, path
    ranking = await client.read("/v1/top", glob=DEMO_ROOMS)
    assert all(item["room"].startswith(DEMO_PREFIX) for item in ranking["items"])

    socket = await Viewer.open(f"ws://127.0.0.1:{servers[0].port}/v1/ws?token={token}")
    await socket.send({"type": "join", "room": "real-1"})
    await socket.send({"type": "watch_rooms", "rooms": ["real-1"]})
    await socket.send({"type": "watch_top", "glob": "real-*", "limit": 5})
    await socket.send({"type": "watch_viewers", "viewers": ["42"]})
    await eventually(lambda: len(socket.errors) == 4)
    await socket.close()
    codes = [error["code"] for error in socket.errors]
    assert codes == ["room_forbidden"] * 2 + ["watch_forbidden"] * 2
    assert not any(message.get("items") for message in socket.messages)


@pytest.mark.parametrize("sub", ["42", 42, None, DEMO_PREFIX + "admin", VISITOR + "\n"])
def test_a_demo_token_cannot_name_a_real_user(sub):
    verifier = TokenVerifier(Settings(demo=True, api_key=API_KEY, jwt_key=JWT_KEY))
    assert refused(verifier, forged(sub=sub)).code == "token_invalid"


def test_a_demo_token_expires_and_needs_the_demos_own_key():
    verifier = TokenVerifier(Settings(demo=True, api_key=API_KEY, jwt_key=JWT_KEY))
    assert refused(verifier, forged(exp=1)).code == "token_expired"
    assert "same --api-key" in refused(verifier, demo_token("another-key")).message
    assert refused(verifier, demo_token() + "é").code == "token_invalid"
    without_header = jwt.encode({"sub": "42", "exp": time.time() + 60}, signing_key(API_KEY))
    assert refused(verifier, without_header).code == "token_invalid"


@pytest.mark.parametrize(
    "flags",
    [
        {},
        {"api_key": ["a-newer-key-for-loopback", API_KEY]},
        {"jwt_key": pem_of(ec.generate_private_key(ec.SECP256R1()))},
        {"jwks_url": "http://127.0.0.1/never-fetched", "jwt_issuer": "idp", "jwt_audience": "site"},
    ],
    ids=["no keys", "rotating", "public key", "key set"],
)
def test_a_demo_token_works_beside_any_keys_and_only_with_the_flag(flags):
    flags = {"api_key": API_KEY} | flags
    assert TokenVerifier(Settings(demo=True, **flags)).verify(demo_token()).viewer == VISITOR
    assert refused(TokenVerifier(Settings(**flags)), demo_token()).code == "token_invalid"


async def test_without_the_flag_nothing_signs_ranks_or_lists(node, operator):
    browser = operator(node, "")
    assert_problem(await browser.post("/demo/token", json={}), 404, "not_found")
    assert (await browser.get("/v1/top", params={"glob": DEMO_ROOMS})).status_code == 403
    assert (await browser.get(f"/v1/rooms/{DEMO_PREFIX}a/members")).status_code == 403


async def test_an_address_may_ask_for_only_so_many_tokens(ask):
    async def status():
        return (await ask({"X-Forwarded-For": "203.0.113.1"})).status_code

    statuses = [await status() for _ in range(2 * RATE)]
    assert (set(statuses[:RATE]), set(statuses[RATE:]) - {200}) == ({200}, {429})


async def test_demo_tokens_do_not_lift_the_limits_on_an_address(servers, ask, join, room):
    async def enter(address, slug):
        token = (await ask()).json()["token"]
        options = {"additional_headers": {"X-Forwarded-For": address}}
        return await join(servers[0], DEMO_PREFIX + slug, token=token, options=options)

    for n in range(SLOTS):
        await (await enter("203.0.113.2", room)).sees(n + 1)
    assert await (await enter("203.0.113.2", room)).closed() == (4429, "too_many_connections")

    for n in range(NEW_ROOMS):
        await (await enter("203.0.113.3", f"{room}-{n}")).sees(1)
    assert await (await enter("203.0.113.3", f"{room}-more")).closed() == (4429, "rate_limited")
