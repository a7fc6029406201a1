from presence_ws.features.moderation.bans import Bans
from presence_ws.presence.beats import Beat
from presence_ws.presence.outbox import BATCH, MAX_INCREMENTS, Outbox


def test_churn_during_an_outage_leaves_no_backlog():
    outbox = Outbox()
    for number in range(10_000):
        outbox.adjust(f"rlobby\n{number}", 1)
        outbox.adjust(f"rlobby\n{number}", -1)
    assert (len(outbox), outbox.held) == (0, {})


def test_a_batch_is_bounded_and_in_order_of_arrival():
    outbox = Outbox()
    holds = [f"rlobby\n{number}" for number in range(BATCH + 1)]
    for hold in holds:
        outbox.adjust(hold, 1)
    assert outbox.take(0) == {"holds": holds[:BATCH], "weights": ["1"] * BATCH}
    assert outbox.is_sent(holds[0])
    assert not outbox.is_sent(holds[-1])


def test_a_goodbye_follows_a_beat_that_was_not_yet_sent():
    outbox = Outbox()
    for weight in (1, 0, 0):
        outbox.beat("vlobby\nann", Beat(weight, 30, None))
    batch = outbox.take(0)
    assert [weight for _, weight, _, _ in batch["beats"]] == [1, 0]
    outbox.put_back_repeatable(batch, 0)
    assert outbox.take(0) == batch

    for weight in (1, 0, 1):
        outbox.beat("vlobby\nann", Beat(weight, 30, None))
    assert [weight for _, weight, _, _ in outbox.take(0)["beats"]] == [1]


def test_a_flood_of_addresses_loses_no_page_view():
    outbox = Outbox()
    for number in range(2 * MAX_INCREMENTS):
        outbox.view("lobby", str(number))
    assert len(outbox) <= MAX_INCREMENTS
    views = 0
    while batch := outbox.take(0):
        views += sum(number for _, number, _ in batch["views"])
    assert views == 2 * MAX_INCREMENTS


def test_bans_cover_their_room_or_all_and_ended_ones_are_forgotten():
    bans = Bans()
    bans.replace("ann", {"lobby": 10**9}, 0)
    bans.replace("bob", {"": 5}, 0)
    assert (bans.end("ann", "lobby"), bans.end("ann", "hall")) == (10**9, 0)
    assert bans.end("bob", "hall") == 5
    for number in range(2000):
        bans.replace(str(number), {"": number + 1}, number)
    assert (bans.end("ann", "lobby"), bans.end("bob", "hall")) == (10**9, 0)
