"""The command, run in this process, and one nginx with a port for each way to set it up."""

import contextlib
import io
import re
from typing import NamedTuple

import httpx

from loadtest.rig import Process, free_port
from loadtest.rig.process import release_port
from presence_ws.cli import main
from tests.support import PATIENCE, require_program

CHECKS = [
    *("connection", "certificate", "server", "script", "upgrade", "query", "room names"),
    *("origin", "host", "viewer", "operator", "key", "address", "forgery"),
    *("redis", "database", "webhooks", "keys"),
]
_LINE = re.compile(r"(ok|FAULT|not checked) +(room names|\w+) +(.+)(?:\n +remedy: +(.+))?\n")


class CheckOutput(NamedTuple):
    text: str
    # Each check's text, by its state and then its name. A fault's text includes its remedy.
    ok: dict
    faults: dict
    not_checked: dict


def check(*arguments, timeout=PATIENCE):
    """Run the command. Whatever it finds, its output and status must keep to their form."""
    status, output = 0, io.StringIO()
    with contextlib.redirect_stdout(output):
        try:
            main(["check", f"--timeout={timeout}", *map(str, arguments)])
        except SystemExit as stop:
            status = stop.code
    text = output.getvalue()
    print(text)
    lines = _LINE.findall(text)
    assert [name for _, name, _, _ in lines] == CHECKS
    states = {"ok": {}, "FAULT": {}, "not checked": {}}
    for state, name, said, remedy in lines:
        assert bool(remedy) == (state == "FAULT")
        states[state][name] = f"{said} {remedy}"
    ok, faults, not_checked = states.values()
    summary = rf"{len(faults)} faults?, {len(ok)} ok, {len(not_checked)} not checked\n"
    assert re.fullmatch(summary, _LINE.sub("", text))
    assert status == (1 if faults else 0)
    return CheckOutput(text, ok, faults, not_checked)


def location(path="/", to="http://presence", more="", **headers):
    """A right one, but for the `headers` given. None leaves one out."""
    right = {
        "Upgrade": "$http_upgrade",
        "Connection": "$presence_connection",
        "Host": "$http_host",
        "X_Forwarded_For": "$remote_addr",
    }
    lines = [
        f"proxy_set_header {name.replace('_', '-')} {value};"
        for name, value in (right | headers).items()
        if value
    ]
    return (
        f"location {path} {{ {more} proxy_pass {to}; proxy_http_version 1.1; {' '.join(lines)} }}"
    )


class ManyNginx(Process):
    """`sites` has the inside of a `server` block by name. `@name` in one is another's address."""

    def __init__(self, upstream_port, sites, http=""):
        self._program = require_program("nginx")
        super().__init__()
        self._upstream_port, self._sites, self._http = upstream_port, sites, http
        self._ports = dict(zip(sites, [self.port, *(free_port() for _ in sites)], strict=False))

    def url(self, name):
        scheme = "https" if "ssl_certificate" in self._sites[name] else "http"
        return f"{scheme}://127.0.0.1:{self._ports[name]}"

    def command(self):
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        servers = [
            f"server {{ listen 127.0.0.1:{self._ports[name]} {'ssl' * ('ssl_cert' in site)}; "
            + re.sub(r"@(\w+)", lambda other: self.url(other[1]), site)
            + "}"
            for name, site in self._sites.items()
        ]
        lines = [
            "daemon off; master_process off; pid nginx.pid; events {} http { access_log off;",
            *(f"{kind}_temp_path {kind};" for kind in kinds),
            'map $http_upgrade $presence_connection { default upgrade; "" ""; }',
            f"upstream presence {{ server 127.0.0.1:{self._upstream_port}; }}",
            self._http,
            *servers,
            "}",
        ]
        config = self.folder / "nginx.conf"
        config.write_text("\n".join(lines))
        return [self._program, "-p", self.folder, "-e", "stderr", "-c", config]

    def close(self):
        super().close()
        for port in self._ports.values():
            release_port(port)


def read(server, path):
    """An operator's answer, for tests that have no event loop: the command runs its own."""
    headers = {"Authorization": f"Bearer {server.api_key}"}
    answer = httpx.get(server.url + path, headers=headers, trust_env=False, verify=False)
    return answer.raise_for_status().json()
