import json

import pytest

from loadtest.autobahn import AGENT, judge
from loadtest.errors import LoadError


@pytest.mark.parametrize(
    ("behavior", "close", "status"),
    [("OK", "OK", 0), ("NON-STRICT", "OK", 0), ("FAILED", "OK", 1), ("OK", "WRONG CODE", 1)],
)
def test_the_verdict_comes_from_the_report(tmp_path, behavior, close, status):
    results = {"1.1.1": {"behavior": behavior, "behaviorClose": close}}
    (tmp_path / "index.json").write_text(json.dumps({AGENT: results}))
    assert judge(tmp_path) == status


def test_a_run_with_no_report_is_no_pass(tmp_path):
    with pytest.raises(LoadError, match="ran no case"):
        judge(tmp_path)
