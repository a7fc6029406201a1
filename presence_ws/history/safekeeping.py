"""What a node does so that the operator's rules and requests outlive a loss of Redis's data.

A ban or a policy is acknowledged only once SQL has it. After a loss, bans and policies go back into
Redis at once. Idempotency keys and users' last visits are many, so each is looked up when needed.
"""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from dataclasses import dataclass, field
from typing import Any

from presence_ws.core.errors import NotStored, StoreUnavailable
from presence_ws.core.ids import shard_of
from presence_ws.history.channel import Restored
from presence_ws.presence.figures import KEY_KEPT, key_digest
from presence_ws.presence.sync import Sync

# Seconds for which a request waits for SQL.
PATIENCE = 3.0
RESTORE_TIMEOUT = 20.0

_NOT_STORED = (
    "the change is in force, but the database has not stored it yet, so it would not survive a "
    "loss of Redis's data; it is safe to repeat this request"
)


@dataclass
class _Batch:
    """Changes that wait together share one transaction."""

    shards: set[int] = field(default_factory=set)
    is_stored: bool = False


class Safekeeping:
    def __init__(self, sync: Sync, ask: Callable[..., Awaitable[Any]], *, enabled: bool) -> None:
        """`ask` calls a method of the history process."""
        self._sync = sync
        self._ask = ask
        self._enabled = enabled
        self._lost_at = 0  # when Redis last lost data, or may have
        self._new_epochs = 0
        self._restoring_is_due = asyncio.Event()
        self._restored = asyncio.Event()
        self._restored.set()
        self._next_batch = _Batch()
        self._storing = asyncio.Lock()
        if enabled:
            sync.epoch_listeners.append(self._on_new_epoch)

    async def open(self) -> tuple[dict[str, dict[str, int]], list[tuple[str, dict[str, Any]]]]:
        """Before the first viewer is let in, and while the node's calls to Redis are running.

        Returns the bans, by viewer and room, and the policies of the shards that do not answer.
        """
        restored = await self._restore() if self._enabled else None
        if restored is None:
            return {}, []
        if restored.was_behind:
            self._sync.expect_refill()
        # Even if it was another node that has just put the rules back.
        await asyncio.gather(*(group.catch_up() for group in self._sync.groups))
        bans, policies = defaultdict[str, dict[str, int]](dict), []
        for rules in restored.unreached.values():
            policies += rules.policies
            for ban in rules.bans:
                if not ban.lifted:
                    bans[ban.viewer][ban.room] = ban.ends_at
        return bans, policies

    async def run(self) -> None:
        while True:
            await self._restoring_is_due.wait()
            self._restoring_is_due.clear()
            await self._restore()
            if not self._restoring_is_due.is_set():
                self._restored.set()

    def _on_new_epoch(self) -> None:
        self._lost_at = self._sync.store.now()
        self._new_epochs += 1
        self._restored.clear()
        self._restoring_is_due.set()

    async def _restore(self) -> Restored | None:
        """None if a store is away. The archiver then does it when both are back."""
        try:
            restored: Restored = await self._ask("restore", RESTORE_TIMEOUT)
        except (StoreUnavailable, RuntimeError):
            # The process has logged any fault of its own, and live counts must go on.
            return None
        if not (restored.unreached or self._restoring_is_due.is_set()):
            self._lost_at = restored.lost_at
        self._lost_at = max(self._lost_at, restored.lost_at)
        return restored

    async def _notice_losses(self, name: str) -> None:
        await self._sync.catch_up(name)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._restored.wait(), PATIENCE)

    @contextlib.asynccontextmanager
    async def changing_rule(self, name: str) -> AsyncIterator[None]:
        """Around a change of a viewer's bans or a room's policy. Raises NotStored."""
        if not self._enabled:
            yield
            return
        # Otherwise a ban could be lifted, and then come back from SQL.
        await self._notice_losses(name)
        epochs_before = self._new_epochs
        yield
        try:
            await asyncio.wait_for(self._store(shard_of(name)), PATIENCE)
        except (StoreUnavailable, TimeoutError) as error:
            raise NotStored(_NOT_STORED) from error
        await self._sync.catch_up(name)
        if self._new_epochs != epochs_before:
            raise StoreUnavailable("Redis may have lost this change just now; repeat it")

    async def _store(self, shard: int) -> None:
        batch = self._next_batch
        batch.shards.add(shard)
        async with self._storing:
            if batch is self._next_batch:
                self._next_batch = _Batch()
            if not batch.is_stored:
                await self._ask("drain", PATIENCE, shards=batch.shards)
                batch.is_stored = True

    async def recall_key(self, action: str, room: str, key: str | None, *scope: str) -> None:
        """Give Redis an idempotency key back, if it has lost it. See `key_digest`."""
        if key is None or not self._enabled:
            return
        await self._notice_losses(room)
        if self._sync.store.now() < self._lost_at + KEY_KEPT:
            digest = key_digest(action, room, key, *scope)
            await self._ask("recall_key", PATIENCE, shard=shard_of(room), digest=digest)

    async def last_visits(self, users: Collection[str]) -> dict[str, int]:
        """When these users, whom Redis does not know, last left a room. Empty if SQL is away."""
        store = self._sync.store
        found: dict[str, int] = {}
        if users and store.now() < self._lost_at + store.retention:
            with contextlib.suppress(StoreUnavailable):
                found = await self._ask("last_visits", PATIENCE, viewers=users)
        return found
