"""One line in the log for each change made through an operator's route: what, to whom, by whom."""

import json
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from fastapi import Request

from presence_ws.api.names import decode_path_name
from presence_ws.api.services import services_of
from presence_ws.core.errors import StoreUnavailable
from presence_ws.core.policies import Policy
from presence_ws.keys.keyring import Caller

log = logging.getLogger(__name__)

# A list of what may be logged, so that an address or a new field's free text never is.
_BODY_FIELDS = ("viewer", "room", "ban_seconds", "by", *Policy._fields)


def add_to_log_line(request: Request, **facts: Any) -> None:
    """For what the path and the body do not say."""
    request.state.logged_facts.update(facts)


def leave_out_of_log(request: Request) -> None:
    """For a route that is called all day, whose lines would bury the others."""
    request.state.logged_facts = None


@asynccontextmanager
async def logged_change(action: str, request: Request, caller: Caller) -> AsyncIterator[None]:
    """A refused request changed nothing and is not logged. One that a store cut short may have."""
    request.state.logged_facts = {}
    try:
        yield
    except StoreUnavailable:
        await _write("unconfirmed change", action, request, caller)
        raise
    await _write("change", action, request, caller)


async def _write(kind: str, action: str, request: Request, caller: Caller) -> None:
    if request.state.logged_facts is None or not log.isEnabledFor(logging.INFO):
        return
    facts = {name: decode_path_name(value) for name, value in request.path_params.items()}
    facts = await _named_in_body(request) | facts | request.state.logged_facts
    # As JSON, a name with quotes or spaces in it cannot pass for another field.
    words = [f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in facts.items()]
    key = await services_of(request).keyring.fingerprint(caller)
    log.info("%s: %s", kind, " ".join([action, *words, f"key={key}"]))


async def _named_in_body(request: Request) -> dict[str, Any]:
    """A route with no model for its body has not read it, so there it says nothing."""
    body = None
    if request.scope["route"].body_field:
        with suppress(ValueError):
            body = await request.json()
    fields = body if isinstance(body, dict) else {}
    return {name: fields[name] for name in _BODY_FIELDS if name in fields}
