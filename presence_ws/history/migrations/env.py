"""Alembic's entry point. `Database` hands it a connection that holds the migration lock."""

from alembic import context

from presence_ws.history.schema import REVISION_TABLE

context.configure(context.config.attributes["connection"], version_table=REVISION_TABLE)
with context.begin_transaction():
    context.run_migrations()
