"""What a consumer of the events believes. An event that makes no sense fails the test."""

from dataclasses import dataclass, field


@dataclass
class EventChecker:
    present: set = field(default_factory=set)
    occupied: set = field(default_factory=set)
    statuses: dict = field(default_factory=dict)
    last: int = 0

    def hear(self, event):
        assert event.id[1] == self.last + 1, f"a gap before {event}"
        self.last += 1
        pair = event.room, event.viewer
        match event.type:
            case "viewer.joined" | "viewer.left":
                assert (pair in self.present) == (event.type == "viewer.left"), f"twice: {event}"
                assert event.room in self.occupied, f"in a vacant room: {event}"
                self.present ^= {pair}
            case "room.occupied" | "room.vacated":
                assert (event.room in self.occupied) == (event.type == "room.vacated"), event
                self.occupied ^= {event.room}
            case "viewer.online" | "viewer.away" | "viewer.offline":
                status = event.type.removeprefix("viewer.")
                assert self.statuses.pop(event.viewer, "offline") != status, f"twice: {event}"
                if status != "offline":
                    self.statuses[event.viewer] = status
