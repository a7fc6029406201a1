"""`presence-ws serve`: fill in what the operator left to us, then run the nodes."""

import os
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from presence_ws import logs
from presence_ws.launch import banner, port, resources, worker
from presence_ws.launch.supervisor import Supervisor
from presence_ws.redis.embedded import embedded_redis
from presence_ws.settings import Settings


def serve(settings: Settings) -> None:
    logs.configure(settings)
    worker.exit_on_signals()
    # The files that we and our children write name viewers, so they are for this user alone.
    os.umask(0o077)
    with ExitStack() as stack:
        listeners = [stack.enter_context(port.bind(each)) for each in port.addresses(settings)]
        banner.warn_of_likely_mistakes(settings)
        if settings.redis is None or settings.database is None or not settings.api_key:
            resources.make_data_dir(settings.data_dir)
        key_file = None if settings.api_key else settings.data_dir / resources.API_KEY_FILE
        settings = replace(
            settings,
            port=listeners[0].getsockname()[1],
            admin_port=None if settings.admin_port is None else listeners[1].getsockname()[1],
            api_key=settings.api_key or (resources.stored_api_key(settings.data_dir),),
            max_connections=resources.connection_limit(settings.max_connections),
            redis=settings.redis or stack.enter_context(embedded_redis(settings.data_dir)),
        )
        on_ready = partial(banner.announce, settings, key_file)
        if settings.workers == 1:
            worker.run(settings, listeners, on_ready)
        else:
            shared = list(map(port.SharedPort, listeners, port.addresses(settings)))
            Supervisor(settings, shared).run(on_ready)
