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
_Dataset = tuple[str, Tensor, Sequence[bytes]]


class Hdf5File(NamedTuple):
    pieces: list[raw.Piece]
    places: dict[str, Place]


def parameter_file(parameters: Tensors) -> Hdf5File:
    need_grad = {False: attribute("need_grad", False), True: attribute("need_grad", True)}
    datasets: list[_Dataset] = [
        (name, tensor, (need_grad[name not in parameters.frozen], attribute("index", position)))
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
    names = [name for name, _, _ in datasets]
    depth = max((name.count("/") + 1 for name in names), default=0)
    limits.check("the number of scopes in a name", depth, limits.NESTING_DEPTH)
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
    groups = _groups_of(links)
    if len(links) < len(names) or not groups.keys().isdisjoint(links) or "\0" in "".join(names):
        unfit = clashing(names) + [name for name in names if "\0" in name]
        raise UnsupportedError(
            f"HDF5 cannot hold {listed(unfit)}: a name must be a path that is neither empty, nor another's, "
            'nor the scope of another, as "a" is of "a/w". Rename them, or store them as protobuf'
        )
    root = _add_groups(metadata, groups, group_attributes)
    return Hdf5File([metadata.superblock(root), *pieces, np.frombuffer(metadata.encoded, np.uint8)], places)


def _groups_of(datasets: Mapping[str, Link]) -> dict[str, dict[str, Link]]:
    """Each group that leads to a dataset, with the datasets that it holds itself."""
    members: dict[str, dict[str, Link]] = {"": {}}
    for path, link in datasets.items():
        group, _, name = path.rpartition("/")
        if group in members:
            members[group][name] = link
            continue
        members[group] = {name: link}
        while (group := group.rpartition("/")[0]) not in members:
            members[group] = {}
    return members


def _add_groups(metadata: Metadata, members: dict[str, dict[str, Link]], attributes: Mapping[str, list[bytes]]) -> Link:
    """Returns the root."""
    # A group's path is longer than its parent's, and the root's is empty.
    for path in sorted(members, key=len, reverse=True)[:-1]:
        parent, _, name = path.rpartition("/")
        members[parent][name] = metadata.group(members[path], attributes.get(path, []))
    return metadata.group(members[""], [])
