from presence_ws.core.ids import shard_of
from presence_ws.core.registry import Registry
from presence_ws.core.witness import Periods, Witness


def test_a_short_failure_sends_no_stays_and_leaves_no_log():
    registry, shard, now = Registry(), shard_of("lobby"), 0
    witness = Witness(registry.outboxes, shard, Periods(10_000, 2000, 3000), lambda: now, float)
    assert witness.report() is None
    witness.on_down()
    registry.join("lobby", "ann", "online")
    now = 5000
    witness.on_reply(now, {}, new_epoch=False)
    assert registry.outboxes[shard].stays is None
    assert witness.report() == {"runs": [[0, 5000]]}
    witness.on_reply(now, {}, new_epoch=False)
    assert (witness.has_work(), witness.report()) == (False, None)
