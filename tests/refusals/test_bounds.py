"""The list under floods, outages and the passing of time, on a clock of the test's own."""

import pytest

from presence_ws.core.errors import StoreUnavailable
from presence_ws.features.refusals import store as stored
from presence_ws.features.refusals.writer import RefusalWriter
from presence_ws.gateway import refusal_notes
from presence_ws.gateway.refusal_notes import NOTES_PER_CODE, PERIOD, RefusalNotes
from presence_ws.gateway.request import ViewerRequest
from presence_ws.gateway.tokens import TokenVerifier, mint
from presence_ws.presence.store import Store
from presence_ws.settings import Settings
from tests.api.support import JWT_KEY

MINUTE = 60_000


class NotingNode:
    def __init__(self, link, prefix):
        settings = Settings(prefix=prefix, jwt_key=JWT_KEY)
        self.now = 1_800_000_000_000
        self.store = Store(link, settings, clock=lambda: self.now)
        self.tokens = TokenVerifier(settings)
        self.notes = RefusalNotes(self.tokens, self.store.now)
        self.writer = RefusalWriter(self.store, self.notes)

    async def read(self, **filters):
        await self.writer.flush()
        return await stored.newest_refusals(self.store, filters, lambda room: True, None, 10**6)


@pytest.fixture
def node(link, prefix, monkeypatch):
    node = NotingNode(link, prefix)
    monkeypatch.setattr(refusal_notes, "monotonic", lambda: node.now / 1000)
    return node


async def test_an_entry_lasts_for_an_hour_from_its_latest_repeat(node):
    node.notes.note("banned", "you are banned for 9000 more seconds", "a", "42")
    node.notes.note("room_full", "the room is full", "a", "42")
    await node.read()
    node.now += 59 * MINUTE
    node.notes.note("banned", "you are banned for 5460 more seconds", "a", "42")
    entries, _ = await node.read()
    assert [(each.case.code, each.times) for each in entries] == [("banned", 2), ("room_full", 1)]
    node.now += 2 * MINUTE
    assert [each.case.code for each in (await node.read())[0]] == ["banned"]
    node.now += 60 * MINUTE
    assert await node.read() == ([], 0)


async def test_a_flood_of_strangers_is_bounded_and_leaves_a_user_s_entry(node):
    node.notes.note("room_forbidden", "the token is not for this room", "a", "42")
    rounds, each_round = 12, 2 * NOTES_PER_CODE
    for turn in range(rounds):
        node.now += round(PERIOD * 1000)
        for number in range(each_round):
            node.notes.note("token_required", "no guests", "a", f"guest:{turn}-{number}")
        await node.writer.flush()
    entries, dropped = await node.read()
    assert len(entries) == stored.MAX_ENTRIES
    assert len(entries) + dropped == rounds * each_round + 1
    assert entries[-1].case.viewer == "42"
    assert entries[0].case.viewer.startswith(f"guest:{rounds - 1}-")
    held = await node.store.link.command("HLEN", node.store.key(0, "refusals"))
    assert held == stored.MAX_ENTRIES

    await stored.erase_refusals(node.store, "room", "a")
    assert (await node.read())[0] == []


async def test_a_flood_of_tokens_is_not_checked_a_second_time(node, monkeypatch):
    checked, verify = [], node.tokens.verify
    monkeypatch.setattr(node.tokens, "verify", lambda t, final: checked.append(t) or verify(t))
    for number in range(3 * NOTES_PER_CODE):
        request = ViewerRequest(b"a", b"", {}, "192.0.2.1", mint(JWT_KEY, str(number), None, 60))
        node.notes.note_request("overloaded", "behind", request)
    entries, dropped = await node.read()
    assert len(checked) == len(entries) == NOTES_PER_CODE
    assert dropped == 2 * NOTES_PER_CODE


async def test_a_batch_whose_answer_was_lost_counts_once(node, monkeypatch):
    call = node.store.call

    async def lose_the_answer(*arguments):
        await call(*arguments)
        raise StoreUnavailable("timed out")

    node.notes.note("kicked", "you were kicked", "a", "42")
    monkeypatch.setattr(node.store, "call", lose_the_answer)
    with pytest.raises(StoreUnavailable):
        await node.writer.flush()
    monkeypatch.setattr(node.store, "call", call)
    node.notes.note("kicked", "you were kicked", "a", "42")
    [entry], _ = await node.read()
    assert entry.times == 2


async def test_a_note_from_before_an_erasure_is_kept_out_and_a_later_one_is_not(node):
    node.notes.note("room_full", "the room is full", "a", "42")
    await stored.erase_refusals(node.store, "viewer", "42")
    node.now += 1
    node.notes.note("banned", "you were banned", "a", "42")
    assert [each.case.code for each in (await node.read())[0]] == ["banned"]


async def test_a_detail_that_is_no_utf_8_is_stored(node):
    node.notes.note("bad_query", "\udcff is wrong")
    [entry], _ = await node.read()
    assert entry.case.detail == "\ufffd is wrong"
