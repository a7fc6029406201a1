"""One Chromium for each module, whose tests therefore share the module's event loop."""

import asyncio
import shutil
from contextlib import asynccontextmanager

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect

from tests.browser.support import Profile, customer_site
from tests.support import PATIENCE, Operator, Viewer, require_program

expect.set_options(timeout=PATIENCE * 1000)


@asynccontextmanager
async def launched(program):
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=program,
            args=["--disable-gpu", "--no-proxy-server"],
            ignore_default_args=["--disable-back-forward-cache"],
        )
        yield browser
        await browser.close()


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    """The headless shell is Chromium without its windows, so a page costs a quarter as much."""
    program = shutil.which("chromium-headless-shell") or require_program("chromium")
    async with launched(program) as browser:
        yield browser


@pytest_asyncio.fixture(loop_scope="module")
async def whole_browser():
    """For what the headless shell lacks, such as the back/forward cache."""
    async with launched(require_program("chromium")) as browser:
        yield browser


@pytest_asyncio.fixture(loop_scope="module")
async def new_profile(browser):
    """Any uncaught exception or console error in one of these fails the test."""
    profiles = []

    async def new_profile(browser=browser, **options):
        profiles.append(Profile(await browser.new_context(**{"locale": "en-US", **options})))
        return profiles[-1]

    yield new_profile
    for profile in profiles:
        await profile.context.close()
    assert [error for each in profiles for error in each.crashes + each.console_errors] == []


@pytest_asyncio.fixture(loop_scope="module")
async def profile(new_profile):
    return await new_profile()


@pytest.fixture(scope="module")
def publish(tmp_path_factory):
    with customer_site(tmp_path_factory.mktemp("site")) as publish:
        yield publish


@pytest_asyncio.fixture(loop_scope="module")
async def api(server):
    async with Operator(server) as api:
        yield api


@pytest_asyncio.fixture(loop_scope="module")
async def enter(server):
    """`await enter(room, guest="a")` gives a Viewer that is not a browser, once it has a count."""
    viewers = []

    async def enter(room, **query):
        viewers.append(await Viewer.open(server.socket_url(room, **query)))
        await viewers[-1].sees()
        return viewers[-1]

    yield enter
    await asyncio.gather(*(viewer.abort() for viewer in viewers))
