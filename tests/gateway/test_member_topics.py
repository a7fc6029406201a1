"""A node's windows of members, with the test in place of Redis's replies."""

from time import monotonic
from types import SimpleNamespace

import pytest

from presence_ws.features.members.topics import MemberTopics
from presence_ws.presence.trust import Trust
from presence_ws.settings import Settings


class ScriptedGroup:
    def __init__(self):
        self.trust, self.whole_since, self.unread, self.asked = Trust.CURRENT, 0, {}, []
        store = SimpleNamespace(settings=Settings(push_interval=0))
        sync = SimpleNamespace(
            groups=[self], store=store, follow=lambda _: None, group_of=lambda _: self
        )
        self.topics = MemberTopics(sync, policies={})

    def read(self, follower, room):
        self.unread[room] = None

    def request(self):
        """The rooms that are read, each with its size. Redis is asked for one more."""
        self.asked = [(room, self.topics.argument(room)[0] - 1) for room in self.unread]
        self.unread = {}
        return self.asked

    def reply(self, users, *, refilling=False):
        """`users` are one-digit names, and a greater one is newer."""
        if not (refilling or self.trust.is_whole):
            self.whole_since = monotonic()
        self.trust = Trust.PARTIAL if refilling else Trust.CURRENT
        rows = [[user, user, ""] for user in users]
        for room, size in self.asked:
            self.topics.on_value(self, room, size + 1, [len(rows), rows[: size + 1]])

    def change(self, users, **state):
        self.topics.on_changed(self, ["doc"])
        self.request()
        self.reply(users, **state)


@pytest.fixture
async def group():
    return ScriptedGroup()


def listed(topic):
    return "".join(member.viewer for member in topic.window.items)


async def test_a_room_is_read_once_at_its_largest_size_and_not_at_all_when_idle_or_left(group):
    [topic] = {group.topics.subscribe("doc", size) for size in (2, 5, 2)}
    assert group.request() == [("doc", 5)]
    group.reply("321")
    group.topics.on_changed(group, ["other"])
    assert group.request() == []
    group.topics.unsubscribe(topic, 5)
    group.topics.on_changed(group, ["doc"])
    assert group.request() == [("doc", 2)]
    for _ in range(2):
        group.topics.unsubscribe(topic, 2)
    group.reply("321")
    group.topics.on_changed(group, ["doc"])
    assert group.request() == []


async def test_a_larger_size_waits_for_a_read_that_is_large_enough(group):
    topic, first_windows = group.topics.subscribe("doc", 1), []
    group.request()
    group.topics.subscribe("doc", 3)
    group.topics.when_ready(topic, lambda: first_windows.append(listed(topic)))
    group.reply("321")
    assert not first_windows
    assert group.request() == [("doc", 3)]
    group.reply("321")
    assert first_windows == ["321"]


async def test_a_refill_drops_only_those_who_were_kicked(group):
    topic = group.topics.subscribe("doc", 4)
    group.change("321")
    group.change("4", refilling=True)
    assert (listed(topic), topic.window.users, topic.window.stale) == ("4321", 4, True)
    group.topics.on_kick("3", None)
    group.topics.on_kick("2", "another room")
    group.change("43", refilling=True)  # Their own node has yet to close their socket.
    group.change("4", refilling=True)
    assert listed(topic) == "421"
    group.change("41")
    assert (listed(topic), topic.window.stale) == ("41", False)


async def test_a_small_room_takes_a_small_share_of_a_call_whatever_its_window(group):
    """Or many such rooms would queue up for calls, and every join would wait behind them."""
    group.topics.subscribe("doc", 100)
    assert group.topics.argument("doc")[1] > 10
    group.request()
    group.reply("54321")
    assert group.topics.argument("doc") == (101, 1)
