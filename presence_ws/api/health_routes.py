"""Probes for orchestrators, and the state of the deployment for its operator."""

import asyncio
from typing import Any, Literal

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from presence_ws import __version__, metrics
from presence_ws.api.access import CurrentCaller, operator_router
from presence_ws.api.models import example
from presence_ws.api.services import NodeServices
from presence_ws.api.times import Time, format_time
from presence_ws.core.errors import StoreUnavailable
from presence_ws.health import Condition
from presence_ws.keys.keyring import Access

probes = APIRouter(tags=["Probes"])
router = operator_router("Health")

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


class NodeHealth(BaseModel):
    id: str
    host: str
    pid: int
    version: str
    started_at: Time
    connections: int = Field(description="Open sockets, observers included.")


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
            }
        ],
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


@router.get("/v1/health")
async def read_health(node: NodeServices, caller: CurrentCaller) -> Health:
    """Nodes, stores and webhooks, as this node sees them. It answers in an outage too."""
    try:
        alive, redis = await node.nodes.alive(), node.sync.monitor.current
    except StoreUnavailable as error:
        alive, redis = [node.nodes.me()], Condition("down", str(error))
    history = node.history.health
    timezone = node.settings.timezone
    return Health(
        nodes=[
            NodeHealth.model_validate(
                each._asdict() | {"started_at": format_time(each.started_at, timezone)}
            )
            for each in alive
        ],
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


@router.get("/metrics", response_class=Response, responses={200: {"content": _METRICS_TEXT}})
async def read_metrics() -> Response:
    """Prometheus text for all workers behind the port."""
    return Response(await asyncio.to_thread(metrics.render), media_type=metrics.CONTENT_TYPE)
