"""Whether the nodes take the same keys. If not, a request's fate depends on the node it reaches."""

from collections.abc import Mapping
from itertools import combinations

from presence_ws.keys.fingerprints import Digests, digest
from presence_ws.settings import Settings
from presence_ws.settings.checks import PEM_START

REMEDY = "give all the same; to rotate, add the new one everywhere before you remove the old"

# Not webhook secrets: a node has one for each URL, so they differ while one is being rotated.
_COMPARED = {
    "api_keys": "--api-key",
    "read_keys": "--read-key",
    "token_keys": "--jwt-key or --jwks-url",
}


def digests_of(settings: Settings) -> Digests:
    # One public key may be written with different line breaks.
    jwt_keys = ["".join(key.split()) if PEM_START in key else key for key in settings.jwt_key]
    secrets = {
        "api_keys": settings.api_key,
        "read_keys": settings.read_key,
        "token_keys": [*jwt_keys, *filter(None, [settings.jwks_url])],
        "webhook_secrets": settings.webhook_secret,
    }
    return {
        kind: [digest(secret, settings.prefix) for secret in dict.fromkeys(of_kind)]
        for kind, of_kind in secrets.items()
    }


def mismatch(nodes: Mapping[str, Digests]) -> str | None:
    """For each kind of key, names two nodes that have none in common, if there are such."""
    found = []
    for kind, flag in _COMPARED.items():
        # Most nodes have the same, and one of them stands for all.
        holders = {frozenset(digests[kind]): name for name, digests in nodes.items()}
        for one, other in combinations(holders, 2):
            if one.isdisjoint(other):
                found.append(f"{holders[one]} and {holders[other]} have no {flag} in common")
                break
    return "; ".join(found) or None
