"""Times every report and page, and a quick report beside slow ones."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta

import httpx

from loadtest.queries.past import CLASS, DAYS, KIOSK, LOBBY, WEBINAR
from loadtest.queries.pulse import QUICK, Measurement, Pulse, timed

REPEATS = 3
SLOW = (
    f"rooms/{LOBBY}/shows/current",
    f"rooms/{LOBBY}/shows/current/viewers",
    f"rooms/{LOBBY}/visits?users=1",
    f"rooms/{WEBINAR}/shows/current/viewers?format=xlsx",
)


def time_reports(client: httpx.Client, last_day: date) -> Iterator[Measurement]:
    """Each is the slowest of a few tries, and the first try finds the caches cold."""
    for path in _paths(client, last_day):
        timing, answer = _slowest(client, path)
        yield timing
        if answer.is_success and (cursor := answer.json().get("next")):
            next_page = str(httpx.URL(path).copy_add_param("cursor", cursor))
            yield _slowest(client, next_page)[0]._replace(name="  its next page")


def time_files(client: httpx.Client) -> Iterator[Measurement]:
    """Whole downloads, which take as long as their rows do."""
    paths = (f"rooms/{WEBINAR}/shows/current/viewers", f"rooms/{CLASS}/shows/current/viewers")
    for path in paths:
        for format in ("csv", "xlsx"):
            yield timed(client, f"{path}?format={format}")[0]._replace(limit=None)
    yield timed(client, f"rooms/{LOBBY}/visits?format=xlsx", also_fine=400)[0]


def time_crowding(client: httpx.Client, pulse: Pulse) -> Iterator[Measurement]:
    """Runs the slowest reports all at once, while the pulse asks for its quick one."""
    with pulse.watching(f"{len(SLOW)} slow reports") as seen, ThreadPoolExecutor() as threads:
        for timing, _ in threads.map(lambda path: timed(client, path), SLOW):
            yield timing._replace(name=f"at once: {timing.name}", limit=None)
    yield from seen


def _slowest(client: httpx.Client, path: str) -> tuple[Measurement, httpx.Response]:
    tries = [timed(client, path)]
    while len(tries) < REPEATS and tries[-1][0].is_fine:
        tries.append(timed(client, path))
    return max(tries, key=lambda each: (not each[0].is_fine, each[0].seconds))


def _paths(client: httpx.Client, last_day: date) -> Iterator[str]:
    first_day, day = last_day - timedelta(DAYS), last_day - timedelta(20)
    days = f"from={first_day}&to={last_day}"
    one_day = f"since={day}&until={day + timedelta(1)}"
    for subject in ("site", f"rooms/{LOBBY}"):
        yield f"{subject}/stats?{days}"
        yield f"{subject}/series?{one_day}&limit=1000"
        yield f"{subject}/series?since={first_day}&step=86400"
        yield f"{subject}/visits"
        yield f"{subject}/visits?order=newest&users=1"
        yield f"{subject}/visits?{one_day}"
        yield f"{subject}/visits?since={day}T12:00&until={day}T13:00"
        yield f"{subject}/visits?viewer={KIOSK}&order=newest"
    yield QUICK
    yield f"site/stats/rooms?{days}"
    yield f"site/stats/rooms?{days}&q=class-19"
    yield f"site/returning?day={day}&day={day + timedelta(1)}"
    yield f"site/returning?day={first_day + timedelta(1)}&day={day}"
    yield f"viewers/{KIOSK}/days"
    yield "profiles?q=learner+4217"
    yield f"profiles?q=learner+4217&room={LOBBY}"
    for room in (LOBBY, WEBINAR, CLASS):
        yield f"rooms/{room}/shows"
        yield f"rooms/{room}/first"
        yield from _of_show(room, "current")
    ended = client.get(f"rooms/{WEBINAR}/shows").raise_for_status().json()["items"][1]
    yield from _of_show(WEBINAR, ended["id"])


def _of_show(room: str, show: str) -> Iterator[str]:
    path = f"rooms/{room}/shows/{show}"
    yield path
    yield f"{path}/viewers"
    yield f"{path}/viewers?users=1&min_active_seconds=600"
    yield f"{path}/viewers?q=learner+4217"
    yield f"rooms/{room}/series?show={show}&step=3600"
