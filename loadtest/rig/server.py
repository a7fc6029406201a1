"""A real `presence-ws serve` process."""

import http.client
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import ClassVar
from urllib.parse import quote, urlencode

import psutil
from prometheus_client.parser import text_string_to_metric_families

import presence_ws
from loadtest.rig.preloaded import HISTORY, PreloadedChild
from loadtest.rig.process import HOST, PATIENCE, Child, Process

API_KEY = "an-api-key-for-loopback-only"
SHORT_TIMERS: Mapping[str, float] = {
    "grace": 0.3,
    "lease": 2,
    "push_interval": 0.05,
    "drain": 1,
    "archive_interval": 0.3,
}

_MAIN = "import sys; from presence_ws.cli import main; sys.exit(main())"


class Server(Process):
    """Keyword arguments are flags: `lease=2`, `no_guests=True`, `counter=["a", "b"]`.

    None or False leaves a flag out. `wrapper` is a command to run it under, such as taskset.
    """

    # Tests set this. A benchmark must not, since forked processes share their memory.
    preload = False
    # Tests follow every server's log through this.
    on_created: ClassVar[list[Callable[["Server"], None]]] = []

    def __init__(
        self,
        *,
        port: int | None = None,
        env: Mapping[str, str] | None = None,
        wrapper: Sequence[str] = (),
        **flags: object,
    ) -> None:
        super().__init__(port)
        self.flags = {"data_dir": self.folder / "data", "api_key": API_KEY, **flags}
        self.env = dict(env or {})
        self.wrapper = wrapper
        for listener in self.on_created:
            listener(self)

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}"

    @property
    def admin_port(self) -> int:
        """Where the operator's routes are: `admin_port=free_port()`, or else the only port."""
        return int(str(self.flags.get("admin_port") or self.port))

    @property
    def admin_url(self) -> str:
        return f"http://{HOST}:{self.admin_port}"

    @property
    def api_key(self) -> str:
        return _values(self.flags["api_key"])[0]

    @property
    def operator_headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.api_key}"}

    def socket_url(self, room: str, **query: object) -> str:
        fields = {name: int(v) if isinstance(v, bool) else v for name, v in query.items()}
        suffix = f"?{urlencode(fields)}" if fields else ""
        return f"ws://{HOST}:{self.port}/v1/rooms/{quote(room, safe='')}/ws{suffix}"

    def command(self) -> Sequence[str]:
        command = [*self.wrapper, sys.executable, "-c", _MAIN, "serve", f"--port={self.port}"]
        for name, value in self.flags.items():
            flag = "--" + name.replace("_", "-")
            if value is True:
                command.append(flag)
            elif value is not None and value is not False:
                command += [f"{flag}={each}" for each in _values(value)]
        return command

    def _launch(self) -> Child:
        # Whatever depends on how the process starts gets a fresh interpreter.
        is_plain = type(self) is Server and not (self.wrapper or self.env)
        has_children = self.flags.get("workers") or not self.flags.get("redis")
        if not self.preload or not is_plain or has_children:
            return super()._launch()
        command = self.command()
        arguments = command[command.index("serve") :]
        return PreloadedChild(
            arguments, self.environment(), self.folder, self.log_path, self._group.id
        )

    def environment(self) -> Mapping[str, str]:
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("PRESENCE_")}
        # The server runs the same copy of the package as its caller.
        source = str(Path(presence_ws.__file__).parent.parent)
        return {**inherited, "PYTHONPATH": source, "PYTHONUNBUFFERED": "1", **self.env}

    def is_ready(self) -> bool:
        try:
            return self._get(self.port, "/readyz", {})[0] == 200
        except (OSError, http.client.HTTPException):
            return False

    def metric(self, name: str, **labels: str) -> float:
        """The sum of the samples of that name in /metrics that carry those labels."""
        status, text = self._get(self.admin_port, "/metrics", self.operator_headers)
        if status != 200 or name not in text:
            raise LookupError(f"/metrics answered {status}, without {name}")
        return sum(
            sample.value
            for family in text_string_to_metric_families(text)
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )

    def running_module(self, module: str) -> list[psutil.Process]:
        """Those of its descendants that run that module of the package."""
        found, name = [], f"presence_ws.{module}"
        for process in self.family()[1:]:
            with suppress(psutil.NoSuchProcess):
                command = process.cmdline()
                # A preloaded node's first history process is a fork, with the node's command line.
                is_fork = name == HISTORY and command == psutil.Process(self.pid).cmdline()
                if name in command or is_fork:
                    found.append(process)
        return found

    def _get(self, port: int, path: str, headers: Mapping[str, str]) -> tuple[int, str]:
        with closing(http.client.HTTPConnection(HOST, port, timeout=PATIENCE)) as connection:
            connection.request("GET", path, headers=headers)
            response = connection.getresponse()
            return response.status, response.read().decode()


def _values(value: object) -> list[str]:
    return [str(each) for each in value] if isinstance(value, list | tuple) else [str(value)]
