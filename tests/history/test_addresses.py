"""Addresses are counted, and nothing in Redis leads back to one."""

import re
import sqlite3
from contextlib import closing

import redis

from presence_ws.gateway.limits import SubnetViews
from presence_ws.history.address_digests import UNCOUNTED, AddressDigests, first_secret

KEYS = ("the-first-of-two-api-keys", "the-second-of-two-api-keys")


def digest(secret, address):
    digests = AddressDigests()
    digests.secret = secret
    return digests.of(address)


async def test_nodes_with_different_keys_count_an_address_once(serve, join, operator, room):
    first, second = (serve(api_key=key) for key in KEYS)
    await (await join(first, room, guest="a")).sees(1)
    await (await join(second, room, guest="b")).sees(2)
    api = operator(second)
    for address in ("::ffff:127.0.0.1", "203.0.113.7"):
        await api.post(f"/v1/rooms/{room}/views", json={"viewer": "42", "ip": address})
    await api.sees(f"/v1/rooms/{room}/stats", pv=4, ips=2)


async def test_what_redis_writes_down_needs_a_secret_that_only_sql_has(
    serve, join, operator, own_redis, tmp_path
):
    with redis.Redis.from_url(own_redis.url) as client, client.monitor() as commands:
        server = serve(redis=own_redis.url, api_key=KEYS[0])
        await join(server, "show", guest="a")
        await operator(server).sees("/v1/rooms/show/stats", ips=1)
        client.echo("the end")
        sent = "\n".join(iter(lambda: commands.next_command()["command"], "ECHO the end"))
    with closing(sqlite3.connect(tmp_path / "history.db")) as database:
        [(secret,)] = database.execute("SELECT address_secret FROM presence_archive")
    assert re.search(f"PFADD .*{digest(secret, '127.0.0.1')}", sent)
    assert digest(first_secret(KEYS[1:]), "127.0.0.1") not in sent
    assert secret.hex() not in sent


async def test_a_node_that_starts_without_its_database_counts_as_it_will_later(
    serve, join, operator, room, tmp_path
):
    server = serve(database=f"sqlite:///{tmp_path}/later/history.db")
    await (await join(server, room, guest="a")).sees(1)
    (tmp_path / "later").mkdir()
    api = operator(server)
    await api.sees(f"/v1/rooms/{room}/stats", pv=1, ips=1)
    await join(server, room, guest="b")
    await api.sees(f"/v1/rooms/{room}/stats", pv=2, ips=1)


def test_one_subscriber_cannot_make_up_addresses_without_end():
    views = SubnetViews()

    def distinct(pattern, now=0):
        return len({views.address(pattern.format(n), now) for n in range(1, 5001)})

    assert distinct("2001:db8::{:x}") == 2001
    assert distinct("2001:db8:1:{:x}::1") == distinct("fd00::{:x}") == 5000
    assert distinct("2001:db8::{:x}", now=86_400) == 2001


def test_with_no_history_there_is_no_digest():
    assert AddressDigests().of("203.0.113.7") == UNCOUNTED
