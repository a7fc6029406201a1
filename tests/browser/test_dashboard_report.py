"""A show's report: its attendance, its files and its printout all say the same."""

import asyncio
import csv
import io
import re
import zipfile

import pytest
import pytest_asyncio
from playwright.async_api import expect

from tests.browser.dashboard import ZONE, archived, button, card, downloaded, figure, sign_in
from tests.browser.support import JWT_KEY, becomes, token
from tests.support import Operator, Viewer

pytestmark = pytest.mark.asyncio(loop_scope="module")
LEARNERS = 33
AWAY = {7, 17}

# The list is on the page only while it is being printed.
_NOTE_PRINTOUTS = """() => addEventListener("beforeprint", () => {
  const texts = (selector) => [...document.querySelectorAll(`.printout ${selector}`)]
    .map((element) => element.textContent);
  window.paper = {
    names: texts(".person > span > bdi"),
    lines: texts("> :is(p, .notice)"),
    head: texts(".subject"),
    signature: texts(".signature p"),
  };
})"""


@pytest.fixture(scope="module")
def server(serve_for_module):
    return serve_for_module(jwt_key=JWT_KEY, guest_room="*", timezone=ZONE)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def lesson(server):
    """The page of an ended show. Two learners were away all along, and one left early."""

    def url(number):
        learner = token(f"{4200 + number:06}", profile={"name": f"Learner {number}"})
        status = "away" if number in AWAY else "online"
        return server.socket_url("class", token=learner, status=status)

    def all_stayed(page):
        return page.get("total") == LEARNERS

    async with Operator(server) as api:
        show = (await api.post("/v1/rooms/class/shows", json={"title": "Lesson"})).json()["id"]
        path = f"/v1/rooms/class/shows/{show}"
        learners = await asyncio.gather(*(Viewer.open(url(n)) for n in range(1, LEARNERS + 1)))
        await archived(api, f"{path}/viewers", all_stayed, min_seconds=1)
        await learners[0].close()
        await api.sees("/v1/rooms/class", count=LEARNERS - 1)
        await api.post(f"{path}/end")
        await asyncio.gather(*(learner.abort() for learner in learners))
    return f"rooms/class/shows/{show}"


async def printed(page):
    await page.evaluate(_NOTE_PRINTOUTS)
    await page.pdf()
    return await page.evaluate("paper")


async def test_the_list_the_files_and_the_paper_agree_with_the_tiles(server, profile, lesson):
    page = await sign_in(profile, server, lesson)
    attendance = card(page, "Attendance")
    await expect(figure(page, "Total viewers")).to_have_text(str(LEARNERS))
    await expect(attendance.locator(".count")).to_have_text(str(LEARNERS))
    await button(attendance, "Next page").click()
    await expect(attendance).to_contain_text("Page 2")
    paper = await printed(page)
    assert sorted(paper["names"]) == sorted(f"Learner {n}" for n in range(1, LEARNERS + 1))
    assert paper["lines"] == [f"{LEARNERS} in all"]
    assert paper["signature"] == ["Host", "Signature", "Date"]

    await attendance.get_by_label("Name or id").fill("NER 17")
    await expect(attendance.locator("td.numeric").last).to_have_text("0 s")
    await attendance.get_by_label("Name or id").fill("7")
    await expect(attendance.locator(".count")).to_have_text("3")
    await attendance.get_by_label("Active at least").fill("a while")
    await expect(attendance.get_by_role("alert")).to_contain_text("takes a number of minutes")
    await expect(button(attendance, "CSV")).to_be_hidden()
    await attendance.get_by_label("Active at least").fill("0.02")
    await expect(attendance.locator(".person > span")).to_have_text(["Learner 27 004227"])

    named = "active at least 0.02 min · name or id has “7”"
    paper = await printed(page)
    assert paper["names"] == ["Learner 27"]
    assert paper["lines"] == [f"1 of {LEARNERS}, filtered: {named}"]
    assert paper["head"][0].startswith("class · Lesson") and paper["head"][0].endswith(named)

    name, content = await downloaded(page, button(attendance, "CSV"))
    rows = csv.DictReader(content.decode("utf-8-sig").splitlines())
    assert [row["profile.name"] for row in rows] == ["Learner 27"]
    assert name.endswith("-attendance-filtered.csv")
    name, content = await downloaded(page, button(attendance, "Excel"))
    with zipfile.ZipFile(io.BytesIO(content)) as book:
        text = b"".join(map(book.read, book.namelist()))
    assert name.endswith(".xlsx") and b">004227<" in text and b">004217<" not in text

    await page.emulate_media(media="print")
    await expect(attendance).to_be_hidden()
    await expect(figure(page, "Total viewers")).to_be_visible()


