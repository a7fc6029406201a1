"""The published files that tests do not run are checked by their own tools, and for drift."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from loadtest.rig import RedisServer
from presence_ws import metrics
from presence_ws.settings import OPTIONS, sources
from tests.support import require_program

ROOT = Path(__file__).parents[2]
FILES = ROOT / "docs" / "deploy"
SETTING_FILES = ("compose.yaml", "kubernetes.yaml", "presence-ws.service")
FIRING = 'count by (alertname) (ALERTS{alertstate="firing"})'


def succeeds(program, *arguments):
    result = subprocess.run([require_program(program), *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


@pytest.mark.parametrize(
    "path",
    ["Dockerfile", *(f"docs/deploy/{name}" for name in SETTING_FILES)],
)
def test_every_variable_is_a_setting(path):
    used = set(re.findall(r"PRESENCE_[A-Z_]+", (ROOT / path).read_text()))
    assert used
    assert used <= {option.variable for option in OPTIONS.values()}


@pytest.mark.parametrize("path", ["docs/deploy/alerts.yaml", "docs/monitoring.md"])
def test_every_metric_named_exists(path):
    scraped = metrics.render(metrics.SiteFigures(0, 0)).decode()
    exported = set(re.findall(r"^# TYPE (\w+)", scraped, re.MULTILINE))
    # After a `$` it is a variable of nginx.
    used = re.findall(r"(?<!\$)presence_\w+", (ROOT / path).read_text())
    assert used
    assert {name.removesuffix("_bucket") for name in used} <= exported


def settings_in_image(variables):
    image = dict(re.findall(r"(PRESENCE_\w+)=(\S+)", (ROOT / "Dockerfile").read_text()))
    return sources.load({}, image | variables, ("host", "port", "admin_host", "admin_port"))


def test_compose_publishes_the_admin_ports_on_loopback_alone():
    services = yaml.safe_load((FILES / "compose.yaml").read_text())["services"]
    proxy = services.pop("proxy")
    assert not any("ports" in service for service in services.values())
    assert proxy["ports"] == ["80:80", "443:443", "127.0.0.1:9760:9760"]
    caddyfile = (FILES / "Caddyfile").read_text()
    assert "{$ADMIN_PORT:9760}" in caddyfile
    assert all(f"{{${name}:" in caddyfile for name in proxy["environment"])
    for name in ("server-1", "server-2"):
        server = settings_in_image(services[name]["environment"])
        assert server.admin_host == "0.0.0.0"
        assert f"{name}:{server.port}" in proxy["environment"]["SERVERS"].split()
        assert f"{name}:{server.admin_port}" in proxy["environment"]["ADMIN_SERVERS"].split()


@pytest.mark.parametrize(("variables", "limit"), [({}, 2**30), ({"REDIS_MAXMEMORY": "2gb"}, 2**31)])
def test_the_redis_of_compose_has_a_limit_and_never_evicts(variables, limit):
    command = yaml.safe_load((FILES / "compose.yaml").read_text())["services"]["redis"]["command"]
    # Compose expands variables as a shell does.
    expanded = subprocess.check_output(f"echo {command}", shell=True, env=variables, text=True)
    _, *options = expanded.split()
    with RedisServer(*options) as redis:
        memory = redis.info("memory")
        assert (int(memory["maxmemory"]), memory["maxmemory_policy"]) == (limit, "noeviction")
        assert int(redis.info("persistence")["aof_enabled"])


def test_the_ingress_leads_only_to_the_public_port():
    documents = yaml.safe_load_all((FILES / "kubernetes.yaml").read_text())
    specs = {(each["kind"], each["metadata"]["name"]): each["spec"] for each in documents}
    [container] = specs["Deployment", "presence"]["template"]["spec"]["containers"]
    server = settings_in_image({each["name"]: each["value"] for each in container["env"]})
    numbers = {each["name"]: each["containerPort"] for each in container["ports"]}

    def reached_through(name):
        service = specs["Service", name]
        assert service.get("type", "ClusterIP") == "ClusterIP"
        return [numbers[port["targetPort"]] for port in service["ports"]]

    assert (server.admin_host, [server.admin_port]) == (
        "0.0.0.0",
        reached_through("presence-admin"),
    )
    [rule] = specs["Ingress", "presence"]["rules"]
    [path] = rule["http"]["paths"]
    assert reached_through(path["backend"]["service"]["name"]) == [server.port]


def test_the_unit_has_the_ports_that_the_proxies_expect_and_admin_ones_are_on_loopback():
    unit = (FILES / "presence-ws.service").read_text()
    server = sources.load({}, dict(re.findall(r"^Environment=(\w+)=(.*)", unit, re.MULTILINE)))
    assert server.admin_host is None
    nginx, caddy = ((FILES / name).read_text() for name in ("nginx.conf", "Caddyfile"))
    assert "listen 127.0.0.1:9760;" in nginx
    assert "bind {$ADMIN_HOST:127.0.0.1}" in caddy
    for upstream, variable, port in (
        ("presence", "SERVERS", server.port),
        ("presence_admin", "ADMIN_SERVERS", server.admin_port),
    ):
        assert re.search(rf"upstream {upstream} {{[^}}]*server 127.0.0.1:{port} ", nginx)
        assert f"{{${variable}:127.0.0.1:{port} " in caddy


def check_alerts(stories, folder):
    plan = folder / "plan.yaml"
    plan.write_text(json.dumps({"rule_files": [str(FILES / "alerts.yaml")], "tests": stories}))
    succeeds("promtool", "test", "rules", plan)


def test_an_outage_of_redis_raises_one_alert_and_a_single_refill_none(tmp_path):
    series = {
        "presence_shards_down": "0x10 32x10 0x30",
        "presence_bell_connected": "1x10 0x10 1x30",
        "presence_archiving_up": "1x10 0x10 1x30",
        "presence_refills_total": "0x21 32x30",
    }
    outage = [{"labels": '{alertname="PresenceRedisUnreachable"}', "value": 1}]
    story = {
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in series.items()],
        "promql_expr_test": [
            {"expr": FIRING, "eval_time": f"{minute}m", "exp_samples": alerts}
            for minute, alerts in {5: [], 20: outage, 30: [], 45: []}.items()
        ],
    }
    check_alerts([story], tmp_path)


def test_every_state_that_is_not_ok_raises_its_alert(tmp_path):
    alerts = {
        'presence_redis_state{state="full"}': (1, "PresenceRedisFull"),
        'presence_redis_state{state="evicting"}': (1, "PresenceRedisEvicting"),
        'presence_redis_state{state="recovering"}': (1, "PresenceRedisRecovering"),
        'presence_redis_state{state="late"}': (1, "PresenceCountsLate"),
        "presence_database_up": (0, "PresenceDatabaseUnusable"),
        "presence_history_process_up": (0, "PresenceHistoryProcessDown"),
        "presence_archiving_up": (0, "PresenceArchivingStopped"),
        'presence_webhook_up{url="a"}': (0, "PresenceWebhookFailing"),
    }
    stories = [
        {
            "interval": "1m",
            "input_series": [{"series": series, "values": f"{1 - bad}x10 {bad}x20"}],
            "promql_expr_test": [
                {"expr": FIRING, "eval_time": f"{minute}m", "exp_samples": samples}
                for minute, samples in (
                    (10, []),
                    (30, [{"labels": f'{{alertname="{alert}"}}', "value": 1}]),
                )
            ],
        }
        for series, (bad, alert) in alerts.items()
    ]
    check_alerts(stories, tmp_path)


@pytest.mark.parametrize(
    ("series", "values", "alert"),
    [
        ('presence_redis_state{state="full"}', "1 0 " * 10, "PresenceRedisFull"),
        ('presence_refusals_total{code="keys_unavailable"}', "0+3x20", "PresenceKeySetUnavailable"),
    ],
)
def test_a_fault_that_comes_and_goes_raises_its_alert(tmp_path, series, values, alert):
    samples = [{"labels": f'{{alertname="{alert}"}}', "value": 1}]
    story = {
        "interval": "1m",
        "input_series": [{"series": series, "values": values.strip()}],
        "promql_expr_test": [{"expr": FIRING, "eval_time": "15m", "exp_samples": samples}],
    }
    check_alerts([story], tmp_path)


def test_systemd_accepts_the_unit(tmp_path):
    published = (FILES / "presence-ws.service").read_text()
    unit = tmp_path / "presence-ws.service"
    unit.write_text(published.replace("/opt/presence-ws/bin/presence-ws", sys.executable))
    assert unit.name not in succeeds("systemd-analyze", "verify", unit)
