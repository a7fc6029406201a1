"""Carries users' profiles to one group, in its sync calls. Sending one twice does no harm."""

from collections import OrderedDict
from itertools import islice
from typing import Any, NamedTuple

from presence_ws.core.ids import shard_of
from presence_ws.gateway.claims import Profile
from presence_ws.presence.group_sync import GroupSync
from presence_ws.presence.outbox import BATCH
from presence_ws.presence.sync import Sync

# Of those unsent, and of those lately sent, in all of a node's groups together.
MOST_PROFILES = 100_000
# Milliseconds for which a profile may be in Redis alone, and so be lost with its data.
AT_RISK = 60_000


class _Received(NamedTuple):
    text: str
    issued_at: int
    at: int


class ProfileSender:
    """A Rider."""

    def __init__(self, sync: Sync, group: GroupSync) -> None:
        self._registry = sync.registry
        self._outbox = group.lease.outbox
        self._most = MOST_PROFILES // len(sync.groups)
        self._unsent: dict[str, _Received] = {}
        self._in_call: dict[str, _Received] = {}
        self._sent = OrderedDict[str, _Received]()  # the oldest first
        group.riders.append(self)

    def send(self, user: str, profile: Profile, age: float, *, is_repeat: bool) -> None:
        """`age` is the seconds since the page got its token, which dates one that has no `iat`.

        Every heartbeat brings the profile again, and `is_repeat` says that this may be such a copy.
        """
        (text, issued_at), now = profile, self._registry.clock()
        if is_repeat and (sent := self._sent.get(user)) and sent.text == text:
            self._keep(user, sent._replace(at=now))
            return
        issued_at = min(issued_at or max(0, now - round(age * 1000)), now)
        waiting = self._unsent.get(user)
        if waiting is None and len(self._unsent) >= self._most:
            self._outbox.note_gap(now, now + 1, "backlog")
        elif waiting is None or waiting.issued_at <= issued_at:
            self._unsent[user] = _Received(text, issued_at, now)
            self._outbox.on_change(False)

    def _keep(self, user: str, received: _Received) -> None:
        self._sent[user] = received
        self._sent.move_to_end(user)
        if len(self._sent) > self._most:
            self._sent.popitem(last=False)

    def waiting(self) -> int:
        """Never more than a batch, since no viewer waits for these."""
        return min(BATCH, len(self._unsent))

    def add_to(self, request: dict[str, Any], *, may_ask: bool) -> None:
        if may_ask and self._unsent:
            self._in_call = dict(islice(self._unsent.items(), BATCH))
            request["profiles"] = [
                (user, shard_of(user), issued_at, text, at)
                for user, (text, issued_at, at) in self._in_call.items()
            ]

    def on_reply(self, reply: dict[str, Any], *, new_epoch: bool) -> None:
        if new_epoch:
            self._send_again()
        for user, received in self._in_call.items() if "profiles" in reply else ():
            if self._unsent.get(user) is received:
                del self._unsent[user]
            self._keep(user, received._replace(at=reply["now"]))
        self._in_call = {}
        while self._sent and next(iter(self._sent.values())).at < reply["now"] - AT_RISK:
            self._sent.popitem(last=False)

    def _send_again(self) -> None:
        """Only of those who are here: Redis may have lost the news that another was erased."""
        sent, self._sent = self._sent, OrderedDict()
        for user, received in sent.items():
            if self._registry.rooms_of(user) or self._registry.beats.rooms_of(user):
                self._unsent.setdefault(user, received)

    def on_failure(self, *, is_down: bool) -> None:
        self._in_call = {}
