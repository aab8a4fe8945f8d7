"""Tensor names as paths, which is how HDF5 and nnabla's parameter scopes take them."""

import collections
import itertools
from collections.abc import Iterable


def hdf5_path(name: str) -> str:
    """A tensor's name as HDF5 gives it back."""
    if name and name[0] != "/" and name[-1] not in "/." and "//" not in name and "./" not in name:
        return name
    return "/".join([part for part in name.split("/") if part not in ("", ".")])


def clashing(names: Iterable[str]) -> list[str]:
    """Names that cannot all be paths in one tree, as HDF5 and nnabla's parameter scopes need them to be."""
    names = list(names)
    paths = list(map(hdf5_path, names))
    scopes = {""}
    inner = distinct = set(paths)
    while inner := {path.rpartition("/")[0] for path in inner} - scopes:
        scopes |= inner
    if len(distinct) == len(paths) and scopes.isdisjoint(distinct):
        return []
    uses = collections.Counter(paths)
    return [name for name, path in zip(names, paths) if uses[path] > 1 or path in scopes]


def confusable(names: Iterable[str]) -> list[str]:
    """Names that start another. From HDF5, nnabla would give `w` the solver state of `w2`."""
    return [name for name, following in itertools.pairwise(sorted(names)) if following.startswith(name)]
