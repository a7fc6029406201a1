"""For the OpenAPI document: what viewers' routes have in common. FastAPI does not answer those."""

from typing import Annotated, Any

from fastapi import APIRouter, Query

from presence_ws.api.problems import PROBLEM_RESPONSES

TOKEN_OPTIONAL: dict[str, Any] = {"security": [{}, {"token": []}]}

Guest = Annotated[str | None, Query(pattern="^[A-Za-z0-9_-]{1,64}$", examples=["a1"])]
Token = Annotated[str | None, Query(description="A JWT. Or send it as a bearer token.")]


def described_router() -> APIRouter:
    """It is never mounted: its routes' signatures are only read for the document."""
    return APIRouter(
        tags=["For viewers"],
        responses=PROBLEM_RESPONSES,
        generate_unique_id_function=lambda route: route.name,
    )
