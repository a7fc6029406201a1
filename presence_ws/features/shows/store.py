"""Starting and ending shows in Redis."""

from typing import NamedTuple

from presence_ws.presence.figures import ShowFigures, change, figures_in
from presence_ws.presence.scripts import script
from presence_ws.presence.store import Store

CHANGE = script("features/shows/change")


class EndedShow(NamedTuple):
    id: int
    title: str | None
    ended_at: int
    figures: ShowFigures


async def start_show(
    store: Store, room: str, key: str | None, title: str | None = None
) -> tuple[int, ShowFigures]:
    """The show's id, which is when it began, and its figures at that moment."""
    result = await change(
        store, CHANGE, "start_show", room, key, **({"title": title} if title else {})
    )
    return int(result["id"]), ShowFigures(result["total"], result["peak"], {})


async def end_show(store: Store, room: str, show: int | None) -> EndedShow | None:
    """End the current show, if it is on air and `show` names no other.

    Returns the show if it was the last to end, now or before, and Redis still has its figures.
    """
    chosen = {} if show is None else {"show": str(show)}
    result = await change(store, CHANGE, "end_show", room, None, **chosen)
    last = result.get("last")
    if not last or show not in (None, int(last["show"])):
        return None
    return EndedShow(int(last["show"]), last.get("title"), int(result["at"]), figures_in(last))
