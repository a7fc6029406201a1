"""What chaos runs beside a fault must end with it, whatever it is doing just then."""

import asyncio
from types import SimpleNamespace

import pytest

from loadtest.chaos.background import in_background
from loadtest.chaos.pages import ScenePage
from loadtest.chaos.scale import Scale

pytestmark = pytest.mark.without_history


async def test_a_scene_that_is_stopped_while_a_page_leaves_does_not_move_on(serve, room):
    page = ScenePage(SimpleNamespace(nodes=[serve()], room=room, scale=Scale(viewers=0, churn=0)))
    moving = asyncio.create_task(page.leave())
    asyncio.get_running_loop().call_soon(moving.cancel)
    await asyncio.wait([moving])
    assert moving.cancelled()


async def test_a_failure_in_the_background_is_not_lost():
    async def fail():
        raise LookupError

    with pytest.raises(LookupError):
        async with in_background(fail()):
            await asyncio.sleep(0)
