import pytest

import netfmt
from netfmt.cli import main
from tests.support.lenet import lenet


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder, with lenet.nnp in it."""
    monkeypatch.chdir(tmp_path)
    netfmt.save("lenet.nnp", lenet())
    return tmp_path


@pytest.fixture
def command(folder, capsys):
    """Runs a command line in that folder, checks its exit status, and returns all that it printed."""

    def run(line, status=0):
        actual = main(line.split())
        printed = "".join(capsys.readouterr())
        assert actual == status, printed
        assert "Traceback" not in printed
        return printed

    return run
