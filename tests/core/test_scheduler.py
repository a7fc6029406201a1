import pytest

from presence_ws.presence.outbox import BATCH
from presence_ws.presence.scheduler import (
    LEAST_GAP,
    SHED_NEWCOMERS,
    SHED_RECONNECTS,
    STALE_AFTER,
    WINDOW,
    CallScheduler,
)

SHARDS, RENEWAL = 8, 80.0


class Queues:
    """A scheduler with a queue of changes for each shard."""

    def __init__(self, phase=0):
        self.scheduler = CallScheduler(SHARDS, RENEWAL, phase)
        self.scheduler.start(0)
        self.waiting = [0] * SHARDS
        self.batches = []

    def add(self, shard, changes, now, gap=0):
        self.waiting[shard] += changes
        self.scheduler.want(shard, now, gap)

    def calls(self, now):
        calls, self.ask_at = self.scheduler.next_round(now, self.waiting.__getitem__)
        for call in calls:
            self.batches.append(0 if call.renew_only else min(BATCH, self.waiting[call.group]))
            self.waiting[call.group] -= self.batches[-1]
        return [call.group for call in calls]

    def answer(self, shard, now, took_batch=True):
        work_left = self.waiting[shard] > 0
        self.scheduler.on_answer(shard, now, took_batch=took_batch, work_left=work_left)

    def backlog_delay(self, now):
        return self.scheduler.backlog_delay(now, self.waiting.__getitem__)


@pytest.fixture
def queues():
    return Queues()


def test_a_round_takes_the_longest_waiting_first_and_the_next_waits_for_each_of_its_calls(queues):
    for shard, at in ((3, 1.0), (1, 1.001), (2, 1.002)):
        queues.add(shard, 1, at)
    assert queues.calls(2) == [3, 1, 2]
    queues.add(0, 1, 2)
    assert (queues.calls(2), queues.ask_at) == ([], 2 + 3 * LEAST_GAP)
    assert queues.calls(queues.ask_at) == [0]


def test_calls_that_have_a_long_gap_of_their_own_keep_no_viewer_waiting():
    scheduler = CallScheduler(32, renewal=60)
    for shard in range(1, 32):
        scheduler.want(shard, 1, gap=32 * LEAST_GAP)
    assert len(scheduler.next_round(1, lambda _: 1)[0]) == 31
    scheduler.want(0, 1)
    assert scheduler.next_round(1, lambda _: 1)[0] == [(0, False)]


def test_a_full_batch_and_a_hurried_call_do_not_wait_for_the_gap(queues):
    queues.add(0, 1, 1)
    queues.calls(1)
    queues.add(1, BATCH - 1, 1)
    queues.add(2, BATCH, 1)
    queues.scheduler.hurry(3, 1)
    assert queues.calls(1) == [2, 3]


def test_a_hurried_call_keeps_its_own_gap(queues):
    queues.add(0, 1, 1)
    assert queues.calls(1) == [0]
    queues.answer(0, 1)
    queues.scheduler.hurry(0, 1, gap=LEAST_GAP / 2)
    assert queues.calls(1) == []
    assert queues.calls(1 + 0.6 * LEAST_GAP) == [0]


def test_a_run_of_full_batches_keeps_a_small_call_waiting_for_one_gap_at_most(queues):
    queues.add(0, 100 * BATCH, 1)
    assert queues.calls(1) == [0]
    queues.add(1, 1, 1)
    begun = []
    for step in (1, 2, 3):
        now = 1 + step * 0.4 * LEAST_GAP
        queues.answer(0, now)
        begun += queues.calls(now)
    assert begun == [0, 0, 1, 0]


