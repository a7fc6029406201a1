"""Signs in the demo's visitors, as a site's own backend would. It exists only with `--demo`."""

import time
import unicodedata
from collections.abc import Sequence
from typing import Annotated

from fastapi import APIRouter, Response
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from presence_ws.gateway.demo_tokens import DemoTokens, visitor_id

MAX_NAME_LENGTH = 24


def _shown_name(text: str) -> str:
    name = " ".join(text.split())
    if not 0 < len(name) <= MAX_NAME_LENGTH:
        raise ValueError(f"a name is 1 to {MAX_NAME_LENGTH} characters")
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in name):
        raise ValueError("a name is valid UTF-8 with no control characters")
    if not any(map(_is_visible, name)):
        raise ValueError("a name needs a character that can be seen")
    return name


def _is_visible(character: str) -> bool:
    """Hangul's fillers and Braille's blank count as letters and symbols, and show nothing."""
    is_blank = any(word in unicodedata.name(character, "") for word in ("FILLER", "PATTERN BLANK"))
    return unicodedata.category(character)[0] in "LNPS" and not is_blank


class DemoVisitor(BaseModel):
    model_config = ConfigDict(extra="forbid")

    secret: str = Field(pattern=r"^[A-Za-z0-9_-]{16,64}$")
    name: Annotated[str, AfterValidator(_shown_name)]


def demo_router(api_keys: Sequence[str]) -> APIRouter:
    """Like every route without a key, it counts against `--address-rate`."""
    tokens = DemoTokens(api_keys)
    router = APIRouter(include_in_schema=False)

    @router.post("/demo/token")
    async def demo_token(visitor: DemoVisitor, response: Response) -> dict[str, str]:
        response.headers["Cache-Control"] = "no-store"
        viewer = visitor_id(visitor.secret)
        return {"viewer": viewer, "token": tokens.sign(viewer, visitor.name, time.time())}

    return router
