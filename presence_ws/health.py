"""The state of one part of a node, such as Redis or a webhook: its gauge and its log lines."""

import logging
from collections.abc import Mapping
from typing import NamedTuple

from prometheus_client import Gauge

log = logging.getLogger(__name__)


class Condition(NamedTuple):
    state: str
    detail: str | None = None
    # Tells faults of one state apart. Unlike `detail`, it holds no figure that keeps changing.
    cause: str = ""
    is_expected: bool = False  # so it is logged as news, and not as a warning

    @property
    def is_fault(self) -> bool:
        return self.state not in ("ok", "starting", "none")


OK = Condition("ok")


class HealthTracker:
    """Logs a fault once, each further cause of it once, and its end."""

    def __init__(
        self, up: Gauge, *, fault: str, recovery: str, recovery_from: Mapping[str, str] = {}
    ) -> None:
        """`fault` is logged before the detail. `recovery_from` replaces `recovery`, by state."""
        self._up = up
        self._fault, self._recovery, self._recovery_from = fault, recovery, recovery_from
        self._logged = OK
        self._causes_logged: set[str] = set()

    def report(self, condition: Condition, *, quietly: bool = False) -> None:
        """`quietly` sets the gauge, and leaves the log line to a later report."""
        self._up.set(not condition.is_fault)
        if quietly:
            return
        before, self._logged = self._logged, condition
        if condition.state != before.state:
            self._causes_logged.clear()
        if not condition.is_fault:
            if before.is_fault:
                log.info("%s", self._recovery_from.get(before.state, self._recovery))
        elif condition.cause not in self._causes_logged:
            self._causes_logged |= {"", condition.cause}
            level = logging.INFO if condition.is_expected else logging.WARNING
            log.log(level, "%s%s", self._fault, condition.detail)
