"""The published nginx.conf in front of servers, with only its addresses and paths changed."""

import shutil
import ssl
import subprocess
from collections.abc import Sequence
from pathlib import Path

import httpx
import psutil

from loadtest.errors import LoadError
from loadtest.rig.process import HOST, Process, free_port
from loadtest.rig.server import Server

PUBLISHED = Path(__file__).parents[2] / "docs" / "deploy" / "nginx.conf"
KEY_TYPES = {"ecdsa": "ec -pkeyopt ec_paramgen_curve:P-256", "rsa": "rsa:2048"}
_TEMPORARY_FOLDERS = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")


class TlsFront(Process):
    """A proxy with TLS for viewers, and a plain port for the operator."""

    def __init__(self, servers: Sequence[Server]) -> None:
        super().__init__()
        self.servers = [f"{HOST}:{server.port}" for server in servers]
        self.url = f"https://{HOST}:{self.port}"
        self.admin_servers = [f"{HOST}:{server.admin_port}" for server in servers]
        self.admin_port = free_port()
        self.admin_url = f"http://{HOST}:{self.admin_port}"
        self.ca_file = self.folder / "authority.pem"

    def tls(self) -> ssl.SSLContext:
        return ssl.create_default_context(cafile=self.ca_file)

    def is_ready(self) -> bool:
        try:
            return httpx.get(f"{self.url}/readyz", verify=self.tls(), trust_env=False).is_success
        except (OSError, httpx.TransportError):
            return False


class Nginx(TlsFront):
    def __init__(
        self, servers: Sequence[Server], config: Path = PUBLISHED, key_type: str = "ecdsa"
    ) -> None:
        super().__init__(servers)
        self._config = config
        self._key_type = key_type

    def command(self) -> Sequence[str]:
        self._certify()
        # Under root, workers run as nobody, and keep large bodies in folders below this one.
        self.folder.chmod(0o711)
        config = self.folder / "nginx.conf"
        config.write_text(self._local_config())
        paths = ["-p", str(self.folder), "-e", "stderr", "-c", str(config)]
        return [_program("nginx"), *paths, "-g", "daemon off; pid nginx.pid;"]

    def is_ready(self) -> bool:
        # One worker answers while others are still filling their tables, which take memory.
        return super().is_ready() and all(
            process.status() == psutil.STATUS_SLEEPING for process in self.family()
        )

    def _certify(self) -> None:
        """A chain of two certificates, as a public site sends."""
        request = f"req -x509 -nodes -newkey {KEY_TYPES[self._key_type]}"
        for line in (
            f"{request} -subj /CN=authority -addext keyUsage=keyCertSign "
            "-keyout authority.key -out authority.pem",
            f"{request} -subj /CN=site -addext subjectAltName=IP:{HOST} "
            "-addext basicConstraints=CA:FALSE -CA authority.pem -CAkey authority.key "
            "-keyout privkey.pem -out site.pem",
        ):
            command = [_program("openssl"), *line.split()]
            subprocess.run(command, cwd=self.folder, check=True, capture_output=True)
        chain = (self.folder / "site.pem").read_text() + self.ca_file.read_text()
        (self.folder / "fullchain.pem").write_text(chain)

    def _local_config(self) -> str:
        text = self._config.read_text()
        folders = "".join(f"{kind}_temp_path {kind};" for kind in _TEMPORARY_FOLDERS)
        for published, local in {
            "127.0.0.1:8765": self.servers[0],
            "127.0.0.1:8766": self.servers[1],
            "127.0.0.1:9765": self.admin_servers[0],
            "127.0.0.1:9766": self.admin_servers[1],
            "127.0.0.1:9760": f"{HOST}:{self.admin_port}",
            "listen 443": f"listen {HOST}:{self.port}",
            "/etc/ssl/presence": str(self.folder),
            "/var/log/nginx": str(self.folder),
            "http {": "http { access_log off;" + folders,
        }.items():
            if published not in text:
                raise LoadError(f"{self._config} must keep `{published}` as nginx.conf has it")
            text = text.replace(published, local)
        return text


def _program(name: str) -> str:
    if path := shutil.which(name):
        return path
    raise LoadError(f"{name} is not on PATH")
