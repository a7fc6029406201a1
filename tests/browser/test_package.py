"""The npm package, and the examples of docs/frameworks.md, in sites that are really built."""

import json

import pytest
from playwright.async_api import expect

from presence_ws import __version__
from tests.browser.sites import ROOT, TOOLS, Workspace, example, hosting, npm, run
from tests.browser.support import EVERY_FEATURE, becomes, changed_timer, has_viewers, token
from tests.policy.support import set_policy
from tests.support import eventually, require_program

pytestmark = [pytest.mark.asyncio(loop_scope="module"), pytest.mark.without_history]


@pytest.fixture(scope="module")
def server(serve_for_module):
    return serve_for_module(**EVERY_FEATURE)


@pytest.fixture(scope="module")
def workspace(tmp_path_factory, server):
    return Workspace(tmp_path_factory.mktemp("sites"), server.url)


@pytest.fixture(scope="module")
def visit(workspace):
    """`await visit(profile, site)` opens a page of a built site."""
    with hosting(workspace.folder) as origin:

        async def visit(profile, site, name="index.html", user=None):
            if user:
                await sign_in(profile, user)
            return await profile.open(f"{origin}/{site.relative_to(workspace.folder)}/dist/{name}")

        yield visit


@pytest.fixture(scope="module")
def react_sites(workspace):
    files = {"Document.tsx": example("tsx")}
    return {major: workspace.build("react", f"react{major}/site", files) for major in (18, 19)}


@pytest.fixture(params=[18, 19])
def major(request):
    return request.param


@pytest.fixture
def probe(visit, react_sites, major):
    """`await probe(profile)` opens a page on which `show` calls hooks."""
    return lambda profile, **more: visit(profile, react_sites[major], "empty.html", **more)


@pytest.fixture(scope="module")
def vue_site(workspace):
    files = {"Room.vue": example("vue"), "vite.config.js": example("js")}
    return workspace.build("vue", "vue", files)


@pytest.fixture(scope="module")
def webpack_site(workspace):
    return workspace.build("webpack", "webpack", {})


async def sign_in(profile, user):
    cookie = {"name": "session", "value": token(user, watch=["bob"])}
    await profile.context.add_cookies([{**cookie, "domain": "127.0.0.1", "path": "/"}])


def call(hook, *args, **more):
    return {"hook": hook, "args": list(args), **more}


async def show(page, *calls):
    await page.evaluate("(calls) => show(...calls)", list(calls))


async def test_the_package_has_the_servers_version():
    assert json.loads((ROOT / "client" / "package.json").read_text())["version"] == __version__


async def test_it_installs_from_a_clone_and_node_imports_it_without_react(tmp_path):
    (tmp_path / ".npmrc").write_text("install-links=true")
    npm("install", ROOT / "client", cwd=tmp_path)
    assert [each.name for each in (tmp_path / "node_modules").glob("[!.]*")] == ["presence-ws"]
    script = """
      import { configure, connect, join } from "presence-ws";
      configure({ server: "/presence" });
      for (const misuse of [() => join("lobby"), connect, () => configure({ server: "a.test" })]) {
        try { misuse(); } catch (error) { console.log(error.message); }
      }"""
    said = run(require_program("node"), "--input-type=module", "--eval", script, cwd=tmp_path)
    assert said.splitlines() == [
        *['presence: without a page, server must start with http, and is "/presence"'] * 2,
        'presence: server must start with http://, https:// or /, and is "a.test"',
    ]


async def test_the_react_site_passes_the_type_check(react_sites, major):
    # Checking the declarations themselves is slow, and once is enough.
    run(TOOLS / "tsc", "--skipLibCheck", str(major == 18).lower(), cwd=react_sites[major])


async def test_the_vue_site_passes_the_type_check(vue_site):
    run(TOOLS / "vue-tsc", "--skipLibCheck", cwd=vue_site)


async def test_react_hydrates_elements_that_are_already_live(
    profile, visit, react_sites, major, enter
):
    room = f"doc-react{major}"
    await enter(room, token=token("bob"))
    page = await visit(profile, react_sites[major], user="ann")
    await expect(page.locator("presence-count")).to_have_text("2")
    await expect(page.get_by_role("img")).to_have_count(2)
    await page.evaluate("window.rendered = document.querySelector('presence-count'); hydrate()")

    await expect(page.locator("li")).to_have_text("bob is online")
    await page.get_by_role("button").click()
    await expect(page.get_by_role("button")).to_have_text("1 likes")
    await page.locator("textarea").focus()
    await expect(page.locator("output")).to_have_text("1 typing")
    await expect(page.locator("presence-count")).to_have_text("2")
    assert await page.evaluate("rendered.isConnected")
    assert len(profile.sockets) == 1


