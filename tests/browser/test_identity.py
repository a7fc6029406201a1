"""All that a page remembers belongs to one user, and goes when the user changes."""

import pytest
import pytest_asyncio
from playwright.async_api import expect

from loadtest.rig import Proxy
from tests.browser.support import (
    EVERY_FEATURE,
    Session,
    becomes,
    count_element,
    has_viewers,
    import_client,
    join_in_script,
    reaches,
    set_attribute,
    token,
)
from tests.support import eventually

pytestmark = pytest.mark.asyncio(loop_scope="module")

SIGNED = 'token-url="/who"'
NAMES = "heard.members.at(-1)?.items.map(member => member.viewer)"
NEWEST = "heard.members.at(-1)?.items[0]"


@pytest.fixture(scope="module")
def server(serve_for_module):
    return serve_for_module(**EVERY_FEATURE | {"guest_room": "t*", "user_room": "*"}, grace=2)


@pytest_asyncio.fixture(loop_scope="module")
async def session(profile):
    return await Session.of(profile)


@pytest.fixture
def doc(room):
    return f"doc-{room}"


@pytest.mark.parametrize("after", ["guest", "stranger", "error page"])
async def test_nothing_of_the_last_user_stays(server, publish, profile, session, enter, doc, after):
    profile.expects_failed_requests = True
    await enter(doc, token=token(doc))
    session.token = token("ann", watch=[doc])
    body = f"""{count_element(doc, SIGNED)}
      <presence-members room="{doc}" {SIGNED}></presence-members>
      <presence-status viewer="{doc}" {SIGNED}></presence-status>"""
    page = await profile.open(publish(server, body))
    await join_in_script(page, doc, members=5)
    await import_client(page)
    await page.evaluate(
        "(id) => { connect({ tokenUrl: '/who' }).watchViewers([id], (all) => window.seen = all) }",
        doc,
    )
    await expect(page.get_by_role("img")).to_have_count(3)
    await becomes(page, "window.seen?.length", 1)

    session.token = {
        "guest": "",
        "stranger": token("bob", rooms=["another"]),
        "error page": "<html>",
    }[after]
    await set_attribute(page.locator("presence-count"), "token-url", "/who")
    await expect(page.get_by_role("img")).to_have_count(0)
    await expect(page.locator("presence-count")).to_be_empty()
    await becomes(page, f"[{NAMES}, seen, heard.reset.length]", [[], [], 1])


async def test_a_fresh_element_shows_nothing_until_its_source_has_answered(
    server, publish, profile, session, doc
):
    strip = f'<presence-members room="{doc}" {SIGNED}></presence-members>'
    session.token = token("ann")
    page = await profile.open(publish(server, strip))
    await expect(page.get_by_role("img", name="ann")).to_be_visible()

    session.token = token("bob")
    session.may_answer.clear()
    await page.locator("presence-members").evaluate("it => it.replaceWith(it.cloneNode())")
    await eventually(lambda: session.asked == 2)
    assert await page.get_by_role("img").count() == 0
    session.may_answer.set()
    await expect(page.get_by_role("img")).to_have_text(["B"])


@pytest.mark.parametrize("ids", [("ann", "bob"), (2**62 + 1, 2**62 + 2)])
async def test_what_was_done_before_a_change_of_user_goes_and_what_follows_it_stays(
    server, publish, profile, session, doc, ids
):
    first, second = (Session.sign(sub=each) for each in ids)
    session.token = first
    page = await profile.open(publish(server))
    await join_in_script(page, doc, tokenUrl="/who", members=5)
    await page.evaluate("room.setState({ of: 'first' })")
    await becomes(page, f"{NEWEST}?.state", {"of": "first"})

    await page.evaluate("token => room.setToken(token)", second)
    await becomes(page, f"[{NAMES}, {NEWEST}?.state]", [[str(ids[1])], None])
    await page.evaluate(
        """(token) => {
          room.add("likes", 2);
          room.setToken(async () => token);
          room.setState({ of: "next" });
          room.add("likes", 5);
        }""",
        first,
    )
    await becomes(page, f"[{NAMES}, {NEWEST}?.state]", [[str(ids[0])], {"of": "next"}])
    await eventually(lambda: page.evaluate("heard.count.at(-1).counters.likes >= 5"))
    lost = await page.evaluate("heard.error.map(error => [error.code, error.by])")
    assert lost == [["add_lost", 2]]
    pairs = "heard.members.flatMap(({ items }) => items).map((it) => [it.viewer, it.state?.of])"
    assert not any(state for viewer, state in await page.evaluate(pairs) if viewer == str(ids[1]))


async def test_one_new_token_is_fetched_before_a_refusal_is_final(
    server, publish, profile, session, doc
):
    session.token = token("ann", rooms=[doc])
    page = await profile.open(publish(server, count_element(doc, SIGNED)))
    element = page.locator("presence-count")
    await expect(element).to_have_text("1")
    session.token = token("ann", rooms=[f"{doc}-granted"])
    await set_attribute(element, "room", f"{doc}-granted")
    await expect(element).to_have_text("1")
    await set_attribute(element, "room", f"{doc}-never")
    await expect(element).to_have_attribute("state", "closed")
    assert (session.asked, len(profile.sockets)) == (3, 1)


async def test_a_token_is_renewed_before_it_expires_whatever_it_opens(
    server, publish, profile, session, room
):
    session.token = token("ann", 5)
    page = await profile.open(publish(server, count_element(room, SIGNED)))
    await expect(page.locator("presence-count")).to_have_text("1")
    session.token = token("ann")
    await eventually(lambda: {"type": "token", "token": session.token} in profile.sent)
    assert len(profile.sockets) == 1


