import pytest

from presence_ws.presence import outbox
from tests.presence.harness import ShardHarness


@pytest.fixture
async def harness(link, prefix):
    harness = ShardHarness(link, prefix)
    yield harness
    await harness.replace()


@pytest.fixture
def small_batches(monkeypatch):
    """So that a refill of a few viewers takes many calls, as one of thousands does."""
    monkeypatch.setattr(outbox, "BATCH", 2)
