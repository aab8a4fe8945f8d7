"""A program written against a release keeps working: names, arguments and flags are pinned in public_api.txt."""

import re
import sys
from pathlib import Path

from tests.support.frameworks import ROOT, Framework

PINNED = set(Path(__file__).with_name("public_api.txt").read_text(encoding="utf-8").splitlines())
GLUON = {line for line in PINNED if line.startswith("netfmt.gluon.")}


def listed_by(interpreter, *flags):
    return set(interpreter.command(ROOT / "tests/project/public_api_listing.py", *flags).splitlines())


def assert_kept(pinned, listed):
    """A pinned line stays in the file when its function gains optional arguments, beside the new line."""
    assert listed - pinned == set()
    for line in pinned - listed:
        assert any(new.startswith(re.sub(r"(, \*\*\w+)?\)$", ", ", line)) for new in listed), line


def test_names_arguments_and_flags_are_as_pinned():
    assert_kept(PINNED - GLUON, listed_by(Framework(sys.executable)))


def test_those_of_gluon_are_too(mxnet):
    assert_kept(GLUON, listed_by(mxnet, "--gluon"))
