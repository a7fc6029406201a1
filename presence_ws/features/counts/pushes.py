"""Encodes each room's state once, as a `count` message, and sends it to the room's sockets.

A room has one group of sockets for each way in which they asked to be pushed.
"""

import asyncio
from collections.abc import Callable, Hashable
from time import monotonic
from typing import NamedTuple

from presence_ws.core.cpu import usable_cores
from presence_ws.core.errors import Refusal
from presence_ws.features.counts.messages import FIGURES, count_message, figure_of, shown_counters
from presence_ws.features.counts.push_options import coarse_step, least_gap
from presence_ws.features.counts.topics import RoomTopic, TopicListener
from presence_ws.settings import Settings
from presence_ws.transport.broadcaster import Broadcaster, BroadcastGroup
from presence_ws.transport.descriptor import Descriptor
from presence_ws.transport.frames import text_frame
from presence_ws.transport.websocket import WebSocketConnection

# A page must get a message in each `interval` and 2 s. So a push this recent may stand for the
# repeat, which leaves a second for the next one to be late.
RECENT_PUSH = 1.0


class PushForm(NamedTuple):
    least_gap: float
    coarse: str | None  # the one figure that the page shows
    members: int = 0  # the size of its window, which goes in the same passes


class CountGroup(BroadcastGroup):
    __slots__ = ("form",)

    def __init__(self, form: PushForm) -> None:
        super().__init__(form.least_gap)
        self.form = form


class SlowCountGroup(CountGroup):
    """Its gap is too long for repeats to come with pings, at any time. So they are passes too."""

    __slots__ = ("_interval", "_push", "timer")

    def __init__(
        self, form: PushForm, interval: float, push: Callable[[BroadcastGroup], None]
    ) -> None:
        super().__init__(form)
        self._interval, self._push = interval, push
        self._set_timer()

    def _set_timer(self) -> None:
        self.timer = asyncio.get_running_loop().call_later(self._interval, self._push, self)

    def begin_pass(self, now: float) -> list[Descriptor]:
        self.timer.cancel()
        if self.sockets:
            self._set_timer()
        self.forget_versions()
        return super().begin_pass(now)


class CountPublisher(TopicListener):
    def __init__(self, settings: Settings) -> None:
        self._groups: dict[RoomTopic, list[CountGroup]] = {}
        self.broadcaster = Broadcaster(cores=usable_cores() / settings.workers)
        self._counters = shown_counters(settings)
        self._interval = settings.ping_interval
        self._recent = min(RECENT_PUSH, self._interval / 2)
        self._usual_form = PushForm(settings.push_interval, None)

    def form_for(self, every: float, coarse: str | None) -> PushForm:
        if not every and coarse is None:
            return self._usual_form
        if coarse not in (None, *FIGURES, *self._counters):
            names = ", ".join((*FIGURES, *self._counters))
            raise Refusal("bad_query", f"coarse must be one of: {names}")
        return PushForm(least_gap(every, self._usual_form.least_gap, self._interval), coarse)

    def on_state(self, topic: RoomTopic) -> None:
        if groups := self._groups.get(topic):
            frame = text_frame(self.message(topic))
            for group in groups:
                self._publish(group, topic, frame)

    def is_sending(self, topic: RoomTopic) -> bool:
        """A room with no group is only in lists, which are slow."""
        return all(group.pushing or group.form.coarse for group in self._groups.get(topic, ()))

    def message(self, topic: RoomTopic, *, is_operator: bool = False) -> bytes:
        state = topic.state._replace(hidden=False) if is_operator else topic.state
        return count_message(state, self._counters, self._interval)

    def _publish(self, group: CountGroup, topic: RoomTopic, frame: bytes) -> None:
        version: Hashable = frame
        if coarse := group.form.coarse:
            is_shown = not (topic.hidden and coarse in FIGURES)
            step = coarse_step(figure_of(topic.state, coarse)) if is_shown else None
            version = (step, topic.stale, topic.hidden)
        self.broadcaster.publish(group, frame, version)
        self.broadcaster.set_stale(group, topic.stale)

    def add(self, socket: WebSocketConnection, topic: RoomTopic, form: PushForm) -> CountGroup:
        """Send the topic's state now, and every later one. Returns the socket's group."""
        groups = self._groups.setdefault(topic, [])
        for group in groups:
            if group.form == form:
                break
        else:
            groups.append(group := self._new_group(form))
            self._publish(group, topic, text_frame(self.message(topic)))
        socket.send(group.frame_for(socket.transport))
        return group

    def _new_group(self, form: PushForm) -> CountGroup:
        if form.least_gap > self._recent:
            return SlowCountGroup(form, self._interval, self.broadcaster.push)
        return CountGroup(form)

    def remove(self, socket: WebSocketConnection, topic: RoomTopic, group: CountGroup) -> None:
        group.remove(socket.transport)
        if not group.sockets:
            self._groups[topic].remove(group)
            if not self._groups[topic]:
                del self._groups[topic]
            if isinstance(group, SlowCountGroup):
                group.timer.cancel()

    def catch_up(self, socket: WebSocketConnection, group: CountGroup) -> None:
        """Send the newest state to a socket that pushes skipped while its buffer was full."""
        if group.was_skipped(socket.transport):
            socket.send(group.frame_for(socket.transport))

    def frame_for_ping(self, socket: WebSocketConnection, group: CountGroup) -> bytes:
        """A page cannot see pings, and takes a silent socket for dead. So the state goes along."""
        is_recent = monotonic() - group.all_pushed_at < self._recent
        return (
            b""
            if is_recent or isinstance(group, SlowCountGroup)
            else group.frame_for(socket.transport)
        )
