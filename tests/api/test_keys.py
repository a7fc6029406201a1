"""Making scoped keys, how they end, and the log of changes. test_scopes.py has what they open."""

import base64
import json
import re

import pytest

from presence_ws.cli import main
from tests.api.support import JWT_KEY, READ_KEY, assert_problem, scoped_key, token
from tests.support import eventually


async def test_a_key_works_on_every_node_and_says_what_it_may_do(nodes, api, operator, room):
    wanted = {"rooms": [room, 7, room], "room_globs": ["live-*"], "can": ["shows", "read"]}
    made = (await api.post("/v1/keys", json=wanted)).json()
    current = await operator(nodes[1], made["key"]).read("/v1/keys/current")
    assert current["access"] == "scoped"
    assert (current["rooms"], current["room_globs"]) == (["7", room], ["live-*"])
    assert current["can"] == ["read", "shows"]
    assert current["now"] < current["expires_at"] == made["expires_at"]
    assert current["fingerprint"] == made["fingerprint"]
    assert (await api.post("/v1/keys", json=wanted)).json()["fingerprint"] != made["fingerprint"]

    reader = await operator(nodes[1], READ_KEY).read("/v1/keys/current")
    assert (reader["access"], reader["can"], reader["rooms"]) == ("read", ["read"], None)


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"can": ["read"]}, "rooms"),
        ({"rooms": [], "room_globs": [], "can": ["read"]}, "rooms"),
        ({"room": "a", "rooms": ["a"], "can": ["read"]}, "room"),
        ({"rooms": [f"{n:0200}" for n in range(30)], "can": ["read"]}, "rooms"),
        ({"room_globs": ["a\n"], "can": ["read"]}, "room_globs[0]"),
        ({"rooms": ["a"]}, "can"),
        ({"rooms": ["a"], "can": []}, "can"),
        ({"rooms": ["a"], "can": ["erase"]}, "can[0]"),
        ({"rooms": ["a"], "can": ["read"], "ttl": 0}, "ttl"),
        ({"rooms": ["a"], "can": ["read"], "ttl": 1e12}, "ttl"),
    ],
)
async def test_a_bad_request_for_a_key_names_its_field(api, body, field):
    assert_problem(await api.post("/v1/keys", json=body), 400, "bad_body", field)


async def test_a_read_key_makes_no_key(node, operator):
    answer = await operator(node, READ_KEY).post("/v1/keys", json={"rooms": ["a"], "can": ["read"]})
    assert_problem(answer, 403, "key_read_only", "Authorization")


async def test_names_are_not_globs(node, api, operator):
    host = operator(node, await scoped_key(api, rooms=["a*"], room_globs=["b?"], can=["read"]))
    for room, status in ("a*", 200), ("ab", 403), ("bc", 200), ("bcd", 403), ("Bc", 403):
        assert (await host.get("/v1/bans", params={"room": room})).status_code == status, room


async def test_an_altered_or_expired_key_is_refused(node, api, operator):
    key = await scoped_key(api, rooms=["a"], can=["read"])
    body, signature = key.removeprefix("psk_").split(".")
    fields = json.loads(base64.urlsafe_b64decode(body + "==")) | {"room_globs": ["*"]}
    wider = base64.urlsafe_b64encode(json.dumps(fields).encode()).decode().rstrip("=")
    for wrong in f"psk_{wider}.{signature}", f"psk_{body}.", f"psk_{body}", key[:-1], "psk_":
        answer = await operator(node, wrong).get("/v1/keys/current")
        assert_problem(answer, 401, "key_invalid", "Authorization")

    brief = operator(node, await scoped_key(api, rooms=["a"], can=["read"], ttl=0.001))

    async def has_expired():
        assert (await brief.get("/v1/keys/current")).json().get("code") == "key_expired"
        return True

    await eventually(has_expired)


@pytest.mark.without_history
async def test_a_key_ends_with_its_api_key_and_is_no_token(node, api, serve, operator, join):
    """Not even where the API key is also the secret of tokens."""
    server = serve(
        api_key=["another-api-key-for-loopback", JWT_KEY], jwt_key=JWT_KEY, guest_room="*"
    )
    scope = {"room_globs": ["*"], "can": ["read"]}
    orphan = operator(server, await scoped_key(api, **scope))
    assert_problem(await orphan.get("/v1/bans"), 401, "key_invalid", "Authorization")

    key = await scoped_key(operator(server, JWT_KEY), **scope)
    assert (await operator(server, key).get("/v1/bans")).status_code == 200
    assert await (await join(server, "a", token=key)).closed() == (4401, "token_invalid")
    beat = await operator(server, key).post("/v1/rooms/a/heartbeat")
    assert beat.json()["code"] == "token_invalid"
    assert (await operator(server, token("ann")).get("/v1/bans")).status_code == 401