async def test_a_hook_follows_its_room_on_one_socket_with_an_inline_token(
    profile, probe, enter, api, room
):
    first, second = f"{room}-1", f"{room}-2"
    await enter(first, guest="other")
    page = await probe(profile)
    for ttl in (600, 601):
        await show(page, call("useRoom", first, inlineToken=token("ann", ttl)))
        await becomes(page, "[latest()?.count, latest()?.state]", [2, "open"])

    await show(page, call("useRoom", second, inlineToken=token("ann")))
    await becomes(page, "latest().count", 1)
    await api.sees(f"/v1/rooms/{first}", count=1)
    assert not await page.evaluate(f"renders[0].some((r) => r.asked == '{second}' && r.count == 2)")
    assert [each["room"] for each in profile.sent if each["type"] == "join"] == [first, second]
    assert len(profile.sockets) == 1

    await show(page, call("useRoom", None))
    await becomes(page, "[latest().count, latest().state]", [None, "closed"])
    await api.sees(f"/v1/rooms/{second}", count=0)


async def test_a_hook_gives_the_place_in_line(profile, probe, enter, api, room):
    await set_policy(api, room, capacity=1, queue=True)
    seated = await enter(room, guest="seated")
    page = await probe(profile)
    await show(page, call("useRoom", room))
    shown = "['state', 'place', 'waiting', 'count', 'stale'].map((name) => latest()?.[name])"
    await becomes(page, shown, ["waiting", 1, 1, None, False])
    await seated.close()
    await becomes(page, shown, ["open", None, None, 1, False])


async def test_the_newest_token_function_is_asked_after_a_lost_link(profile, probe, api, room):
    page = await probe(profile)
    await show(page, call("useRoom", room, inlineToken=token("ann")))
    await has_viewers(api, room, ["ann"])
    await show(page, call("useRoom", room, inlineToken=token("cat")))
    await page.evaluate("dispatchEvent(new Event('online'))")
    await has_viewers(api, room, ["cat"])


async def test_a_new_token_key_asks_again(profile, probe, api, room):
    page = await probe(profile)
    for user in ("ann", "cat"):
        await sign_in(profile, user)
        options = {"tokenUrl": "/presence-token", "tokenKey": user}
        inline = call("useRoom", f"{room}-1", inlineToken=token(user), options={"tokenKey": user})
        await show(page, inline, call("useRoom", f"{room}-2", options=options))
        await has_viewers(api, f"{room}-1", [user])
        await has_viewers(api, f"{room}-2", [user])


async def test_members_come_and_go_and_a_childs_state_is_set_and_taken_back(
    profile, probe, enter, room
):
    room = f"doc-{room}"
    page = await probe(profile)
    await page.evaluate("(jwt) => { window.getToken = () => jwt }", token("ann"))
    show_sharing = "(calls) => show(...calls.map((c) => ({ ...c, options: { token: getToken } })))"
    members = call("useMembers", room)
    await page.evaluate(show_sharing, [members, call("useRoom", room, state={"typing": True})])
    states = "latest()?.members.map((member) => [member.viewer, member.state])"
    await becomes(page, states, [["ann", {"typing": True}]])

    bob = await enter(room, token=token("bob"))
    await becomes(page, "latest().users", 2)
    await bob.close()
    await page.evaluate(show_sharing, [members])
    await becomes(page, states, [["ann", None]])
    assert await page.evaluate("events") == ["bob joined", "bob left"]
    assert len(profile.sockets) == 1


async def test_lists_follow_their_names_and_report_refusals(profile, probe, enter, room):
    live = f"live-{room}"
    await enter(live, token=token(room))
    page = await probe(profile)
    options = {"token": token("ann", watch=[room, "7"])}
    others = call("useRooms", [live]), call("useTopRooms", "live-*", 100)
    statuses = "latest()?.viewers.map((each) => each.status)"
    await show(page, call("useViewers", [room], options=options), *others)
    await becomes(page, statuses, ["online"])
    for index in (1, 2):
        await becomes(page, f"latest({index}).rooms.find((r) => r.room == '{live}')?.count", 1)

    await page.evaluate("renders[0].length = 0")
    await show(page, call("useViewers", [7, room, "stranger"], options=options), *others)
    await becomes(page, statuses, ["offline", "online"])
    await becomes(page, "latest().error?.code", "watch_forbidden")
    assert await page.evaluate("renders[0].every((render) => render.viewers.length)")


