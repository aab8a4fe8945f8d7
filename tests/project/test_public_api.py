"""A program written against a release keeps working: names, arguments and flags are pinned in public_api.txt."""

import sys
from pathlib import Path

from tests.support.frameworks import ROOT, Framework

PINNED = set(Path(__file__).with_name("public_api.txt").read_text(encoding="utf-8").splitlines())
GLUON = {line for line in PINNED if line.startswith("netfmt.gluon.")}


def listed_by(interpreter, *flags):
    return set(interpreter.command(ROOT / "tests/project/public_api_listing.py", *flags).splitlines())


def test_names_arguments_and_flags_are_as_pinned():
    assert listed_by(Framework(sys.executable)) == PINNED - GLUON


def test_those_of_gluon_are_too(mxnet):
    assert listed_by(mxnet, "--gluon") == GLUON
