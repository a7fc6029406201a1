"""Where settings come from: a flag, else a variable, else the file that a variable names."""

import difflib
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from presence_ws.core.errors import StartupError
from presence_ws.settings import OPTIONS, Option, Settings
from presence_ws.settings.pasted import as_meant, unquoted

_PEM_OR_LINE = re.compile(r"-----BEGIN .+?-----END [A-Z ]+-----|[^\r\n]+", re.DOTALL)
# Kubernetes sets these in every pod, for each Service whose name starts with "presence".
_SERVICE_LINK = re.compile(r"_(SERVICE_HOST|PORT)(_|$)")


def load(
    flags: Mapping[str, Any], environment: Mapping[str, str], names: Iterable[str] = OPTIONS
) -> Settings:
    """Read the named settings. A flag that is None and a variable that is empty are not set."""
    values: dict[str, Any] = {}
    for name in names:
        value = flags.get(name)
        if value is None:
            value = _from_environment(OPTIONS[name], environment)
        elif isinstance(value, str):
            value = as_meant(name, value)
        if isinstance(value, list):
            value = [as_meant(name, item) for item in value]
        if value is not None:
            values[name] = value
    return Settings(**values)


def misspelt(environment: Mapping[str, str]) -> dict[str, str]:
    """Variables that nothing reads, each with the one that was probably meant."""
    found = {}
    for variable in environment:
        name = variable.removeprefix("PRESENCE_").removesuffix("_FILE").lower()
        if variable.startswith("PRESENCE_") and not _SERVICE_LINK.search(variable):
            for meant in difflib.get_close_matches(name, OPTIONS, n=1, cutoff=0.7):
                if variable.removesuffix("_FILE") != OPTIONS[meant].variable:
                    found[variable] = OPTIONS[meant].variable
    return found


def _from_environment(option: Option, environment: Mapping[str, str]) -> str | list[str] | None:
    text = as_meant(option.name, environment.get(option.variable, "").strip())
    file_variable = f"{option.variable}_FILE"
    if path := unquoted(environment.get(file_variable, "").strip()):
        if text:
            raise StartupError(f"both {option.variable} and {file_variable} are set; unset one")
        content = _read(file_variable, path)
        content = as_meant(option.name, content)
        return _trimmed(option, _PEM_OR_LINE.findall(content)) if option.repeats else content
    # Kubernetes sets these in every pod beside a Service named "presence" or "presence-admin".
    if not text or (option.name in ("port", "admin_port") and text.startswith("tcp://")):
        return None
    return _trimmed(option, text.split(",")) if option.repeats else text


def _trimmed(option: Option, items: list[str]) -> list[str]:
    if not (values := [item.strip() for item in items if item.strip()]):
        raise StartupError(f"{option.variable} holds only commas; give it a value or unset it")
    return values


def _read(variable: str, path: str) -> str:
    try:
        content = Path(path).read_text(encoding="utf-8-sig").strip()
    except OSError as error:
        problem = f"cannot be read ({error.strerror})"
    except UnicodeDecodeError:
        problem = "is not UTF-8 text"
    else:
        if unquoted(content):
            return content
        problem = "is empty"
    raise StartupError(f"{variable} names {path!r}, which {problem}; fix the file or the variable")
