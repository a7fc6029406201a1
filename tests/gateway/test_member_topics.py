"""A node's windows of members, with the test in place of Redis's replies."""

from types import SimpleNamespace

import pytest
from presence_ws.features.members.windows import ShardWindows

from presence_ws.core.ids import SHARDS
from presence_ws.features.members.topics import MemberTopics
from presence_ws.settings import Settings


class ScriptedShard:
    is_unanswered = False

    def __init__(self):
        self.windows = ShardWindows(want_call=lambda: None)
        sync = SimpleNamespace(policies={}, shards=[self] * SHARDS)
        self.topics = MemberTopics(Settings(push_interval=0), sync)

    def request(self):
        self.windows.add_to(request := {})
        self.asked = request.get("windows", [])
        return self.asked

    def reply(self, users, *, refilling=False, changed=()):
        """`users` are one-digit names, and a greater one is newer."""
        rows = [[user, user, False, False, "online"] for user in users]
        pages = [[len(rows), rows[:size], len(rows) > size, False] for _, size in self.asked]
        reply = {"changed": changed, "windows": pages}
        self.windows.on_reply(reply, stale=refilling, is_incomplete=refilling, missed_changes=False)

    def change(self, users, **state):
        self.windows.on_changed(["doc"])
        self.request()
        self.reply(users, **state)


@pytest.fixture
async def shard():
    return ScriptedShard()


def listed(topic):
    return "".join(member.viewer for member in topic.window.items)


async def test_a_room_is_read_once_at_its_largest_size_and_not_at_all_when_idle_or_left(shard):
    [topic] = {shard.topics.acquire("doc", size) for size in (2, 5, 2)}
    assert shard.request() == [("doc", 5)]
    shard.reply("321", changed=["doc", "other"])
    assert shard.request() == []
    shard.topics.release(topic, 5)
    shard.reply("321", changed=["doc"])
    assert shard.request() == [("doc", 2)]
    for _ in range(2):
        shard.topics.release(topic, 2)
    shard.reply("321")
    shard.windows.on_changed(["doc"])
    assert shard.request() == []


async def test_a_larger_size_waits_for_a_read_that_is_large_enough(shard):
    topic, first_windows = shard.topics.acquire("doc", 1), []
    shard.request()
    shard.topics.acquire("doc", 3).when_current(lambda: first_windows.append(listed(topic)))
    shard.reply("321")
    shard.request()
    shard.windows.on_failure()
    assert shard.request() == [("doc", 3)]
    shard.reply("321")
    assert first_windows == ["321"]


async def test_a_refill_drops_only_those_who_were_kicked(shard):
    topic = shard.topics.acquire("doc", 4)
    shard.change("321")
    shard.change("4", refilling=True)
    assert (listed(topic), topic.window.users, topic.window.stale) == ("4321", 4, True)
    shard.topics.on_kick("3", None)
    shard.topics.on_kick("2", "another room")
    shard.change("43", refilling=True)  # Their own node has yet to close their socket.
    shard.change("4", refilling=True)
    assert listed(topic) == "421"
    shard.change("41")
    assert (listed(topic), topic.window.stale) == ("41", False)
