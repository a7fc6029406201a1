"""What an SQL error means: that the database cannot be used, or only that it refused some rows."""

from sqlalchemy.exc import DataError, IntegrityError, SQLAlchemyError

from presence_ws.core.errors import StoreUnavailable

# Drivers give these no class of their own: a trigger's objection, and a CHECK in MySQL and MariaDB.
_POSTGRESQL_REFUSAL = "P0001"
_MYSQL_REFUSALS = (1644, 3819, 4025)


class DatabaseDown(StoreUnavailable):
    """It is SQL, not Redis, that cannot be used now."""


class RowsRefused(StoreUnavailable):
    """The database works, but does not take these rows. Others may well go in."""


class OtherDeployment(StoreUnavailable):
    """This node must keep out of the database that it was given."""


def explain(error: SQLAlchemyError, *, connected: bool) -> DatabaseDown | RowsRefused:
    """The driver's own words name the cause: read-only, locked, a full disk."""
    cause = getattr(error, "orig", None) or error
    if (
        isinstance(error, IntegrityError | DataError)
        or getattr(cause, "sqlstate", None) == _POSTGRESQL_REFUSAL
        or next(iter(cause.args), None) in _MYSQL_REFUSALS
    ):
        # The lines after the first quote the row, with its viewer's id.
        rule = str(cause).partition("\n")[0][:300]
        return RowsRefused(f"a constraint in the database refuses its rows: {rule}")
    reason = " ".join(str(cause).split())[:300]
    if connected and not getattr(error, "connection_invalidated", False):
        return DatabaseDown(f"the database refuses the work: {reason}")
    return DatabaseDown(f"the database does not answer: {reason}")
