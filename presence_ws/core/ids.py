"""Names of rooms, viewers and counters.

A name that passed through here is in NFC and has no control character, so it is the same
everywhere and a newline can safely join two of them.
"""

import base64
import hashlib
import re
import secrets
import unicodedata
import zlib
from urllib.parse import unquote_to_bytes

from presence_ws.core.errors import Refusal

SHARDS = 32
MAX_NAME_BYTES = 200
# Normalising is quadratic at worst, and never makes fewer than two bytes of three characters. So
# text of more characters than this is no name, and is not normalised.
MAX_SPELLING = MAX_NAME_BYTES * 3 // 2
GUEST_PREFIX = "guest:"
# Begins the room and the invalid guest id that `presence-ws check` makes up.
CHECK_PREFIX = "presence-check~"
# A guest id that starts so is the browser's secret. The viewer is named by a digest of it.
SECRET_GUEST = "psg_"
# Where a viewer is who is online on the site, and in no room.
NO_ROOM = ""

_FORBIDDEN = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_GUEST_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")
_COUNTER = re.compile(r"[a-z][a-z0-9_]{0,31}")


def shard_of(name: str) -> int:
    return zlib.crc32(name.encode()) % SHARDS


def _name(text: str, what: str, code: str) -> str:
    too_long = f"a {what} is 1 to {MAX_NAME_BYTES} bytes of UTF-8"
    if len(text) > MAX_SPELLING:
        raise Refusal(code, too_long)
    if _FORBIDDEN.search(text):
        raise Refusal(code, f"a {what} is valid UTF-8 with no control characters")
    name = unicodedata.normalize("NFC", text)
    if not 0 < len(name.encode()) <= MAX_NAME_BYTES:
        raise Refusal(code, too_long)
    return name


def normal_form(text: str) -> str:
    """For text that is only looked up, such as a ranking's glob. If too long, it stays as it is."""
    return text if len(text) > MAX_SPELLING else unicodedata.normalize("NFC", text)


def room_name(text: str) -> str:
    if text in (".", ".."):
        raise Refusal("bad_room", "a room cannot be named '.' or '..'")
    return _name(text, "room name", "bad_room")


def decode_segment(segment: bytes | str) -> str:
    """Percent-decode one path segment. Bytes that are not UTF-8 fail the name checks later."""
    return unquote_to_bytes(segment).decode(errors="surrogateescape")


def viewer_id(value: object) -> str:
    """A user or a guest, as an operator names them: 42 and "42" are the same."""
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise Refusal("bad_viewer", "a viewer id is a string or an integer")
    return _name(str(value), "viewer id", "bad_viewer")


def user_id(value: object) -> str:
    user = viewer_id(value)
    if is_guest(user):
        raise Refusal("bad_viewer", f"a user id cannot start with '{GUEST_PREFIX}'")
    return user


def guest_viewer(guest: str) -> str:
    if not _GUEST_ID.fullmatch(guest):
        raise Refusal("bad_guest", "a guest id is 1 to 64 of A-Z, a-z, 0-9, '_' and '-'")
    return digest_viewer(guest) if guest.startswith(SECRET_GUEST) else GUEST_PREFIX + guest


def digest_viewer(secret: str) -> str:
    """A guest whom no other can imitate: sent as `guest=`, this name is digested once more."""
    digest = hashlib.blake2b(secret.encode(), digest_size=12).digest()
    return GUEST_PREFIX + SECRET_GUEST + base64.urlsafe_b64encode(digest).decode()


def tab_id(text: str) -> str:
    if not _GUEST_ID.fullmatch(text):
        raise Refusal("bad_query", "tab is 1 to 64 of A-Z, a-z, 0-9, '_' and '-'")
    return text


def anonymous_viewer() -> str:
    return GUEST_PREFIX + SECRET_GUEST + secrets.token_urlsafe(12)


def is_guest(viewer: str) -> bool:
    return viewer.startswith(GUEST_PREFIX)


def is_counter_name(name: str) -> bool:
    return bool(_COUNTER.fullmatch(name)) and name not in ("count", "recent", "total")
