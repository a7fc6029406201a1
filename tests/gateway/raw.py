"""A client that sends exactly the bytes that it is given."""

import asyncio
import json
import socket
from contextlib import asynccontextmanager

from websockets.frames import Close, Frame, Opcode

from tests.support import PATIENCE


def handshake(target, *extra, key="AAAAAAAAAAAAAAAAAAAAAA==", version=13):
    lines = [
        f"GET {target} HTTP/1.1",
        "Host: localhost",
        "Connection: keep-alive, Upgrade",
        "Upgrade: websocket",
        f"Sec-WebSocket-Key: {key}",
        f"Sec-WebSocket-Version: {version}",
        *extra,
    ]
    return "\r\n".join([*lines, "", ""]).encode()


def frame(opcode, data=b"", fin=True):
    return Frame(opcode, data, fin).serialize(mask=True)


class Raw:
    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer

    def send(self, data):
        self.writer.write(data)

    async def response(self):
        """The status, the head and the body."""
        head = (await asyncio.wait_for(self.reader.readuntil(b"\r\n\r\n"), PATIENCE)).decode()
        length = head.lower().partition("content-length: ")[2].partition("\r")[0]
        return int(head.split()[1]), head, await self.reader.readexactly(int(length or 0))

    async def frame(self):
        first, length = await asyncio.wait_for(self.reader.readexactly(2), PATIENCE)
        if length == 126:
            length = int.from_bytes(await self.reader.readexactly(2))
        return Opcode(first & 15), await self.reader.readexactly(length)

    async def next(self, wanted):
        while True:
            opcode, data = await self.frame()
            if opcode is wanted:
                return data
            assert opcode is not Opcode.CLOSE, Close.parse(data)

    async def message(self, kind):
        while (message := json.loads(await self.next(Opcode.TEXT)))["type"] != kind:
            pass
        return message

    async def close_code(self):
        return Close.parse(await self.next(Opcode.CLOSE)).code


@asynccontextmanager
async def raw(server, room=None, receive_buffer=None):
    """A connection; with a room, an open socket."""
    sock = socket.socket()
    if receive_buffer:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
    sock.connect(("127.0.0.1", server.port))
    client = Raw(*await asyncio.open_connection(sock=sock))
    try:
        if room:
            client.send(handshake(f"/v1/rooms/{room}/ws"))
            assert (await client.response())[0] == 101
        yield client
    finally:
        client.writer.transport.abort()