async def test_a_phone_shows_times_arrivals_and_departures(server, new_profile, lesson):
    profile = await new_profile(viewport={"width": 320, "height": 640})
    page = await sign_in(profile, server, lesson)
    await expect(card(page, "Attendance").locator("td.times").first).to_be_visible()
    await expect(page.locator(".flow .left")).to_be_visible()
    assert await page.evaluate("document.documentElement.scrollWidth") <= 320

    _, content = await downloaded(page, button(page, "Curve CSV"))
    steps = list(csv.DictReader(content.decode("utf-8-sig").splitlines()))
    assert [sum(int(step[side]) for step in steps) for side in ("joined", "left")] == [LEARNERS, 1]
    await page.locator(".chart").press("Home")
    for step in steps:
        values = page.locator(".tooltip :is(.peak, .joined, .left) b")
        await expect(values).to_have_text([step["peak"], step["joined"], step["left"]])
        await page.keyboard.press("ArrowRight")


async def test_a_long_list_is_printed_whole_or_not_for_signing(server, profile, api, room):
    ids = [f"u{number}" for number in range(1100)]
    show = (await api.post(f"/v1/rooms/{room}/shows")).json()["id"]
    await api.post(f"/v1/rooms/{room}/heartbeats", json={"viewers": ids, "ttl": 600})
    await archived(
        api, f"/v1/rooms/{room}/shows/{show}/viewers", lambda it: it.get("total") == len(ids)
    )
    page = await sign_in(profile, server, f"rooms/{room}/shows/{show}")
    await expect(card(page, "Attendance").locator(".count")).to_have_text("1,100")
    await page.evaluate(_NOTE_PRINTOUTS)
    # Headless Chromium has no dialog to open, and laying out so many pages is slow.
    await page.evaluate("""() => {
      window.print = () => ["beforeprint", "afterprint"].map((it) => dispatchEvent(new Event(it)));
      print();
    }""")
    paper = await page.evaluate("paper")
    assert "Only the first 500 are listed" in paper["lines"][1] and not paper["signature"]

    await button(page, "Print").click()
    await becomes(page, "paper.signature.length", 3)
    paper = await page.evaluate("paper")
    assert sorted(paper["names"]) == sorted(ids)
    assert paper["lines"][0] == "1,100 in all" and paper["lines"][1].startswith("Not final")


async def test_a_first_step_that_is_cut_has_one_bar_and_ends_on_the_minute(server, profile):
    page = await sign_in(profile, server, "bans")
    until = await page.evaluate("""async () => {
      const { Chart } = await import("./assets/dashboard/chart.js");
      const { upToLastPoint } = await import("./assets/dashboard/views/curve.js");
      const points = [{ at: "2026-05-01T12:07:40Z", mean: 2, peak: 2, joined: 2, left: 0 }];
      const chart = new Chart(new AbortController().signal);
      document.querySelector("main").append(chart.element);
      chart.draw(points);
      return upToLastPoint({ step: 60 }, points).until;
    }""")
    assert until == "2026-05-01T12:08:00.000Z"
    await expect(page.locator(".chart time")).to_have_text([re.compile(":07$")])
    bar, strip = [await page.locator(it).bounding_box() for it in (".flow .joined", ".flow")]
    assert 0 < bar["width"] < strip["width"] / 10


async def test_only_everybody_is_100_percent_and_only_nobody_0(server, profile):
    page = await sign_in(profile, server, "bans")
    written = await page.evaluate("""async () => {
      const { percent } = await import("./assets/dashboard/format.js");
      return [0, 1, 550, 1099, 1100].map((viewers) => percent(viewers / 1100));
    }""")
    assert written == ["0%", "<1%", "50%", ">99%", "100%"]
