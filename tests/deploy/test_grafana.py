"""Every query of the Grafana dashboard gets data from a Prometheus that scrapes a busy server."""

import asyncio
import json
import math
import re
from pathlib import Path

import httpx

from loadtest.rig.process import HOST, Process
from presence_ws import metrics
from tests.support import eventually, require_program
from tests.webhooks.receiver import SECRET, Receiver

TEXT = (Path(__file__).parents[2] / "docs" / "deploy" / "grafana.json").read_text()
DASHBOARD = json.loads(TEXT)
PANELS = [panel for panel in DASHBOARD["panels"] if panel["type"] != "row"]
VARIABLES = {variable["name"]: variable for variable in DASHBOARD["templating"]["list"]}
# Not the job of the alerts, so that a query which names that one finds nothing.
JOB = "any-name"


class Prometheus(Process):
    def __init__(self, server):
        self._program = require_program("prometheus")
        super().__init__()
        job = {
            "job_name": JOB,
            "scrape_interval": "1s",
            "authorization": {"credentials": server.flags["read_key"]},
            "static_configs": [{"targets": [f"{HOST}:{server.port}"]}],
        }
        (self.folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))

    def command(self):
        address = f"--web.listen-address={HOST}:{self.port}"
        return [self._program, address, "--config.file=prometheus.yml", "--storage.tsdb.path=data"]

    async def series(self, query):
        """The answer to a query whose variables are filled in as Grafana does it."""
        chosen = {"job": JOB, "instance": VARIABLES["instance"]["allValue"]}
        query = re.sub(
            r"\$(\w+)", lambda name: (chosen | {"__rate_interval": "1m"})[name[1]], query
        )
        async with httpx.AsyncClient(trust_env=False, verify=False) as client:
            url = f"http://{HOST}:{self.port}/api/v1/query"
            response = await client.get(url, params={"query": query})
        assert response.status_code == 200, f"{query}: {response.text}"
        return response.json()["data"]["result"]


async def check_target(prometheus, panel, target):
    found = await prometheus.series(target["expr"])
    assert found, f"{panel['title']}: no data"
    for series in found:
        assert math.isfinite(float(series["value"][1])), f"{panel['title']}: {series}"
        # Each line then has a name, and no two have the same.
        in_legend = re.findall(r"{{(\w+)}}", target.get("legendFormat", ""))
        assert set(in_legend) == set(series["metric"]), panel["title"]
    return found


async def test_every_query_returns_data(serve, join, room):
    async with Receiver() as receiver:
        webhook = {"webhook_url": receiver.url, "webhook_secret": SECRET, "webhook_event": "*"}
        server = serve(read_key="a-read-key-for-prometheus", **webhook)
        stayer = await join(server, room)

        async def all_have_data():
            # A rate needs events between two scrapes.
            visitor = await join(server, room)
            await stayer.sees(2)
            await visitor.close()
            await stayer.sees(1)
            await (await join(server, room, guest="?")).closed()
            assert await prometheus.series("rate(presence_joins_total[1m]) > 0")
            return {
                panel["title"]: [await check_target(prometheus, panel, t) for t in panel["targets"]]
                for panel in PANELS
            }

        async def reads(title, value):
            [panel] = [panel for panel in PANELS if panel["title"] == title]
            [series] = await check_target(prometheus, panel, *panel["targets"])
            return float(series["value"][1]) == value

        with Prometheus(server) as prometheus:
            await eventually(all_have_data, timeout=60, interval=0.5)
            healthy = ["Sockets", "Servers up", "Redis", "Pub/sub", "Database", "Archiving"]
            for title in healthy:
                await eventually(lambda title=title: reads(title, 1))
            assert await reads("Servers down", 0)

            for name, value in {"job": JOB, "instance": f"{HOST}:{server.port}"}.items():
                asked = re.fullmatch(r"label_values\((.+), (\w+)\)", VARIABLES[name]["query"])
                assert {each["metric"][asked[2]] for each in await prometheus.series(asked[1])} == {
                    value
                }

            await asyncio.to_thread(server.kill)
            await eventually(lambda: reads("Servers down", 1))


def test_everything_follows_the_chosen_data_source_and_servers():
    assert VARIABLES["datasource"]["query"] == "prometheus"
    for each in [*PANELS, VARIABLES["job"], VARIABLES["instance"]]:
        assert each["datasource"] == {"type": "prometheus", "uid": "${datasource}"}
    for panel in PANELS:
        for target in panel["targets"]:
            selectors = re.findall(r"\b(?:up|presence_\w+|process_\w+)({.*?})?", target["expr"])
            assert selectors
            assert all('job="$job", instance=~"$instance"' in each for each in selectors)


def test_every_metric_has_a_panel():
    scraped = metrics.render(metrics.SiteFigures(0, 0)).decode()
    exported = set(re.findall(r"^# TYPE (presence_\w+)", scraped, re.MULTILINE))
    shown = {name.removesuffix("_bucket") for name in re.findall(r"presence_\w+", TEXT)}
    assert shown == exported
