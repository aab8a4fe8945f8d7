"""What became of each model of a folder. The report's file is also what a second run resumes from."""

import dataclasses
import json
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from netfmt import __version__
from netfmt.conversion.checking.check import Check
from netfmt.conversion.single import Conversion
from netfmt.errors import warn
from netfmt.formats.options import Port
from netfmt.io.files import replacing
from netfmt.io.locations import FileInfo, Location, reporting

REPORT_NAME = "netfmt-report.json"

_FORMAT = 1
# A bucket cannot be appended to, so the file is written whole: this often at most, and for this share of the time.
_SECONDS_BETWEEN_WRITES = 1.0
_SHARE_OF_TIME = 0.02


@dataclass(frozen=True)
class Blocker:
    """An operator that cannot be converted, and how many of the folder's models it blocks."""

    operator: str
    models: int


@dataclass
class FolderConversion:
    """The outcome for one model of a folder: its `conversion`, or else its `error`.

    Attributes:
        skipped: an earlier run converted it, and nothing has changed since. The rest, bar `board`, is from that run.
        cause: the kind of failure, such as "unsupported operators" or "timed out".
        blockers: its unsupported operators, with those that block the most models first.
    """

    source: Location
    conversion: Conversion | None = None
    error: str | None = None
    mismatch: bool = False
    warnings: list[str] = field(default_factory=list)
    skipped: bool = False
    cause: str | None = None
    blockers: list[Blocker] = field(default_factory=list)


def rank_blockers(outcomes: Iterable[FolderConversion]) -> list[Blocker]:
    """Those that block the most models first."""
    counts = Counter(blocker.operator for outcome in outcomes for blocker in outcome.blockers)
    return [Blocker(*entry) for entry in sorted(counts.items(), key=lambda entry: (-entry[1], entry[0]))]


def by_cause(outcomes: Mapping[str, FolderConversion]) -> dict[str, list[str]]:
    """The names of the failed models, with the most common cause first."""
    groups: dict[str, list[str]] = {}
    for name, outcome in sorted(outcomes.items()):
        if outcome.cause:
            groups.setdefault(outcome.cause, []).append(name)
    return dict(sorted(groups.items(), key=lambda group: -len(group[1])))


def how_checked(outcome: FolderConversion) -> str:
    check = outcome.conversion and outcome.conversion.check
    if not check:
        return "not checked"
    return "no values compared" if check.largest_error is None else "values compared"


class Report:
    """The report in a target folder. `existing` lists that folder, and `models` names those of this run."""

    def __init__(self, folder: Location, existing: Mapping[str, FileInfo], models: Iterable[str]) -> None:
        self._file = folder / REPORT_NAME
        self._existing = existing
        earlier = self._read() if REPORT_NAME in existing else {}
        self._entries: dict[str, Any] = {name: earlier[name] for name in models if name in earlier}
        self._failed: dict[str, FolderConversion] = {}
        self._is_stale = False
        self._next_write = 0.0

    def _read(self) -> dict[str, Any]:
        try:
            with reporting(self._file):
                content = json.loads(self._file.read_bytes())
            if content["format"] == _FORMAT:
                return dict(content["models"])
        except (ValueError, KeyError, TypeError, RecursionError):
            pass
        warn(f"{self._file}: is not a report that this netfmt can resume from, so every model is converted")
        return {}

    def finished(self, name: str, fingerprint: str, source: Location, target: Location) -> FolderConversion | None:
        """What an earlier run made of the same source and options, if its files are still there."""
        folder = name.rpartition("/")[0]
        try:
            entry = self._entries[name]
            paths = [f"{folder}/{file}".lstrip("/") for file in entry["files"]]
            if entry["fingerprint"] != fingerprint or not all(self._existing[path].size for path in paths):
                return None
            conversion = Conversion(
                files=[target.with_name(file) for file in entry["files"]],
                check=entry["check"] and Check(**entry["check"]),
                renamed=entry["renamed"],
                inputs=[Port(port["name"], tuple(port["shape"]), port["dtype"]) for port in entry["inputs"]],
                outputs=[Port(port["name"], tuple(port["shape"]), port["dtype"]) for port in entry["outputs"]],
                image_scale=entry["image_scale"],
            )
            return FolderConversion(source, conversion, warnings=list(entry["warnings"]), skipped=True)
        except (KeyError, TypeError, ValueError):  # it failed, or its entry was edited
            return None

    def add(self, name: str, fingerprint: str, outcome: FolderConversion) -> None:
        entry: dict[str, Any] = {"warnings": outcome.warnings}
        if outcome.cause or not (conversion := outcome.conversion):
            self._failed[name] = outcome
            entry |= {"cause": outcome.cause, "error": outcome.error}
        else:
            entry |= {
                "fingerprint": fingerprint,
                "files": [file.name for file in conversion.files],
                "check": conversion.check and dataclasses.asdict(conversion.check),
                "renamed": conversion.renamed,
                "inputs": list(map(dataclasses.asdict, conversion.inputs)),
                "outputs": list(map(dataclasses.asdict, conversion.outputs)),
                "image_scale": conversion.image_scale,
            }
        self._entries[name], self._is_stale = entry, True

    def write_if_due(self) -> None:
        if time.monotonic() >= self._next_write:
            self.write()

    def write(self) -> None:
        if not self._is_stale:
            return
        start = time.monotonic()
        summary = {
            "format": _FORMAT,
            "netfmt": __version__,
            "converted": sum("files" in entry for entry in self._entries.values()),
            "failures": by_cause(self._failed),
            "blockers": list(map(dataclasses.asdict, rank_blockers(self._failed.values()))),
        }
        with reporting(self._file):
            self._file.parent.mkdir(parents=True, exist_ok=True)
        with replacing(self._file, durable=False) as file:
            # A line for each model, which keeps memory flat and the file fit for grep.
            file.write(json.dumps(summary, indent=2).removesuffix("\n}").encode() + b',\n  "models": {')
            for at, name in enumerate(sorted(self._entries)):
                file.write(f"{',' if at else ''}\n    {json.dumps(name)}: {json.dumps(self._entries[name])}".encode())
            file.write(b"\n  }\n}\n")
        self._is_stale, end = False, time.monotonic()
        self._next_write = end + max(_SECONDS_BETWEEN_WRITES, (end - start) / _SHARE_OF_TIME)
