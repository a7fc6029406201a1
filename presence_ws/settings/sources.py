"""Where settings come from: a flag, else a variable, else the file that a variable names."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from presence_ws.core.errors import StartupError
from presence_ws.settings import OPTIONS, Option, Settings

_PEM_OR_LINE = re.compile(r"-----BEGIN .+?-----END [A-Z ]+-----|[^\r\n]+", re.DOTALL)


def load(
    flags: Mapping[str, Any], environment: Mapping[str, str], names: Iterable[str] = OPTIONS
) -> Settings:
    """Read the named settings. A flag that is None and a variable that is empty are not set."""
    values: dict[str, Any] = {}
    for name in names:
        value = flags.get(name)
        if value is None:
            value = _from_environment(OPTIONS[name], environment)
        if value is not None:
            values[name] = value
    return Settings(**values)


def _from_environment(option: Option, environment: Mapping[str, str]) -> str | list[str] | None:
    text = environment.get(option.variable, "").strip()
    file_variable = f"{option.variable}_FILE"
    if path := environment.get(file_variable):
        if text:
            raise StartupError(f"both {option.variable} and {file_variable} are set; unset one")
        content = _read(file_variable, path)
        return _trimmed(option, _PEM_OR_LINE.findall(content)) if option.repeats else content
    # Kubernetes sets this in every pod beside a Service named "presence".
    if not text or (option.name == "port" and text.startswith("tcp://")):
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
        if content:
            return content
        problem = "is empty"
    raise StartupError(f"{variable} names {path!r}, which {problem}; mend the file or the variable")
