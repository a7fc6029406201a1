"""Stands in for systemd, which a test cannot boot: what systemd.exec(5) says of `DynamicUser`."""

import os
from pathlib import Path

from tests.release.support import ready
from tests.support import require_program

# In systemd's range for such users, so it has no account. Only root can become another user.
UID = 61_234 if os.geteuid() == 0 else os.geteuid()
# The capability lets it through `private` and to the package. It allows no writing.
BECOME = (
    f"--reuid={UID} --regid={UID} --clear-groups "
    "--inh-caps=+dac_read_search --ambient-caps=+dac_read_search"
)


class DynamicUserService:
    """The published unit, on a machine whose /var/lib is `state`."""

    def __init__(self, state: Path, serve, flags):
        self.state, self._serve, self._flags = state, serve, flags
        self.server = None

    def localized(self, lines):
        return [line.replace("/var/lib", str(self.state)) for line in lines]

    async def start(self):
        private, link = self.state / "private", self.state / "presence-ws"
        data = private / link.name
        private.mkdir(mode=0o700, exist_ok=True)
        data.mkdir(mode=0o700, exist_ok=True)
        if not link.is_symlink():
            link.symlink_to(data)
        # systemd does not look inside a directory that is the user's already.
        if data.stat().st_uid != UID:
            for path in (data, *data.rglob("*")):
                os.chown(path, UID, UID)
        wrapper = [] if os.geteuid() == UID else [require_program("setpriv"), *BECOME.split()]
        process = {"wrapper": wrapper, "env": {"TMPDIR": "/tmp"}, "wait": False}
        self.server = await ready(self._serve(data_dir=link, **process, **self._flags))

    async def stop(self):
        if self.server:
            assert self.server.stop() == 0
