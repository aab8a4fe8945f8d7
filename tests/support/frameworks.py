"""Runs code in the interpreters that NNABLA_PYTHON, MXNET_PYTHON and TORCH_PYTHON name."""

import os
import platform
import re
import subprocess
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


class Framework:
    def __init__(self, python):
        self.python = python

    @classmethod
    def find(cls, name):
        variable = f"{name.upper()}_PYTHON"
        if python := os.environ.get(variable):
            return cls(python)
        reason = f"needs real {name}: run python tools/test.py, or set {variable}"
        if os.environ.get("CI") == "true" and platform.machine().lower() in ("x86_64", "amd64"):
            pytest.fail(reason)
        pytest.skip(reason)

    def run(self, code, *arguments, cwd=None):
        """Run Python source with `arguments` as sys.argv[1:], and return what it printed."""
        return self.command("-c", textwrap.dedent(code), *arguments, cwd=cwd)

    def command(self, *arguments, cwd=None):
        done = subprocess.run([self.python, *map(str, arguments)], cwd=cwd, capture_output=True, text=True, timeout=900)
        assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
        return done.stdout


def examples(page):
    """The Python blocks of a page of the manual, as one script."""
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL))
