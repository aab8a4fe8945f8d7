"""The errors and the warning that netfmt raises."""

import difflib
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import NamedTuple


class NetfmtError(Exception):
    """Any failure that a file or an argument causes."""


class FileError(NetfmtError):
    """The operating system would not read or write a file."""


class FormatError(NetfmtError):
    """A file is damaged, or is not what it should be."""


class LimitError(FormatError):
    """A file is past one of the stated limits."""


class UsageError(NetfmtError):
    """An argument is wrong or missing."""


class GraphError(NetfmtError):
    """A network is inconsistent: a dangling name, a cycle, a missing weight."""


class ShapeError(GraphError):
    """Shapes or arguments do not fit a function."""


class MismatchError(NetfmtError):
    """A converted model does not compute what its source does."""


class UnsupportedNode(NamedTuple):
    """One node that cannot be converted."""

    type: str
    name: str
    reason: str


class UnsupportedError(NetfmtError):
    """Something is valid, but the target cannot express it. `nodes` lists each node at fault."""

    def __init__(self, message: str, nodes: Sequence[UnsupportedNode] = ()) -> None:
        super().__init__(message)
        self.nodes = list(nodes)

    @classmethod
    def listing(cls, task: str, nodes: Sequence[UnsupportedNode]) -> "UnsupportedError":
        """One error for all `nodes`, grouped by type and reason. `task` reads like "convert to ONNX"."""
        groups: dict[tuple[str, str], list[str]] = {}
        for node in nodes:
            groups.setdefault((node.type, node.reason), []).append(node.name)
        kinds = [f"{len(names)} x {kind} ({listed(names, 2)}): {reason}" for (kind, reason), names in groups.items()]
        return cls(f"cannot {task}: {'; '.join(kinds)}. --outputs and --inputs convert a part of the network", nodes)


class Refusals:
    """Gathers the nodes that a conversion cannot take, so that one error lists them all."""

    def __init__(self) -> None:
        self.nodes: dict[UnsupportedNode, None] = {}

    def __bool__(self) -> bool:
        return bool(self.nodes)

    def add(self, node_type: str, name: str, reason: object) -> None:
        self.nodes[UnsupportedNode(node_type, name, str(reason))] = None

    def raise_any(self, task: str) -> None:
        """`task` reads like "convert to ONNX"."""
        if self.nodes:
            raise UnsupportedError.listing(task, list(self.nodes))


@contextmanager
def rewording(reword: Callable[[str], str], *kinds: type[NetfmtError]) -> Iterator[None]:
    """Change the message of an error of these kinds, by default any of ours. It keeps its type and its data."""
    try:
        yield
    except NetfmtError as error:
        if not kinds or isinstance(error, kinds):
            error.args = (reword(str(error)),)
        raise


def naming(subject: str, *kinds: type[NetfmtError]) -> AbstractContextManager[None]:
    """Put a file or a layer before an error that does not know of it. By default, errors about a graph."""
    return rewording(
        lambda message: message if message.startswith(subject) else f"{subject}: {message}",
        *kinds or (GraphError, UnsupportedError),
    )


class NetfmtWarning(UserWarning):
    """Something was dropped or changed on purpose."""


_collected_warnings: ContextVar[list[str] | None] = ContextVar("collected_warnings", default=None)
on_command_line = ContextVar("on_command_line", default=False)


def warn(message: str) -> None:
    """Issue a NetfmtWarning that points at the caller's own code."""
    if (collected := _collected_warnings.get()) is not None:
        if message not in collected:
            collected.append(message)
        return
    package = os.path.dirname(__file__) + os.sep
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, NetfmtWarning, stacklevel=level)


@contextmanager
def collecting_warnings() -> Iterator[list[str]]:
    """Hold back this thread's warnings, each once. `warnings.catch_warnings` would act on every thread."""
    messages: list[str] = []
    token = _collected_warnings.set(messages)
    try:
        yield messages
    finally:
        _collected_warnings.reset(token)


def option(keyword: str) -> str:
    """An option for a message, in the caller's terms: "--input-shape", or "input_shapes= (--input-shape)"."""
    flag = "--" + {"input_shapes": "input-shape", "pool": "dask", "sample": "input"}.get(keyword, keyword)
    flag = flag.replace("_", "-")
    return flag if on_command_line.get() else f"{keyword}= ({flag})"


def listed(names: Iterable[str], most: int = 5) -> str:
    """Names for a message: '"a", "b" and 3 more'."""
    names = list(names)
    shown = ", ".join(f'"{name}"' for name in names[:most])
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown


def unknown_name(kind: str, name: object, known: Iterable[str]) -> UsageError:
    """The error for a name that points to nothing, offering the nearest ones."""
    known = list(known)
    if nearest := difflib.get_close_matches(str(name), known):
        return UsageError(f'there is no {kind} "{name}". Did you mean {listed(nearest)}?')
    return UsageError(f'there is no {kind} "{name}". ' + (f"Known: {listed(known, 12)}" if known else "There are none"))
