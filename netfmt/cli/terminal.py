"""Everything that reaches the terminal. All text is escaped here, so a name from a file is never a control code."""

import contextlib
import dataclasses
import math
import os
import re
import shutil
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TextIO

from rich.cells import cell_len, chop_cells

from netfmt.io.locations import PathLike, without_secrets
from netfmt.model.text import printable

_STYLES = {"bold": "1", "dim": "2", "red": "31", "green": "32", "yellow": "33"}
_GAP = "  "
_CONTINUED = "\n    "
# A space, but not the one after a count or inside a shape.
_BREAK = re.compile(r"(?<!\d) (?![\dB?*, ]{1,40}\))")
_NARROWEST_COLUMN = 8
_SECONDS_BEFORE_A_BAR = 0.5


def write(text: str, stream: TextIO | None = None) -> None:
    """Write as it is. Once the reader has gone, the command goes on quietly to its own exit status."""
    stream = stream or sys.stdout
    try:
        stream.write(text)
        stream.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        if not isinstance(error, BrokenPipeError):
            raise


def escaped(text: object, stream: TextIO | None = None) -> str:
    """Text with a backslash escape for each character that the terminal would obey or cannot show."""
    encoding = (stream or sys.stdout).encoding or "utf-8"
    return printable(str(text)).encode(encoding, "backslashreplace").decode(encoding)


def glyphs(fancy: str, plain: str) -> str:
    """`fancy`, if the terminal's encoding has it."""
    return fancy if escaped(fancy) == fancy else plain


def width() -> int:
    return max(shutil.get_terminal_size().columns, 40)


def styled(text: str, style: str | None, stream: TextIO | None = None) -> str:
    coloured = (stream or sys.stdout).isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if style and coloured else text


def complain(level: str, message: object) -> None:
    """One line on stderr, however long. `level` is "error" or "warning"."""
    label = styled(f"{level}:", "red" if level == "error" else "yellow", sys.stderr)
    write(f"netfmt: {label} {_CONTINUED.join(_lines_of(message, sys.stderr))}\n", sys.stderr)


def say_failure(message: str, label: str) -> None:
    """A paragraph in red, and then any listing that the message has, unwrapped."""
    first, *listing = _lines_of(message, sys.stdout)
    say(first, "red", label=label)
    write("".join(f"{' ' * cell_len(label)}{line}".rstrip() + "\n" for line in listing))


def _lines_of(message: object, stream: TextIO) -> list[str]:
    """Only a break before four spaces is kept, for a listing, so a name from a file cannot pass for a message."""
    return [escaped(line, stream) for line in without_secrets(str(message)).split(_CONTINUED)]


def say(text: object = "", style: str | None = None, *, label: str = "") -> None:
    """A paragraph, wrapped under its own start. If there is a `label`, it goes in front and takes the style."""
    label = escaped(label)
    first, *rest = _wrapped(escaped(text), max(width() - cell_len(label), 20))
    indent = " " * cell_len(label)
    if label:
        lines = [styled(label, style) + first, *(indent + line for line in rest)]
    else:
        lines = [styled(line, style) for line in (first, *rest)]
    write("".join(line.rstrip() + "\n" for line in lines))


def heading(text: str) -> None:
    say()
    say(text, "bold")


def _wrapped(text: str, room: int) -> list[str]:
    """Like textwrap, but by terminal cells: a Japanese character takes two."""
    lines: list[str] = []
    for word in _BREAK.split(text):
        if lines and cell_len(f"{lines[-1]} {word}") <= room:
            lines[-1] += f" {word}"
        else:
            lines += chop_cells(word, room) or [""]
    return lines


