"""For tests that use the `start` fixture."""

from presence_ws import metrics
from tests.support import eventually

MINUTE, HOUR = 60_000, 3_600_000


async def enter(node, room, viewers):
    for viewer in viewers:
        node.join(room, str(viewer))
    await node.settle()


def joined(receiver, **fields):
    return [event["viewer"] for event in receiver.events(type="viewer.joined", **fields)]


def status(node, index=0):
    return node.hooks.status()[index]


def lost(node):
    return metrics.WEBHOOK_LOST.labels(status(node)["url"])._value.get()


async def caught_up(node):
    await eventually(
        lambda: all(s["state"] == "ok" and not s["backlog"] for s in node.hooks.status())
    )


def rejected(node):
    return metrics.WEBHOOK_REJECTED.labels(status(node)["url"])._value.get()


def resets(receiver):
    """Counts repeats too."""
    return sum(b"presence.reset" in request.body for request in receiver.requests)
