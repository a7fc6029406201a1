"""A room's policy."""

from typing import Any, NamedTuple


class Policy(NamedTuple):
    capacity: int | None = None
    devices: int | None = None
    hide_count: bool = False
    queue: bool = False

    @classmethod
    def of(cls, record: dict[str, Any]) -> "Policy":
        switches = bool(record.get("hide_count")), bool(record.get("queue"))
        return cls(record.get("capacity"), record.get("devices"), *switches)

    def record(self, changed_at: int | None = None) -> dict[str, Any]:
        """As Redis stores it (policies.lua)."""
        fields = self._asdict() | {"changed_at": changed_at and str(changed_at)}
        return {name: v for name, v in fields.items() if v is not None and v is not False}


NO_POLICY = Policy()
