"""HTTP errors as RFC 9457 problem documents."""

from http import HTTPStatus

import orjson

MEDIA_TYPE = "application/problem+json"


def problem(status: int, code: str, detail: str, **extra: object) -> bytes:
    title = HTTPStatus(status).phrase
    document = {"type": "about:blank", "title": title, "status": status, "code": code}
    return orjson.dumps({**document, "detail": detail, **extra})
