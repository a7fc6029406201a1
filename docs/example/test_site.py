"""The backend against a real presence-ws. A WebSocket stands in for the page's script."""

import json
import secrets
import time
from datetime import UTC, datetime

import jwt
import pytest
from standardwebhooks import Webhook
from websockets.sync.client import connect

PATIENCE = 30


@pytest.fixture
def account(visitor):
    """Signs the visitor in."""
    form = {"name": "Learner 7", "email": f"{secrets.token_hex(4)}@example.com"}
    form["password"] = secrets.token_hex(8)
    visitor.post("/register", data=form).raise_for_status()
    return form


def enter(server, room, visitor, query=""):
    token = visitor.get("/presence-token").text
    url = f"{server.url.replace('http', 'ws')}/v1/rooms/{room}/ws?{query}"
    return connect(url, subprotocols=["presence.v1", f"bearer.{token}"] if token else None)


def receive(socket, kind):
    while (message := json.loads(socket.recv(PATIENCE)))["type"] not in (kind, "error"):
        pass
    return message


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.1)


def test_only_the_right_password_gets_a_token(visitor, account):
    visitor.post("/logout")
    assert visitor.post("/login", data=account | {"password": "wrong"}).status_code == 400
    assert visitor.post("/register", data=account).status_code == 400
    elsewhere = {"Origin": "https://other.example"}
    assert visitor.post("/login", data=account, headers=elsewhere).status_code == 403
    assert visitor.get("/presence-token").status_code == 204
    visitor.post("/login", data=account)
    assert visitor.get("/presence-token").status_code == 200


def test_a_guest_is_kept_out(presence_server, visitor):
    assert visitor.get("/rooms/class-algebra").url.path == "/login"
    with enter(presence_server, "class-algebra", visitor) as socket:
        assert receive(socket, "count")["code"] == "token_required"


def test_a_token_opens_only_the_classes(presence_server, visitor, account):
    with enter(presence_server, "staff", visitor) as socket:
        assert receive(socket, "count")["code"] == "room_forbidden"


def test_the_room_sees_a_name_and_only_the_host_an_address(presence_server, visitor, account):
    api, room = presence_server.api, "/v1/rooms/class-drawing"
    api.post(f"{room}/shows", json={"title": "Lesson 1"}).raise_for_status()

    def attendance():
        # The show is unknown to the history for its first moments.
        items = api.get(f"{room}/shows/current/viewers").json().get("items", [])
        return [item["profile"] for item in items]

    with enter(presence_server, "class-drawing", visitor, "members=5") as socket:
        members = receive(socket, "members")
        [member] = members["items"]
        assert member["info"]["name"] == "Learner 7"
        assert visitor.get(member["info"]["avatar"]).is_success
        assert account["email"] not in json.dumps(members)
        wait_until(lambda: attendance() == [{"name": "Learner 7", "email": account["email"]}])


def test_a_visit_comes_back_through_the_webhook(presence_server, visitor, account):
    assert "Your visits: 1" not in visitor.get("/").text
    with enter(presence_server, "class-spanish", visitor) as socket:
        assert receive(socket, "count")["count"] == 1
        wait_until(lambda: "Your visits: 1" in visitor.get("/").text)


def test_an_event_counts_once_and_only_if_it_is_signed(presence_server, visitor, account):
    claims = jwt.decode(visitor.get("/presence-token").text, options={"verify_signature": False})
    now = datetime.now(UTC)
    event = {"id": "event-1", "type": "viewer.joined", "at": now.isoformat()}
    body = json.dumps({"events": [event | {"viewer": claims["sub"], "room": "class-algebra"}]})

    def deliver(secret):
        headers = {
            "webhook-id": "request-1",
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": Webhook(secret).sign("request-1", now, body),
        }
        return visitor.post("/presence-events", content=body, headers=headers).status_code

    assert deliver(b"not the secret") == 401
    assert "Your visits: 1" not in visitor.get("/").text
    for _ in range(2):
        assert deliver(presence_server.variables["PRESENCE_WEBHOOK_SECRET"]) == 204
    assert "Your visits: 1" in visitor.get("/").text
