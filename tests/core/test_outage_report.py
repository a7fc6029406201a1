from presence_ws.presence.outage_report import OutageReporter, Periods

from presence_ws.core.ids import shard_of
from presence_ws.presence.registry import Registry


def test_a_short_failure_sends_no_stays_and_leaves_no_log():
    registry, shard, now = Registry(), shard_of("lobby"), 0
    outages = OutageReporter(
        registry.outboxes, shard, Periods(10_000, 2000, 3000), lambda: now, float
    )
    assert outages.report() is None
    outages.on_down()
    registry.join("lobby", "ann", "online")
    now = 5000
    outages.on_reply(now, {}, new_epoch=False)
    assert registry.outboxes[shard].stays is None
    assert outages.report() == {"runs": [[0, 5000]]}
    outages.on_reply(now, {}, new_epoch=False)
    assert (outages.has_work(), outages.report()) == (False, None)
