"""Checks on the web files that need no browser."""

import gzip
import re
import subprocess
from pathlib import Path

import presence_ws
from tests.support import require_program

WEB = Path(presence_ws.__file__).parent / "web"


def test_the_client_is_at_most_4_kb_gzipped():
    assert len(gzip.compress((WEB / "presence.js").read_bytes(), compresslevel=6)) <= 4000


def test_the_types_accept_right_uses_and_refuse_wrong_ones():
    options = ["--noEmit", "--strict", "--target", "es2022", "--module", "nodenext"]
    usage = Path(__file__).with_name("usage.ts")
    result = subprocess.run(
        [require_program("tsc"), *options, usage], capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stdout


def test_every_text_has_a_chinese_translation_and_none_is_left_over():
    used = set()
    for script in WEB.rglob("*.js"):
        used.update(re.findall(r'\bt\(\s*"([^"]+)"', script.read_text("utf-8")))
    for page in WEB.glob("*.html"):
        texts = re.findall(r"data-t\s*>([^<]+)<", page.read_text("utf-8"))
        used.update(" ".join(text.split()) for text in texts)
    source = (WEB / "assets/chinese.js").read_text("utf-8")
    entries = re.findall(r'^  (?:"([^"]+)"|(\w+)):\s+"([^"]+)",$', source, re.MULTILINE)
    chinese = {quoted or bare: text for quoted, bare, text in entries}

    assert len(used) > 100
    assert set(chinese) == used
    for english, text in chinese.items():
        assert set(re.findall(r"\{\w+\}", text)) == set(re.findall(r"\{\w+\}", english))
