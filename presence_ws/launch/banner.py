"""What the server says as it starts."""

import json
import logging
import os
from pathlib import Path

from presence_ws import __version__
from presence_ws.launch.port import ListenAddress, addresses
from presence_ws.settings import OPTIONS, Settings, checks, pasted, sources

log = logging.getLogger(__name__)

_WEBHOOK_FILTERS = ("webhook_event", "webhook_room", "webhook_users_only")
# Each with an address by which this machine reaches it.
_EVERY_INTERFACE = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def warn_of_likely_mistakes(settings: Settings) -> None:
    for variable, meant in sources.misspelt(os.environ).items():
        log.warning("%s is not a setting and is ignored; did you mean %s?", variable, meant)
    for warning in pasted.leftovers(settings):
        log.warning("%s", warning)
    if settings.admin_port is None and settings.admin_host not in (None, settings.host):
        log.warning("--admin-host needs --admin-port; the operator's routes are on the public port")
    if not settings.takes_tokens and (settings.user_room or "*" not in settings.guests_rooms):
        log.warning("some rooms need a token, but no --jwt-key or --jwks-url can verify one")
    for name, option in OPTIONS.items():
        value, flag = getattr(settings, name), option.flag
        if option.check is checks.room_glob and any("," in glob for glob in value):
            log.warning("a comma in %s is part of a room's name; repeat the flag for several", flag)
        if name in _WEBHOOK_FILTERS and value and not settings.webhook_url:
            log.warning("%s has no effect without --webhook-url", flag)


def _rooms(globs: tuple[str, ...]) -> str:
    return "every room" if "*" in globs else ", ".join(map(repr, globs)) or "no room"


def _rules(settings: Settings) -> dict[str, str]:
    """Who may enter which rooms, and when a day begins. Each names the flag that changes it."""
    guest_flag = "--no-guests" if settings.no_guests else "--guest-room"
    users = "cannot sign in (--jwt-key or --jwks-url)"
    if settings.takes_tokens:
        others = _rooms(settings.users_rooms)
        users = f"may enter the rooms that their token names, or else {others} (--user-room)"
    return {
        "Guests": f"may enter {_rooms(settings.guests_rooms)} ({guest_flag})",
        "Users": users,
        "Days": f"are counted in the time zone {settings.timezone} (--timezone)",
    }


def _url(address: ListenAddress) -> str:
    host = _EVERY_INTERFACE.get(address.host, address.host)
    return f"http://[{host}]:{address.port}" if ":" in host else f"http://{host}:{address.port}"


def announce(settings: Settings, key_file: Path | None) -> None:
    public, *admin = addresses(settings)
    url, admin_url = _url(public), _url(admin[0]) if admin else None
    headline = f"presence-ws {__version__} is ready at {url}"
    if settings.log_format == "json":
        facts = {"url": url, "admin_url": admin_url, "api_key_file": key_file and str(key_file)}
        facts |= {label.lower(): text for label, text in _rules(settings).items()}
        print(json.dumps({"level": "info", "message": headline, **facts}), flush=True)
        return
    nodes = "1 node" if settings.workers == 1 else f"{settings.workers} nodes, each"
    exposed = [f"port {each.port}" for each in (public, *admin) if each.host in _EVERY_INTERFACE]
    rows = {
        "Demo room" if settings.demo else "Embedding": f"{url}/",
        "Dashboard": f"{admin_url or url}/dashboard",
        "Admin": admin_url and f"{admin_url} alone has the operator's API and /metrics",
        "API key": f"in {key_file}" if key_file else "as configured",
        **_rules(settings),
        "Capacity": f"{nodes} for up to {settings.max_connections:,} sockets",
        "Listening": exposed and f"on every interface, at {' and '.join(exposed)}",
    }
    lines = [headline, *(f"  {label:<10} {text}" for label, text in rows.items() if text)]
    print("\n".join(lines), flush=True)
