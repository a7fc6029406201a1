"""Holds the API's history to the record: each answer during a fault, and every visit at the end."""

import asyncio
import csv
import io
import math
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import httpx

from loadtest.chaos.audience import PATIENCE
from loadtest.chaos.background import in_background
from loadtest.chaos.deployment import ChaosDeployment
from loadtest.chaos.pages import ROOM_STEM
from loadtest.chaos.record import Interval, StayRecord
from loadtest.errors import LoadError

_ROUNDING = 0.002  # History keeps whole milliseconds.
_MOST_EXAMPLES = 5


@dataclass(frozen=True)
class Compared:
    """A figure from the API, and the range that the record allows."""

    got: int
    least: int
    most: int

    @property
    def right(self) -> bool:
        return self.least <= self.got <= self.most

    def __str__(self) -> str:
        return f"{self.got:,} (allowed {self.least:,} to {self.most:,})"


@dataclass(frozen=True)
class AuditResult:
    visits: Compared
    split_visits: int  # with no guarantee's limit to excuse it
    watch_seconds: Compared
    # Nobody comes or goes in these, so their range is narrow whatever the faults were.
    still_watch_seconds: Compared
    problems: list[str]


def _seconds(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


def _watch(record: StayRecord, rooms: Collection[str], got: int, through: Interval) -> Compared:
    """The answer has all up to the start of `through`, and nothing after its end."""
    allowed = [record.allowed(stay) for stay in record.stays.values() if stay.room in rooms]
    least = sum(each.least_seconds(through.start) - _ROUNDING for each in allowed)
    most = sum(each.most_seconds(through.end) + _ROUNDING for each in allowed)
    return Compared(got, math.floor(max(least, 0)), math.floor(most))


async def _stats(deployment: ChaosDeployment, rooms: list[str], turn: int = 0) -> httpx.Response:
    first, last = (
        datetime.fromtimestamp(at, UTC) for at in (deployment.record.began_at, time.time())
    )
    query = {"from": str(first.date()), "to": str(last.date()), "room": rooms}
    return await deployment.api.get("/v1/site/stats", query, turn)


class AnswerCheck:
    """Asks for the still rooms' watch time, which grows by the second if history does."""

    def __init__(self, deployment: ChaosDeployment) -> None:
        self.checked = 0
        self.problems: list[str] = []
        self._deployment = deployment
        self._complete_at = 0.0

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with in_background(self._keep_asking()):
            yield

    async def catches_up(self, moment: float) -> None:
        deadline = time.monotonic() + PATIENCE
        while self._complete_at < moment and time.monotonic() < deadline:
            await asyncio.sleep(0.1)
        if self._complete_at < moment:
            self.problems.append(f"no answer showed history complete in {PATIENCE:g} s")

    async def _keep_asking(self) -> None:
        deployment = self._deployment
        while True:
            asked_at = time.time()
            with suppress(httpx.TimeoutException):
                answer = await _stats(deployment, deployment.audience.still_rooms, self.checked)
                self.checked += 1
                if problem := self._judge(answer, asked_at):
                    self.problems = self.problems or [problem]
            await asyncio.sleep(deployment.scale.renewal / 2)

    def _judge(self, answer: httpx.Response, asked_at: float) -> str | None:
        deployment = self._deployment
        if answer.status_code != 200:
            return None if answer.status_code == 503 else f"history answered {answer.status_code}"
        fields: dict[str, Any] = answer.json()
        said = _seconds(fields["complete_at"]) if fields.get("complete_at") else 0
        self._complete_at = max(self._complete_at, said)
        # An answer that is not marked claims to be no more behind than the manual allows.
        claimed = (
            said if fields.get("stale") else max(said, asked_at - deployment.scale.history_overdue)
        )
        through = Interval(claimed, time.time())
        watch = _watch(
            deployment.record, deployment.audience.still_rooms, fields["watch_seconds"], through
        )
        if watch.right:
            return None
        marks = {name: fields.get(name) for name in ("complete_at", "stale")}
        return f"history gave watch_seconds {watch} with {marks}"


async def wait_for_arrivals(deployment: ChaosDeployment) -> None:
    """Until SQL has the first audience. A loss before that could blur when the residents came."""
    now, deadline = time.time(), time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        with suppress(LoadError, httpx.TimeoutException):
            if deployment.record.stays.keys() <= {
                row["viewer"] for row in await _visits(deployment)
            }:
                deployment.record.archived_at = now
                return
        await asyncio.sleep(deployment.scale.renewal / 2)


async def end_all_visits(deployment: ChaosDeployment) -> None:
    """Everybody leaves, and history gets the time to learn of it."""
    await asyncio.sleep(deployment.record.calm_at - time.time())
    await deployment.audience.leave()
    await asyncio.sleep(deployment.scale.grace)
    deadline = time.monotonic() + PATIENCE
    rooms = set(deployment.audience.still_rooms)
    while time.monotonic() < deadline:
        with suppress(LoadError, httpx.TimeoutException):
            rows = await _visits(deployment)
            # The residents of a shard are the last to leave it.
            if rooms <= {row["room"] for row in rows} and all(row["left_at"] for row in rows):
                return
        await asyncio.sleep(deployment.scale.renewal / 2)


async def _visits(deployment: ChaosDeployment) -> list[dict[str, str]]:
    answer = _required(await deployment.api.get("/v1/site/visits", {"format": "csv"}))
    rows = csv.DictReader(io.StringIO(answer.content.decode("utf-8-sig")))
    # The record does not have the scenes' pages.
    return [row for row in rows if not row["room"].startswith(ROOM_STEM)]


def _required(answer: httpx.Response) -> httpx.Response:
    if answer.status_code != 200:
        raise LoadError(f"history answers {answer.status_code}: {answer.text}")
    return answer


async def audit(deployment: ChaosDeployment) -> AuditResult:
    """Call this after `end_all_visits`."""
    record, audience = deployment.record, deployment.audience
    rows = await _visits(deployment)
    by_viewer: dict[str, list[dict[str, str]]] = defaultdict(list)
    for row in rows:
        by_viewer[row["viewer"]].append(row)
    allowed = {viewer: record.allowed(stay) for viewer, stay in record.stays.items()}
    wrong: dict[str, list[str]] = defaultdict(list)
    for viewer in sorted(allowed.keys() | by_viewer.keys()):
        for kind, detail in _wrong_visits(record, viewer, by_viewer[viewer]):
            wrong[kind].append(f"{viewer}{detail}")

    async def watch(rooms: list[str]) -> Compared:
        got = _required(await _stats(deployment, rooms)).json()["watch_seconds"]
        return _watch(record, rooms, got, Interval(time.time(), time.time()))

    for room in audience.still_rooms + audience.busy_rooms:
        if not (compared := await watch([room])).right:
            wrong["rooms with wrong watch_seconds"].append(f"{room} {compared}")
    return AuditResult(
        Compared(
            len(rows),
            sum(each.fewest_visits for each in allowed.values()),
            sum(each.most_visits for each in allowed.values()),
        ),
        len(wrong.get("split visits", ())),
        await watch(audience.still_rooms + audience.busy_rooms),
        await watch(audience.still_rooms),
        [f"{len(all_)} {kind}: {', '.join(all_[:_MOST_EXAMPLES])}" for kind, all_ in wrong.items()],
    )


def _wrong_visits(
    record: StayRecord, viewer: str, visits: list[dict[str, str]]
) -> Iterator[tuple[str, str]]:
    stay = record.stays.get(viewer)
    if stay is None or any(visit["room"] != stay.room for visit in visits):
        yield "visits that nobody made", ""
        return
    allowed, where = record.allowed(stay), f" in {stay.room}"
    if len(visits) < allowed.fewest_visits:
        yield "missing visits", where
    elif len(visits) > allowed.most_visits:
        spans = (f"{visit['joined_at']} to {visit['left_at']}" for visit in visits)
        yield "split visits", f"{where} ({'; '.join(spans)})"
    elif not all(visit["left_at"] for visit in visits):
        yield "visits that never end", where
    elif visits:
        dates = ("joined_at", visits[0], allowed.joined), ("left_at", visits[-1], allowed.left)
        for name, visit, within in dates:
            at = _seconds(visit[name])
            if abs(off := at - min(max(at, within.start), within.end)) > _ROUNDING:
                yield "misdated visits", f" {name} {visit[name]} ({off:+.3f} s)"
