"""Nodes that do not take the same keys."""

import json

import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from loadtest.rig import wait_until
from presence_ws.presence.node_keys import digests_of, mismatch
from presence_ws.settings import Settings
from tests.check.support import check, read
from tests.gateway.test_tokens import pem_of
from tests.webhooks.receiver import SECRET

pytestmark = pytest.mark.without_history

OLD, NEW = "the-old-secret-of-32-bytes-or-more", "the-new-secret-of-32-bytes-or-more"
WARNING = "The nodes' keys differ"
KEY_SET = {"jwks_url": "https://example.com/keys", "jwt_audience": "site", "user_room": "*"}
HOOK = {"webhook_url": "https://example.com/hook", "webhook_event": "*"}


def fingerprints(server):
    return [node["fingerprints"] for node in read(server, "/v1/health")["nodes"]]


def test_a_rotation_passes_and_nodes_with_no_key_in_common_do_not(serve):
    old, both = serve(jwt_key=OLD), serve(jwt_key=[NEW, OLD])
    assert "keys" in check(old.url, "--api-key", old.api_key).ok
    first, second = fingerprints(old)
    assert fingerprints(both) == [first, second]
    assert first["api_keys"] == second["api_keys"] != []
    assert first["token_keys"] == second["token_keys"][1:] != second["token_keys"][:1]
    assert WARNING not in old.log + both.log

    new = serve(jwt_key=NEW)
    faults = check(both.url, "--api-key", old.api_key).faults
    assert list(faults) == ["keys"]
    for words in (f"(pid {old.pid})", f"(pid {new.pid})", "no --jwt-key or --jwks-url in common"):
        assert words in faults["keys"]
    wait_until(lambda: all(WARNING in each.log for each in (old, both, new)), "the warnings")

    old.stop()
    assert read(new, "/v1/health")["keys"] == {"state": "ok", "detail": None}
    assert fingerprints(new)[0] == second
    assert new.log.count(WARNING) == 1


def test_a_fingerprint_cannot_be_made_from_the_secret_and_the_settings(serve, prefix):
    shown = []
    for _ in range(2):
        server = serve(jwt_key=OLD)
        shown += fingerprints(server)
        health = json.dumps(read(server, "/v1/health"))
        [digest] = digests_of(Settings(jwt_key=OLD, prefix=prefix))["token_keys"]
        assert digest not in health and "mask" not in health
        server.stop()
    assert shown[0]["token_keys"] != shown[1]["token_keys"]


@pytest.mark.parametrize(
    ("one", "other", "flag"),
    [
        ({"api_key": OLD}, {"api_key": NEW}, "--api-key"),
        ({"api_key": OLD}, {"api_key": [NEW, OLD]}, None),
        ({"read_key": OLD}, {"read_key": NEW}, "--read-key"),
        ({"jwt_key": OLD}, {}, "--jwt-key or --jwks-url"),
        ({"jwt_key": OLD}, KEY_SET, "--jwt-key or --jwks-url"),
        (KEY_SET | {"jwt_key": OLD}, KEY_SET, None),
        # A receiver takes both while one is rotated.
        (HOOK | {"webhook_secret": SECRET}, HOOK | {"webhook_secret": "whsec_" + "A" * 44}, None),
    ],
)
def test_which_differences_matter(one, other, flag):
    found = mismatch({"a": digests_of(Settings(**one)), "b": digests_of(Settings(**other))})
    assert found == (flag and f"a and b have no {flag} in common")


def test_a_public_key_is_the_same_however_its_lines_are_broken():
    pem = pem_of(ec.generate_private_key(ec.SECP256R1()))
    begin, *lines, end = pem.splitlines()
    unwrapped = "\n".join([begin, "".join(lines), end])
    assert digests_of(Settings(jwt_key=pem)) == digests_of(Settings(jwt_key=unwrapped))
