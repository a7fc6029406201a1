"""The server's keys, and what the holder of each may do."""

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from presence_ws.keys import echo_tickets, scoped_keys
from presence_ws.keys.credentials import is_among
from presence_ws.keys.scopes import Scope

Access = Literal["read", "write", "scoped"]


@dataclass(frozen=True)
class Caller:
    """Whoever sent one of the server's keys."""

    access: Access
    key: str = field(repr=False)
    scope: Scope | None = None
    expires: int | None = None
    # Of the API key that made a scoped key.
    secret: bytes | None = field(default=None, repr=False)

    def has_room(self, room: str | None) -> bool:
        """None is everywhere, which is outside every scope."""
        return self.scope is None or (room is not None and self.scope.has_room(room))

    def may_read(self, room: str) -> bool:
        return self.scope is None or ("read" in self.scope.can and self.scope.has_room(room))

    @property
    def sees_profiles(self) -> bool:
        """Not with `heartbeats`: it could put any user in its room, and so learn who they are."""
        return self.scope is None or "heartbeats" not in self.scope.can

    def has_expired(self, now: int) -> bool:
        return self.expires is not None and self.expires <= now


class Keyring:
    def __init__(self, api_keys: Sequence[str], read_keys: Sequence[str]) -> None:
        self._api_keys = api_keys
        self._read_keys = read_keys
        self._secrets: dict[str, asyncio.Future[bytes]] = {}

    async def identify(self, keys: Iterable[str]) -> Caller | None:
        """By the first of these keys that is the server's. A scoped key may have expired."""
        for key in keys:
            if caller := await self._holder_of(key):
                return caller
        return None

    async def _holder_of(self, key: str) -> Caller | None:
        if is_among(key, self._api_keys):
            return Caller("write", key)
        if is_among(key, self._read_keys):
            return Caller("read", key)
        if key.startswith(scoped_keys.PREFIX) and len(key) <= scoped_keys.MAX_LENGTH:
            secrets = [await self._secret_of(api_key) for api_key in self._api_keys]
            if found := scoped_keys.verify(key, secrets):
                (scope, expires), secret = found
                return Caller("scoped", key, scope, expires, secret)
        return None

    async def issue(self, maker: Caller, scope: Scope, expires: int) -> Caller:
        assert maker.access == "write"
        secret = await self._secret_of(maker.key)
        key = scoped_keys.sign(secret, scoped_keys.ScopedKey(scope, expires))
        return Caller("scoped", key, scope, expires, secret)

    async def echo_ticket(self, expires: int) -> str:
        return echo_tickets.sign(await self._secret_of(self._api_keys[0]), expires)

    async def takes_echo_ticket(self, ticket: str, now: int) -> bool:
        secrets = [await self._secret_of(api_key) for api_key in self._api_keys]
        return echo_tickets.is_valid(ticket, secrets, now)

    async def fingerprint(self, caller: Caller) -> str:
        if caller.secret:
            return scoped_keys.fingerprint(caller.secret, caller.key)
        return scoped_keys.fingerprint(await self._secret_of(caller.key))

    async def _secret_of(self, key: str) -> bytes:
        """Derived once for each configured key, when first needed, and in a thread."""
        earlier = self._secrets.get(key)
        # It fails if memory is short, which may pass.
        if earlier is None or (earlier.done() and earlier.exception()):
            derive = asyncio.to_thread(scoped_keys.derive_secret, key)
            self._secrets[key] = asyncio.ensure_future(derive)
        return await asyncio.shield(self._secrets[key])
