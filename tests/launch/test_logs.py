import json
import os
import re
import subprocess
import sys

import pytest

from tests.support import PATIENCE

PROGRAM = """
import logging, sys
from presence_ws import logs
from presence_ws.settings import Settings

logs.configure(Settings(log_format=sys.argv[1], log_level=sys.argv[2]))
logging.getLogger("httpx").info("POST https://example.com/?token=hush")
logging.getLogger("presence_ws.test").debug("detail")
logging.getLogger("presence_ws.test").warning("room %s", "a\\nERROR forged \\x1b[2J")
"""


def logged(*settings):
    result = subprocess.run([sys.executable, "-c", PROGRAM, *settings], capture_output=True)
    return result.stderr.decode().splitlines()


def test_text_keeps_a_record_on_one_line_and_obeys_the_level():
    [line] = logged("text", "info")
    assert " WARNING " in line
    assert line.endswith(r"room a\x0aERROR forged \x1b[2J")


def test_debug_never_turns_on_the_request_logs_of_libraries():
    entries = [json.loads(line) for line in logged("json", "debug")]
    assert [(entry["level"], entry["message"]) for entry in entries] == [
        ("debug", "detail"),
        ("warning", "room a\nERROR forged \x1b[2J"),
    ]


LINES = 20_000
FLOOD = f"""
import logging, sys
from presence_ws import logs
from presence_ws.settings import Settings

logs.configure(Settings())
log = logging.getLogger("presence_ws.test")
for number in range({LINES}):
    log.info("line %d %s", number, "x" * 100)
print("went on", flush=True)
sys.stdin.readline()
log.info("last line")
"""


@pytest.fixture(params=["blocking", "non-blocking"])
def flooded(request):
    """A process that has logged far more than is kept, and the pipe that nobody has read."""
    reading, writing = os.pipe()
    os.set_blocking(writing, request.param == "blocking")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": writing}
    with open(reading) as log, subprocess.Popen([sys.executable, "-c", FLOOD], **pipes) as process:
        os.close(writing)
        try:
            assert process.stdout.readline() == b"went on\n"
            yield process, log
        finally:
            process.kill()


def test_a_log_that_nobody_reads_holds_up_neither_the_work_nor_the_exit(flooded):
    process, _ = flooded
    process.stdin.close()
    assert process.wait(PATIENCE) == 0


def test_a_reader_who_returns_is_told_how_many_lines_were_dropped(flooded):
    process, log = flooded
    numbers = []
    while kept := re.search(r"\] line (\d+) x{100}$", line := log.readline()):
        numbers.append(int(kept[1]))
    assert numbers == list(range(len(numbers)))
    assert f"Dropped {LINES - len(numbers)} log lines" in line
    process.stdin.close()
    assert log.read().endswith("last line\n")