def definitions(entries: Sequence[tuple[str, str]]) -> None:
    """Indented names, each with its paragraph. A name too long for the margin starts the paragraph instead."""
    sizes = [cell_len(escaped(name)) for name, _ in entries]
    margin = max((size for size in sizes if size <= width() // 3), default=0)
    for (name, text), size in zip(entries, sizes):
        if size > margin:
            say(f"{name}: {text}", label=_GAP)
        else:
            say(text, label=_GAP + name + " " * (margin - size) + (_GAP if margin else ""))


def table(headers: Sequence[str], rows: Iterable[Sequence[object] | str], *, cut: bool = True) -> None:
    """Indented columns, `cut` to fit the terminal. A header that starts with ">" is aligned right and never cut.

    Integers get separators, None is blank, and a blank column is left out. A row that is one string is a remark.
    """
    body = [row if isinstance(row, str) else [_cell(value) for value in row] for row in rows]
    grid = [row for row in body if not isinstance(row, str)]
    titles = [header.lstrip(">") for header in headers]
    right = [header.startswith(">") for header in headers]
    widths = {
        index: max(map(cell_len, (titles[index], *column))) for index, column in enumerate(zip(*grid)) if any(column)
    }
    flexible = [index for index in widths if cut and not right[index]]
    widths |= {index: min(widths[index], width()) for index in flexible}
    for _ in range(sum(widths.values()) + len(_GAP) * len(widths) - width() if flexible else 0):
        widest = max(flexible, key=widths.__getitem__)
        widths[widest] -= widths[widest] > _NARROWEST_COLUMN

    def line(cells: Sequence[str]) -> str:
        return "".join(_GAP + _fitted(cells[index], size, right[index]) for index, size in widths.items()).rstrip()

    lines = [styled(line(titles), "dim")] if line(titles) else []
    lines += [styled(_GAP + escaped(row), "dim") if isinstance(row, str) else line(row) for row in body]
    write("".join(f"{text}\n" for text in lines))


def _cell(value: object) -> str:
    return "" if value is None else f"{value:,}" if type(value) is int else escaped(value)


def _fitted(text: str, size: int, right: bool) -> str:
    if cell_len(text) > size:
        # Names differ at either end, and most at the last, so the middle goes.
        dots = glyphs("…", "~")
        head = chop_cells(text, max(size // 4, 2))[0]
        text = head + dots + chop_cells(text[::-1], size - cell_len(head) - 1)[0][::-1]
    padding = " " * (size - cell_len(text))
    return padding + text if right else text + padding


def announce(paths: Sequence[PathLike], as_json: bool) -> None:
    """Tell which files were written."""
    names = [without_secrets(os.fspath(path)) for path in paths]
    if as_json:
        print_json({"written": names})
    else:
        for name in names:
            say(name, "dim", label="wrote ")


def print_json(data: object) -> None:
    """Strict JSON in ASCII. Dataclasses become objects, and NaN and the infinities become strings."""
    import json

    write(json.dumps(_json_ready(data), indent=2, allow_nan=False) + "\n")


def _json_ready(data: Any) -> Any:
    if dataclasses.is_dataclass(data):
        return {field.name: _json_ready(getattr(data, field.name)) for field in dataclasses.fields(data)}
    if isinstance(data, dict):
        return {key: _json_ready(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_json_ready(value) for value in data]
    if isinstance(data, float) and not math.isfinite(data):
        return "NaN" if math.isnan(data) else "Infinity" if data > 0 else "-Infinity"
    return os.fspath(data) if isinstance(data, os.PathLike) else data


@contextlib.contextmanager
def progress(description: str) -> Iterator[Callable[[int, int], None]]:
    """Yields `report(done, total)`. A bar appears on stderr if that is a terminal and the work lasts."""
    finished = threading.Event()
    state: dict[str, Any] = {"total": None}

    def show() -> None:
        if finished.wait(_SECONDS_BEFORE_A_BAR):
            return
        from rich.console import Console
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(description, **state)
            while not finished.wait(0.1):
                bar.update(task, **state)

    # A thread of its own shows the bar even while the first step is running.
    thread = threading.Thread(target=show if sys.stderr.isatty() else None)
    thread.start()
    try:
        yield lambda done, total: state.update(completed=done, total=total)
    finally:
        finished.set()
        thread.join()
