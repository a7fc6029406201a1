"""The end of a run's report: what had to hold, and whether it did."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any, ClassVar, Protocol


class Checked(Protocol):
    """A dataclass of figures, which prints as its report."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def verdicts(self) -> dict[str, bool]: ...


def marked(verdicts: Mapping[str, bool]) -> Iterator[str]:
    return (f"{'met' if met else 'MISSED':<12}{aim}" for aim, met in verdicts.items())


def conclude(result: Checked, as_json: bool) -> int:
    """Prints the report, and returns the exit status."""
    verdicts = result.verdicts()
    if as_json:
        print(json.dumps(asdict(result) | {"met": verdicts}, indent=2))
    else:
        print(result, *marked(verdicts), sep="\n", flush=True)
    return 0 if all(verdicts.values()) else 1
