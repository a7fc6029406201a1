"""Runs the checks in order. One that needs another which failed is reported as not checked."""

import asyncio
from functools import partial
from urllib.parse import quote

from presence_ws.check import operator
from presence_ws.check.client_address import check_addresses
from presence_ws.check.connection import Reached, reach, tls_context
from presence_ws.check.flags import CheckOptions
from presence_ws.check.requests import Requester
from presence_ws.check.results import OK, Finding, Printout, not_checked
from presence_ws.check.viewer import BAD_GUEST, ViewerChecks

_AS_VIEWER = ("script", "upgrade", "query", "room names", "origin", "host", "viewer")
_STORES = {
    "redis": operator.judge_redis,
    "database": operator.judge_database,
    "webhooks": operator.judge_webhooks,
    "keys": operator.judge_keys,
}
_NO_SERVER = "presence-ws was not reached"
_NO_SOCKET = "it needs sockets that open, with their query"


def check_deployment(options: CheckOptions) -> bool:
    """Prints what it finds. False if that includes a fault."""
    urls = filter(None, (options.url, options.admin_url))
    passwords = [url.login[1] for url in urls if url.login]
    printout = Printout([options.key, options.token, *passwords])
    asyncio.run(_CheckRun(options, printout).run())
    printout.finish()
    return not printout.has_faults


class _CheckRun:
    def __init__(self, options: CheckOptions, printout: Printout) -> None:
        self._options, self._printout = options, printout
        self._tls = tls_context(options.ca_file)

    async def run(self) -> None:
        printout, options = self._printout, self._options
        public = await reach(options.url, self._tls, options.timeout)
        printout.add("connection", public.connection)
        printout.add("certificate", public.certificate)
        viewer = ViewerChecks(self._requester(public))
        server = (
            not_checked("it needs a connection that is open and trusted")
            if public.fault
            else await viewer.server()
        )
        is_up = printout.add("server", server)
        if is_up:
            has_sockets = await self._as_viewer(viewer)
        else:
            has_sockets = False
            printout.leave_out(_AS_VIEWER, _NO_SERVER)

        keyed, answering = await self._as_operator(public if is_up else None)
        if not has_sockets:
            printout.leave_out(("address", "forgery"), _NO_SOCKET if is_up else _NO_SERVER)
        elif keyed is None:
            printout.leave_out(("address", "forgery"), "it needs a key that the server takes")
        else:
            await self._addresses(public, viewer, await keyed.echo_ticket())
        await self._stores(keyed, answering)

    def _requester(self, reached: Reached) -> Requester:
        return Requester(reached.base, self._tls, self._options.timeout)

    async def _as_viewer(self, viewer: ViewerChecks) -> bool:
        """Returns whether sockets work."""
        add, options = self._printout.add, self._options
        add("script", await viewer.script())
        upgrades = add("upgrade", await viewer.upgrade())
        has_sockets = add("query", await viewer.query()) and upgrades
        add("room names", await viewer.room_names())
        add("origin", await viewer.origins(options.origins))
        add("host", await viewer.host())
        if has_sockets:
            add("viewer", await viewer.count(options.room, options.token))
        else:
            add("viewer", not_checked(_NO_SOCKET))
        return has_sockets

    async def _as_operator(
        self, public: Reached | None
    ) -> tuple[operator.OperatorChecks | None, list[Reached]]:
        """Returns these checks if the key is taken, and the places where presence-ws answers."""
        add, options = self._printout.add, self._options
        answering = [public] if public else []
        place = public
        if options.admin_url:
            place = await reach(options.admin_url, self._tls, options.timeout)
        if place is None:
            self._printout.leave_out(("operator", "key"), _NO_SERVER)
            return None, answering
        checks = operator.OperatorChecks(self._requester(place), place.remote)
        routes = place.fault or await checks.routes(bool(options.admin_url))
        has_routes = routes.state == OK
        if has_routes and public and str(public.base) != str(place.base):
            routes = await operator.exposure(self._requester(public)) or routes
        add("operator", routes)
        if not has_routes:
            add("key", not_checked("it needs the operator's routes"))
            return None, answering
        is_taken = add("key", await checks.key(options.key))
        return checks if is_taken else None, [place, *answering]

    async def _addresses(
        self, public: Reached, viewer: ViewerChecks, ticket: str | Finding
    ) -> None:
        if isinstance(ticket, Finding):
            address, forgery = ticket, not_checked("the server gave no ticket for an echo")
        else:
            requester = self._requester(public)
            # A node that does not take the ticket refuses the guest, and so counts nobody.
            query = f"?{BAD_GUEST}&echo={quote(ticket, safe='')}"
            ways = [partial(requester.open_socket, path + query) for path in viewer.socket_paths]
            address, forgery = await check_addresses(
                [*ways, partial(requester.get, viewer.count_path + query)],
                public.base.is_tls,
                self._options.my_address,
            )
        self._printout.add("address", address)
        self._printout.add("forgery", forgery)

    async def _stores(self, keyed: operator.OperatorChecks | None, places: list[Reached]) -> None:
        states = keyed.states if keyed else None
        for place in places:
            states = states or await operator.states_without_key(self._requester(place))
        if states is None:
            reason = "it needs /readyz, or a key that the server takes" if places else _NO_SERVER
            self._printout.leave_out(_STORES, reason)
            return
        for name, judge in _STORES.items():
            self._printout.add(name, judge(states))
