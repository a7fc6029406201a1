"""HTTP errors as RFC 9457 problem documents."""

from http import HTTPStatus

import orjson

MEDIA_TYPE = "application/problem+json"
_TITLES = {status.value: status.phrase for status in HTTPStatus}


def problem(status: int, code: str, detail: str, **extra: object) -> bytes:
    title = _TITLES[status]
    document = {"type": "about:blank", "title": title, "status": status, "code": code}
    return orjson.dumps({**document, "detail": detail, **extra})
