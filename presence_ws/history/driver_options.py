"""The options in a `--database` URL, as providers spell them, in the form that a driver takes."""

import inspect
import os
import re
import ssl
from collections.abc import Collection
from typing import Any

from presence_ws.core.errors import StartupError
from presence_ws.settings import checks

Options = dict[str, Any]

# Each of libpq's TLS modes, with the words that other clients have for it.
_MODES = {
    "disable": ("disabled", "false", "0", "no", "off"),
    "allow": (),
    "prefer": ("preferred",),
    "require": ("required", "true", "1", "yes", "on", "no-verify", "skip-verify"),
    "verify-ca": (),
    "verify-full": ("verify-identity", "strict"),
}
# The most telling first.
_MODE_OPTIONS = ("sslmode", "sslaccept", "tls", "ssl", "usessl")
_FILES = {"sslca": "sslrootcert", **{name: name for name in ("sslrootcert", "sslcert", "sslkey")}}


def for_psycopg(options: Options) -> Options:
    from psycopg.pq import Conninfo

    options = dict(options)
    tls = _take_tls(options)
    # Left to the driver, "false" would switch it on. History needs its transactions.
    options.pop("autocommit", None)
    # A prepared statement belongs to a session, and a pooler may give each transaction another.
    threshold = options.get("prepare_threshold")
    options["prepare_threshold"] = None if threshold is None else int(threshold)
    known = {each.keyword.decode() for each in Conninfo.get_defaults()}
    # SQLAlchemy adds `context` itself.
    _refuse_unknown(options, {*known, "prepare_threshold", "context"}, "PostgreSQL")
    return options | tls


def for_pymysql(options: Options) -> Options:
    from pymysql import connect  # type: ignore[import-untyped]

    options = dict(options)
    # SQLAlchemy has gathered the options that it knows under one name.
    if isinstance(options.get("ssl"), dict):
        options |= {f"ssl_{name}": value for name, value in options.pop("ssl").items()}
    tls = _take_tls(options)
    for name in ("capath", "cipher", "key_password"):
        if value := options.pop(f"ssl_{name}", None):
            tls[name] = value
    implied = _implied_mysql_mode(options, tls)
    mode = tls.get("sslmode", implied)
    options.pop("autocommit", None)
    _refuse_unknown(options, inspect.signature(connect).parameters, "MySQL")
    # The usual `charset=utf8` cannot carry every name.
    options["charset"] = "utf8mb4"
    # The driver would encode it as Latin-1, and fail.
    if max(options.get("password") or " ") > "\xff":
        options["password"] = options["password"].encode()
    if mode == "disable":
        options["ssl_disabled"] = True
    elif mode not in ("allow", "prefer"):
        options["ssl"] = _context(mode, tls)
    return options


def _take_tls(options: Options) -> dict[str, str]:
    """Remove the TLS mode and files from `options`, and give them by libpq's names."""
    spelled = {re.sub("[-_]", "", name.lower()): name for name in options}
    tls = {}
    for plain in reversed(_MODE_OPTIONS):
        if name := spelled.get(plain):
            tls["sslmode"] = _mode(name, options.pop(name))
    for plain, meaning in _FILES.items():
        if name := spelled.get(plain):
            path = tls[meaning] = options.pop(name)
            if path != "system" and not os.access(path, os.R_OK):
                raise StartupError(f"{name} in --database names {path}, which cannot be read")
    return tls


def _mode(name: str, value: str) -> str:
    word = str(value).lower().replace("_", "-")
    # Go's driver, where this spelling comes from, checks the certificate too.
    if (name, word) == ("tls", "true"):
        return "verify-full"
    for mode, synonyms in _MODES.items():
        if word == mode or word in synonyms:
            return mode
    raise StartupError(
        f"{name} in --database has a value that is not known; write sslmode= with one of "
        + ", ".join(_MODES)
    )


def _implied_mysql_mode(options: Options, tls: dict[str, str]) -> str:
    """The mode that PyMySQL's own switches ask for. It would take "false" for true."""
    disabled, certificate, identity, hostname = (
        checks.switch(options.pop(name)) if name in options else None
        for name in ("ssl_disabled", "ssl_verify_cert", "ssl_verify_identity", "ssl_check_hostname")
    )
    if disabled:
        return "disable"
    if identity:
        return "verify-full"
    if certificate is not None:
        return "verify-ca" if certificate else "require"
    if "sslrootcert" in tls or "capath" in tls:
        return "verify-ca" if False in (identity, hostname) else "verify-full"
    return "require" if tls or hostname is not None else "prefer"


def _context(mode: str, tls: dict[str, str]) -> ssl.SSLContext:
    authority = None if tls.get("sslrootcert") == "system" else tls.get("sslrootcert")
    context = ssl.create_default_context(cafile=authority, capath=tls.get("capath"))
    # The certificates that MySQL makes for itself do not pass the strict checks.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.check_hostname = mode == "verify-full"
    # As in libpq, an authority that is given beside the mode is used.
    if mode == "require" and not ("sslmode" in tls and "sslrootcert" in tls):
        context.verify_mode = ssl.CERT_NONE
    if "sslcert" in tls:
        context.load_cert_chain(tls["sslcert"], tls.get("sslkey"), tls.get("key_password", ""))
    if "cipher" in tls:
        context.set_ciphers(tls["cipher"])
    return context


def _refuse_unknown(options: Options, known: Collection[str], database: str) -> None:
    if unknown := [name for name in options if name not in known]:
        raise StartupError(
            f"--database has options that the {database} driver does not take: "
            f"{', '.join(unknown)}; remove them from the URL"
        )


TRANSLATIONS = {"psycopg": for_psycopg, "pymysql": for_pymysql}
