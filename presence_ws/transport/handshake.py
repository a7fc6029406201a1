"""The opening handshake. httptools parses the request, and `websockets` validates it."""

import re
from collections.abc import Iterable, Sequence
from http import HTTPStatus
from string import hexdigits

import httptools
from websockets.datastructures import Headers
from websockets.exceptions import InvalidHandshake, InvalidHeader, InvalidUpgrade
from websockets.http11 import Request
from websockets.server import ServerProtocol
from websockets.typing import Subprotocol
from websockets.utils import accept_key

from presence_ws.transport.problem_document import MEDIA_TYPE, problem

SUBPROTOCOL = Subprotocol("presence.v1")
BEARER = "bearer."
NEEDS_WEBSOCKET = "this address is for WebSocket clients; a proxy must pass the Upgrade header on"

MAX_FORMS = 32
# Each route's pattern is tried on a path. The longest with two valid names is shorter than this.
MAX_PATH = 8 * 1024
# In a header that is a list, such as the subprotocols.
MAX_LIST_ITEMS = 64
# A % that starts no escape is slow to decode. It is borne among this many, as in one name.
MAX_LOOSE_PERCENTS = 200

_KEY, _PROTOCOLS = "sec-websocket-key", "sec-websocket-protocol"
_USUAL_KEY = re.compile(r"[A-Za-z0-9+/]{22}==")
_USUAL_TOKEN = re.compile(r"[A-Za-z0-9._-]+")
_HEX_AS_ZERO = bytes.maketrans(hexdigits.encode(), b"0" * len(hexdigits))
_FORM = ("connection", "upgrade", "sec-websocket-version")
_VALIDATED = (_KEY, *_FORM, _PROTOCOLS)
_NAMES = (*_VALIDATED, "host", "origin", "authorization", "x-api-key", "x-forwarded-for")
_KEPT = {name.encode(): name for name in _NAMES}
_KEPT_HEADER = re.compile(rf"\n((?ai:{'|'.join(_NAMES)})):[ \t]*+((?:[^\r]*[^\r \t])?)")


class HandshakeFailed(Exception):
    """A request is turned away before the application has seen it."""

    def __init__(self, status: int, code: str, detail: str, headers: bytes = b"") -> None:
        self.code, self.detail = code, detail
        self.response = error_response(status, code, detail, headers)


def error_response(status: int, code: str, detail: str, headers: bytes = b"") -> bytes:
    body = problem(status, code, detail)
    head = (
        f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\nConnection: close\r\n"
        f"Content-Type: {MEDIA_TYPE}\r\nContent-Length: {len(body)}\r\n"
    )
    return head.encode() + headers + b"\r\n" + body


def check_target(target: bytes) -> None:
    if len(target) <= MAX_LOOSE_PERCENTS:
        return
    if len(target.partition(b"?")[0]) > MAX_PATH:
        raise HandshakeFailed(400, "bad_request", f"a path may take {MAX_PATH // 1024} KiB")
    percents = target.count(b"%")
    if percents > MAX_LOOSE_PERCENTS and target.translate(_HEX_AS_ZERO).count(b"%00") < percents:
        raise HandshakeFailed(400, "bad_request", "the address has a % that starts no escape")


class RequestHead:
    """The parts of a request that the gateway needs. Cookies and the like are not kept."""

    __slots__ = ("headers", "method", "target", "version")

    def __init__(self, method: str, target: bytes, version: str, headers: dict[str, str]) -> None:
        self.method, self.target, self.version, self.headers = method, target, version, headers

    @classmethod
    def parse(cls, data: bytes) -> "RequestHead":
        """httptools checks the syntax. Its callback for each header would cost more than that."""
        parser = httptools.HttpRequestParser(None)
        try:
            parser.feed_data(data)
        except httptools.HttpParserUpgrade:
            pass
        except httptools.HttpParserError:
            raise HandshakeFailed(400, "bad_request", "this is not valid HTTP") from None
        method, target, *_ = data.split(None, 2)
        check_target(target)
        headers = _by_name(_KEPT_HEADER.findall(data.decode("latin-1")))
        return cls(method.decode(), target, parser.get_http_version(), headers)


