"""Ten times the input is about ten times the work, for every parser of what a stranger sends.

Inputs repeat a seeded choice of the pieces that matter to each parser, and may end in a piece that
spoils them: that is what makes a parser go back. Only ratios of CPU time are compared.
"""

import random
import sys
import time
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import jwt
import pytest
from websockets.exceptions import PayloadTooBig, ProtocolError

from presence_ws.api import middleware
from presence_ws.api.paging import PageRequest
from presence_ws.api.problems import Problem
from presence_ws.api.reports import parse_day
from presence_ws.api.times import parse_time
from presence_ws.core import globs, ids
from presence_ws.core.errors import Refusal
from presence_ws.endpoints.shared_socket import JOIN
from presence_ws.features.members.messages import state_type
from presence_ws.gateway import list_query
from presence_ws.gateway.addresses import Addresses
from presence_ws.gateway.claims import read_claims
from presence_ws.gateway.echo import ticket_in
from presence_ws.gateway.message_types import MessageTypes
from presence_ws.gateway.origins import Origins
from presence_ws.gateway.request import ViewerRequest, parse_request
from presence_ws.gateway.tokens import TokenVerifier
from presence_ws.gateway.watchers import name_list_type
from presence_ws.keys import credentials, echo_tickets, scoped_keys
from presence_ws.settings import Settings
from presence_ws.transport.frames import FrameReader
from presence_ws.transport.handshake import HandshakeFailed, Handshaker, RequestHead
from tests.api.support import JWT_KEY
from tests.gateway.raw import handshake

# Work that is quadratic grows a hundredfold. Caches and a busy machine can double the tenfold.
MOST_GROWTH = 35
# Seconds below which a ratio is noise.
TOO_QUICK_TO_TELL = 0.001
RANDOM_SHAPES, TRIES = 6, 5
# Normalising sorts a run of these two, at worst in quadratic time.
MARKS = "\u0301\u0316"

TOKENS = TokenVerifier(Settings(jwt_key=JWT_KEY))
MESSAGES = MessageTypes()
MESSAGES.add(JOIN, state_type(None, None), name_list_type("watch_rooms", "rooms", None))
ORIGINS = Origins(["https://*.example.com"])


def query(text):
    parse_request(ViewerRequest(None, text.encode(), {}, "peer"))


def header(name):
    def parse(text):
        Handshaker().answer(RequestHead.parse(handshake("/v1/ws", f"{name}: {text}")))

    return parse


def message(template):
    return lambda text: MESSAGES.parse(template % text, None)


def glob_list(text):
    globs.matcher.cache_clear()
    named = [text[start : start + 40] for start in range(0, len(text), 40)]
    claims = read_claims({"sub": 1, "exp": time.time() + 60, "room_globs": named})
    claims.named_rooms.has("a" * 200)


def signed(text):
    claims = {"sub": "a", "exp": time.time() + 60, "rooms": text.split(",")}
    TOKENS.verify(jwt.encode(claims, JWT_KEY))


def frames(text):
    reader = FrameReader()
    reader.feed_data(text.encode("latin-1"))
    with suppress(ProtocolError, PayloadTooBig):
        while reader.next_frame(64 * 1024):
            pass


class Parser(NamedTuple):
    parse: Callable[[str], object]
    pieces: list[str]
    longest: int = 30_000  # in characters