def test_a_quiet_shard_is_called_at_once_and_busy_ones_together_at_the_next_round_time(queues):
    for shard, now in ((0, 10.125), (1, 10.25)):
        queues.add(shard, 1, now, gap=0.5)
        assert queues.calls(now) == [shard]
        queues.answer(shard, now)
        queues.add(shard, 1, now, gap=0.5)
    assert (queues.calls(10.375), queues.ask_at) == ([], 10.5)
    assert queues.scheduler.delay(0, 10.5) == 0, "waiting on purpose is no delay"
    assert queues.calls(10.5) == [0, 1]


def test_renewals_come_together_in_each_period_and_make_no_shard_busy():
    queues = Queues(phase=5)
    for due in (5, 5 + RENEWAL):
        assert (queues.calls(due - 1), queues.ask_at) == ([], due)
        for shard in queues.calls(due):
            queues.answer(shard, due)
    assert len(queues.batches) == 2 * SHARDS
    queues.add(0, 1, due + 0.1, gap=0.5)
    assert queues.calls(due + 0.1) == [0]


def test_a_full_window_holds_back_all_but_renewals(queues):
    for shard in range(1, SHARDS):
        queues.add(shard, BATCH, 1)
    queues.add(0, 1, 2)
    assert len(queues.calls(1)) == WINDOW // BATCH
    assert queues.calls(9) == []
    queues.answer(1, 10)
    assert queues.calls(10) == [3]
    renewed = queues.calls(RENEWAL)
    assert (sorted(renewed), sum(queues.batches[-6:])) == ([0, 1, 4, 5, 6, 7], 0)
    queues.answer(0, RENEWAL, took_batch=False)
    assert queues.scheduler.delay(0, RENEWAL) == RENEWAL - 2, "a renewal delivers nothing"


def test_a_failing_shard_takes_no_room_and_is_no_reason_to_shed(queues):
    for shard in (0, 1):
        queues.add(shard, 5 * BATCH, 1)
    assert queues.calls(1) == [0, 1]
    for shard in (0, 1):
        queues.scheduler.on_failure(shard, retry_at=4)
    queues.add(2, 1, 4)
    assert queues.calls(3.9) == []
    assert sorted(queues.calls(4)) == [0, 1, 2]
    assert queues.backlog_delay(5) == 0


def test_a_slow_answer_with_little_to_do_is_late_but_sheds_nobody(queues):
    queues.add(0, 3, 1)
    queues.calls(1)
    assert (queues.scheduler.delay(0, 5), queues.backlog_delay(5)) == (4, 0)
    queues.answer(0, 5)
    assert queues.scheduler.delay(0, 5) == 0


def test_the_delay_is_the_age_of_the_oldest_change_that_is_not_confirmed(queues):
    """Two batches come for each one that goes, so change n is from second n / 2."""
    delays = []
    for second in range(1, 9):
        queues.add(7, 2 * BATCH, second)
        queues.calls(second)
        queues.answer(7, second + 1)
        delays.append(queues.backlog_delay(second + 1))
    assert delays[1:] == [2, 3, 3, 4, 4, 5, 5]
    while queues.calls(9):
        queues.answer(7, 9)
    assert queues.scheduler.delay(7, 9) == 0


def test_a_renewal_that_is_overdue_is_a_delay_as_when_the_node_was_frozen(queues):
    assert queues.scheduler.delay(0, RENEWAL + 6) == 6


@pytest.mark.parametrize("latency", [0.005, 0.05])
def test_a_slower_redis_gets_fewer_and_larger_calls(queues, latency):
    answers = {}
    for millisecond in range(1000):
        now = millisecond / 1000
        queues.add(0, 2, now)
        if now >= answers.get(0, 9):
            del answers[0]
            queues.answer(0, now)
        answers |= dict.fromkeys(queues.calls(now), now + latency)
    assert len(queues.batches) == pytest.approx(1 / latency, rel=0.15)
    assert sum(queues.batches) + queues.waiting[0] == 2000


def test_shedding_begins_before_a_count_must_be_marked():
    assert SHED_NEWCOMERS < SHED_RECONNECTS < STALE_AFTER <= 5 - 2
