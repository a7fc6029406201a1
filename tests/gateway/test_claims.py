"""The claims that say what a token may enter, show and watch."""

import fnmatch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from presence_ws.core.errors import Refusal
from presence_ws.core.globs import matcher
from presence_ws.gateway.auth import Authorizer, Identity, pack_identity, unpack_identity
from presence_ws.gateway.claims import read_claims
from presence_ws.gateway.info import info_rule
from presence_ws.settings import Settings
from tests.gateway.test_tokens import CLAIMS


@given(st.lists(st.text("ab*?[]!/", max_size=4), max_size=3), st.text("abA*[/", max_size=4))
def test_globs_match_as_in_a_shell(globs, name):
    assert matcher(tuple(globs))(name) == any(fnmatch.fnmatchcase(name, glob) for glob in globs)


@pytest.mark.parametrize(
    ("claims", "opened"),
    [
        ({"rooms": None, "room_globs": None}, []),
        ({"room": "doc:1"}, ["lobby"]),
        ({"rooms": ["doc:*"]}, ["doc:*"]),
        ({"room_globs": ["doc:[0-9]"]}, ["doc:1"]),
        ({"room_globs": ["doc:*"], "rooms": ["lobby"]}, ["doc:1", "doc:*", "lobby"]),
        ({"room_globs": []}, []),
        ({"info": 7, "watch": True, "watch_globs": {}}, ["lobby"]),
    ],
)
def test_rooms_are_names_and_room_globs_are_globs(claims, opened):
    user = Identity("::1", None, read_claims(CLAIMS | claims))
    rooms = Authorizer(Settings(user_room="lobby")).rooms_of(user)
    assert list(filter(rooms.has, ["doc:1", "doc:*", "lobby"])) == opened


@pytest.mark.parametrize("globs", ["doc:*", [None], [""], {"doc:*": 1}])
def test_bad_room_globs_open_nothing(globs):
    with pytest.raises(Refusal, match="room_globs"):
        read_claims(CLAIMS | {"room_globs": globs})


def test_info_is_cut_to_an_object_of_512_bytes_and_the_log_says_so_once(caplog):
    encode = info_rule().encode
    assert len(encode({"n": "é" * 252}).encode()) == 512
    assert (encode({}), caplog.messages) == ("{}", [])
    assert encode({"avatar": "secret" * 180, "name": "Ann"}) == '{"name":"Ann"}'
    assert encode({"a": "x" * 249, "b": "y" * 249}) == f'{{"a":"{"x" * 249}"}}'
    deep = {}
    for _ in range(300):
        deep = {"": deep}
    assert [encode(each) for each in ({"n": "é" * 252 + "x"}, deep)] == ["{}", "{}"]
    assert [encode(each) for each in ([], "Ann", dict.fromkeys(map(str, range(999))))] == [None] * 3
    [warning] = caplog.messages
    assert "512 bytes" in warning and "'avatar'" in warning and "secret" not in warning


def test_a_packed_identity_loses_nothing():
    claims = {"rooms": ["a"], "room_globs": ["b*"], "info": {"n": [1.5]}, "watch": [7]}
    user = Identity("::1", "guest:g", read_claims(CLAIMS | claims))
    for identity in (user, Identity("203.0.113.7", "guest:g", None)):
        assert unpack_identity(identity.viewer, pack_identity(identity)) == identity
    assert unpack_identity("42", pack_identity(user)).claims.expires == CLAIMS["exp"]


def test_a_site_with_no_guests_has_none_online():
    guest = Identity("::1", "guest:g", None)
    Authorizer(Settings(guest_room="lobby")).authorize_online(guest)
    with pytest.raises(Refusal, match="not open to guests"):
        Authorizer(Settings(no_guests=True)).authorize_online(guest)
