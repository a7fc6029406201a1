"""`swarm --remote`, and the guard that it lifts.

The swarm and its staging server each have a network namespace of the test's own, joined by a veth
pair and to nothing else. So no packet can reach anything but that server.
"""

import secrets
import subprocess
from contextlib import ExitStack
from dataclasses import dataclass
from ipaddress import IPv4Address

import pytest

from loadtest.rig import Process, Server
from tests.loadtest.test_swarm import SECRET, self_signed, swarm
from tests.support import require_program

# Set aside for benchmarks. Unlike a private address, the server's limits apply to it.
LAPTOP, STAGING = "198.18.0.1", "198.18.0.2"
NAME = "staging.test"
MOST_GUESTS = 20
QUICK = ("--duration=0.3", "--churn=5")

NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr notice;
events {{}}
http {{
  access_log off;
  server {{
    listen {address}:443 ssl; ssl_certificate {pem}; ssl_certificate_key {pem};
    location / {{
      proxy_pass {upstream}; proxy_http_version 1.1;
      proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection upgrade;
      proxy_set_header X-Forwarded-For $remote_addr;
    }}
  }}
}}
"""


@dataclass(frozen=True)
class Namespaces:
    """The commands under which a program runs in each."""

    laptop: list[str]
    staging: list[str]

    def packets_at_staging(self):
        """Of IPv4, which nothing sends unasked."""
        snmp = subprocess.check_output([*self.staging, "cat", "/proc/net/snmp"], text=True)
        names, values = (line.split() for line in snmp.splitlines()[:2])
        return int(values[names.index("InReceives")])


class StagingServer(Server):
    def is_ready(self):
        return "is ready at" in self.log


class StagingProxy(Process):
    def __init__(self, wrapper, upstream):
        super().__init__()
        self.wrapper = wrapper
        self.pem = self_signed(self.folder / "staging.pem", NAME)
        config = NGINX.format(address=STAGING, pem=self.pem, upstream=upstream)
        (self.folder / "nginx.conf").write_text(config)

    def command(self):
        return [*self.wrapper, require_program("nginx"), "-p", str(self.folder), "-c", "nginx.conf"]

    def is_ready(self):
        return (self.folder / "nginx.pid").exists()


@pytest.fixture(scope="module")
def namespaces(tmp_path_factory):
    program = require_program("ip")
    laptop, staging = (f"swarm-{secrets.token_hex(4)}" for _ in range(2))

    def ip(line):
        subprocess.run([program, *line.split()], check=True, capture_output=True, text=True)

    with ExitStack() as stack:
        try:
            for name in (laptop, staging):
                ip(f"netns add {name}")
                stack.callback(ip, f"netns del {name}")
            ip(f"-n {laptop} link add name wire type veth peer name wire netns {staging}")
        except subprocess.CalledProcessError as error:
            pytest.skip(f"cannot make a network namespace: {error.stderr.strip()}")
        for name, address in ((laptop, LAPTOP), (staging, STAGING)):
            ip(f"-n {name} address add {address}/30 dev wire")
            ip(f"-n {name} link set wire up")
            ip(f"-n {name} link set lo up")
        # `netns exec` gives its program mounts of its own, so no other sees this file.
        hosts = tmp_path_factory.mktemp("laptop") / "hosts"
        hosts.write_text(f"{STAGING} {NAME}\n")
        named = ["sh", "-c", 'mount --bind "$0" /etc/hosts && exec "$@"', str(hosts)]
        yield Namespaces(
            [program, "netns", "exec", laptop, *named], [program, "netns", "exec", staging]
        )


@pytest.fixture
def url(namespaces):
    """A server for each test, since an address's slots stay taken for a moment after it leaves."""
    with StagingServer(
        wrapper=namespaces.staging,
        host=STAGING,
        database="none",
        jwt_key=SECRET,
        jwt_audience="staging",
        guest_room="open-*",
        max_per_address=MOST_GUESTS,
        address_new_rooms=3,
        grace=0,
    ) as server:
        yield f"http://{STAGING}:{server.port}"


# These come first, while no earlier test's sockets can still be closing.
@pytest.mark.parametrize("host", [STAGING, NAME, f"[::ffff:{STAGING}]", int(IPv4Address(STAGING))])
async def test_without_the_option_the_address_is_refused_and_nothing_is_sent(namespaces, host):
    before = namespaces.packets_at_staging()
    status, _, err = await swarm(f"http://{host}:8765", wrapper=namespaces.laptop)
    assert status == 2
    assert f"{str(host).strip('[]')} is not a loopback address" in err
    assert "--remote" in err
    assert namespaces.packets_at_staging() == before


async def test_guests_pass_over_http(namespaces, url):
    before = namespaces.packets_at_staging()
    status, out, err = await swarm(
        "--remote", url, "--viewers=10", "--room=open-a", *QUICK, wrapper=namespaces.laptop
    )
    assert status == 0, out + err
    assert namespaces.packets_at_staging() > before


async def test_users_pass_over_https_by_name_and_beyond_the_limit_of_an_address(namespaces, url):
    with StagingProxy(namespaces.staging, url) as proxy:
        status, out, err = await swarm(
            *(f"https://{NAME}", "--remote", f"--ca-file={proxy.pem}", *QUICK),
            *(f"--viewers={2 * MOST_GUESTS}", "--rooms=2"),
            *(f"--jwt-key={SECRET}", "--jwt-audience=staging"),
            wrapper=namespaces.laptop,
        )
    assert status == 0, out + err
    assert SECRET not in out + err


@pytest.mark.parametrize(
    ("size", "flag"),
    [
        ([f"--viewers={2 * MOST_GUESTS}"], "--max-per-address"),
        (["--viewers=8", "--rooms=8"], "--address-new-rooms"),
    ],
)
async def test_the_verdict_names_a_limit_on_the_address_and_its_remedy(namespaces, url, size, flag):
    status, out, _ = await swarm(
        "--remote", url, "--room=open-a", *size, *QUICK, wrapper=namespaces.laptop
    )
    assert status == 1
    verdict = out.partition("FAILED")[2]
    assert all(words in verdict for words in ("per-address limit", "--jwt-key", flag)), out
