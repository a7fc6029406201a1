"""All that the backend does for presence-ws: it signs tokens, and takes the webhook."""

import os
import time
from collections.abc import Iterable, Mapping

import jwt
from fastapi import HTTPException
from standardwebhooks import Webhook, WebhookVerificationError

import store

URL = os.environ["SITE_PRESENCE_URL"]
JWT_KEY = os.environ["PRESENCE_JWT_KEY"]
WEBHOOK = Webhook(os.environ["PRESENCE_WEBHOOK_SECRET"])
# The page asks for the next token by itself.
TOKEN_SECONDS = 300


def token_for(user: store.User, avatar_url: str, rooms: Iterable[str]) -> str:
    now = int(time.time())
    claims = {
        "sub": str(user.id),
        "iat": now,
        "exp": now + TOKEN_SECONDS,
        # The only rooms that this user may enter or see the count of.
        "rooms": list(rooms),
        # Everybody in the room sees this.
        "info": {"name": user.name, "avatar": avatar_url},
        # Only the host sees this, in the dashboard and in reports.
        "profile": {"name": user.name, "email": user.email},
    }
    return jwt.encode(claims, JWT_KEY, algorithm="HS256")


def take_events(body: bytes, headers: Mapping[str, str]) -> None:
    try:
        # The signature is of the very bytes that came, so do not parse them first.
        events = WEBHOOK.verify(body, dict(headers))["events"]
    except WebhookVerificationError:
        raise HTTPException(401, "the webhook's signature does not verify") from None
    for event in events:
        # Other types come too, such as presence.ping. They only need acknowledging.
        if event["type"] == "viewer.joined":
            store.add_visit(event["id"], event["viewer"], event["room"], event["at"])
