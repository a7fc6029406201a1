"""The published files that tests do not run are checked by their own tools, and for drift."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from presence_ws import metrics
from presence_ws.settings import OPTIONS
from tests.support import require_program

ROOT = Path(__file__).parents[2]
FILES = ROOT / "docs" / "deploy"


def succeeds(program, *arguments):
    result = subprocess.run([require_program(program), *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


@pytest.mark.parametrize(
    "path",
    ["Dockerfile", *(f"docs/deploy/{name}" for name in ("compose.yaml", "kubernetes.yaml"))],
)
def test_every_variable_is_a_setting(path):
    used = set(re.findall(r"PRESENCE_[A-Z_]+", (ROOT / path).read_text()))
    assert used
    assert used <= {option.variable for option in OPTIONS.values()}


@pytest.mark.parametrize("path", ["docs/deploy/alerts.yaml", "docs/deployment.md"])
def test_every_metric_named_exists(path):
    exported = set(re.findall(r"^# TYPE (\w+)", metrics.render().decode(), re.MULTILINE))
    used = re.findall(r"presence_\w+", (ROOT / path).read_text())
    assert used
    assert {name.removesuffix("_bucket") for name in used} <= exported


def test_an_outage_of_redis_raises_one_alert_and_a_single_refill_none(tmp_path):
    series = {
        "presence_shards_down": "0x10 32x10 0x30",
        "presence_bell_connected": "1x10 0x10 1x30",
        "presence_refills_total": "0x21 32x30",
    }
    firing = 'count by (alertname) (ALERTS{alertstate="firing"})'
    outage = [{"labels": '{alertname="PresenceRedisUnreachable"}', "value": 1}]
    story = {
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in series.items()],
        "promql_expr_test": [
            {"expr": firing, "eval_time": f"{minute}m", "exp_samples": alerts}
            for minute, alerts in {5: [], 20: outage, 30: [], 45: []}.items()
        ],
    }
    plan = tmp_path / "plan.yaml"
    plan.write_text(json.dumps({"rule_files": [str(FILES / "alerts.yaml")], "tests": [story]}))
    succeeds("promtool", "test", "rules", plan)


def test_systemd_accepts_the_unit(tmp_path):
    published = (FILES / "presence-ws.service").read_text()
    unit = tmp_path / "presence-ws.service"
    unit.write_text(published.replace("/opt/presence-ws/bin/presence-ws", sys.executable))
    assert unit.name not in succeeds("systemd-analyze", "verify", unit)
