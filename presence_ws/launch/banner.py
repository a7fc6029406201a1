"""What the server says as it starts."""

import json
import logging
import os
from pathlib import Path

from presence_ws import __version__
from presence_ws.settings import Settings, pasted, sources

log = logging.getLogger(__name__)

_SHORT_KEY = 16


def warn_of_likely_mistakes(settings: Settings) -> None:
    for variable, meant in sources.misspelt(os.environ).items():
        log.warning("%s is not a setting and is ignored; did you mean %s?", variable, meant)
    for warning in pasted.leftovers(settings):
        log.warning("%s", warning)
    if "*" not in settings.guest_room and not (settings.jwt_key or settings.jwks_url):
        log.warning("some rooms need a token, but no --jwt-key or --jwks-url can verify one")
    if any("," in glob for glob in settings.guest_room):
        log.warning("a comma in --guest-room is part of a room's name; repeat the flag for several")
    if settings.webhook_event and not settings.webhook_url:
        log.warning("--webhook-event has no effect without --webhook-url")
    if any(len(key) < _SHORT_KEY for key in settings.api_key + settings.read_key):
        log.warning("an API or read key is short enough to guess; try `openssl rand -hex 24`")


def announce(settings: Settings, key_file: Path | None) -> None:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
    url = f"http://[{host}]:{settings.port}" if ":" in host else f"http://{host}:{settings.port}"
    headline = f"presence-ws {__version__} is ready at {url}"
    if settings.log_format == "json":
        facts = {"url": url, "api_key_file": key_file and str(key_file)}
        print(json.dumps({"level": "info", "message": headline, **facts}), flush=True)
        return
    nodes = "1 node" if settings.workers == 1 else f"{settings.workers} nodes, each"
    rows = {
        "Demo room" if settings.demo else "Embedding": f"{url}/",
        "Dashboard": f"{url}/dashboard",
        "API key": f"in {key_file}" if key_file else "as configured",
        "Capacity": f"{nodes} for up to {settings.max_connections:,} sockets",
    }
    if host != settings.host:
        rows["Listening"] = "on every interface"
    lines = [headline, *(f"  {label:<10} {text}" for label, text in rows.items())]
    print("\n".join(lines), flush=True)
