"""Pieces that the models of answers share."""

import json
import unicodedata
from operator import not_
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from pydantic.json_schema import SkipJsonSchema

# FastAPI drops every null from its document, so an example passes through it as text.
EXAMPLE_TEXT = "x-example-text"


def example(**fields: Any) -> ConfigDict:
    """As a model's `model_config`, this is its example in the OpenAPI document."""
    return ConfigDict(json_schema_extra={EXAMPLE_TEXT: json.dumps(fields)})


def one_line(what: str, max_bytes: int) -> AfterValidator:
    """Checks an operator's free text. An empty one becomes None."""

    def check(text: str | None) -> str | None:
        if not text:
            return None
        if len(text.encode(errors="replace")) > max_bytes:
            raise ValueError(f"a {what} is at most {max_bytes} bytes of UTF-8")
        if any(unicodedata.category(character) in ("Cc", "Cs") for character in text):
            raise ValueError(f"a {what} is valid UTF-8 on one line, with no control characters")
        return text

    return AfterValidator(check)


# Left out when hidden, and never null.
HideableNumber = int | SkipJsonSchema[None]


class Hideable(BaseModel):
    """What viewers are told of a room whose policy may hide its count."""

    hidden: bool = Field(default=False, description="Present in place of the numbers of viewers.")


class ShownCounts(Hideable):
    room: str
    count: HideableNumber = Field(default=None, description="Distinct viewers now.")
    recent: HideableNumber = Field(
        default=None, description="Distinct viewers in the last 300 seconds."
    )
    total: HideableNumber = Field(
        default=None, description="Distinct viewers of this show. An estimate above 1,000."
    )
    counters: dict[str, int]


ViewerProfile = Annotated[
    dict[str, Any] | None,
    Field(description="The user's latest `profile` claim. Null if none is known just now."),
]


class Live(BaseModel):
    """An answer read from the presence in Redis."""

    stale: bool = Field(
        default=False,
        exclude_if=not_,
        description="Present while Redis is being refilled: viewers may be missing.",
    )
