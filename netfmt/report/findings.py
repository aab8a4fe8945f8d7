"""What a check finds."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from netfmt.errors import listed

Level = Literal["error", "warning", "note"]
Check = Literal["checksum", "graph", "weights", "values", "config", "solver", "nnabla", "reading", "board"]

_MOST_NAMES = 8


@dataclass(frozen=True)
class Finding:
    """An error stops the model or makes it wrong, a warning may do harm, and a note only limits its uses.

    `names` has all that are at fault, where the message has room for a few.
    """

    level: Level
    check: Check
    message: str
    names: tuple[str, ...] = ()


def about(names: Iterable[str], level: Level, check: Check, message: str) -> Iterator[Finding]:
    """One finding that ends with the names, or none if there are no names."""
    if names := tuple(dict.fromkeys(names)):
        yield Finding(level, check, f"{message}: {listed(names, _MOST_NAMES)}", names)
