import os

import pytest

from tests.certificates import self_signed


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("PRESENCE_")]:
        monkeypatch.delenv(name)
    # To load the system's authorities would take longer than a check.
    monkeypatch.setenv("SSL_CERT_FILE", str(self_signed(tmp_path / "system.pem")))
