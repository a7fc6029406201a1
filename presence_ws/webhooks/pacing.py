"""When a receiver is tried again, and with how many events."""

import random
from dataclasses import dataclass
from time import monotonic

from presence_ws.webhooks.batches import MAX_EVENTS
from presence_ws.webhooks.endpoint import DeliveryFailed

FIRST_RETRY = 0.5
LONGEST_RETRY = 30.0
LONGEST_RETRY_AFTER = 300.0
SMALLEST_BATCH = 10


def backoff(failures: int) -> float:
    return min(LONGEST_RETRY, FIRST_RETRY * 2.0 ** min(failures - 1, 16)) * random.uniform(0.5, 1)


@dataclass
class Backoff:
    failures: int = 0
    due: float = 0

    def fail(self) -> None:
        self.failures += 1
        self.due = monotonic() + backoff(self.failures)

    def clear(self) -> None:
        self.failures, self.due = 0, 0


class ReceiverPace:
    """What the receiver's answers ask of every request, whichever shard it is for."""

    def __init__(self) -> None:
        self.size = MAX_EVENTS
        self.not_before = 0.0
        # Shared by all retries, so that a receiver which is down gets one at a time, not 32.
        self.retries = Backoff()

    def accepted(self, events: int) -> None:
        self.retries.clear()
        if 2 * events >= self.size:
            self.size = min(MAX_EVENTS, self.size + 1 + self.size // 32)

    def failed(self, events: int, failure: DeliveryFailed) -> None:
        if failure.maybe_too_big and events > SMALLEST_BATCH:
            self.size = max(SMALLEST_BATCH, min(self.size, events // 2))
        wait = min(failure.retry_after, LONGEST_RETRY_AFTER)
        self.not_before = max(self.not_before, monotonic() + wait)
