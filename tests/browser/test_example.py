"""docs/example works from a copy outside the repository: by its own tests, and in Chromium."""

import asyncio
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from playwright.async_api import expect

from loadtest.rig import Process, Server, free_port
from tests.browser.support import MARKUP_NAME
from tests.launch.processes import environment
from tests.support import eventually

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "docs" / "example"


@pytest.fixture
def copy(tmp_path):
    """With this Python in place of the README's new environment."""
    folder = shutil.copytree(EXAMPLE, tmp_path / "school")
    (folder / ".venv").symlink_to(sys.prefix)
    return folder


def from_readme(part):
    [line] = re.findall(rf"^\..*{part}.*", (EXAMPLE / "README.md").read_text(), re.MULTILINE)
    return line


def type_in(folder, line):
    result = subprocess.run(line, shell=True, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


class ExampleSite(Process):
    def __init__(self, copy):
        super().__init__()
        self.copy, self.url = copy, f"http://127.0.0.1:{self.port}"

    def command(self):
        return ["sh", "-c", f'cd "$0" && {from_readme("uvicorn")} --port {self.port}', self.copy]

    def environment(self):
        return environment()


class ExampleServer(Server):
    def __init__(self, copy, port):
        super().__init__(port=port)
        self.copy = copy

    def command(self):
        return ["sh", "-c", f'cd "$0" && {from_readme("serve")} --port {self.port}', self.copy]


def test_its_requirements_are_installed_for_these_tests():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    installed = project["dependencies"] + project["optional-dependencies"]["dev"]
    required = re.findall(r"^[\w-]+", (EXAMPLE / "requirements.txt").read_text(), re.MULTILINE)
    assert set(required) <= {re.match(r"[\w-]+", each)[0] for each in installed}


def test_its_own_tests_pass(copy):
    type_in(copy, from_readme("pytest"))


async def sign_up(profile, site, name, email):
    page = await profile.open(site.url)
    form = page.get_by_role("form", name="Create an account")
    for label, value in {"Name": name, "E-mail": email, "Password": "a long password"}.items():
        await form.get_by_label(label).fill(value)
    await form.get_by_role("button").click()
    await expect(page.get_by_role("banner")).to_contain_text(name)
    return page


@pytest.mark.asyncio(loop_scope="module")
async def test_two_people_meet_in_a_class(copy, new_profile):
    site, port = ExampleSite(copy), free_port()
    addresses = f" --site-url {site.url} --presence-url http://127.0.0.1:{port}"
    await asyncio.to_thread(type_in, copy, from_readme("configure") + addresses)
    assert (copy / ".env").stat().st_mode & 0o077 == 0
    with site, ExampleServer(copy, port):
        people = [await new_profile(), await new_profile()]
        first = await sign_up(people[0], site, "Learner 7", "7@example.com")
        second = await sign_up(people[1], site, MARKUP_NAME, "8@example.com")
        card = first.get_by_role("link", name="Algebra")
        await expect(card).to_contain_text("0 here now")
        await second.get_by_role("link", name="Algebra").click()
        await expect(card).to_contain_text("1 here now")

        await card.click()
        for page in (first, second):
            await expect(page.locator("presence-count")).to_have_text("2")
            for name in ("Learner 7", MARKUP_NAME):
                await expect(page.get_by_role("img", name=name)).to_be_visible()
            for picture in (0, 1):
                avatar = page.locator("presence-members img").nth(picture)
                await expect(avatar).to_have_js_property("complete", True)
                await expect(avatar).not_to_have_js_property("naturalWidth", 0)

        await second.get_by_role("button", name="Sign out").click()
        await expect(first.locator("presence-count")).to_have_text("1")

        async def lobby_has_the_visit():
            return "Your visits: 1" in await (await first.request.get(site.url)).text()

        await eventually(lobby_has_the_visit)
        for profile in people:
            await profile.context.close()
