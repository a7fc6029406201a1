"""The fixed answers, each built and compressed once: the client, the pages and OpenAPI."""

import asyncio
import gzip
import hashlib
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import PurePath

import orjson
from fastapi import APIRouter, Request, Response

from presence_ws.api.problems import Problem

_WEB = files("presence_ws") / "web"
# The folders of assets/ that the landing pages use.
_PUBLIC_FOLDERS = ("", "landing")
_OPERATOR_LINKS = re.compile(rb"<nav data-operator>.*?</nav>", re.DOTALL)
# The system's table is not used: on some hosts it calls a script text/plain.
_MEDIA_TYPES = {
    ".css": "text/css",
    ".html": "text/html",
    ".js": "text/javascript",
    ".json": "application/json",
    ".svg": "image/svg+xml",
    ".ts": "text/plain",
}
# These are checked on each visit, so that a page and its assets never mismatch.
_OWN_PAGES = {
    "Cache-Control": "no-cache",
    "Content-Security-Policy": (
        # Members' avatars are the only thing that may come from another host.
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data: https:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",
}
_FOR_GOOD = _OWN_PAGES | {"Cache-Control": "public, max-age=31536000, immutable"}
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
        self.tag = f'"{hashlib.sha256(self._body).hexdigest()[:20]}"'
        self._headers = headers | {
            "ETag": f"W/{self.tag}",
            "Vary": "Accept-Encoding",
            "X-Content-Type-Options": "nosniff",
        }

    async def serve(self, request: Request) -> Response:
        if self.tag in request.headers.get("if-none-match", ""):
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


def _router(handlers: Mapping[str, Callable[[Request], Awaitable[Response]]]) -> APIRouter:
    router = APIRouter()
    for path, handler in handlers.items():
        router.add_route(path, handler, include_in_schema=False)
    return router


def _redirect(status: int, location: str) -> Callable[[Request], Awaitable[Response]]:
    """`location` is relative, like the pages' links, so that it works under a proxy's path."""

    async def redirect(request: Request) -> Response:
        return Response(status_code=status, headers={"Location": location})

    return redirect


def client_router() -> APIRouter:
    names = ("presence.js", "presence.d.ts")
    return _router({f"/v1/{name}": _read(_WEB / name, _ANY_PAGE).serve for name in names})


def landing_router(demo: bool, links_to_operator: bool) -> APIRouter:
    """Its assets are under a name that changes with them, so that a browser need not check them.

    Over a slow link, a reload of the demo would otherwise outlast the grace period.
    """
    source = _WEB / ("demo.html" if demo else "index.html")
    page = source.read_bytes()
    if not links_to_operator:
        page = _OPERATOR_LINKS.sub(b"", page)
    assets = {
        name: _read(each, _FOR_GOOD)
        for name, each in _walk(_WEB / "assets", "")
        if name.rpartition("/")[0] in _PUBLIC_FOLDERS
    }
    tags = "".join(assets[name].tag for name in sorted(assets))
    folder = f"assets-{hashlib.sha256(tags.encode()).hexdigest()[:12]}"
    page = page.replace(b'"assets/', f'"{folder}/'.encode())
    serve_page = _File(page, source.name, _OWN_PAGES).serve
    return _router({"/": serve_page, f"/{folder}/{{name:path}}": _serve_among(assets)})


def _serve_among(assets: Mapping[str, _File]) -> Callable[[Request], Awaitable[Response]]:
    async def serve_asset(request: Request) -> Response:
        asset = assets.get(request.path_params["name"])
        if asset is None:
            raise Problem(404, "not_found", "there is no such file")
        return await asset.serve(request)

    return serve_asset


def operator_pages_router(describe_api: Callable[[], object]) -> APIRouter:
    assets = {name: _read(source, _OWN_PAGES) for name, source in _walk(_WEB / "assets", "")}
    return _router(
        {
            "/assets/{name:path}": _serve_among(assets),
            "/dashboard": _read(_WEB / "dashboard.html", _OWN_PAGES).serve,
            "/dashboard/": _redirect(308, "../dashboard"),
            "/openapi.json": _Document(describe_api).serve,
        }
    )


def to_dashboard_router() -> APIRouter:
    return _router({"/": _redirect(307, "dashboard")})