async def test_x_api_key_works_beside_a_proxy_s_own_credentials(node, api, operator):
    client = operator(node, "")
    for key in node.api_key, READ_KEY, await scoped_key(api, rooms=["a"], can=["read"]):
        for proxys in "Basic dXNlcjpwYXNz", "Bearer the-proxy's":
            headers = {"Authorization": proxys, "X-API-Key": key}
            assert (await client.get("/v1/bans", headers=headers)).status_code == 200
    answer = await client.get("/v1/bans", headers={"X-API-Key": "wrong"})
    assert_problem(answer, 401, "key_invalid", "X-API-Key")


async def test_of_two_headers_the_first_with_one_of_our_keys_counts(node, api, operator):
    gateways = {"X-API-Key": "an API gateway's own"}
    for path in "/v1/site", "/v1/rooms/a/count":
        assert (await api.get(path, headers=gateways)).status_code == 200
    key = await scoped_key(api, rooms=["a"], can=["read"], ttl=None)
    narrowed = await api.get("/v1/site", headers={"X-API-Key": key})
    assert_problem(narrowed, 403, "key_out_of_scope", "X-API-Key")
    refused = await operator(node, key).get("/v1/site", headers=gateways)
    assert_problem(refused, 403, "key_out_of_scope", "Authorization")


async def test_the_command_makes_a_key_with_no_server(node, operator, capsys, tmp_path):
    (tmp_path / "api-key").write_text(node.api_key)
    flags = ["key", "--room", "a", "--room-glob", "b*", "--can", "read,shows", "--can", "policy"]
    for source in f"--api-key={node.api_key}", f"--data-dir={tmp_path}":
        main([*flags, source])
        current = await operator(node, capsys.readouterr().out.strip()).read("/v1/keys/current")
        assert (current["rooms"], current["room_globs"]) == (["a"], ["b*"])
        assert current["can"] == ["read", "shows", "policy"]

    with pytest.raises(SystemExit, match="no API key to sign with"):
        main([*flags, f"--data-dir={tmp_path / 'absent'}"])
    for wrong, remedy in (["--can", "read"], "--room"), (["--room=a", "--can=all"], "moderate"):
        with pytest.raises(SystemExit):
            main(["key", "--api-key=k", *wrong])
        assert remedy in capsys.readouterr().err


async def test_each_change_is_one_line_with_no_secret_in_it(node, api, operator, room, user):
    made = (await api.post("/v1/keys", json={"rooms": [room], "can": ["moderate"]})).json()
    host, own = operator(node, made["key"]), (await api.read("/v1/keys/current"))["fingerprint"]
    odd = f'{user}" key=0'
    await host.post(f"/v1/viewers/{odd}/kick", json={"room": room, "ban_seconds": 60})
    await host.post(f"/v1/viewers/{user}/kick")
    await host.get("/v1/bans")
    await host.delete(f"/v1/viewers/{user}/bans", params={"room": room})
    await api.post("/v1/viewers/lookup", json={"ids": [user]})
    await api.post(f"/v1/rooms/{room}/views", json={"viewer": user, "ip": "203.0.113.7"})

    # A thread writes the log, so the last line may follow its answer.
    await eventually(lambda: f'record_view viewer="{user}"' in node.log)
    lines = [line for line in node.log.splitlines() if room in line or user in line]
    assert [re.sub(".*change: ", "", line) for line in lines] == [
        f'create_key rooms=["{room}"] room_globs=[] can=["moderate"] '
        f'expires_at="{made["expires_at"]}" new_key="{made["fingerprint"]}" key={own}',
        f'kick_viewer room="{room}" ban_seconds=60 viewer={json.dumps(odd)} '
        f"key={made['fingerprint']}",
        f'lift_viewer_bans viewer="{user}" room="{room}" key={made["fingerprint"]}',
        f'record_view viewer="{user}" room="{room}" key={own}',
    ]
    assert made["key"] not in node.log and node.api_key not in node.log


@pytest.mark.without_history
async def test_in_an_outage_a_change_is_unconfirmed_and_a_host_learns_no_address(
    serve, own_redis, operator
):
    server = serve(redis=own_redis.url)
    own_redis.kill()
    api = operator(server)
    host = operator(server, await scoped_key(api, rooms=["a"], can=["read"]))
    answers = [await api.post("/v1/viewers/ann/kick"), await host.get("/v1/rooms/a")]
    assert [answer.status_code for answer in answers] == [503, 503]
    assert [own_redis.address in answer.text for answer in answers] == [True, False]
    await eventually(lambda: 'unconfirmed change: kick_viewer viewer="ann" key=' in server.log)
