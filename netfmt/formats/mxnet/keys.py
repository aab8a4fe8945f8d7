"""Pairs the keys of array files with the variables of a graph."""

import itertools
import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from netfmt.errors import listed
from netfmt.formats.mxnet.arrays import by_plain_name
from netfmt.formats.mxnet.operators import GATES
from netfmt.formats.mxnet.symbol import Node, Symbol
from netfmt.model.tensors import LazyTensor, Tensors, array_of


@dataclass
class Matching:
    """`tensors` are under the graph's names. `renamed` says, for people, which prefix had to give way."""

    tensors: Tensors
    unused: Tensors
    renamed: str = ""

    def report(self, missing: Collection[str]) -> str:
        """Which weights matched, which are `missing` and which are unused, with the likely cause."""
        if not self.tensors and not self.unused:
            return f"has no values for {listed(missing)}. Give its .params file too, as none was found beside it"
        groups = {"matched": list(self.tensors), "missing": list(missing), "unused": list(self.unused)}
        counts = "; ".join(f"{len(names):,} {verdict}{_some(names)}" for verdict, names in groups.items())
        return f"the weights do not fit the graph: {counts}. {self._advice()}"

    def _advice(self) -> str:
        if self.tensors:
            return "Give the .params file that was saved with this symbol, or a shape for each that is an input"
        if all(key.isdigit() for key in self.unused):
            return "The array file is a list with no names"
        if any("." in key or key in ("weight", "bias") for key in self.unused):
            return (
                "The keys are attribute paths, as Gluon's save_parameters writes them, and a symbol has no such names. "
                "Load them into the block and call its export(), which writes a checkpoint"
            )
        return "Give the .params file that was saved with this symbol"


def matched(symbol: Symbol, arrays: Tensors) -> Matching:
    """Match by name, with or without a role. Failing that, match by what follows a Gluon block's prefix."""
    arrays = by_plain_name(arrays)
    join_gates(symbol, arrays)
    ours, theirs = _differing_prefixes(symbol.weights, arrays)
    matching = Matching(Tensors(), Tensors())
    if ours != theirs:
        matching.renamed = f'weights whose names start with "{ours}" were taken from keys that start with "{theirs}"'
    for key, tensor in arrays.lazy_items():
        name = ours + key.removeprefix(theirs)
        if name not in symbol.variables:
            matching.unused[key] = tensor
            continue
        matching.tensors[name] = tensor
        if key in arrays.frozen or name in symbol.frozen:
            matching.tensors.frozen.add(name)
    return matching


def _differing_prefixes(weights: Collection[str], keys: Collection[str]) -> tuple[str, str]:
    """A prefix of the graph's and one of the file's, if no name fits with them and every weight does without."""
    if not any(name in keys for name in weights):
        for ours, theirs in itertools.product(_block_prefixes(weights), _block_prefixes(keys)):
            if weights and all(theirs + name.removeprefix(ours) in keys for name in weights):
                return ours, theirs
    return "", ""


def _block_prefixes(names: Collection[str]) -> list[str]:
    """What all names start with, cut at an underscore, and leaving each the name of its layer."""
    columns = zip(*(name.split("_")[:-2] for name in names))
    shared = [column[0] for column in itertools.takewhile(lambda column: len(set(column)) == 1, columns)]
    return ["".join(f"{part}_" for part in shared[:count]) for count in range(min(len(shared), 8) + 1)]


def _some(names: Iterable[str]) -> str:
    return f" ({shown})" if (shown := listed(names)) else ""


def join_gates(symbol: Symbol, arrays: Tensors) -> None:
    """A weight that `arrays` lack takes the place of its parts, if all of those are there under their plain names."""
    for node in symbol.nodes:
        for name in map(symbol.name_of, node.weight_inputs):
            if node.op == "RNN" and node.get("num_layers", int, 1) <= len(arrays):
                _join(arrays, name, _fused_keys(node, name.removesuffix("parameters")), flat=True)
            elif node.op == "FullyConnected":
                layer, _, kind = name.rpartition("_")
                for mode in ("lstm", "gru"):
                    _join(arrays, name, [f"{layer}{gate}_{kind}" for gate in GATES[mode]], flat=False)


def _fused_keys(node: Node, prefix: str) -> list[str]:
    """In the order of the RNN's one vector."""
    layers = range(node.get("num_layers", int, 1))
    directions = "lr" if node.get("bidirectional", bool, False) else "l"
    gates = GATES.get(node.get("mode", str, ""), ())
    places = itertools.product(("weight", "bias"), layers, directions, ("i2h", "h2h"), gates)
    return [f"{prefix}{direction}{layer}_{source}{gate}_{kind}" for kind, layer, direction, source, gate in places]


def _join(arrays: Tensors, name: str, keys: Sequence[str], *, flat: bool) -> None:
    if name in arrays or not keys or not all(key in arrays for key in keys):
        return
    parts = [arrays.lazy(key) for key in keys]
    size = sum(part.size for part in parts)
    shape = (size,) if flat else (sum(math.prod(part.shape[:1]) for part in parts), *parts[0].shape[1:])
    if math.prod(shape) == size:
        dtype = parts[0].dtype
        arrays[name] = LazyTensor(
            shape, dtype, lambda: np.concatenate([array_of(x) for x in parts], axis=None).astype(dtype).reshape(shape)
        )
        for key in keys:
            del arrays[key]
