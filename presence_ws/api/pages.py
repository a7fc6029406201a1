"""The fixed answers, each built and compressed once: the client, the pages and OpenAPI."""

import asyncio
import gzip
import hashlib
from collections.abc import Callable, Iterator
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import PurePath

import orjson
from fastapi import APIRouter, Request, Response

from presence_ws.api.problems import Problem

# The system's table is not used: on some hosts it calls a script text/plain.
_MEDIA_TYPES = {
    ".css": "text/css",
    ".html": "text/html",
    ".js": "text/javascript",
    ".json": "application/json",
    ".svg": "image/svg+xml",
    ".ts": "text/plain",
}
# Names carry no version, so a page and its assets are checked on each visit and never mismatch.
_OWN_PAGES = {
    "Cache-Control": "no-cache",
    "Content-Security-Policy": (
        # Members' avatars are the only thing that may come from another host.
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data: https:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",
}
_ANY_PAGE = {
    "Cache-Control": "public, max-age=3600, stale-while-revalidate=86400",
    "Access-Control-Allow-Origin": "*",
    "Cross-Origin-Resource-Policy": "cross-origin",
}


class _File:
    def __init__(self, body: bytes, name: str, headers: dict[str, str]) -> None:
        self._body = body
        self._compressed = gzip.compress(self._body, mtime=0)
        self._media_type = _MEDIA_TYPES.get(PurePath(name).suffix)
        self._tag = f'"{hashlib.sha256(self._body).hexdigest()[:20]}"'
        self._headers = headers | {
            "ETag": f"W/{self._tag}",
            "Vary": "Accept-Encoding",
            "X-Content-Type-Options": "nosniff",
        }

    async def serve(self, request: Request) -> Response:
        if self._tag in request.headers.get("if-none-match", ""):
            return Response(status_code=304, headers=self._headers)
        if "gzip" in request.headers.get("accept-encoding", ""):
            headers = self._headers | {"Content-Encoding": "gzip"}
            return Response(self._compressed, headers=headers, media_type=self._media_type)
        return Response(self._body, headers=self._headers, media_type=self._media_type)


def _read(source: Traversable, headers: dict[str, str]) -> _File:
    return _File(source.read_bytes(), source.name, headers)


class _Document:
    """Made when it is first asked for, in a thread: that is slow, and few nodes are ever asked."""

    def __init__(self, describe: Callable[[], object]) -> None:
        self._describe = describe
        self._file: asyncio.Future[_File] | None = None

    def _make(self) -> _File:
        return _File(orjson.dumps(self._describe()), "openapi.json", {"Cache-Control": "no-cache"})

    async def serve(self, request: Request) -> Response:
        self._file = self._file or asyncio.ensure_future(asyncio.to_thread(self._make))
        return await (await asyncio.shield(self._file)).serve(request)


def _walk(folder: Traversable, url: str) -> Iterator[tuple[str, Traversable]]:
    for entry in folder.iterdir():
        if entry.is_dir():
            yield from _walk(entry, f"{url}{entry.name}/")
        else:
            yield url + entry.name, entry


def pages_router(demo: bool, describe_api: Callable[[], object]) -> APIRouter:
    web = files("presence_ws") / "web"
    named = {
        "/": _read(web / ("demo.html" if demo else "index.html"), _OWN_PAGES),
        "/v1/presence.js": _read(web / "presence.js", _ANY_PAGE),
        "/v1/presence.d.ts": _read(web / "presence.d.ts", _ANY_PAGE),
        "/dashboard": _read(web / "dashboard.html", _OWN_PAGES),
    }
    assets = {name: _read(source, _OWN_PAGES) for name, source in _walk(web / "assets", "")}

    async def serve_asset(request: Request) -> Response:
        asset = assets.get(request.path_params["name"])
        if asset is None:
            raise Problem(404, "not_found", "there is no such file")
        return await asset.serve(request)

    async def drop_slash(request: Request) -> Response:
        # Relative, like the page's links, so that it works under a proxy's path.
        return Response(status_code=308, headers={"Location": "../dashboard"})

    router = APIRouter()
    for path, file in named.items():
        router.add_route(path, file.serve, include_in_schema=False)
    router.add_route("/openapi.json", _Document(describe_api).serve, include_in_schema=False)
    router.add_route("/dashboard/", drop_slash, include_in_schema=False)
    router.add_route("/assets/{name:path}", serve_asset, include_in_schema=False)
    return router
