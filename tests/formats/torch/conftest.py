"""One PyTorch process for all of these tests."""

import json
import pickle
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

from netfmt.formats.options import WriteOptions
from netfmt.formats.torch import write_program


def _as_array(entry):
    return np.reshape(entry["values"], entry["shape"]) if entry.keys() == {"shape", "values"} else entry


@pytest.fixture(scope="session")
def in_torch(torch):
    """Runs source beside the helpers of worker.py, with the given variables. Returns its variable `result`."""
    command = [torch.python, Path(__file__).with_name("worker.py")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as worker:

        def run(source, **variables):
            worker.stdin.write(pickle.dumps((textwrap.dedent(source), variables)))
            worker.stdin.flush()
            reply = json.loads(worker.stdout.readline(), object_hook=_as_array)
            assert "error" not in reply, reply["error"]
            return reply["result"]

        yield run
        worker.stdin.write(pickle.dumps(None))


@pytest.fixture(scope="session")
def code_folder(tmp_path_factory):
    """Whatever a test writes here must pass ruff."""
    folder = tmp_path_factory.mktemp("code")
    yield folder
    rules = "E,F,W,I,B,UP,SIM,C4,PIE,RUF"
    for command in (["check", "--select", rules, "--output-format", "concise"], ["format", "--diff"]):
        ruff = [sys.executable, "-m", "ruff", *command, "--isolated", "--no-cache", "."]
        done = subprocess.run(ruff, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, (done.stdout + done.stderr)[:6000]


@pytest.fixture(scope="session")
def new_path(code_folder):
    numbers = iter(range(sys.maxsize))
    return lambda: code_folder / f"net{next(numbers)}.py"


@pytest.fixture(scope="session")
def write(new_path):
    """Writes a Program, and returns the path of its code."""
    return lambda program: write_program(new_path(), ".py", program, WriteOptions(durable=False))[0]
