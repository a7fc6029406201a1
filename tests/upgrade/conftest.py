from contextlib import ExitStack

import pytest

from loadtest.rig import ReleaseNotInHistory, install_release
from tests.release.support import Installation


@pytest.fixture
def install(tmp_path):
    """`install(commit, kind of Redis)` gives an Installation. All share one database."""
    with ExitStack() as stack:

        def install(commit, redis):
            try:
                install_release(commit)
            except ReleaseNotInHistory as error:
                pytest.skip(str(error))
            database = f"sqlite:///{tmp_path}/history.db"
            return stack.enter_context(Installation(commit, database, redis))

        yield install
