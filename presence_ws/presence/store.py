"""Runs scripts against the shards of one deployment."""

import secrets
import time
from collections.abc import Callable
from typing import Any

import orjson

from presence_ws.core.days import DAY, MINUTE, Calendar
from presence_ws.core.errors import StoreUnavailable
from presence_ws.core.ids import SHARDS
from presence_ws.presence.keys import TAGS, notification_channel, shard_key
from presence_ws.redis.link import RedisLink, Script
from presence_ws.settings import DEFAULT_RETENTION_DAYS, Settings

RENEWALS_PER_LEASE = 5
EVENT_BACKLOG = 500_000  # per shard


class NewerFormat(StoreUnavailable):
    """A later release wrote this Redis. Nothing was changed."""


class Store:
    def __init__(
        self, link: RedisLink, settings: Settings, clock: Callable[[], int] | None = None
    ) -> None:
        """`clock` gives milliseconds in place of Redis's own time, for tests."""
        self.link = link
        self.settings = settings
        self.prefix = settings.prefix
        # The shards that one Redis is sure to hold together, and so that one script can reach.
        size = 1 if link.is_cluster else SHARDS
        self.groups = [range(first, first + size) for first in range(0, SHARDS, size)]
        self.node = secrets.token_hex(6)
        self.grace = settings.grace
        self.renewal = settings.lease / RENEWALS_PER_LEASE
        self.channel = notification_channel(settings.prefix, link.database)
        self._clock = clock
        self._clock_offset = time.time() - time.monotonic()
        self._keys = [
            (self.key(group[0], "group"), self.key(group[0], "absent"))
            for group in self.groups
            for _ in group
        ]
        self._config: dict[str, Any] = {}
        self.calendar = Calendar(settings.timezone)
        self._offsets_at = -DAY
        # For this many milliseconds a kick bars a visit from resuming. A next beat is due by then.
        self.kick_kept = max(MINUTE, round(1000 * settings.timeout))
        has_consumers = settings.webhook_url or settings.database != "none"
        self.configure(
            node=self.node,
            prefix=self.prefix,
            tags="".join(f"{tag} " for tag in TAGS),
            group_size=size,
            channel=self.channel,
            lease=round(settings.lease * 1000),
            renewal=round(self.renewal * 1000),
            slowest_renewal=round(self.renewal * 1000),
            grace=round(settings.grace * 1000),
            beat_interval=round(settings.ping_interval * 1000),
            backlog=EVENT_BACKLOG if has_consumers else 0,
            webhooks=bool(settings.webhook_url),
            archive=settings.database != "none",
            counters=settings.counter + settings.public_counter,
            kick_kept=self.kick_kept,
            guest_rooms=-(-settings.max_guest_rooms // SHARDS),
        )
        self.keeps_history = settings.database != "none"
        fallback = None if self.keeps_history else DEFAULT_RETENTION_DAYS
        self.set_retention(settings.retention_days or fallback)

    def set_retention(self, days: int | None) -> None:
        """None while the history has yet to say. Until then, only what SQL can restore expires."""
        self.retention_days = days
        self.retention = (days or DEFAULT_RETENTION_DAYS) * DAY
        self.configure(retention=self.retention, knows_retention=days is not None)

    def configure(self, **values: Any) -> None:
        """Set fields of the `config` that every script receives."""
        self._config.update(values)
        self._encoded_config = orjson.dumps(self._config)

    def key(self, shard: int, name: str) -> str:
        return shard_key(self.prefix, shard, name)

    def now(self) -> int:
        """Milliseconds on Redis's clock, which is the only wall clock that nodes go by."""
        if self._clock:
            return self._clock()
        return int((time.monotonic() + self._clock_offset) * 1000)

    def set_time(self, redis_now: int, took: float = 0) -> None:
        """Redis read its clock within the last `took` seconds.

        An estimate that fits that is kept, so that one slow reply does not set the clock back.
        """
        least = redis_now / 1000 - time.monotonic()
        self._clock_offset = min(max(self._clock_offset, least), least + took + 0.001)

    async def call_raw(
        self, script: Script, shard: int, request: dict[str, Any], *blobs: bytes
    ) -> Any:
        """`blobs` follow the request in ARGV, for bytes that JSON cannot carry."""
        if abs((now := self.now()) - self._offsets_at) >= DAY:
            self._offsets_at = now
            self.configure(offsets=self.calendar.offsets(now))
        request = {**request, "shard": shard}
        if self._clock:
            request["now"] = self._clock()
        arguments = (self._encoded_config, orjson.dumps(request), *blobs)
        reply = await self.link.run(script, self._keys[shard], arguments)
        # Any script may give this in place of its usual answer, whatever shape that has.
        if isinstance(reply, bytes) and reply.startswith(b'{"newer_format":'):
            raise NewerFormat(
                f"Redis holds format {orjson.loads(reply)['newer_format']} under the prefix "
                f"'{self.prefix}', which is newer than this release reads; upgrade presence-ws "
                "or use another --prefix"
            )
        return reply

    async def call(self, script: Script, shard: int, request: dict[str, Any]) -> Any:
        """Run a script that answers in JSON. Lua's empty list arrives as an empty dict."""
        return orjson.loads(await self.call_raw(script, shard, request))
