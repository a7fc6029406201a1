"""Probes for orchestrators, and the state of the deployment for its operator."""

import asyncio
from typing import Literal

from fastapi import APIRouter, Response
from pydantic import BaseModel

from presence_ws import metrics
from presence_ws.api.access import operator_router
from presence_ws.api.services import Node

probes = APIRouter(tags=["Probes"])
router = operator_router("Health")


class Alive(BaseModel):
    status: Literal["ok"]


class Readiness(BaseModel):
    ready: bool
    redis: str
    database: str


@probes.get("/healthz")
async def liveness() -> Alive:
    """Answers for as long as the process does."""
    return Alive(status="ok")


@probes.get("/readyz", responses={503: {"model": Readiness, "description": "Not ready."}})
async def readiness(node: Node, response: Response) -> Readiness:
    """Fails only while starting or draining: a node without its stores still serves viewers."""
    ready = node.is_ready()
    response.status_code = 200 if ready else 503
    return Readiness(ready=ready, redis=node.sync.state, database=node.database_health()[0])


@router.get("/metrics", response_class=Response)
async def read_metrics() -> Response:
    """Prometheus text for all workers behind the port."""
    return Response(await asyncio.to_thread(metrics.render), media_type=metrics.CONTENT_TYPE)