def kept_headers(parsed: Iterable[tuple[bytes, bytes]]) -> dict[str, str]:
    """From headers that http.py has parsed."""
    return _by_name([(_KEPT[n], value.decode("latin-1")) for n, value in parsed if n in _KEPT])


def _by_name(lines: Iterable[tuple[str, str]]) -> dict[str, str]:
    headers: dict[str, str] = {}
    for spelt, value in lines:
        name = spelt.lower()
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers


def offered_token(headers: dict[str, str]) -> str | None:
    """For a handshake that has failed. `Handshaker.answer` gives that of a valid one."""
    return headers.get(_PROTOCOLS, "").partition(BEARER)[2].partition(",")[0].strip() or None


class Handshaker(ServerProtocol):
    """Validates handshakes for all sockets. It never reads a frame, so one is enough."""

    def __init__(self) -> None:
        super().__init__()
        # Each with the subprotocol that it is given.
        self._valid_forms: dict[tuple[str | None, ...], str | None] = {}
        self._offered: Sequence[Subprotocol] = ()

    def select_subprotocol(self, subprotocols: Sequence[Subprotocol]) -> Subprotocol | None:
        self._offered = subprotocols
        return SUBPROTOCOL if SUBPROTOCOL in subprotocols else None

    def answer(self, head: RequestHead) -> tuple[bytes, str | None]:
        """The 101 response, and the token if one came as a subprotocol."""
        key, offered = head.headers.get(_KEY, ""), head.headers.get(_PROTOCOLS)
        others, mark, token = offered.partition(BEARER) if offered else (offered, "", "")
        form = (head.method, head.version, *map(head.headers.get, _FORM), others, mark)
        # Browsers send only a few combinations of these headers, so valid ones are cached.
        is_usual = _USUAL_KEY.fullmatch(key) and (not mark or _USUAL_TOKEN.fullmatch(token))
        if is_usual and form in self._valid_forms:
            return _switching(accept_key(key), self._valid_forms[form]), token or None
        accept, subprotocol = self._validate(head)
        tokens = (name[len(BEARER) :] for name in self._offered if name.startswith(BEARER))
        found = next(tokens, None)
        if is_usual and found == (token or None):
            if len(self._valid_forms) >= MAX_FORMS:
                self._valid_forms.clear()
            self._valid_forms[form] = subprotocol
        return _switching(accept, subprotocol), found

    def _validate(self, head: RequestHead) -> tuple[str, str | None]:
        headers = Headers()
        for name in _VALIDATED:
            if name not in head.headers:
                continue
            if head.headers[name].count(",") >= MAX_LIST_ITEMS:
                detail = f"the header {name} may list {MAX_LIST_ITEMS} items"
                raise HandshakeFailed(400, "bad_handshake", detail)
            headers.set_insecure(name, head.headers[name])
        request = Request("", headers, head.method, f"HTTP/{head.version}")
        try:
            accept, _, subprotocol = self.process_request(request)
        except InvalidUpgrade:
            upgrade = b"Upgrade: websocket\r\n"
            raise HandshakeFailed(426, "upgrade_required", NEEDS_WEBSOCKET, upgrade) from None
        except (InvalidHandshake, ValueError) as error:
            # The library's message would repeat the header, which may hold a token.
            what = error.name if isinstance(error, InvalidHeader) else "the request line"
            detail = f"this is no valid WebSocket handshake: check {what}"
            versions = b"Sec-WebSocket-Version: 13\r\n"
            raise HandshakeFailed(400, "bad_handshake", detail, versions) from None
        return accept, subprotocol


def _switching(accept: str, subprotocol: str | None) -> bytes:
    chosen = f"Sec-WebSocket-Protocol: {subprotocol}\r\n" if subprotocol else ""
    return (
        "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
        f"Sec-WebSocket-Accept: {accept}\r\n{chosen}\r\n"
    ).encode()
