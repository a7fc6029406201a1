"""Checks on the web files that need no browser."""

import gzip
import re
import subprocess
from pathlib import Path

import pytest

import presence_ws
from tests.support import require_program

ROOT = Path(__file__).parents[2]
WEB = Path(presence_ws.__file__).parent / "web"


def test_the_client_is_at_most_12_kb_gzipped():
    assert len(gzip.compress((WEB / "presence.js").read_bytes(), compresslevel=6)) <= 12_000


def test_the_served_client_is_the_build_of_its_sources(tmp_path):
    require_program("npm")
    built = tmp_path / "presence.js"
    subprocess.run([require_program("make"), "client", f"CLIENT={built}"], cwd=ROOT, check=True)
    for name in ("presence.js", "presence.d.ts"):
        is_current = (tmp_path / name).read_bytes() == (WEB / name).read_bytes()
        assert is_current, f"make the change in client/, run `make client`, and commit {name}"


def test_the_sources_can_be_imported_without_a_dom():
    script = 'console.log(Object.keys(await import("./client/src/index.js")).join())'
    command = [require_program("node"), "--input-type=module", "--eval", script]
    assert subprocess.check_output(command, cwd=ROOT, text=True) == "connect,host,join\n"


def test_the_types_accept_right_uses_and_refuse_wrong_ones():
    options = ["--noEmit", "--strict", "--target", "es2022", "--module", "nodenext"]
    usage = Path(__file__).with_name("usage.ts")
    result = subprocess.run(
        [require_program("tsc"), *options, usage], capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize(
    ("scripts", "pages", "dictionary"),
    [
        ("assets/dashboard", ["dashboard.html"], "assets/chinese.js"),
        ("assets/landing", ["demo.html", "index.html"], "assets/landing/chinese.js"),
    ],
)
def test_every_text_has_a_chinese_translation_and_none_is_left_over(scripts, pages, dictionary):
    used = set()
    for script in (WEB / scripts).rglob("*.js"):
        used.update(re.findall(r'\bt\(\s*"([^"]+)"', script.read_text("utf-8")))
    for page in pages:
        texts = re.findall(r"data-t\s*>([^<]+)<", (WEB / page).read_text("utf-8"))
        used.update(" ".join(text.split()) for text in texts)
    source = (WEB / dictionary).read_text("utf-8")
    entries = re.findall(r'^  (?:"([^"]+)"|(\w+)):\s+"([^"]+)",$', source, re.MULTILINE)
    chinese = {quoted or bare: text for quoted, bare, text in entries}

    assert len(used) > 50
    assert set(chinese) == used
    for english, text in chinese.items():
        assert set(re.findall(r"\{\w+\}", text)) == set(re.findall(r"\{\w+\}", english))
