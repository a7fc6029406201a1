"""Programs that the rig starts leave one another alone."""

import tempfile
from pathlib import Path

from loadtest.rig.databases import MariaDB
from tests.support import sql_server


def test_a_starting_mariadb_spares_the_temporary_tables_of_another():
    # As it starts, MariaDB deletes every file of this name from its temporary folder.
    with tempfile.NamedTemporaryFile(prefix="#sql-temptable-") as table, sql_server(MariaDB):
        assert Path(table.name).exists()
