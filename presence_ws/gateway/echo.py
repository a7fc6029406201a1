"""`echo=TICKET` on a viewer's route: the server says whose request it takes this for, and no more.

It is an option and not a route, so that it passes the same rules of a proxy as viewers do.
"""

import re
from time import time

import orjson

from presence_ws.gateway.addresses import Addresses
from presence_ws.gateway.request import ViewerRequest
from presence_ws.keys import echo_tickets
from presence_ws.keys.keyring import Keyring

_OPTION = re.compile(rf"(?:^|&)echo=({echo_tickets.FORM.pattern})(?:&|$)".encode())


def ticket_in(query: bytes) -> str | None:
    found = _OPTION.search(query) if b"echo=" in query else None
    return found[1].decode() if found else None


class Echoes:
    def __init__(self, keyring: Keyring, addresses: Addresses) -> None:
        self._keyring, self._addresses = keyring, addresses

    async def answer(self, raw: ViewerRequest, ticket: str) -> bytes | None:
        """None for a ticket that is not valid: the option is then ignored, like any unknown one."""
        if not await self._keyring.takes_echo_ticket(ticket, round(time() * 1000)):
            return None
        facts = self._addresses.explain(raw.peer, raw.headers.get("x-forwarded-for"))
        return orjson.dumps({"type": "echo", **facts})
