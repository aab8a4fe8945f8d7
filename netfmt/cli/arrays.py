"""Reads the arrays that -i names."""

import os
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from netfmt.errors import FormatError, UsageError, listed

if TYPE_CHECKING:
    from netfmt.model.tensors import Array


def read_inputs(specifications: Sequence[str]) -> "dict[str, Array]":
    arrays: dict[str, Array] = {}
    for specification in specifications:
        found = _arrays_in(*_name_and_path(specification))
        if repeated := found.keys() & arrays.keys():
            raise UsageError(f"the input {listed(repeated)} is given twice")
        arrays |= found
    return arrays


def _name_and_path(specification: str) -> tuple[str, str]:
    """Either may hold an equals sign, so the split is the first that names a file."""
    splits = [(specification[: sign.start()], specification[sign.end() :]) for sign in re.finditer("=", specification)]
    splits.append(("", specification))
    return next((split for split in splits if os.path.exists(split[1])), splits[0])


def _arrays_in(name: str, path: str) -> "dict[str, Array]":
    import zipfile

    import numpy as np

    from netfmt.io.files import reporting

    try:
        with reporting(path), open(path, "rb") as file:
            stored = np.load(file, allow_pickle=False)
            found = {name: stored} if isinstance(stored, np.ndarray) else dict(stored)
    except (ValueError, EOFError, zipfile.BadZipFile):
        raise FormatError(f"{path}: is not a whole .npy or .npz file of numbers. numpy.save writes one") from None
    if "" in found:
        raise UsageError(f"say which input {path} is, as in -i NAME={path}")
    if not name:
        return found
    if name not in found and len(found) != 1:
        raise UsageError(f'{path}: has no array "{name}"')
    return {name: found.get(name, next(iter(found.values())))}
