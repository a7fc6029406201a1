"""All that a release offers is still offered. The lists come from the running release."""

import asyncio
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import pytest_asyncio
from prometheus_client.parser import text_string_to_metric_families

from tests.release.openapi import breaks
from tests.release.support import TODAY, answers, token, write
from tests.support import PATIENCE, Operator, Viewer, eventually

# OpenAPI leaves these out.
PAGES = ("/", "/dashboard", "/v1/presence.js", "/v1/presence.d.ts", "/openapi.json")
# On purpose: see CHANGELOG.md.
NEW_DEFAULTS = ("--retention-days", "--trusted-proxy", "--guest-room")


@pytest.fixture(scope="module")
def nodes(side_by_side):
    return [node for _, node in side_by_side]


def run(node, *arguments, **variables):
    """The output of the node's program, given other arguments."""
    command = node.command()
    done = subprocess.run(
        [*command[: command.index("serve")], *arguments],
        env={**node.environment(), "COLUMNS": "1000", "NO_COLOR": "1", **variables},
        cwd=node.folder,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    return done.stdout + done.stderr


def flags(node, *command):
    """Facts such as `--lease`, `--lease takes a value` and `--lease defaults to 10`."""
    found = set()
    for entry in re.split(r"\n  (?=-)", run(node, *command, "--help"))[1:]:
        flag, value, text = re.match(r"(?:-\w, )?(\S+)( \S+)?\s*(.*)", entry).groups()
        found |= {flag, f"{flag} takes {'a' if value else 'no'} value"}
        if text.startswith("* "):
            found.add(f"{flag} repeats")
        # A default of several words is a description, which may be reworded.
        if default := re.search(r"\(default: (\S+)\)", text):
            found.add(f"{flag} defaults to {default[1]}")
    return found


def test_commands_and_flags_remain_with_their_defaults(nodes):
    old, new = nodes
    commands = re.findall(r"^    (\w+)  ", run(old, "--help"), re.MULTILINE)
    assert "serve" in commands
    assert "--port defaults to 8765" in flags(old, "serve")
    for command in [(), *zip(commands, strict=True)]:
        lost = flags(old, *command) - flags(new, *command)
        assert {fact.partition(" defaults to")[0] for fact in lost} <= set(NEW_DEFAULTS), command
        assert all(" defaults to" in fact for fact in lost), command


def test_variables_remain(nodes):
    old, new = nodes

    def is_read(flag):
        """A variable and its _FILE twin are refused together, which shows that both are read."""
        name = "PRESENCE_" + flag[2:].upper().replace("-", "_")
        # So that no server starts if neither is.
        brake = "--lease=never" if flag != "--lease" else "--grace=never"
        output = run(new, "serve", brake, **{name: "1", f"{name}_FILE": "missing"})
        return {name, f"{name}_FILE"} <= set(re.findall(r"\w+", output))

    settings = sorted(fact for fact in flags(old, "serve") - {"--help"} if " " not in fact)
    with ThreadPoolExecutor(2) as pool:
        read = dict(zip(settings, pool.map(is_read, settings), strict=True))
    assert [flag for flag in settings if not read[flag]] == []


async def test_routes_remain_with_their_options_and_fields(nodes, operator):
    old, new = [await operator(node).read("/openapi.json") for node in nodes]
    # Only in a room whose operator has asked for that, with `hide_count`.
    hidden = [
        f"{route} 200 application/json {figure} may now be missing"
        for route in ("GET /v1/rooms/{room}/count", "POST /v1/rooms/{room}/heartbeat")
        for figure in ("count", "recent", "total")
    ]
    # Among very many visits. The changelog has the step to take.
    uncounted = [
        f"GET /v1/{place}/visits 200 application/json distinct may now be ['integer', 'null']"
        for place in ("rooms/{room}", "site")
    ]
    assert breaks(old, new) == hidden + uncounted


async def test_the_names_in_generated_clients_remain(nodes, operator):
    def names(document):
        return set(document["components"]["schemas"]) | {
            f"{method} {path} is {operation['operationId']} in {operation['tags']}"
            for path, operations in document["paths"].items()
            for method, operation in operations.items()
        }

    old, new = [names(await operator(node).read("/openapi.json")) for node in nodes]
    assert old - new == set()


def shape(value, place):
    """Facts such as `count counters likes is int`."""
    kind = "number" if type(value) in (int, float) else type(value).__name__
    found = {f"{place} is {kind}"}
    if isinstance(value, dict):
        found = found.union(*(shape(each, f"{place} {name}") for name, each in value.items()))
    if isinstance(value, list):
        found = found.union(*(shape(each, f"{place} []") for each in value))
    return found


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def seen(side_by_side):
    """For each version, the facts that one and the same tour of it showed, by subject."""
    async with Operator(side_by_side[0][1]) as api:
        paths = (await api.read("/openapi.json"))["paths"]
    return await asyncio.gather(*(tour(*each, paths) for each in side_by_side))


async def tour(installation, node, paths):
    async with installation.receiver() as receiver, Operator(node) as api:
        ann = await Viewer.open(node.socket_url("tour", token=token("ann")))
        await ann.send({"type": "add", "counter": "likes"})
        await ann.send("nonsense")
        await ann.sees(1, counters={"likes": 1})
        await ann.send({"type": "status", "status": "away"})
        await eventually(lambda: ann.errors and receiver.events(type="viewer.away"))
        await write(api, "POST", "/v1/viewers/ann/kick", {"room": "other", "ban_seconds": 600})
        facts = {"answers": await read_routes(api, paths), "messages": await refusals(node)}

        await write(api, "POST", "/v1/viewers/ann/kick", {"room": "tour"})
        facts["messages"].add(f"a kick closes with {await ann.closed()}")
        for kind in ("viewer.offline", "room.vacated"):
            await eventually(lambda kind=kind: receiver.events(type=kind))

        # Only an outage shows `stale` and `presence.reset`.
        observer = await Viewer.open(node.socket_url("tour", observe=1))
        await observer.sees()
        installation.redis.kill()
        await observer.sees(stale=True)
        await asyncio.to_thread(installation.redis.start)
        await eventually(lambda: receiver.events(type="presence.reset"))
        await observer.close()

        for message in ann.messages + observer.messages:
            facts["messages"] |= shape(message, f"{message['type']} {message.get('code', '')}")
        facts["events"] = set().union(*(shape(each, each["type"]) for each in receiver.events()))
        facts["metrics"] = metrics((await api.get("/metrics")).text)
        return facts


async def read_routes(api, paths):
    """The real answers, which OpenAPI only describes."""

    async def has_a_curve():
        curves = [await api.read(f"/v1/{place}/series") for place in ("site", "rooms/tour")]
        return all(curve["items"] for curve in curves)

    await answers(api, {"/v1/site/stats/rooms": {"items": [{"counters": {"likes": 1}}]}})
    await answers(api, {"/v1/viewers/ann/days": {"days": [TODAY]}})
    await eventually(has_a_curve)
    found = set()
    reads = {
        path: each["get"].get("parameters", ()) for path, each in paths.items() if "get" in each
    }
    for path, parameters in (dict.fromkeys([*PAGES, "/v1/no-such-route"], ()) | reads).items():
        names = {each["name"] for each in parameters}
        url, query = (
            path.format(room="tour", viewer="ann"),
            {"day": TODAY} if "day" in names else {},
        )
        response = await api.get(url, params=query)
        media = response.headers["content-type"].partition(";")[0]
        found.add(f"{path} answers {response.status_code} {media}")
        if media.endswith("json") and path not in PAGES:
            found |= shape(response.json(), path)
        if "format" in names:
            table = await api.get(url, params={"format": "csv"})
            found |= {f"{path} has column {name}" for name in table.text.splitlines()[0].split(",")}
    return found


async def refusals(node):
    queries = {
        "a bad guest": {"guest": "?"},
        "a bad switch": {"observe": "perhaps"},
        "a bad token": {"token": "a.b.c"},
        "an old token": {"token": token("bea", ttl=-600)},
        "another room's token": {"token": token("bea", rooms=["tour"])},
        "a ban": {"token": token("ann")},
    }
    found = set()
    for cause, query in queries.items():
        viewer = await Viewer.open(node.socket_url("other", **query))
        found.add(f"{cause} closes with {await viewer.closed()}")
        found |= shape(viewer.errors, cause)
    return found


def metrics(text):
    found = set()
    for family in text_string_to_metric_families(text):
        found.add(f"{family.name} is a {family.type}")
        for sample in family.samples:
            found.add(sample.name)
            # Each version has a receiver of its own.
            labels = sample.labels | ({"url": "any"} if "url" in sample.labels else {})
            found |= {f"{sample.name} has {name}={value}" for name, value in labels.items()}
    return found


@pytest.mark.parametrize("subject", ["answers", "messages", "events", "metrics"])
def test_all_that_the_release_sends_is_still_sent(seen, subject):
    old, new = (facts[subject] for facts in seen)
    assert old
    assert sorted(old - new) == []


async def test_a_body_of_null_is_taken_as_it_was(nodes, operator):
    """It leaves a room behind, so it comes after the tour."""
    paths = (await operator(nodes[0]).read("/openapi.json"))["paths"]
    nullable = [
        path.format(room="a", viewer="b", name="c")
        for path, operations in paths.items()
        for body in operations.get("post", {}).get("requestBody", {}).get("content", {}).values()
        if {"type": "null"} in body["schema"].get("anyOf", ())
    ]
    assert nullable
    for path in nullable:
        key, query = ("", {"guest": "d"}) if "heartbeat" in path else (None, None)
        old, new = [
            await operator(node, key).post(path, params=query, content="null") for node in nodes
        ]
        assert new.status_code == old.status_code, path
