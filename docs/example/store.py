"""Accounts and visits, in SQLite. Your own site has its own."""

import hashlib
import hmac
import secrets
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class User:
    id: int
    name: str
    email: str


def _run(statement: str, *values: object) -> list[Any]:
    with closing(sqlite3.connect("site.db")) as database, database:
        return database.execute(statement, values).fetchall()


def create_tables() -> None:
    # With AUTOINCREMENT, a deleted user's id, and so their history, never passes to another.
    _run("""CREATE TABLE IF NOT EXISTS users (
        id INTEGER PRIMARY KEY AUTOINCREMENT, name, email UNIQUE COLLATE NOCASE, salt, digest)""")
    _run("CREATE TABLE IF NOT EXISTS visits (event_id PRIMARY KEY, viewer, room, at)")
    _run("CREATE INDEX IF NOT EXISTS visits_by_viewer ON visits (viewer, room)")


def _digest(password: str, salt: bytes) -> bytes:
    return hashlib.scrypt(password.encode(), salt=salt, n=2**14, r=8, p=5)


def add_user(name: str, email: str, password: str) -> User | None:
    """None if the address has an account already."""
    salt = secrets.token_bytes(16)
    statement = "INSERT OR IGNORE INTO users VALUES (NULL, ?, ?, ?, ?) RETURNING id"
    rows = _run(statement, name, email, salt, _digest(password, salt))
    return find_user(rows[0][0]) if rows else None


def find_user(user_id: int | None) -> User | None:
    rows = _run("SELECT id, name, email FROM users WHERE id = ?", user_id)
    return User(*rows[0]) if rows else None


def check_password(email: str, password: str) -> User | None:
    for user_id, salt, digest in _run("SELECT id, salt, digest FROM users WHERE email = ?", email):
        if hmac.compare_digest(digest, _digest(password, salt)):
            return find_user(user_id)
    return None


def add_visit(event_id: str, viewer: str, room: str, at: str) -> None:
    # An event may be delivered twice, and then has the same id.
    _run("INSERT OR IGNORE INTO visits VALUES (?, ?, ?, ?)", event_id, viewer, room, at)


def visits_by_room(user: User) -> dict[str, int]:
    # presence-ws gives every viewer's id as text.
    return dict(
        _run("SELECT room, count(*) FROM visits WHERE viewer = ? GROUP BY room", str(user.id))
    )
