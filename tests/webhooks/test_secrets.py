"""Each URL's requests are signed with its own secret, so no receiver can forge another's."""

import asyncio

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from presence_ws.core.errors import StartupError
from presence_ws.settings import Settings
from tests.support import eventually
from tests.webhooks.receiver import SECRET, Receiver

OTHER = "whsec_" + "b3RoZXIh" * 5
SECRETS = {"1": SECRET, "2": OTHER}

pytestmark = pytest.mark.without_history


def paired(urls, secrets):
    """Each letter is a URL, and each digit a secret."""
    settings = Settings(
        webhook_url=[f"http://127.0.0.1/{letter}" for letter in urls],
        webhook_secret=[SECRETS[digit] for digit in secrets],
        webhook_event=["*"],
    )
    return list(zip(settings.webhook_url, settings.webhook_secret, strict=True))


@pytest.mark.parametrize(
    ("urls", "secrets", "expected"),
    [
        ("ab", "1", ["a1", "b1"]),
        ("ab", "21", ["a2", "b1"]),
        ("abc", "112", ["a1", "b1", "c2"]),
        ("aa", "1", ["a1"]),
        ("aba", "121", ["a1", "b2"]),
    ],
)
def test_secrets_go_with_urls_by_position(urls, secrets, expected):
    assert paired(urls, secrets) == [(f"http://127.0.0.1/{u}", SECRETS[s]) for u, s in expected]


@pytest.mark.parametrize(
    ("urls", "secrets", "cause"),
    [
        ("a", "12", "2 of --webhook-secret and 1 of --webhook-url"),
        ("abc", "12", "2 of --webhook-secret and 3 of --webhook-url"),
        ("aa", "12", "twice, with different secrets"),
        ("abc", "11", "2 of --webhook-secret and 3 of --webhook-url"),
    ],
)
def test_what_cannot_be_paired_stops_the_start(urls, secrets, cause):
    with pytest.raises(StartupError, match=cause) as caught:
        paired(urls, secrets)
    assert not any(hidden in str(caught.value) for hidden in (SECRET, OTHER, "127.0.0.1"))


@pytest.mark.parametrize("given_by", ["flags", "variables", "workers"])
async def test_each_receiver_can_check_only_its_own_requests(serve, receiver, join, given_by):
    async with Receiver(secret=OTHER) as other:
        flags = {"webhook_url": [receiver.url, other.url], "webhook_secret": [SECRET, OTHER]}
        if given_by == "variables":
            flags = {"env": {f"PRESENCE_{name.upper()}": ",".join(flags[name]) for name in flags}}
        elif given_by == "workers":
            flags["workers"] = 2
        server = await asyncio.to_thread(serve, webhook_event="room.occupied", **flags)
        await join(server, "lobby")
        await eventually(lambda: receiver.events(room="lobby") and other.events(room="lobby"))
    for secret, stranger in (SECRET, other), (OTHER, receiver):
        request = stranger.requests[0]
        with pytest.raises(WebhookVerificationError):
            Webhook(secret).verify(request.body, request.headers)
        assert secret not in server.log
