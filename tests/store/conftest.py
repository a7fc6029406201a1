import pytest

from presence_ws.core import lease, outbox
from tests.store.stage import ShardHarness


@pytest.fixture
async def stage(link, prefix):
    stage = ShardHarness(link, prefix)
    yield stage
    await stage.replace()


@pytest.fixture
def small_batches(monkeypatch):
    """So that a refill of a few viewers takes many calls, as one of thousands does."""
    monkeypatch.setattr(outbox, "BATCH", 2)
    monkeypatch.setattr(lease, "BATCH", 2)
