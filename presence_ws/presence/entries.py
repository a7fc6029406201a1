"""Reads a viewer's record, which says who holds them in a place. See lua/lib/entries.lua."""

import re

from presence_ws.core.statuses import ViewerStatus

# The letters of the entries that make a viewer count.
STATUS_LETTERS = {"online": "o", "away": "a"}
COVERED, WAS_COVERED, WAS_USER, WAITING = "c", "v", "w", "q"
WAITS_IN = "n"


def status_in(record: str) -> ViewerStatus:
    if "\t" + COVERED in record:
        return "offline"
    return "online" if "\to" in record else "away" if "\ta" in record else "offline"


def values_in(record: str, letters: str) -> list[str]:
    """Of every holder's entries that have one of these letters."""
    return re.findall(f"\t[{letters}]([^\t\n]*)", record)


def rooms_in(site_record: str) -> list[str]:
    """Where the viewer is held, in order. NO_ROOM is among them if that holds them."""
    return sorted(set(values_in(site_record, "oa")))