async def test_the_attribute_signs_in_again_after_a_script_has_signed_out(
    server, publish, profile, session, api, room
):
    session.token = token("ann")
    page = await profile.open(publish(server, count_element(room, f'{SIGNED} guest="g"')))
    await join_in_script(page, room, guest="g")
    await has_viewers(api, room, ["ann"])
    await page.evaluate("room.setToken(null)")
    await has_viewers(api, room, ["guest:g"])
    session.token = token("bob")
    await page.locator("presence-count").evaluate("it => { it.tokenUrl = '/who' }")
    await has_viewers(api, room, ["bob"])


async def test_a_kick_does_not_keep_the_next_user_out(server, publish, profile, api, room):
    page = await profile.open(publish(server))
    await join_in_script(page, room, token=token(room))
    await reaches(page, "open")
    await api.post(f"/v1/viewers/{room}/kick", json={})
    await reaches(page, "closed")
    await page.evaluate("token => room.setToken(token)", token("bob"))
    await has_viewers(api, room, ["bob"])


async def test_a_reconnect_does_not_undo_another_tabs_name_or_state(server, publish, profile, doc):
    profile.expects_failed_requests = True
    with Proxy(server.port) as proxy:
        tabs = [await profile.open(publish(proxy)), await profile.open(publish(server))]
        for tab, name in zip(tabs, ("Old", "New"), strict=True):
            await join_in_script(tab, doc, token=token("ann", info={"name": name}), members=1)
            await tab.evaluate("(name) => room.setState({ name })", name)
            await becomes(tab, f"{NEWEST}?.state", {"name": name})
            # Ages are told in tenths of a second.
            await tab.wait_for_timeout(200)
        proxy.cut()
        await becomes(tabs[0], "heard.state", ["connecting", "open"] * 2)
        await tabs[0].evaluate("room.add('likes')")
        await becomes(tabs[0], "heard.count.at(-1).counters.likes", 1)
        shown = f"[{NEWEST}.info.name, {NEWEST}.state?.name]"
        assert [await tab.evaluate(shown) for tab in tabs] == [["New", "New"]] * 2

        await tabs[1].close()
        await becomes(tabs[0], shown, ["New", "Old"])
        await tabs[0].close()


async def test_a_state_ends_with_its_handle(server, publish, profile, doc):
    page = await profile.open(publish(server))
    await join_in_script(page, doc, token=token("ann"), members=1)
    await import_client(page)
    await page.evaluate("(name) => (window.editor = join(name)).setState({ typing: 1 })", doc)
    await becomes(page, f"{NEWEST}?.state", {"typing": 1})
    await page.evaluate("editor.leave()")
    await becomes(page, f"{NEWEST}.state", None)


async def test_tabs_follow_one_tabs_login_and_logout_as_one_viewer(
    server, publish, profile, session, api, enter, room
):
    url = publish(server, count_element(room, SIGNED))
    tabs = [await profile.open(url) for _ in range(2)]
    await api.sees(f"/v1/rooms/{room}", connections=2)
    [guest] = (await api.read(f"/v1/rooms/{room}/viewers"))["items"]
    for viewer, session.token in (room, token(room)), (guest["viewer"], ""):
        await set_attribute(tabs[0].locator("presence-count"), "token-url", "/who")
        await has_viewers(api, room, [viewer])
        await api.sees(f"/v1/rooms/{room}", connections=2)
    await api.sees(f"/v1/rooms/{room}", count=1, recent=1, total=1, peak=1)
    # Once a second visitor is archived, so is all that went before.
    await enter(room, guest="last")
    await api.sees(f"/v1/rooms/{room}/stats", pv=3, uv=2)


async def test_a_page_that_is_restored_does_not_enter_as_the_last_user(
    server, publish, profile, session, api, doc
):
    session.token = token(doc)
    page = await profile.open(publish(server, count_element(doc, SIGNED)))
    await expect(page.locator("presence-count")).to_have_text("1")
    await page.evaluate("dispatchEvent(new Event('pagehide'))")
    await api.sees(f"/v1/rooms/{doc}", count=0)
    session.token = token("bob")
    session.may_answer.clear()
    await page.evaluate("dispatchEvent(new Event('pageshow'))")
    await expect(page.locator("presence-count")).to_be_empty()
    session.may_answer.set()
    await has_viewers(api, doc, ["bob"])
    assert len(profile.sockets) == 2


async def test_elements_that_keep_coming_do_not_each_ask(server, publish, profile, session, room):
    session.token = token("ann", watch_globs=["*"])
    page = await profile.open(publish(server, count_element(room, SIGNED)))
    add_line = """(viewer) => {
      const dot = document.createElement("presence-status");
      document.body.append(Object.assign(dot, { viewer, tokenUrl: "/who" }));
    }"""
    for line in range(1, 13):
        await page.evaluate(add_line, f"user-{line}")
        await expect(page.locator("presence-status[status]")).to_have_count(line)
    assert session.asked <= 6


async def test_a_new_token_reopens_all_that_was_forbidden(server, publish, profile, session, doc):
    session.token = token("ann", rooms=[doc])
    body = count_element(doc, SIGNED) + count_element(f"{doc}-vip", SIGNED)
    page = await profile.open(publish(server, body))
    await expect(page.locator("[state=closed]")).to_have_count(1)
    session.token = token("ann")
    await set_attribute(page.locator("presence-count").first, "token-url", "/who")
    await expect(page.locator("presence-count")).to_have_text(["1", "1"])
