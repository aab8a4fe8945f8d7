"""Lays out parameters or solver state as an HDF5 file: the values first, each aligned, then what describes them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from netfmt import limits
from netfmt.errors import UnsupportedError, listed
from netfmt.formats.nnp.hdf5_encoding import SUPERBLOCK_BYTES, Link, Metadata, attribute
from netfmt.formats.nnp.scopes import clashing, hdf5_path
from netfmt.io import raw
from netfmt.model.model import States
from netfmt.model.tensors import Tensor, Tensors

# Where a tensor goes: at which byte of the file, and as which of its pieces.
Place = tuple[int, int]
# A name, a tensor and its attributes. Plain tuples, because a model can have a million.
_Dataset = tuple[str, Tensor, list[bytes]]


class Hdf5File(NamedTuple):
    pieces: list[raw.Piece]
    places: dict[str, Place]


def parameter_file(parameters: Tensors) -> Hdf5File:
    need_grad = {False: attribute("need_grad", False), True: attribute("need_grad", True)}
    datasets = [
        (name, tensor, [need_grad[name not in parameters.frozen], attribute("index", position)])
        for position, (name, tensor) in enumerate(parameters.lazy_items())
    ]
    return _laid_out(datasets, {})


def state_file(states: States) -> Hdf5File:
    datasets: list[_Dataset] = []
    for name, state in states.items():
        datasets.append((f"{name}/t", np.array(state.t, np.int64), []))
        for position, (key, tensor) in enumerate(state.tensors.lazy_items()):
            datasets.append((f"{name}/{key}", tensor, [attribute("index", position)]))
    return _laid_out(datasets, {hdf5_path(name): [attribute("index", n)] for n, name in enumerate(states)})


def _laid_out(datasets: Sequence[_Dataset], group_attributes: Mapping[str, list[bytes]]) -> Hdf5File:
    _require_paths([name for name, _, _ in datasets])
    pieces: list[raw.Piece] = []
    places, end = {}, SUPERBLOCK_BYTES
    for name, tensor, _ in datasets:
        if padding := -end % raw.ALIGNMENT:
            pieces.append(bytes(padding))
        pieces.append(tensor)
        places[name] = end + padding, len(pieces)  # The superblock will come before all these pieces.
        end += padding + tensor.nbytes
    pieces.append(bytes(-end % raw.ALIGNMENT))
    metadata = Metadata(end + -end % raw.ALIGNMENT)
    links = {
        hdf5_path(name): metadata.dataset(tensor.shape, tensor.dtype, places[name][0], tensor.nbytes, attributes)
        for name, tensor, attributes in datasets
    }
    root = _add_groups(metadata, links, group_attributes)
    return Hdf5File([metadata.superblock(root), *pieces, np.frombuffer(metadata.encoded, np.uint8)], places)


def _add_groups(metadata: Metadata, datasets: Mapping[str, Link], attributes: Mapping[str, list[bytes]]) -> Link:
    """Add the groups that lead to the datasets, and return the root."""
    members: dict[str, dict[str, Link]] = {"": {}}
    for path, link in datasets.items():
        group, _, name = path.rpartition("/")
        if group in members:
            members[group][name] = link
            continue
        members[group] = {name: link}
        while (group := group.rpartition("/")[0]) not in members:
            members[group] = {}
    # A group's path is longer than its parent's, and the root's is empty.
    for path in sorted(members, key=len, reverse=True)[:-1]:
        parent, _, name = path.rpartition("/")
        members[parent][name] = metadata.group(members[path], attributes.get(path, []))
    return metadata.group(members[""], [])


def _require_paths(names: list[str]) -> None:
    depth = max((name.count("/") + 1 for name in names), default=0)
    limits.check("the number of scopes in a name", depth, limits.NESTING_DEPTH)
    if unfit := clashing(names) + [name for name in names if "\0" in name]:
        raise UnsupportedError(
            f"HDF5 cannot hold {listed(unfit)}: a name must be a path that is neither empty, nor another's, "
            'nor the scope of another, as "a" is of "a/w". Rename them, or store them as protobuf'
        )
