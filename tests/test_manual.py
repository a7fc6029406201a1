"""The manual says what the program does."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from loadtest.rig import Server, wait_until
from presence_ws.settings import OPTIONS, Settings
from tests.launch.processes import embedded, environment
from tests.support import require_program

ROOT = Path(__file__).parent.parent
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("loadtest/*.md"), *(ROOT / "docs").rglob("*.md")]
FLAG_ROW = re.compile(r"^\| `(--[a-z-]+)`(\*?) \| (.+?) \|", re.MULTILINE)


def test_the_flag_table_matches_the_settings():
    rows = FLAG_ROW.findall((ROOT / "docs" / "configuration.md").read_text())
    documented = [(flag, bool(star)) for flag, star, _ in rows]
    assert documented == [(option.flag, option.repeats) for option in OPTIONS.values()]
    for option, (_, _, default) in zip(OPTIONS.values(), rows, strict=True):
        if default.startswith("`"):
            assert Settings(**{option.name: default.strip("`")}) == Settings(), option.flag
        else:
            assert not option.default, option.flag


def test_the_page_of_limits_has_the_true_defaults():
    page = (ROOT / "docs" / "limits.md").read_text()
    stated = re.findall(r"`--([a-z-]+)` [|(] ?(\d[\d,]*)", page)
    assert len(stated) == 6
    for flag, default in stated:
        assert getattr(Settings(), flag.replace("-", "_")) == int(default.replace(",", "")), flag


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    if not (anchor and target.exists()):
        return target.exists()
    headings = re.findall(r"^#+ (.+)", target.read_text(), re.MULTILINE)
    return anchor in {re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings}


def test_links_between_pages_lead_somewhere():
    broken = [
        f"{page.name}: {link}"
        for page in PAGES
        for link in re.findall(r"\]\((?![a-z]+:)([^)\s]+)", page.read_text())
        if not leads_somewhere(page, link)
    ]
    assert broken == []


def test_the_readme_lists_every_page():
    index = (ROOT / "README.md").read_text().partition("## Manual")[2]
    assert [page for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in index] == []


def typed(command):
    """A command of the README's quick start."""
    assert re.search(rf"(^|`|&& ){re.escape(command)}\b", (ROOT / "README.md").read_text(), re.M)
    return command


class Terminal(Server):
    """A command typed in a new user's shell."""

    def __init__(self, line, where, variables):
        super().__init__()
        self.line, self.where, self.variables = line, where, variables

    def command(self):
        return ["/bin/sh", "-c", f'cd "$0" && exec {self.line}', self.where]

    def environment(self):
        return {**self.variables, "PRESENCE_PORT": str(self.port)}

    def wait_ready(self):
        wait_until(lambda: not self.running or "is ready" in self.log, self.line, timeout=500)
        assert self.running, self.log
        return self


@pytest.mark.timeout(900)
async def test_the_quick_start_works_on_a_machine_with_only_python_and_make(
    tmp_path, join, operator
):
    tools, clone, elsewhere = tmp_path / "bin", tmp_path / "clone", tmp_path / "elsewhere"
    tools.mkdir()
    elsewhere.mkdir()
    (tools / "python3").symlink_to(Path(sys.executable).resolve())
    for name in ("make", "touch"):
        (tools / name).symlink_to(require_program(name))
    shutil.copytree(ROOT / "presence_ws", clone / "presence_ws")
    for name in ("Makefile", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, clone)
    variables = environment(PATH=f"{clone}/.venv/bin{os.pathsep}{tools}")
    # An outer make passes its own command line down.
    for name in ("MAKEFLAGS", "ARGS", "VENV", "PYTHON3", "PYTHONPATH"):
        variables.pop(name, None)

    def run(line):
        return subprocess.check_output(line.split(), cwd=clone, env=variables, text=True)

    async def two_browsers_count_each_other(server):
        first, second = await join(server, "lobby"), await join(server, "lobby")
        await first.sees(2)
        await second.sees(2)
        await second.close()
        await first.sees(1)
        key = (server.where / "presence-data" / "api-key").read_text().strip()
        api = operator(server, key)
        await api.sees("/v1/rooms/lobby", count=1)
        for page in ("/", "/v1/presence.js", "/dashboard", "/assets/base.css"):
            assert (await api.get(page)).status_code == 200

    with Terminal(typed("make run"), clone, variables) as server:
        await two_browsers_count_each_other(server)
    assert "pytest" in run(typed("make test") + " --dry-run")

    run(typed("pip install") + " .")
    shutil.rmtree(clone / "presence_ws")
    with Terminal(typed("presence-ws serve --demo"), elsewhere, variables) as server:
        await two_browsers_count_each_other(server)
        [redis] = embedded(server)
        assert "presence-ws/redis/bin" in redis.exe()
        assert server.stop() == 0
