"""Checks on what callers pass to the public functions. Each returns the argument in one plain form."""

import codecs
import numbers
import operator
import os
import reprlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from netfmt.errors import UsageError
from netfmt.graph.dims import BATCH, Dim, Shape, Symbolic, parse_size, unnamed_size
from netfmt.message.selection import Selection
from netfmt.model.tensors import Array, detached


def wrong(what: str, expected: str, value: object) -> UsageError:
    is_plain = value is None or isinstance(value, str | numbers.Number | list | tuple)
    shown = " ".join(reprlib.repr(value).split()) if is_plain else type(value).__name__
    return UsageError(f"{what} must be {expected}, not {shown}")


def as_path(what: str, value: object) -> Path:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value) or "\0" in str(value):
        raise wrong(what, "a path", value)
    return Path(value)


def as_paths(what: str, value: object) -> tuple[Path, ...]:
    """One path, a list of them, or None."""
    paths = () if value is None else value if isinstance(value, list | tuple) else [value]
    return tuple(as_path(what, path) for path in paths)


def as_encoding(value: str | None) -> str | None:
    try:
        if value is not None:
            "".encode(codecs.lookup(value).name)  # this refuses codecs such as "zlib", which are not for text
    except (LookupError, TypeError, ValueError):
        raise wrong("the encoding", 'one that Python knows, such as "cp932" for Shift-JIS', value) from None
    return value


def as_count(what: str, value: object, least: int = 0) -> int:
    if not isinstance(value, int | np.integer) or value < least:
        raise wrong(what, f"a whole number, at least {least}", value)
    return int(value)


def as_number(what: str, value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        raise wrong(what, "a number", value) from None


def as_tolerance(value: object) -> float | None:
    if value is None:
        return None
    if not 0 <= (number := as_number("the tolerance", value)) < 1:
        raise wrong("the tolerance", "at least 0 and below 1", value)
    return number


def as_names(what: str, value: object) -> tuple[str, ...]:
    """One string is one name, and not a name for each letter."""
    names = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    if value is not None and not all(isinstance(name, str) for name in names):
        raise wrong(what, "a name or a list of names", value)
    return tuple(name for name in names if isinstance(name, str))


def as_dict(what: str, value: object, of: str) -> dict[str, Any]:
    """`of` reads like "arrays by name". None is an empty dict."""
    if value is not None and not (isinstance(value, Mapping) and all(isinstance(key, str) for key in value)):
        raise wrong(what, f"a dict of {of}", value)
    return dict(value or {})


def as_strings(what: str, value: object) -> dict[str, str]:
    strings = as_dict(what, value, "strings")
    for key, text in strings.items():
        if not isinstance(text, str):
            raise wrong(f'{what}["{key}"]', "a string", text)
    return strings


def as_shapes(value: object) -> dict[str, Shape]:
    return {
        name: _as_shape(name, shape) for name, shape in as_dict("input_shapes", value, "shapes by input name").items()
    }


def _as_shape(name: str, shape: object) -> Shape:
    """A lone -1 is the batch. Of several, one on axis 0 is the batch, and each other is a free size of its own."""
    expected = 'sizes such as (-1, 3, 224, 224) or (-1, 3, "height", "16*columns"), where -1 is the batch'
    try:
        if not isinstance(shape, Iterable) or isinstance(shape, str):
            raise TypeError
        sizes = [x if isinstance(x, Symbolic) else _as_size(x) for x in shape]
        if any(isinstance(size, int) and size < -1 for size in sizes):
            raise ValueError
    except (TypeError, ValueError):
        raise wrong(f'the shape of "{name}"', expected, shape) from None
    is_lone = sizes.count(-1) == 1 and BATCH not in sizes
    return tuple(
        size if size != -1 else BATCH if is_lone or axis == 0 else unnamed_size(name, axis)
        for axis, size in enumerate(sizes)
    )


def _as_size(size: Any) -> Dim:
    """Keras prints an open size as None. Taken for a name, that would make the height and the width one size."""
    if isinstance(size, str):
        return -1 if size.strip() == "None" else parse_size(size)
    return operator.index(size)


def as_arrays(what: str, value: object) -> dict[str, Array]:
    arrays = {}
    for name, given in as_dict(what, value, "arrays by input name").items():
        try:
            arrays[name] = np.asarray(detached(given))
        except ValueError:
            raise UsageError(f'input "{name}" has rows of different lengths') from None
        if arrays[name].dtype.kind not in "biuf":
            raise UsageError(f'input "{name}" holds {arrays[name].dtype.name} values, not real numbers')
    return arrays


def as_selection(
    executor: str | None,
    network: str | None,
    batch_size: int | None = None,
    inputs: object = (),
    outputs: object = (),
    init: bool = False,
) -> Selection:
    for what, name in (("executor", executor), ("network", network)):
        if not isinstance(name, str | None):
            raise wrong(what, "a name", name)
    batch_size = None if batch_size is None else as_count("the batch size", batch_size, 1)
    return Selection(executor, network, batch_size, as_names("inputs", inputs), as_names("outputs", outputs), init=init)
