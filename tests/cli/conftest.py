"""The same LeNet in each format, and the command run in this process."""

import json
import shutil
from typing import NamedTuple

import pytest

import netfmt
from netfmt.cli import main
from tests.support.lenet import lenet

NAMES = {"nnabla": "lenet.nnp", "onnx": "lenet.onnx", "mxnet": "lenet-symbol.json"}


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def data(self):
        return json.loads(self.out, parse_constant=pytest.fail)

    @property
    def text(self):
        """The output without its line breaks and padding."""
        return " ".join(self.out.split())

    def assert_refused(self, reason):
        assert (self.status, self.out, self.err.count("\n")) == (2, "", 1), self
        assert reason in self.err


@pytest.fixture(scope="session")
def lenets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lenets")
    for name in NAMES.values():
        netfmt.save(folder / name, lenet(), durable=False)
    return folder


@pytest.fixture
def cli(lenets, tmp_path, monkeypatch, capsys):
    """Runs a command in a folder that holds the LeNets."""
    shutil.copytree(lenets, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")

    def run(*argv):
        status = main([str(argument) for argument in argv])
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture(params=NAMES.values())
def model_file(request):
    return request.param
