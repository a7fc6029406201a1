"""What the tests of the dashboard share."""

from datetime import UTC, datetime
from pathlib import Path

from playwright.async_api import expect

from tests.support import eventually

# A zone where it is about noon, so that no test runs into midnight.
ZONE = f"Etc/GMT{datetime.now(UTC).hour - 12:+}"


async def sign_in(profile, server, place="", key=None):
    page = await profile.open(f"{server.url}/dashboard#/{place}")
    await page.locator("#key").fill(key or server.api_key)
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("navigation")).to_be_visible()
    return page


async def hurry(page):
    """Makes the page read everything again often, as it does whenever its tab comes back."""
    come_back = "document.dispatchEvent(new Event('visibilitychange'))"
    await page.evaluate(f"setInterval(() => {come_back}, 400)")


async def go(page, place):
    await page.evaluate("place => { location.hash = `#/${place}` }", place)


async def archived(api, path, check, **params):
    """Waits for history, which the dashboard reads only every ten seconds."""

    async def is_there():
        return check(await api.read(path, **params))

    await eventually(is_there)


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def figure(scope, label):
    return scope.locator(f'.figure:has(dt:text-is("{label}")) dd').first


async def confirm(page, verb):
    await button(page.get_by_role("dialog"), verb).click()
    await expect(page.get_by_role("dialog")).to_have_count(0)


async def downloaded(page, trigger):
    """The name that the file is offered under, and its bytes."""
    async with page.expect_download() as waiting:
        await trigger.click()
    download = await waiting.value
    return download.suggested_filename, Path(await download.path()).read_bytes()


async def saved(page, trigger):
    _, content = await downloaded(page, trigger)
    return content.decode("utf-8-sig")


def toast(page, text):
    return page.locator("#toasts").get_by_text(text)