PARSERS = {
    **{
        f"query {name}": Parser(
            lambda text, name=name: query(f"{name}={text}"), ["1", ".", "%41", "+", "&", MARKS]
        )
        for name in ("every", "guest", "status", "coarse", "members", "observe", "room")
    },
    "list query": Parser(
        lambda text: list_query._split_query(text.encode()), ["room=", "&", "%41", "a"]
    ),
    "operator's query": Parser(middleware._check_query, ["a=", "&", "%41", "%C3%A9"]),
    "operator's body": Parser(
        lambda text: middleware._check_fields(bytearray(f"{{{text}}}".encode())),
        ['"a":1,', '"a":[', ":", "1"],
    ),
    "echo": Parser(lambda text: ticket_in(text.encode()), ["&echo=", "1", ".", "a"]),
    "name": Parser(ids.room_name, ["a", MARKS, "\u0f73"]),
    "ranking's glob": Parser(ids.normal_form, ["a", MARKS, "\u0f73"]),
    "path segment": Parser(ids.decode_segment, ["%", "%41", "%ff"], 8000),
    **{
        f"header {name}": Parser(header(name), ["a", " ", ",", "\t", "\r\nOrigin: a", "="])
        for name in ("Connection", "Upgrade", "Sec-WebSocket-Protocol", "Sec-WebSocket-Key")
    },
    "origin": Parser(lambda text: ORIGINS.allows(f"https://{text}", text), ["a", ".", "/", " "]),
    "forwarded for": Parser(
        lambda text: Addresses([]).client("127.0.0.1", text), ["1", ".", ",", ":", "[", " "]
    ),
    "bearer": Parser(lambda text: credentials.bearer(f"Bearer {text}"), ["a", " "]),
    "frames": Parser(frames, ["\x81\x80abcd", "\x89\x80abcd", "\x01\x80abcd", "\x00\x80abcd"]),
    "room message": Parser(message('{"type":"join","room":"%s"}'), ["a", MARKS, "\\u0301"]),
    "number message": Parser(message('{"type":"join","room":"a","every":%s}'), ["1", ".", "e"]),
    "list message": Parser(message('{"type":"watch_rooms","rooms":[%s0]}'), ['"a",', "1,", "["]),
    "state message": Parser(
        message('{"type":"state","room":"a","state":{"a":[%s0]}}'), ["[],", "1.5,", "["]
    ),
    "token": Parser(TOKENS.verify, ["a", ".", "=", "e30"], 16_000),
    "claims": Parser(signed, ["a", "a,", MARKS], 2000),
    "globs of a token": Parser(glob_list, ["*", "*a", "?", "[", "[!a]", "[Ā-\uffff]"], 1600),
    "name against globs": Parser(globs.matcher(("*a*a*a*b", "*[!b]?c", "b*")), ["a", "c", "é"]),
    "scoped key": Parser(lambda text: scoped_keys.verify(text, [b"s"]), ["psk_", ".", "a"]),
    "echo ticket": Parser(lambda text: echo_tickets.is_valid(text, [b"s"], 0), ["1", ".", "a"]),
    "cursor": Parser(
        lambda text: PageRequest(1, text).after("rooms", int), ["W1tb", "MTEx", "=", "!"]
    ),
    "time": Parser(
        lambda text: parse_time(f"2026-05-01T12:00:00.{text}", "UTC", "since"), ["1", " ", "+"]
    ),
    "day": Parser(lambda text: parse_day(text, "to"), [" ", "1", "-", "2026-05-01"]),
}


def shapes(pieces, seed):
    """Each is what repeats, and what follows."""
    chance = random.Random(seed)
    units = [*pieces, *("".join(chance.choices(pieces, k=3)) for _ in range(RANDOM_SHAPES))]
    return [(unit, end) for unit in units for end in ("", "x")]


def text_of(unit, end, length):
    text = unit * (length // len(unit))
    return ("".join(sorted(text)) if unit == MARKS else text) + end


def work(parse, text):
    began = time.thread_time()
    with suppress(Refusal, Problem, HandshakeFailed):
        parse(text)
    return time.thread_time() - began


def is_in_proportion(parse, short, long):
    """By the best of several tries: a disturbance can only add time."""
    least_short = least_long = float("inf")
    for _ in range(TRIES):
        least_short = min(least_short, work(parse, short))
        least_long = min(least_long, work(parse, long))
        if least_long < max(TOO_QUICK_TO_TELL, MOST_GROWTH * least_short):
            return True
    return False


@pytest.mark.parametrize("name", PARSERS)
def test_ten_times_the_input_is_about_ten_times_the_work(name):
    parse, pieces, longest = PARSERS[name]
    for unit, end in shapes(pieces, seed=name):
        short, long = (text_of(unit, end, length) for length in (longest // 10, longest))
        assert is_in_proportion(parse, short, long), f"{unit!r} again and again, then {end!r}"


def test_that_check_notices_a_quadratic_parser():
    short, long = (text_of(MARKS, "", length) for length in (600, 6000))
    assert not is_in_proportion(lambda text: unicodedata.normalize("NFC", text), short, long)


def test_no_spelling_of_a_valid_name_is_refused_for_its_length():
    composed = (chr(code) for code in range(sys.maxunicode) if unicodedata.decomposition(chr(code)))
    for character in composed:
        if unicodedata.is_normalized("NFC", character):
            spelt = len(unicodedata.normalize("NFD", character))
            assert spelt * ids.MAX_NAME_BYTES <= ids.MAX_SPELLING * len(character.encode())
    assert ids.room_name(unicodedata.normalize("NFD", "ǖ" * 100)) == "ǖ" * 100
