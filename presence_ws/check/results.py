"""What each check found, and how that is printed."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

OK, FAULT, NOT_CHECKED = "ok", "FAULT", "not checked"
LONGEST_TEXT = 500


class Finding(NamedTuple):
    state: str
    text: str
    remedy: str = ""


def ok(text: str) -> Finding:
    return Finding(OK, text)


def fault(text: str, remedy: str) -> Finding:
    return Finding(FAULT, text, remedy)


def not_checked(reason: str) -> Finding:
    return Finding(NOT_CHECKED, reason)


def worst(findings: Iterable[Finding]) -> Finding:
    """The first of them, among equals."""
    return min(findings, key=lambda finding: (FAULT, NOT_CHECKED, OK).index(finding.state))


class Printout:
    """Prints each finding as it comes. Findings quote servers, which may send anything."""

    def __init__(self, secrets: Iterable[str | None]) -> None:
        self._secrets = sorted(filter(None, secrets), key=len, reverse=True)
        self._states: Counter[str] = Counter()

    @property
    def has_faults(self) -> bool:
        return self._states[FAULT] > 0

    def add(self, name: str, finding: Finding) -> bool:
        """Returns whether the check passed."""
        self._states[finding.state] += 1
        self._print(finding.state, name, finding.text)
        if finding.remedy:
            self._print("", "remedy:", finding.remedy)
        return finding.state == OK

    def leave_out(self, names: Iterable[str], reason: str) -> None:
        for name in names:
            self.add(name, not_checked(reason))

    def finish(self) -> None:
        faults = self._states[FAULT]
        print(
            f"{faults} {'fault' if faults == 1 else 'faults'}, {self._states[OK]} ok, "
            f"{self._states[NOT_CHECKED]} not checked"
        )

    def _print(self, state: str, name: str, text: str) -> None:
        for secret in self._secrets:
            # As a whole word, or a key as short as "e" would be given away by its gaps.
            text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(secret)}(?![A-Za-z0-9])", "[hidden]", text)
        line = "".join(each if each.isprintable() else " " for each in text[:LONGEST_TEXT])
        print(f"{state:<12} {name:<12} {line}", flush=True)
