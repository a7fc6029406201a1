"""Tokens and origins on a real server, and the minting examples in the docs."""

import os
import re
import subprocess
import sys
from pathlib import Path

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from websockets.exceptions import InvalidStatus

from presence_ws.gateway.tokens import mint
from tests.gateway.test_tokens import CLAIMS, SECRET, by_hand, pem_of
from tests.gateway.test_tokens_key_set import Issuer
from tests.support import eventually, require_program

pytestmark = pytest.mark.without_history

KEY_SET_FLAGS = {"jwt_audience": "site", "user_room": "*"}
GUIDE = Path(__file__).parents[2] / "docs" / "signing-in.md"
JACKSON = [Path(f"/usr/share/java/jackson-{n}.jar") for n in ("core", "annotations", "databind")]


@pytest.fixture(scope="module")
def private_key():
    return rsa.generate_private_key(65537, 2048)


@pytest.fixture(scope="module")
def server(serve_for_module, private_key):
    return serve_for_module(
        jwt_key=[SECRET, pem_of(private_key)],
        guest_room="open-*",
        user_room="*",
        origin="https://*.example.com",
        log_level="debug",
    )


@pytest.fixture(params=["query", "subprotocol"])
def sign_in(request, join):
    async def sign_in(server, room, token):
        if request.param == "query":
            return await join(server, room, token=token)
        options = {"subprotocols": ["presence.v1", f"bearer.{token}"]}
        viewer = await join(server, room, options=options)
        assert viewer.socket.subprotocol == "presence.v1"
        return viewer

    return sign_in


async def test_a_secret_and_a_public_key_sign_in_the_same_user(
    server, private_key, sign_in, operator, room
):
    tokens = [by_hand(CLAIMS | {"sub": 42}), jwt.encode(CLAIMS, private_key, "RS256")]
    for token in tokens:
        await (await sign_in(server, room, token)).sees(1)
    await operator(server).sees(f"/v1/rooms/{room}", count=1, connections=2)
    assert not any(token.rpartition(".")[2] in server.log for token in tokens)


async def test_a_key_set_is_followed_and_its_silence_delays_nobody_else(serve, sign_in, room):
    async with Issuer() as issuer:
        server = serve(jwks_url=issuer.url, **KEY_SET_FLAGS, jwt_key=SECRET)
        await eventually(lambda: issuer.requests)
        issuer.publish(issuer.jwk("old"), issuer.jwk("new"))
        await (await sign_in(server, room, issuer.token("new"))).sees(1)

        issuer.mode = "hang"
        server = serve(jwks_url=issuer.url, **KEY_SET_FLAGS, jwt_key=SECRET)
        hanging = await eventually(issuer.hanging_ports.copy)
        await (await sign_in(server, room, mint(SECRET, "7", [], 60, aud="site"))).sees(2)
        assert hanging <= issuer.hanging_ports


async def test_a_join_waits_for_the_key_of_the_fresh_token_before_it(serve, shared, room):
    async with Issuer() as issuer:
        server = serve(jwks_url=issuer.url, **KEY_SET_FLAGS, jwt_key=SECRET)
        await eventually(lambda: issuer.requests)
        issuer.publish(issuer.jwk("old"), issuer.jwk("new"))
        page = await shared(server, token=mint(SECRET, "42", ["other"], 600, aud="site"))
        await page.say("token", token=issuer.token("new"))
        await page.say("join", room=room)
        await page.sees(1)
        assert not page.errors


async def test_a_token_is_not_blamed_while_the_key_set_is_out_of_reach(serve, join, operator, room):
    async with Issuer() as issuer:
        issuer.mode = 500
        server, token = (
            serve(jwks_url=issuer.url, **KEY_SET_FLAGS, database="none"),
            issuer.token("old"),
        )
        assert await (await join(server, room, token=token)).closed() == (1013, "keys_unavailable")
        client, path = operator(server, token), f"/v1/rooms/{room}/heartbeat"
        answer = await client.post(path)
        assert (answer.status_code, answer.json()["code"]) == (503, "keys_unavailable")
        assert int(answer.headers["retry-after"]) > 0

        async def is_let_in():
            return (await client.post(path)).status_code == 200

        issuer.mode = 200
        await eventually(is_let_in, interval=0.25)


@pytest.mark.parametrize(
    ("token", "close_code", "status", "code"),
    [
        (by_hand(CLAIMS | {"exp": 1}), 4401, 401, "token_expired"),
        (by_hand(CLAIMS, secret="x" * 32), 4401, 401, "token_invalid"),
        (by_hand(CLAIMS | {"sub": "guest:a"}), 4401, 401, "token_invalid"),
        ("undefined", 4401, 401, "token_invalid"),
        (by_hand(CLAIMS | {"rooms": ["other"]}), 4403, 403, "room_forbidden"),
    ],
    ids=["expired", "forged", "guest", "junk", "elsewhere"],
)
async def test_a_bad_token_is_refused_even_in_a_guest_room(
    server, sign_in, operator, token, close_code, status, code
):
    viewer = await sign_in(server, "open-1", token)
    assert await viewer.closed() == (close_code, code)
    assert [message.get("code") for message in viewer.messages] == [code]
    answer = await operator(server, token).post("/v1/rooms/open-1/heartbeat?guest=a")
    assert (answer.status_code, answer.json()["code"]) == (status, code)


async def test_a_closed_room_needs_a_token_even_to_look(server, join, operator, room):
    assert await (await join(server, room, observe=1)).closed() == (4401, "token_required")
    assert (await operator(server, "").get(f"/v1/rooms/{room}/count")).status_code == 401
    await (await join(server, f"open-{room}")).sees(1)


async def test_only_listed_pages_may_connect(server, join, room):
    await (await join(server, f"open-{room}", options={"origin": "https://a.example.com"})).sees(1)
    with pytest.raises(InvalidStatus, match="403"):
        await join(server, f"open-{room}", options={"origin": "https://example.com.evil.test"})


def command_for(language):
    if language == "java" and not all(jar.exists() for jar in JACKSON):
        pytest.skip("needs Debian's libjackson2-databind-java")
    return {
        "python": [sys.executable, "example.py"],
        "js": ["node", "example.mjs"],
        "java": ["java", "-cp", os.pathsep.join(map(str, JACKSON)), "PresenceToken.java"],
        "php": ["php", "example.php"],
    }[language]


@pytest.mark.parametrize("language", ["python", "js", "java", "php"])
async def test_the_guides_examples_make_working_tokens(server, join, operator, tmp_path, language):
    program, *arguments = command_for(language)
    source = re.search(rf"```{language}\n(.*?)```", GUIDE.read_text(encoding="utf-8"), re.DOTALL)
    (tmp_path / arguments[-1]).write_text(source[1])
    token = subprocess.check_output(
        [require_program(program), *arguments],
        cwd=tmp_path,
        env=os.environ | {"PRESENCE_JWT_KEY": SECRET},
        text=True,
    ).strip()
    await (await join(server, "lobby", token=token)).sees(1)
    (item,) = (await operator(server).read("/v1/rooms/lobby/viewers"))["items"]
    assert item["viewer"] == "42"
    assert await (await join(server, "other", token=token)).closed() == (4403, "room_forbidden")
