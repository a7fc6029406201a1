"""Tickets for `presence-ws check`."""

import time

from pydantic import BaseModel, Field

from presence_ws.api.access import operator_router
from presence_ws.api.models import example
from presence_ws.api.services import NodeServices
from presence_ws.api.times import Time
from presence_ws.keys.echo_tickets import LIFETIME

router = operator_router("Health")


class EchoTicket(BaseModel):
    model_config = example(ticket="1777637400000.9f2c41d7", expires_at="2026-05-01T12:10:00.000Z")

    ticket: str = Field(description="For `echo=TICKET` on a socket or a viewer's route.")
    expires_at: Time


@router.get("/v1/echo-ticket")
async def read_echo_ticket(node: NodeServices) -> EchoTicket:
    """A ticket with which a viewer's route says what address it sees. It opens nothing else."""
    expires = round(time.time() * 1000) + LIFETIME
    ticket = await node.keyring.echo_ticket(expires)
    return EchoTicket(ticket=ticket, expires_at=node.store.calendar.format(expires))
