"""The `netfmt` command: picks a command's module, and turns errors and warnings into lines.

A command's module has a docstring (its help), `EXAMPLES`, `configure(parser)` and `execute(arguments) -> int`.
It imports nothing heavy until `execute`.
"""

import argparse
import contextlib
import importlib
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import NoReturn

from netfmt import __version__
from netfmt.cli import terminal
from netfmt.errors import NetfmtError, NetfmtWarning, UsageError, on_command_line, unknown_name

COMMANDS = ("inspect", "convert", "run", "diff", "verify", "draw", "view", "unpack", "pack", "merge")

EXAMPLES = """
netfmt inspect model.nnp
netfmt convert model.nnp model.onnx
netfmt diff --help
"""

TROUBLE = 2
INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    for name in ("stdout", "stderr"):
        if getattr(getattr(sys, name), "closed", True):  # It is None if the command was started with >&-.
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115 - it stays open as long as the process
    token = on_command_line.set(True)
    try:
        with warnings.catch_warnings(), _stopping_on_sigterm():
            warnings.simplefilter("always", NetfmtWarning)
            warnings.showwarning = lambda message, *_: terminal.complain("warning", message)
            return _dispatch(list(sys.argv[1:] if argv is None else argv))
    except SystemExit as stop:  # after --help, --version and SIGTERM
        return int(stop.code or 0)
    except KeyboardInterrupt:
        return INTERRUPTED
    except (NetfmtError, OSError) as error:
        terminal.complain("error", error)
    except MemoryError:
        terminal.complain("error", "there is not enough memory")
    except Exception:
        # A fault of ours. Python would exit with 1, which from diff and verify is an answer.
        sys.excepthook(*sys.exc_info())
    finally:
        on_command_line.reset(token)
    return TROUBLE


@contextlib.contextmanager
def _stopping_on_sigterm() -> Iterator[None]:
    """Stop as on Ctrl-C, so that no temporary file or worker is left, and a folder's report is whole."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def stop(number: int, _: object) -> None:
        raise SystemExit(128 + number)

    before = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


class _Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str | None, examples: str) -> None:
        epilog = "examples:\n" + "\n".join(f"  {line}" for line in examples.strip().splitlines())
        super().__init__(
            prog,
            description=description,
            epilog=epilog,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See: {self.prog} --help")

    def print_help(self, file: object = None) -> None:
        terminal.write(self.format_help())


def _command(name: str) -> ModuleType:
    if name not in COMMANDS:
        raise unknown_name("command", name, COMMANDS)
    return importlib.import_module(f"netfmt.cli.{name}")


def _dispatch(argv: list[str]) -> int:
    if not argv or argv[0].startswith("-"):
        parser = _overview()
        parser.parse_args(argv)
        parser.print_help()
        return TROUBLE
    command = _command(argv[0])
    parser = _Parser(f"netfmt {argv[0]}", command.__doc__, command.EXAMPLES)
    command.configure(parser)
    # In older Pythons, mixed parsing forgets a "--".
    parse = parser.parse_args if "--" in argv else parser.parse_intermixed_args
    return int(command.execute(parse(argv[1:])))


def _overview() -> _Parser:
    summaries = {name: (_command(name).__doc__ or "").partition("\n")[0] for name in COMMANDS}
    listing = "\n".join(f"  {name:<9}{summary}" for name, summary in summaries.items())
    parser = _Parser(
        "netfmt", f"Inspect, run and convert nnabla, MXNet, ONNX and .nnb models.\n\ncommands:\n{listing}", EXAMPLES
    )
    parser.usage = "netfmt COMMAND [ARGUMENT ...]"
    parser.add_argument("--version", action="version", version=f"netfmt {__version__}")
    return parser
