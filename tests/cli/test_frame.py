"""What all commands share: help, errors, warnings and the terminal."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from rich.cells import cell_len

import netfmt
from netfmt.cli import COMMANDS, _command, _Parser, terminal
from tests.support.frameworks import ROOT
from tests.support.report_models import hostile

READERS = [["inspect"], ["verify"], ["draw"], ["view"], ["diff", "lenet.nnp"]]


def process(*argv, stdout=subprocess.PIPE, **environment):
    environment = {**os.environ, "PYTHONPATH": str(ROOT), **environment}
    return subprocess.run([sys.executable, *argv], env=environment, stdout=stdout, stderr=subprocess.PIPE, timeout=120)


@pytest.mark.parametrize("name", COMMANDS)
def test_help_fits_and_has_examples_that_parse(cli, name):
    status, out, _ = cli(name, "--help")
    assert status == 0 and max(map(len, out.splitlines())) <= 80
    examples = [shlex.split(line)[2:] for line in out.splitlines() if line.startswith(f"  netfmt {name} ")]
    _command(name).configure(parser := _Parser(name, "", ""))
    assert [parser.parse_intermixed_args(example) for example in examples]


def test_overview_and_version(cli):
    assert all(f"\n  {name} " in cli("--help").out for name in COMMANDS)
    assert cli("--version")[:2] == (0, f"netfmt {netfmt.__version__}\n")
    assert cli().status == 2


def test_mistakes_get_one_line(cli):
    cli("inspekt").assert_refused('Did you mean "inspect"')
    cli("inspect").assert_refused("netfmt inspect --help")
    cli("inspect", "lenet.nnp", "--input-shape", "x=1,a/2").assert_refused("such as")
    cli("inspect", "lenet.nnp", "--input-shape", "x=1", "--input-shape", "x=2").assert_refused("twice")
    cli("inspect", "lenet.nnp", "--network", "lanet").assert_refused('"lenet"')


@pytest.mark.parametrize("command", READERS, ids=lambda command: command[0])
def test_what_is_no_model_gets_one_line(cli, command):
    Path("empty.nnp").touch()
    Path("cut.nnp").write_bytes(Path("lenet.nnp").read_bytes()[:5000])
    for name, reason in (("absent\n.nnp", "absent\\n.nnp"), ("empty.nnp", "empty"), ("cut.nnp", "cut short")):
        cli(*command, name).assert_refused(reason)


@pytest.mark.parametrize("shape", ["-1,1,28,28", "(B, 1, 28, 28)", "[-1, 1, 28, 28]", "Bx1x28x28"])
def test_spellings_of_a_shape(cli, shape):
    assert "x (B, 1, 28, 28)" in cli("inspect", "lenet.onnx", "--input-shape", f"x={shape}").text


def test_a_warning_is_one_line(cli):
    Path("odd.nntxt").write_text('network { name: "n" colour: 1 }')
    status, _, err = cli("inspect", "odd.nntxt")
    assert status == 0 and err.startswith("netfmt: warning: odd.nntxt") and err.count("\n") == 1


def test_ctrl_c_is_quiet_and_a_fault_is_not_an_answer(cli, monkeypatch):
    def raising(error):
        def execute(arguments):
            raise error

        monkeypatch.setattr("netfmt.cli.diff.execute", execute)
        return cli("diff", "a", "b")

    assert raising(KeyboardInterrupt) == (130, "", "")
    assert raising(ZeroDivisionError).status == 2


@pytest.mark.filterwarnings("ignore::netfmt.NetfmtWarning")
@pytest.mark.parametrize("argv", [["inspect"], ["inspect", "--weights"], ["verify"], ["diff", "lenet.nnp"]])
def test_names_stay_text_within_80_columns(cli, argv):
    netfmt.save("hostile.nnp", hostile())
    out = cli(*argv, "hostile.nnp").out
    assert "日本語" in out
    assert all(line.isprintable() and cell_len(line) <= 80 for line in out.split("\n"))
    assert cli(*argv, "hostile.nnp", "--json").data


def test_colour_only_on_a_terminal_that_wants_it(cli, monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setenv("TERM", "xterm")
    assert "\x1b" not in cli("verify", "lenet.nnp").out
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert "\x1b[32m" in cli("verify", "lenet.nnp").out
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b" not in cli("verify", "lenet.nnp").out


def test_a_progress_bar_only_on_a_terminal(cli, monkeypatch):
    monkeypatch.setattr(terminal, "_SECONDS_BEFORE_A_BAR", 0)
    monkeypatch.setenv("TERM", "xterm")
    assert cli("verify", "lenet.nnp").err == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "Verifying" in cli("verify", "lenet.nnp").err


@pytest.mark.filterwarnings("ignore::netfmt.NetfmtWarning")
def test_an_ascii_terminal(cli):
    netfmt.save("hostile.nnp", hostile())
    done = process("-m", "netfmt", "inspect", "hostile.nnp", "--weights", "--all", PYTHONIOENCODING="ascii")
    assert (done.returncode, done.stderr) == (0, b"") and b"\\u65e5" in done.stdout and b"@" in done.stdout


def test_a_closed_pipe_keeps_the_exit_status(cli):
    reader, writer = os.pipe()
    os.close(reader)
    done = process("-m", "netfmt", "diff", "lenet.nnp", "lenet-0000.params", stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr) == (1, b"")


@pytest.mark.parametrize(
    ("argv", "unwanted"),
    [(["--help"], "numpy google.protobuf"), (["inspect", "lenet.nnp"], "h5py onnx onnxruntime rich.console")],
)
def test_start_up_imports_little(cli, argv, unwanted):
    done = process("-c", f"import sys, netfmt.cli; netfmt.cli.main({argv}); print(*sys.modules, file=sys.stderr)")
    assert b"netfmt.cli.inspect" in done.stderr and not set(unwanted.split()) & set(done.stderr.decode().split())


@pytest.mark.skipif(os.name != "posix", reason="needs a POSIX shell")
@pytest.mark.parametrize(("name", "closing", "status"), [("lenet.nnp", ">&-", 0), ("absent.nnp", "2>&-", 2)])
def test_a_closed_stream(lenets, name, closing, status):
    command = ["sh", "-c", f'"$0" -m netfmt verify "$1" {closing}', sys.executable, lenets / name]
    done = subprocess.run(command, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (status, b"", b"")
