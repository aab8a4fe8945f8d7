"""Runs inspect, verify and draw on every model under some folders: `python tools/checks/check_reports.py FOLDER...`.

Each command must answer or refuse in one line. A model with expected outputs beside it (NAME.npz) has been run by a
real framework, so it must open, and verify must find no error in it. Each nnabla file must survive a round trip
through .nnp with no difference. Exits with 1 if anything falls short.
"""

import argparse
import contextlib
import io
import json
import re
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

from rich.cells import cell_len

import netfmt
from netfmt.cli import main as netfmt_main
from netfmt.formats.registry import SUFFIXES

MODEL_SUFFIXES = tuple(suffix for suffix in SUFFIXES if suffix != ".npz")


def command(*argv: object) -> tuple[int, str, str]:
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = netfmt_main([str(argument) for argument in argv])
    return status, out.getvalue(), err.getvalue()


def shortfalls(path: Path, scratch: Path, tally: Counter[str]) -> list[str]:
    is_run = path.with_name(re.sub(r"(-symbol)?\.\w+$", ".npz", path.name)).exists()
    status, page, err = command("inspect", path)
    if status:
        tally["refused"] += 1
        return [f"inspect failed: {err}"] if is_run or not err.splitlines()[-1].startswith("netfmt: error") else []
    answers = [command("inspect", path, "--weights", "--json"), command("verify", path, "--json")]
    if failed := [err for status, _, err in answers if status == 2]:
        return failed
    summary, verdict = (json.loads(out) for _, out, _ in answers)
    tally["sound" if verdict["ok"] else "with errors"] += 1
    found = [f"verify: {f['message']}" for f in verdict["findings"] if f["level"] == "error" and is_run]
    found += [f"too wide: {line}" for line in page.splitlines() if cell_len(line) > 80]
    if summary["networks"] and (drawn := command("draw", path))[0]:
        found.append(f"draw failed: {drawn[2]}")
    if summary["format"] == "nnabla":
        tally["round trips"] += 1
        with warnings.catch_warnings(action="ignore", category=netfmt.NetfmtWarning):
            netfmt.save(scratch, netfmt.load(path), durable=False)
            found += [f"round trip: {d.where}: {d.what}" for d in netfmt.report.diff(path, scratch).differences]
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    folders = parser.parse_args().folders
    paths = sorted(path for folder in folders for path in folder.rglob("*") if path.name.endswith(MODEL_SUFFIXES))
    tally: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        for path in paths:
            found = shortfalls(path, Path(scratch, "copy.nnp"), tally)
            tally["fall short"] += bool(found)
            for line in found:
                print(f"{path}: {line}", flush=True)
    print(f"{len(paths)} files:", ", ".join(f"{count} {kind}" for kind, count in tally.items()))
    return 1 if tally["fall short"] or not paths else 0


if __name__ == "__main__":
    sys.exit(main())
