"""`python -m loadtest proxy`, with a crowd small enough for a test."""

import re
import subprocess
import sys

from tests.support import require_program


def test_it_measures_the_published_file(pytestconfig):
    require_program("nginx")
    command = [sys.executable, "-m", "loadtest", "proxy", "--viewers=150", "--ping-interval=2"]
    report = subprocess.check_output(command, cwd=pytestconfig.rootpath, text=True)

    def bytes_out_and_in(row):
        [line] = re.findall(rf"^{row} .*", report, re.MULTILINE)
        return [int(cell.replace(",", "")) for cell in line.split()[-2:]]

    # A visit has two certificates one way, and a browser's headers the other.
    assert all(1500 < size < 5000 for size in bytes_out_and_in("a visit")), report
    # A push is one short message in one packet.
    assert 100 < bytes_out_and_in("a push")[0] < 400, report
    assert 10 < float(re.search(r"([\d.]+) KB a viewer", report)[1]) < 100, report
