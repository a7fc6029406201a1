"""Helpers for the tests of watched rooms, rankings and viewers."""

from presence_ws.gateway.tokens import mint

KEY = "a-signing-secret-for-the-tests-of-watches"
FLAGS = {"jwt_key": KEY, "guest_room": "*", "top_rooms": "live-*", "counter": "likes"}


def token(user, **claims):
    return mint(KEY, user, None, 600, **claims)


def counts(message):
    return [(item["room"], item["count"]) for item in message["items"]]


async def shows(page, kind, expected, *, stale=False):
    """Wait until the newest `rooms` or `top` has these rooms and counts, and return it."""

    def matches():
        newest = page.got(kind)[-1:]
        return [(counts(each), "stale" in each) for each in newest] == [(expected, stale)]

    await page.until(matches)
    return page.got(kind)[-1]


def history(page, user):
    """Each status of that user that the page was sent."""
    items = (item for message in page.got("viewers") for item in message["items"])
    return [item for item in items if item["viewer"] == user]


def statuses(page, user):
    return [item["status"] for item in history(page, user)]


async def knows(page, user, status, *, stale=False):
    """Wait until the user's newest status is this, and return its item."""
    await page.until(
        lambda: (
            statuses(page, user)[-1:] == [status] and ("stale" in page.got("viewers")[-1]) == stale
        )
    )
    return history(page, user)[-1]
