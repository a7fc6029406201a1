"""Lobbies, members and friends: on one socket, and over HTTP where sockets are blocked."""

from html import escape

import pytest
import pytest_asyncio
from playwright.async_api import expect

from tests.browser.support import (
    EVERY_FEATURE,
    HIDEABLE,
    MARKUP_NAME,
    Firewall,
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

pytestmark = [pytest.mark.asyncio(loop_scope="module"), pytest.mark.without_history]

PICTURE = '<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"/>'
# The five seconds between polls pass in one.
QUICK_POLLS = """{
  const { now } = Date;
  const start = now();
  Date.now = () => start + (now() - start) * 5;
  const real = setTimeout;
  window.setTimeout = (action, ms, ...rest) => real(action, ms <= 5000 ? ms / 5 : ms, ...rest);
}"""


@pytest.fixture(scope="module")
def server(serve_for_module):
    return serve_for_module(**EVERY_FEATURE)


@pytest_asyncio.fixture(loop_scope="module", params=["socket", "http"])
async def either(request, server, profile):
    """The way to the server: open, or through a firewall that blocks sockets."""
    if request.param == "socket":
        yield server
        return
    profile.expects_failed_requests = True
    await profile.context.add_init_script(QUICK_POLLS)
    async with Firewall(server).running() as firewall:
        yield firewall


def sent(profile, kind):
    return [message for message in profile.sent if message["type"] == kind]


async def test_a_lobby_of_60_cards_is_one_socket_and_one_request(
    server, publish, profile, enter, room
):
    names = [f"{room}-{number}" for number in range(60)]
    await enter(names[7])
    async with Firewall(server, blocking=False, round_trip=0.2).running() as far:
        cards = "".join(count_element(name, "observe") for name in names)
        page = await profile.open(publish(far, cards))
        counts = page.locator("presence-count[state=open]:not([stale])")
        await expect(counts).to_have_text(["0"] * 7 + ["1"] + ["0"] * 52)
        assert profile.sent == [{"type": "watch_rooms", "rooms": names}]

        await join_in_script(page, names[0])
        await expect(counts.first).to_have_text("1")
        assert len(profile.sockets) == 1
        await page.close()


async def test_a_refused_card_leaves_the_others_filled(either, publish, profile, room):
    names = [f"{room}-{number}" for number in range(6)]
    attributes = f'observe token="{token("ann", rooms=names[1:])}"'
    page = await profile.open(publish(either, "".join(count_element(n, attributes) for n in names)))
    await expect(page.locator("presence-count[state=open]")).to_have_text(["0"] * 5)
    await expect(page.locator("presence-count[state=closed]")).to_be_empty()


async def test_all_elements_with_one_token_url_share_a_socket_and_a_fetch(
    server, publish, profile, api, room
):
    cookies = []

    async def answer(route):
        cookies.append(await route.request.header_value("cookie"))
        await route.fulfill(body=token(room, info={"name": "Ann Lee"}))

    await profile.context.route("**/presence-token", answer)
    signed = 'token-url="/presence-token"'
    url = publish(
        server,
        count_element(room, signed)
        + f'<presence-members room="doc-{room}" {signed}></presence-members>'
        + f'<presence-status viewer="{room}" {signed}></presence-status>',
    )
    await profile.context.add_cookies([{"name": "session", "value": "1", "url": url}])
    page = await profile.open(url)
    await expect(page.locator("presence-count")).to_have_text("1")
    await expect(page.get_by_role("img", name="Ann Lee")).to_have_text("AL")
    await expect(page.get_by_role("img", name="online")).to_be_visible()
    assert (len(profile.sockets), cookies) == (1, ["session=1"])


@pytest.mark.parametrize("status", [204, 401])
async def test_a_token_url_may_say_that_it_is_a_guest(server, publish, profile, api, room, status):
    profile.expects_failed_requests = True
    await profile.context.route("**/who", lambda route: route.fulfill(status=status))
    await profile.open(publish(server, count_element(room, 'token-url="/who" guest="g"')))
    await has_viewers(api, room, ["guest:g"])


async def test_rooms_with_tokens_of_their_own_keep_them(server, publish, profile, api, room):
    first, second, third = (f"{room}-{number}" for number in range(3))
    body = "".join(
        count_element(name, f'token="{token("bo", rooms=[name])}"') for name in (first, second)
    )
    await profile.open(publish(server, body + count_element(third, 'guest="g"')))
    for name, viewer in (first, "bo"), (second, "bo"), (third, "guest:g"):
        await has_viewers(api, name, [viewer])


async def test_members_join_and_leave_but_do_not_leave_by_sliding_out(
    either, publish, profile, enter, room
):
    room = f"doc-{room}"
    names = "heard.members.at(-1)?.items.map(member => member.viewer)"
    await enter(room, token=token("a"))
    page = await profile.open(publish(either))
    await join_in_script(page, room, members=2)
    await becomes(page, names, ["a"])

    await enter(room, token=token("b"))
    await becomes(page, names, ["b", "a"])
    last = await enter(room, token=token("c"))
    await becomes(page, names, ["c", "b"])
    await last.close()
    await becomes(page, names, ["b", "a"])
    events = "[heard.joined, heard.left].map(all => all.map(member => member.viewer))"
    assert await page.evaluate(events) == [["b", "c"], ["c"]]


async def test_state_reaches_the_others_and_outlasts_a_new_socket(
    server, publish, new_profile, api, room
):
    room = f"doc-{room}"
    state = "heard.members.at(-1)?.items[0]?.state"
    writer, reader = [await (await new_profile()).open(publish(server)) for _ in range(2)]
    await join_in_script(reader, room, members=5)
    await join_in_script(writer, room, token=token("ann"))
    await writer.evaluate("for (let line = 1; line <= 500; line++) room.setState({ line })")
    await becomes(reader, state, {"line": 500})

    await writer.evaluate("dispatchEvent(new Event('pagehide'))")
    await becomes(reader, "heard.members.at(-1).users", 0)
    await writer.evaluate("dispatchEvent(new Event('pageshow'))")
    await becomes(reader, state, {"line": 500})
    await writer.evaluate("room.setState({ text: 'é'.repeat(130) })")
    await becomes(writer, "heard.error.map(error => error.code)", ["bad_message"])
    assert await writer.evaluate("heard.state.at(-1)") == "open"


async def test_members_that_are_not_shown_leave_the_count_coming(either, publish, profile, room):
    page = await profile.open(publish(either))
    await join_in_script(page, room, members=5)
    await becomes(page, "heard.error[0]?.code", "members_forbidden")
    await becomes(page, "[heard.count.at(-1)?.count, heard.state.at(-1)]", [1, "open"])


async def test_the_strip_shows_text_as_text_and_loads_only_web_pictures(
    server, publish, profile, enter, room
):
    room = f"doc-{room}"
    url = publish(server, f'<presence-members room="{room}" max="4" observe></presence-members>')
    site = url.rpartition("/")[0]
    await profile.context.route(
        "**/face.svg", lambda route: route.fulfill(body=PICTURE, content_type="image/svg+xml")
    )
    infos = [
        {},
        {},
        {"name": ["no text"], "avatar": {"no": "text"}},
        {"name": MARKUP_NAME, "avatar": "javascript:alert(1)"},
        {"name": "😀 李雷", "avatar": f"data:image/svg+xml,{escape(PICTURE)}"},
        {"name": "Pat", "avatar": f"{site}/face.svg"},
    ]
    users = [await enter(room, token=token(f"u{n}", info=info)) for n, info in enumerate(infos)]
    page = await profile.open(url)
    strip = page.get_by_role("group")
    await expect(strip.locator("span")).to_have_text(["", "😀李", "<S", "U", "+2"])
    await expect(strip.get_by_role("img", name=MARKUP_NAME)).to_be_visible()
    await expect(strip.locator("img")).to_have_attribute("src", f"{site}/face.svg")

    await set_attribute(strip, "labels", "在线,离开,离线")
    await users[-1].send({"type": "status", "status": "away"})
    await expect(strip.get_by_role("img", name="Pat (离开)")).to_be_visible()
    await page.evaluate("""() => {
      const sheet = new CSSStyleSheet();
      sheet.replaceSync("* { --presence-size: 50px } ::part(member) { background: #010203 }");
      document.adoptedStyleSheets = [sheet];
    }""")
    await expect(strip.locator("span").first).to_have_css("width", "50px")
    await expect(strip.locator("span").first).to_have_css("background-color", "rgb(1, 2, 3)")


async def test_a_friend_is_seen_to_come_turn_away_and_go(either, publish, profile, room):
    friend, watcher = token(room), token("ann", watch=[room, "nobody"])
    dot = f'<presence-status viewer="{room}" token="{watcher}"></presence-status>'
    page = await profile.open(publish(either, dot))
    await import_client(page)
    await page.evaluate(
        """([token, ids]) => {
          const me = connect({ token });
          window.errors = [];
          me.on("error", (error) => errors.push(error.code));
          me.watchViewers(ids, (viewers) => (window.seen = viewers.map((each) => each.status)));
        }""",
        [watcher, [room, "stranger", "nobody"]],
    )

    async def shows(status):
        await expect(page.get_by_role("img", name=status)).to_be_visible()
        await becomes(page, "window.seen", [status, "offline"])

    await shows("offline")
    await page.evaluate("token => { window.friend = connect({ token, online: true }) }", friend)
    await shows("online")
    await page.evaluate("friend.setStatus('away')")
    await shows("away")
    await page.evaluate("friend.close()")
    await shows("offline")
    assert await page.evaluate("errors") == ["watch_forbidden"]


async def test_rooms_and_rankings_are_watched_until_stopped(either, publish, profile, enter, room):
    quiet, busy = f"live-{room}-quiet", f"live-{room}-busy"
    for name in quiet, busy, busy:
        await enter(name)
    page = await profile.open(publish(either))
    await import_client(page)
    await page.evaluate(
        """(names) => {
          const me = connect();
          const keep = (key) => (rooms) => {
            window[key] = rooms.filter((it) => names.includes(it.room)).map((it) => it.count);
          };
          window.stopRooms = me.watchRooms(names, keep("listed"));
          me.watchTop("live-*", 60, keep("ranked"));
        }""",
        [quiet, busy],
    )
    await becomes(page, "[window.listed, window.ranked]", [[1, 2], [2, 1]])
    await page.evaluate("stopRooms()")
    await enter(busy)
    await becomes(page, "[listed, ranked]", [[1, 2], [3, 1]])


async def test_hidden_tabs_and_compact_figures_ask_for_fewer_pushes(server, publish, profile, room):
    await profile.context.add_init_script(HIDEABLE)
    page = await profile.open(publish(server, count_element(room, 'compact metric="likes"')))

    async def asks(**options):
        join = {"type": "join", "room": room, "observe": False, "resume": True}
        join |= {"members": 0, "every": 0, **options}
        await eventually(lambda: sent(profile, "join")[-1:] == [join])

    await asks(coarse="likes")
    await page.evaluate("hide(true)")
    await asks(coarse="likes", every=15)
    await page.evaluate("hide(false)")
    await join_in_script(page, room)
    await asks()


async def test_a_compact_figure_that_the_server_lacks_still_counts_its_viewer(
    server, publish, profile, api, room
):
    page = await profile.open(publish(server, count_element(room, 'compact metric="nothing"')))
    await expect(page.locator("[state=open]")).to_be_empty()
    await api.sees(f"/v1/rooms/{room}", count=1)


async def test_an_idle_page_turns_away_until_there_is_input(server, publish, profile, api, room):
    page = await profile.open(publish(server))
    await import_client(page)
    script = "token => { connect({ token, online: true, idleAfter: 0.3 }) }"
    await page.evaluate(script, token(room))
    await api.sees(f"/v1/viewers/{room}", status="away")
    await page.keyboard.press("a")
    await eventually(lambda: {"type": "status", "status": "online"} in profile.sent)


async def test_one_room_is_away_only_when_all_are(server, publish, profile, api, room):
    page = await profile.open(publish(server))
    await import_client(page)
    script = "([token, names]) => { window.rooms = names.map((name) => join(name, { token })) }"
    await page.evaluate(script, [token(room), [room, f"{room}2"]])
    await page.evaluate("rooms[0].setStatus('away')")
    await api.sees(f"/v1/rooms/{room}2", count=1)
    assert (await api.read(f"/v1/viewers/{room}"))["status"] == "online"
    await page.evaluate("rooms[1].setStatus('away')")
    await api.sees(f"/v1/viewers/{room}", status="away")


async def test_a_kick_from_one_room_spares_the_rest(server, publish, profile, api, enter, room):
    body = count_element(f"{room}2", f'guest="{room}"')
    body += count_element(f"{room}3", f'guest="{room}" observe')
    page = await profile.open(publish(server, body))
    counted, observing = page.locator("presence-count").first, page.locator("[observe]")
    await join_in_script(page, room, guest=room)
    await reaches(page, "open")
    await api.post(f"/v1/viewers/guest:{room}/kick", json={"room": room})
    await reaches(page, "closed")
    await enter(f"{room}2")
    await expect(counted).to_have_text("2")
    assert len(profile.sockets) == 1

    await api.post(f"/v1/viewers/guest:{room}/kick", json={"ban_seconds": 60})
    await expect(counted).to_have_attribute("state", "closed")
    await enter(f"{room}3")
    await expect(observing).to_have_text("1")
