"""A swarm's last words: whether it passed, and if not, why and what to do."""

from collections.abc import Mapping
from dataclasses import dataclass

from loadtest.swarm.report import SwarmReport

_DESCRIPTORS = "Raise `ulimit -n`, or send fewer --viewers."
# By a part of a failure's name. The first that fits is given.
REMEDIES = {
    "too_many_connections": (
        "The server's per-address limit refused them: all these guests have one address. "
        "Give --jwt-key, since users are not limited by address, "
        "or raise the server's --max-per-address for the test."
    ),
    "rate_limited": (
        "The server's per-address limits refused them: all these guests have one address. "
        "Give --jwt-key, since users are not limited by address, or raise the server's "
        "--address-rate for the test (and --address-new-rooms, for many --rooms)."
    ),
    "node_full": (
        "The server holds all the sockets that it can. Raise its --max-connections and its "
        "`ulimit -n`, add --workers, or send fewer --viewers."
    ),
    "overloaded": "The server is short of CPU. Add --workers or nodes, or lower --join-rate.",
    "token_required": "Guests may not enter. Give --jwt-key, or a --room that is open to them.",
    "token_invalid": "Give an HS256 --jwt-key of the server's, and its --jwt-audience and issuer.",
    "room_full": "The room has a capacity. Choose another --room.",
    "bad_room": "That is no room's name. Choose another --room.",
    "bad_message": "For --likes the server needs `--counter likes`.",
    "HTTP/1.1 429": "A proxy limits this address. Lift its limit for the test.",
    "HTTP/": "That is no WebSocket. Check the URL, and that the proxy passes `Upgrade` on.",
    "SSLCertVerificationError": "Use the name on the certificate, and --ca-file for your own CA.",
    "SSLError": "That port does not speak TLS. Check the URL.",
    "ConnectionRefusedError": "Nothing listens there. Check the URL, and that the server runs.",
    "TimeoutError": "No answer came. Check the URL, the firewall and the server's log.",
    "connection lost": "Look at the log of the server, and at the limits of any proxy before it.",
    "EADDRNOTAVAIL": "This machine has run out of ports. Send fewer --viewers, or less --churn.",
    "EMFILE": _DESCRIPTORS,
    "ENFILE": _DESCRIPTORS,
}


@dataclass(frozen=True)
class SwarmVerdict:
    failures: Mapping[str, int]
    report: SwarmReport | None = None
    # Why there is no report.
    cut_short: str = ""

    @property
    def passed(self) -> bool:
        return self.report is not None and self.report.passed

    def lines(self) -> list[str]:
        if self.report and self.passed:
            return [f"PASSED: {self.report.viewers:,} viewers all read the right count."]
        lines = [f"FAILED: {self.cut_short or self._what_failed()}."]
        for why, viewers in self.failures.items():
            remedy = next((text for part, text in REMEDIES.items() if part in why), "")
            lines.append(f"  {viewers:,} {why}. {remedy}".rstrip())
        if self.report and self.report.wrong_viewers:
            lines.append("  A count is wrong if anybody else is in the room, such as your browser.")
        return lines

    def _what_failed(self) -> str:
        if self.failures:
            return f"{sum(self.failures.values()):,} viewers were refused or dropped"
        return "viewers were shown something wrong, as marked above"

    def __str__(self) -> str:
        return "\n".join([*([str(self.report), ""] if self.report else []), *self.lines()])
