"""Probes for orchestrators, and the state of the deployment for its operator."""

import asyncio
from contextlib import suppress
from typing import Any, Literal

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from presence_ws import __version__, metrics
from presence_ws.api.access import CurrentCaller, operator_router
from presence_ws.api.models import example
from presence_ws.api.services import NodeServices, Services
from presence_ws.api.times import Time, format_time
from presence_ws.core.errors import StoreUnavailable
from presence_ws.health import Condition
from presence_ws.keys.fingerprints import fingerprints
from presence_ws.keys.keyring import Access
from presence_ws.presence.live import site_counts
from presence_ws.presence.nodes import NodeInfo, key_mismatch
from presence_ws.presence.query import LiveQuery

probes = APIRouter(tags=["Probes"])
router = operator_router("Health")

# Seconds for which a scrape waits for Redis. Its other figures matter most in an outage.
AUDIENCE_WAIT = 1.0

_NO_KEY: dict[str, Any] = {"security": []}
_METRICS_TEXT = {"text/plain": {"schema": {"type": "string"}, "example": "presence_sockets 1410.0"}}


class Alive(BaseModel):
    model_config = example(status="ok")

    status: Literal["ok"]


class Readiness(BaseModel):
    model_config = example(ready=True, redis="ok", database="ok")

    ready: bool
    redis: str
    database: str


class Fingerprints(BaseModel):
    """Equal secrets have equal ones in one deployment. They cannot be used to test a guess."""

    api_keys: list[str] = []
    read_keys: list[str] = []
    token_keys: list[str] = Field([], description="Of `--jwt-key` and `--jwks-url`.")
    webhook_secrets: list[str] = []


class NodeHealth(BaseModel):
    id: str
    host: str
    pid: int
    version: str
    started_at: Time
    connections: int = Field(description="Open sockets, observers included.")
    fingerprints: Fingerprints


class KeysHealth(BaseModel):
    state: str = Field(description="`ok`, `mismatch`, or `unknown` while Redis is down.")
    detail: str | None = Field(description="Which nodes have no key of some kind in common.")


class RedisHealth(BaseModel):
    state: str = Field(description="`ok`, `late`, `recovering`, `full`, `evicting` or `down`.")
    detail: str | None = Field(description="The cause, unless the state is `ok`.")


class DatabaseHealth(BaseModel):
    state: str = Field(description="`ok`, `down`, `mismatch` or `none`.")
    detail: str | None = Field(description="The cause. Beside `ok`, it tells of a repair.")


class HistoryProcessHealth(BaseModel):
    state: str = Field(description="`ok`, `down` or `none`.")
    detail: str | None


class ArchivingHealth(BaseModel):
    state: str = Field(description="`ok`, `starting`, `stale` or `none`.")
    detail: str | None
    complete_at: Time | None = Field(description="Everything before this is known to be in SQL.")
    lag_seconds: float


class WebhookHealth(BaseModel):
    url: str
    state: str = Field(description="`ok` or `failing`.")
    backlog: int = Field(description="Events not yet acknowledged.")
    detail: str | None = None


class Health(BaseModel):
    model_config = example(
        nodes=[
            {
                "id": "3f9c0a1b7e52",
                "host": "presence-0",
                "pid": 7,
                "version": __version__,
                "started_at": "2026-05-01T12:00:00.000Z",
                "connections": 1410,
                "fingerprints": {
                    "api_keys": ["9b1c44e0"],
                    "read_keys": [],
                    "token_keys": ["51aa07c3", "e2f0b918"],
                    "webhook_secrets": ["0c77d2a5"],
                },
            }
        ],
        keys={"state": "ok", "detail": None},
        redis={"state": "ok", "detail": None},
        database={"state": "ok", "detail": None},
        history={"state": "ok", "detail": None},
        archiving={
            "state": "ok",
            "detail": None,
            "complete_at": "2026-05-01T13:00:00.000Z",
            "lag_seconds": 4.2,
        },
        webhooks=[{"url": "https://example.com#1a2b3c4d", "state": "ok", "backlog": 0}],
        timezone="UTC",
        access="write",
    )

    nodes: list[NodeHealth] = Field(description="Only the answering one while Redis is down.")
    keys: KeysHealth
    redis: RedisHealth
    database: DatabaseHealth
    history: HistoryProcessHealth = Field(description="This node's history process.")
    archiving: ArchivingHealth
    webhooks: list[WebhookHealth]
    timezone: str
    access: Access = Field(description="What the key of this request may do.")


@probes.get("/healthz", openapi_extra=_NO_KEY)
async def liveness() -> Alive:
    """Answers for as long as the process does."""
    return Alive(status="ok")


@probes.get(
    "/readyz",
    responses={503: {"model": Readiness, "description": "Not ready."}},
    openapi_extra=_NO_KEY,
)
async def readiness(node: NodeServices, response: Response) -> Readiness:
    """Fails only while starting or draining: a node without its stores still serves viewers."""
    ready = node.is_ready()
    response.status_code = 200 if ready else 503
    return Readiness(
        ready=ready,
        redis=node.sync.monitor.current.state,
        database=node.history.health.database.state,
    )


def _node_health(info: NodeInfo, mask: str, timezone: str) -> NodeHealth:
    shown = {
        "started_at": format_time(info.started_at, timezone),
        "fingerprints": fingerprints(info.digests or {}, mask),
    }
    return NodeHealth.model_validate(info._asdict() | shown)


@router.get("/v1/health")
async def read_health(node: NodeServices, caller: CurrentCaller) -> Health:
    """Nodes, stores and webhooks, as this node sees them. It answers in an outage too."""
    try:
        alive, redis = await node.nodes.alive(), node.sync.monitor.current
        mismatch = key_mismatch(alive)
        keys = KeysHealth(state="mismatch" if mismatch else "ok", detail=mismatch)
    except StoreUnavailable as error:
        alive, redis = [node.nodes.me()], Condition("down", str(error))
        keys = KeysHealth(state="unknown", detail=None)
    history = node.history.health
    timezone, mask = node.settings.timezone, node.nodes.me().mask
    return Health(
        nodes=[_node_health(each, mask, timezone) for each in alive],
        keys=keys,
        redis=RedisHealth(**redis._asdict()),
        database=DatabaseHealth(**history.database._asdict()),
        history=HistoryProcessHealth(**history.process._asdict()),
        archiving=ArchivingHealth(
            **history.archiving._asdict(),
            complete_at=format_time(history.complete_at, timezone) if history.complete_at else None,
            lag_seconds=history.lag,
        ),
        webhooks=[WebhookHealth(**each) for each in node.webhook_health()],
        timezone=timezone,
        access=caller.access,
    )


async def _audience(node: Services) -> metrics.SiteFigures | None:
    """None if Redis cannot tell, since a gap in a graph is truer than a dip."""
    if node.sync.monitor.current.state == "down":
        return None
    query = LiveQuery(node.sync)
    with suppress(StoreUnavailable, TimeoutError):
        counts, rooms = await asyncio.wait_for(site_counts(query, 0), AUDIENCE_WAIT)
        if not query.incomplete:
            return metrics.SiteFigures(counts.viewers, rooms)
    return None


@router.get("/metrics", response_class=Response, responses={200: {"content": _METRICS_TEXT}})
async def read_metrics(node: NodeServices) -> Response:
    """Prometheus text for all workers behind the port."""
    text = await asyncio.to_thread(metrics.render, await _audience(node))
    return Response(text, media_type=metrics.CONTENT_TYPE)
