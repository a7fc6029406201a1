import json
import subprocess
import sys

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
