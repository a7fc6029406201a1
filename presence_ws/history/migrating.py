"""Bringing a database's schema up to this release's."""

import re
from pathlib import Path

from sqlalchemy import Connection, column, inspect, select, table

from presence_ws.core.errors import StartupError
from presence_ws.history import schema


def migrate(connection: Connection) -> None:
    if (needed := _revision_in(connection, schema.VERSION_TABLE)) > schema.REVISION:
        raise StartupError(
            f"the database has schema {needed}, which is newer than this release reads "
            f"({schema.REVISION}); upgrade presence-ws or use another --database"
        )
    # The first release kept no such table. Its migration then runs again, and changes nothing.
    if _revision_in(connection, schema.REVISION_TABLE) < schema.REVISION:
        upgrade(connection)


def upgrade(connection: Connection, revision: str = "head") -> None:
    # Imported late: it is slow to load, and most starts have nothing to migrate.
    from alembic import command, config

    options = config.Config(attributes={"connection": connection})
    location = str(Path(__file__).with_name("migrations"))
    options.set_main_option("script_location", location.replace("%", "%%"))
    command.upgrade(options, revision)


def is_revision(value: object) -> bool:
    return isinstance(value, str) and bool(re.fullmatch("[0-9]{4}", value))


def _revision_in(connection: Connection, name: str) -> str:
    if not inspect(connection).has_table(name):
        return ""
    revision: str | None = connection.scalar(select(table(name, column("version_num"))))
    if revision is not None and not is_revision(revision):
        raise ValueError(f"{name} does not hold the number of a schema")
    return revision or ""
