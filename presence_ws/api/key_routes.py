"""Scoped keys: making one, and asking what a key may do."""

import time
from typing import Annotated

from fastapi import Request
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator

from presence_ws.api.access import CurrentCaller, operator_router, scoped
from presence_ws.api.audit import add_to_log_line
from presence_ws.api.models import example
from presence_ws.api.names import Room
from presence_ws.api.problems import Problem
from presence_ws.api.rejected_options import refuse_options
from presence_ws.api.services import NodeServices
from presence_ws.api.times import Time
from presence_ws.keys.keyring import Access
from presence_ws.keys.scoped_keys import LONGEST_TTL, MAX_LENGTH, ScopeTooLarge
from presence_ws.keys.scopes import ABILITIES, Ability, Scope
from presence_ws.settings import checks

router = operator_router("Keys")

MAX_NAMES = 1000
DEFAULT_TTL = 3600

Glob = Annotated[str, Field(min_length=1, max_length=1000), AfterValidator(checks.room_glob)]


class KeyRequest(BaseModel):
    model_config = example(rooms=["lobby"], can=["read", "moderate"], ttl=3600) | ConfigDict(
        extra="forbid"
    )

    rooms: list[Room] | None = Field(None, max_length=MAX_NAMES, description="Names, never globs.")
    room_globs: list[Glob] | None = Field(None, max_length=MAX_NAMES)
    can: list[Ability] = Field(min_length=1, fail_fast=True)
    ttl: float | None = Field(
        DEFAULT_TTL, gt=0, le=LONGEST_TTL, strict=True, description="Seconds."
    )

    @field_validator("rooms", "room_globs", mode="before")
    @classmethod
    def _may_fit(cls, names: object) -> object:
        """Before any of them is normalised."""
        texts = names if isinstance(names, list) else ()
        if sum(len(text) for text in texts if isinstance(text, str)) > MAX_LENGTH:
            raise ValueError(f"a key may have {MAX_LENGTH:,} characters; name fewer, or use a glob")
        return names


class NewKey(BaseModel):
    model_config = example(
        key="psk_eyJyb29tcyI6WyJsb2JieSJd.mF3kq",
        expires_at="2026-05-01T13:00:00.000Z",
        fingerprint="9f2c41d7",
    )

    key: str
    expires_at: Time
    fingerprint: str = Field(description="Names this key in the log.")


class CurrentKey(BaseModel):
    model_config = example(
        access="scoped",
        can=["read", "moderate"],
        rooms=["lobby"],
        room_globs=[],
        expires_at="2026-05-01T13:00:00.000Z",
        fingerprint="9f2c41d7",
        now="2026-05-01T12:00:00.000Z",
        timezone="UTC",
        history=True,
        retention_days=90,
    )

    access: Access = Field(description="`write` is an API key.")
    can: list[Ability]
    rooms: list[str] | None = Field(None, description="Null unless the key is scoped.")
    room_globs: list[str] | None = None
    expires_at: Time | None
    fingerprint: str = Field(description="Names this key in the log.")
    now: Time = Field(description="The server's time.")
    timezone: str
    history: bool = Field(description="False with `--database none`.")
    retention_days: int | None = Field(
        description="As stored with the history. Null until either store has told this node."
    )


@router.post("/v1/keys")
async def create_key(
    node: NodeServices, request: Request, caller: CurrentCaller, body: KeyRequest
) -> NewKey:
    """Make a key for some rooms. It is stored nowhere, and ends with the API key that made it."""
    refuse_options(request, *request.query_params, reason="options belong in the JSON body")
    if not (body.rooms or body.room_globs):
        reason = 'name at least one, or a glob in room_globs: ["*"] is every room'
        raise Problem(400, "bad_body", reason, field="rooms")
    scope = Scope.of(body.rooms or (), body.room_globs or (), body.can)
    expires = round((time.time() + (body.ttl or DEFAULT_TTL)) * 1000)
    try:
        holder = await node.keyring.issue(caller, scope, expires)
    except ScopeTooLarge as error:
        raise Problem(400, "bad_body", str(error), field="rooms") from None
    expires_at = node.store.calendar.format(expires)
    fingerprint = await node.keyring.fingerprint(holder)
    add_to_log_line(request, **scope.fields(), expires_at=expires_at, new_key=fingerprint)
    return NewKey(key=holder.key, expires_at=expires_at, fingerprint=fingerprint)


@router.get("/v1/keys/current", openapi_extra=scoped(*ABILITIES))
async def read_current_key(node: NodeServices, caller: CurrentCaller) -> CurrentKey:
    """What the key of this request may do, and the server's calendar. It needs no store."""
    calendar = node.store.calendar
    unscoped = {"can": ABILITIES if caller.access == "write" else ["read"]}
    return CurrentKey.model_validate(
        {
            **(caller.scope.fields() if caller.scope else unscoped),
            "access": caller.access,
            "expires_at": caller.expires and calendar.format(caller.expires),
            "fingerprint": await node.keyring.fingerprint(caller),
            "now": calendar.format(node.store.now()),
            "timezone": node.settings.timezone,
            "history": node.history.enabled,
            "retention_days": node.store.retention_days,
        }
    )
