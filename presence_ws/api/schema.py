"""Pieces that the models of answers share."""

import json
from operator import not_
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

# FastAPI drops every null from its document, so an example passes through it as text.
EXAMPLE_TEXT = "x-example-text"


def example(**fields: Any) -> ConfigDict:
    """As a model's `model_config`, this is its example in the OpenAPI document."""
    return ConfigDict(json_schema_extra={EXAMPLE_TEXT: json.dumps(fields)})


class Live(BaseModel):
    """An answer read from the presence in Redis."""

    stale: bool = Field(
        default=False,
        exclude_if=not_,
        description="Present while Redis is being refilled: viewers may be missing.",
    )
