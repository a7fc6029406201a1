"""Column types that mean the same on every database. Migrations use them, so they never change."""

from typing import Any

from sqlalchemy import BigInteger, Dialect, Integer, String, Text, TypeDecorator
from sqlalchemy.types import TypeEngine

# SQLite keeps rows in the order of a primary key of exactly this type.
Id = BigInteger().with_variant(Integer(), "sqlite")


class Name(TypeDecorator[str]):
    """Compared byte by byte: letter case, accents, emoji and trailing spaces all count."""

    impl = String(200)
    cache_ok = True

    def load_dialect_impl(self, dialect: Dialect) -> TypeEngine[Any]:
        return dialect.type_descriptor(String(200, collation=_bytewise(dialect)))


class Prose(TypeDecorator[str]):
    """Like a name, but up to 64 KB long."""

    impl = Text
    cache_ok = True

    def load_dialect_impl(self, dialect: Dialect) -> TypeEngine[Any]:
        return dialect.type_descriptor(Text(collation=_bytewise(dialect)))


def _bytewise(dialect: Dialect) -> str | None:
    if getattr(dialect, "is_mariadb", False):
        return "utf8mb4_nopad_bin"
    return {"postgresql": "C", "mysql": "utf8mb4_0900_bin"}.get(dialect.name)
