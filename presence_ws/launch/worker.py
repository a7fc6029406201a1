"""Running one node: in the main process, or as a process that the supervisor started."""

import asyncio
import pickle
import signal
import socket
import sys
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial

from presence_ws import logs
from presence_ws.child_process import STOP_SIGNALS
from presence_ws.core.errors import PortTaken, StartupError
from presence_ws.launch import port
from presence_ws.settings import Settings

PREPARED, ALIVE = b"\x05", b"\x06"
ALIVE_PERIOD = 1.0


def exit_on_signals() -> None:
    """Unwind quietly on a signal that comes while no node is there to handle it."""
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: sys.exit(0))
    signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGTERM))
    sys.unraisablehook = _repeat_lost_exit


def _repeat_lost_exit(lost: "sys.UnraisableHookArgs") -> None:
    """A signal may interrupt a finalizer, whose exceptions Python drops. It then comes again."""
    if lost.exc_type is SystemExit:
        # A moment later, since an exception in this hook would be dropped too.
        signal.setitimer(signal.ITIMER_REAL, 0.01)
    else:
        sys.__unraisablehook__(lost)


def run(
    settings: Settings,
    listeners: Sequence[socket.socket],
    on_ready: Callable[[], None],
    before_listening: Callable[[], Awaitable[None]] | None = None,
) -> None:
    # Imported late: the supervisor, --help and `token` need none of what a node loads.
    from presence_ws.node import run_node

    try:
        run_node(settings, listeners, on_ready, before_listening)
    except PortTaken as taken:
        [address] = (each for each in port.addresses(settings) if each.port == taken.port)
        raise port.in_use(address) from None
    finally:
        exit_on_signals()


async def _wait_for_the_others(channel: socket.socket) -> None:
    """The first worker to listen would get all the viewers who are waiting to come back."""
    channel.setblocking(False)
    with suppress(OSError):
        channel.send(PREPARED)
        await asyncio.get_running_loop().sock_recv(channel, 1)


def _report_alive(channel: socket.socket) -> None:
    """Sent from the event loop, so it stops when that does. The first says that we are ready."""
    # A supervisor that has stopped reading must not stop us.
    with suppress(OSError):
        channel.send(ALIVE, socket.MSG_DONTWAIT)
    asyncio.get_running_loop().call_later(ALIVE_PERIOD, _report_alive, channel)


def main(channel_fd: int, *listener_fds: int) -> None:
    """The supervisor sends the settings, and ends its side of the channel when we may listen.

    We send PREPARED and then ALIVE bytes, or why we cannot start.
    """
    exit_on_signals()
    # We are outside the terminal's foreground group, where `stty tostop` would halt us for logging.
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)
    channel = socket.socket(fileno=channel_fd)
    listeners = [socket.socket(fileno=fd) for fd in listener_fds]
    for each in (channel, *listeners):
        each.set_inheritable(False)
    with channel.makefile("rb") as incoming:
        settings: Settings = pickle.load(incoming)
    logs.configure(settings)
    on_ready = partial(_report_alive, channel)
    try:
        run(settings, listeners, on_ready, partial(_wait_for_the_others, channel))
    except StartupError as error:
        channel.sendall(str(error).encode(errors="replace"))
        sys.exit(1)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
