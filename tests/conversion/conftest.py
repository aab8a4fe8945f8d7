import dataclasses

import pytest

import netfmt
from netfmt.cli import main
from netfmt.conversion.writing import Writer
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


@pytest.fixture
def miswrite(monkeypatch):
    """Makes `convert` write what `change` makes of each Program. `output` changes only the output of that name."""

    def install(change, output=None):
        def write_program(writer, path, program, write=Writer.write_program):
            if output is None:
                return write(writer, path, change(program))
            outputs = program.outputs | {output: change(program.outputs[output])}
            return write(writer, path, dataclasses.replace(program, outputs=outputs))

        monkeypatch.setattr(Writer, "write_program", write_program)

    return install