async def test_vue_hydrates_the_page_and_follows_its_room(profile, visit, vue_site, enter, api):
    await enter("doc-vue", token=token("bob"))
    page = await visit(profile, vue_site, user="ann")
    await expect(page.locator("presence-count")).to_have_text("2")
    await page.evaluate("hydrate()")
    await expect(page.locator("output")).to_have_text("0")
    await expect(page.get_by_role("img", name="bob")).to_be_visible()

    await page.evaluate("moveTo('doc-vue-2')")
    await expect(page.locator("presence-count")).to_have_text("1")
    await api.sees("/v1/rooms/doc-vue", count=1)
    await page.evaluate("unmount()")
    await api.sees("/v1/rooms/doc-vue-2", count=0)


async def test_under_webpack_elements_wait_for_the_address(
    profile, visit, webpack_site, server, api, room
):
    assert "file://" not in (webpack_site / "dist" / "main.js").read_text()
    warnings = []
    profile.context.on("console", lambda message: warnings.append(message.text))
    await profile.context.add_init_script(changed_timer(3000, 0))
    page = await visit(profile, webpack_site)
    html = f"""<presence-count id="waits" room="{room}"></presence-count>
      <presence-count id="removed" room="{room}-removed"></presence-count>
      <presence-count id="own" room="{room}-own" server="{server.url}/"></presence-count>"""
    await page.evaluate("(html) => { document.body.innerHTML = html; removed.remove() }", html)
    await expect(page.locator("#own")).to_have_text("1")
    await eventually(lambda: any("configure({ server })" in text for text in warnings))
    with pytest.raises(Exception, match="no server address"):
        await page.evaluate("join('lobby')")

    await page.evaluate("(server) => configure({ server })", server.url)
    await expect(page.locator("#waits")).to_have_text("1")
    await page.evaluate("(room) => void join(room)", f"{room}-script")
    await api.sees(f"/v1/rooms/{room}-script", count=1)
    await api.sees(f"/v1/rooms/{room}-removed", count=0)
    assert len(profile.sockets) == 1


async def test_solid_binds_the_elements_properties(profile, visit, workspace, enter, api):
    await enter("doc-solid", token=token("bob"))
    page = await visit(profile, workspace.build("solid", "solid", {}), user="ann")
    await expect(page.locator("presence-count")).to_have_text("2")
    await expect(page.locator("presence-members span")).to_have_text(["A", "+1"])
    await page.evaluate("setObserve(true)")
    await expect(page.locator("presence-count")).to_have_text("1")
    await page.evaluate("moveTo('doc-solid-2')")
    await expect(page.locator("presence-count")).to_have_text("0")


async def test_a_hook_gives_nothing_of_the_last_user(profile, probe, enter, room):
    room = f"doc-{room}"
    await enter(room, token=token("secret"))
    page = await probe(profile)
    as_ann = {"inlineToken": token("ann"), "options": {"tokenKey": "ann"}}
    await show(page, call("useMembers", room, state={"typing": True}, **as_ann))
    await becomes(page, "latest()?.members.map((each) => each.state)", [{"typing": True}, None])

    await page.evaluate("renders[0].length = 0")
    as_bob = {"inlineToken": token("bob", rooms=["another"]), "options": {"tokenKey": "bob"}}
    await show(page, call("useMembers", room, state={"typing": True}, **as_bob))
    await becomes(page, "latest().error?.code", "room_forbidden")
    assert not await page.evaluate("renders[0].some((render) => render.members.length)")

    as_cy = {"inlineToken": token("cy"), "options": {"tokenKey": "cy"}}
    await show(page, call("useMembers", room, state={"typing": True}, **as_cy))
    newest = "latest().members.slice(0, 1).map((each) => [each.viewer, each.state])"
    await becomes(page, newest, [["cy", None]])


@pytest.mark.parametrize("method", ["replace", "morph"])
async def test_turbo_follows_a_logout_and_a_login(
    profile, visit, workspace, server, api, room, method
):
    room, site = f"doc-{room}", workspace.folder / f"turbo-{method}"
    (site / "dist").mkdir(parents=True)
    (site / "dist" / "index.html").write_text(
        f"""<!doctype html><meta name="turbo-refresh-method" content="{method}">
        <script type="module" src="/node_modules/@hotwired/turbo/dist/turbo.es2017-esm.js"></script>
        <script type="module" src="{server.url}/v1/presence.js"></script>
        <body><presence-members room="{room}" token-url="/presence-token"></presence-members>"""
    )
    page = await visit(profile, site, user="ann")
    await expect(page.get_by_role("img", name="ann")).to_be_visible()
    refresh = "Turbo.visit(location.href, { action: 'replace' })"
    await page.evaluate("window.isSamePage = true")
    await profile.context.clear_cookies()
    await page.evaluate(refresh)
    await api.sees("/v1/viewers/ann", status="offline")
    await sign_in(profile, "bob")
    await page.evaluate(refresh)
    await has_viewers(api, room, ["bob"])
    await expect(page.get_by_role("img")).to_have_text(["B"])
    assert await page.evaluate("isSamePage")
