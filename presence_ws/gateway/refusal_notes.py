"""Where every refusal is counted, logged, and kept until features/refusals takes it to Redis.

Under a flood this must stay cheap. A repeat costs one look-up, and only so many new notes are made
for each code. The rest are counted as dropped.
"""

import asyncio
import logging
import re
from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic
from typing import NamedTuple

from presence_ws import metrics
from presence_ws.core.errors import CONNECTION_CODES, REFUSAL_CODES, Refusal
from presence_ws.core.ids import CHECK_PREFIX, NO_ROOM, is_guest
from presence_ws.gateway.askers import Asker, asker_of, valid_room
from presence_ws.gateway.limits import Allowance
from presence_ws.gateway.request import ViewerRequest, quotable
from presence_ws.gateway.tokens import TokenVerifier
from presence_ws.settings.demo import DEMO_PREFIX

log = logging.getLogger(__name__)

# So many notes may be made at once, and again in each period: for one code, and for one user.
PERIOD, NOTES_PER_CODE, NOTES_PER_USER = 10.0, 500, 50
# Of users, and again of strangers. They pile up only while Redis is away.
MAX_NOTES = 2000
MAX_DETAIL = 300

_CHECK = CHECK_PREFIX.encode()
# A JWT or a scoped key, even if its end has been cut off.
_TOKEN = re.compile(r"(?:eyJ|psk_)[\w=-]{16,}+\.[\w.=-]*+")
_ADDRESS = re.compile(r"(?<![\w.])\d{1,3}(?:\.\d{1,3}){3}\b|\[[0-9A-Fa-f]*+:[0-9A-Fa-f:.]++\]")


class Case(NamedTuple):
    """What the repeats of a refusal have in common."""

    code: str
    detail: str
    room: str  # or NO_ROOM
    viewer: str  # empty if unknown
    verified: bool


@dataclass(slots=True)
class RefusalNote:
    case: Case
    is_users: bool  # Strangers' refusals cannot push it out.
    first_at: int
    at: int
    times: int = 1


def _is_users(code: str, viewer: str, verified: bool) -> bool:
    """Only a genuine token gets as far as having expired. A restart is nothing of one user's."""
    is_genuine = (verified or code == "token_expired") and code != "restarting"
    return is_genuine and bool(viewer) and not (is_guest(viewer) or viewer.startswith(DEMO_PREFIX))


def _without_secrets(case: Case) -> Case:
    """A page may have sent its token in the place of a name, and an origin may be an address."""
    detail = _ADDRESS.sub("[address]", _TOKEN.sub("[token]", quotable(case.detail[:MAX_DETAIL])))
    room, viewer = _TOKEN.sub("[token]", case.room), _TOKEN.sub("[token]", case.viewer)
    return Case(case.code, detail, room, viewer, case.verified)


class RefusalNotes:
    def __init__(self, tokens: TokenVerifier, now: Callable[[], int]) -> None:
        """`now` gives milliseconds on Redis's clock."""
        self.has_news = asyncio.Event()
        self._tokens, self._now = tokens, now
        self._counters = {
            code: metrics.REFUSALS.labels(code) for code in (*REFUSAL_CODES, *CONNECTION_CODES)
        }
        self._users: dict[Case, RefusalNote] = {}
        self._strangers: dict[Case, RefusalNote] = {}
        self._dropped = 0
        # By a hash of the request, so that no token is kept.
        self._askers: dict[int, Asker] = {}
        self._per_user = Allowance(NOTES_PER_USER, PERIOD, rule="")
        self._for_users = Allowance(NOTES_PER_CODE, PERIOD, rule="")
        self._for_strangers = Allowance(NOTES_PER_CODE, PERIOD, rule="")
        self._for_looks = Allowance(NOTES_PER_CODE, PERIOD, rule="")

    def note(self, code: str, detail: str, room: str = NO_ROOM, viewer: str = "") -> None:
        """Of a viewer who is known, or of a connection that never said who it is."""
        self._counters[code].inc()
        self.keep(Case(code, detail, room, viewer, True))

    def note_refusal(self, refusal: Refusal, raw: ViewerRequest) -> None:
        # Requests that wait for one answer share its refusal, and the next may be another's.
        viewer, refusal.viewer = refusal.viewer, None
        self.note_request(refusal.code, refusal.detail, raw, viewer, refusal.subject.get("room"))

    def note_request(
        self,
        code: str,
        detail: str,
        raw: ViewerRequest,
        viewer: str | None = None,
        room: object = None,
    ) -> None:
        """Most requests are refused before it is known whose they are, so this finds that out.

        `room` is the one that is refused, of several asked for.
        """
        self._counters[code].inc()
        key = hash((raw.room, raw.query, raw.token, raw.headers.get("authorization")))
        asker = self._askers.get(key)
        if asker is None:
            # `presence-ws check` is refused on purpose, and is no viewer.
            if _CHECK in raw.query or _CHECK in (raw.room or b""):
                return
            is_users = viewer and _is_users(code, viewer, True)
            if not is_users and not _has_left(self._for_looks, code):
                self._drop(code, detail)
                return
            if len(self._askers) >= MAX_NOTES:
                self._askers.clear()
            asker = self._askers[key] = asker_of(raw, self._tokens, viewer)
        if code == "token_expired":
            detail = asker.expiry or detail
        name = asker.room if room is None else valid_room(room)
        self.keep(Case(code, detail, name, asker.viewer, asker.verified))

    def keep(self, case: Case) -> None:
        """For a refusal that has been counted."""
        note = self._users.get(case) or self._strangers.get(case)
        if note:
            note.at = self._now()
            note.times += 1
        elif not (note := self._new_note(case)):
            self._drop(case.code, case.detail)
            return
        if log.isEnabledFor(logging.DEBUG):
            _log(note.case)

    def _new_note(self, case: Case) -> RefusalNote | None:
        is_users = _is_users(case.code, case.viewer, case.verified)
        # A user who floods is treated as a stranger.
        is_users = is_users and _has_left(self._per_user, case.viewer)
        if not _has_left(self._for_users if is_users else self._for_strangers, case.code):
            return None
        notes, now = self._users if is_users else self._strangers, self._now()
        if len(notes) >= MAX_NOTES:
            self._dropped += notes.pop(next(iter(notes))).times
        notes[case] = RefusalNote(_without_secrets(case), is_users, now, now)
        self.has_news.set()
        return notes[case]

    def _drop(self, code: str, detail: str) -> None:
        if not self._dropped:
            self.has_news.set()
        self._dropped += 1
        if log.isEnabledFor(logging.DEBUG):
            _log(_without_secrets(Case(code, detail, NO_ROOM, "", True)))

    def take(self) -> tuple[list[RefusalNote], int]:
        """All notes since the last call, and the number of refusals that have none."""
        taken = [*self._users.values(), *self._strangers.values()], self._dropped
        self._users, self._strangers, self._askers, self._dropped = {}, {}, {}, 0
        self.has_news.clear()
        return taken


def _has_left(allowance: Allowance, key: str) -> bool:
    """Spends one use, if there is one."""
    now = monotonic()
    if allowance.wait_for(key, now, 1):
        return False
    allowance.charge(key, now, 1)
    return True


def _log(case: Case) -> None:
    who = repr(case.viewer) if case.viewer else "a viewer"
    doubt = "" if case.verified else " (not verified)"
    where = f" in {case.room!r}" if case.room else ""
    log.debug("Refused %s%s%s: %s: %s", who, doubt, where, case.code, case.detail)
