"""Pairs the keys of array files with the variables of a graph."""

import itertools
import math
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from netfmt.errors import GraphError, listed, naming, option
from netfmt.formats.mxnet.arrays import by_plain_name
from netfmt.formats.mxnet.attributes import Ints
from netfmt.formats.mxnet.operators import GATES
from netfmt.formats.mxnet.symbol import Node, Symbol
from netfmt.formats.options import ReadOptions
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
                "Load them into the block and call its export(), which writes a checkpoint. "
                f"Without the block's code, {option('pair_by_order')} pairs them by their order"
            )
        return "Give the .params file that was saved with this symbol"


def matched(symbol: Symbol, arrays: Tensors, options: ReadOptions) -> Matching:
    """Match by name, with or without a role. Failing that, by what follows a Gluon block's prefix, or else by order."""
    arrays = by_plain_name(arrays)
    join_gates(symbol, arrays)
    matching, names = Matching(Tensors(), Tensors()), {key: key for key in arrays}
    if symbol.weights and arrays and not any(name in arrays for name in symbol.weights):
        if prefixes := _differing_prefixes(symbol.weights, arrays):
            ours, theirs = prefixes
            names = {key: ours + key.removeprefix(theirs) for key in arrays}
            matching.renamed = (
                f'weights whose names start with "{ours}" were taken from keys that start with "{theirs}"'
            )
        elif options.format_options.get("pair_by_order"):
            names = _paired_by_order(symbol, arrays)
            pairs = "".join(f"\n    {name} <- {key} {arrays.lazy(key).shape}" for key, name in names.items())
            matching.renamed = f"the weights were paired by their order, which only you can confirm:{pairs}"
    for key, tensor in arrays.lazy_items():
        if (name := names[key]) not in symbol.variables:
            matching.unused[key] = tensor
            continue
        matching.tensors[name] = tensor
        if key in arrays.frozen or name in symbol.frozen:
            matching.tensors.frozen.add(name)
    return matching


def _paired_by_order(symbol: Symbol, arrays: Tensors) -> dict[str, str]:
    """The graph's name for each key of `save_parameters`: the first weight with the first, and so on for each kind."""
    keys: dict[str, list[str]] = {}
    for key in arrays:
        keys.setdefault(key.rpartition(".")[2], []).append(key)
    names: dict[str, list[str]] = {kind: [] for kind in sorted(keys, key=len, reverse=True)}
    for name in filter(symbol.weights.__contains__, symbol.variables):
        spelled = "_" + name.replace("_moving_", "_running_")
        kind = next((kind for kind in names if spelled.endswith(f"_{kind}")), name.rpartition("_")[2])
        names.setdefault(kind, []).append(name)
    pairs: dict[str, str] = {}
    with naming("the weights cannot be paired by order"):
        for kind, own in names.items():
            if len(own) != len(keys.get(kind, ())):
                raise GraphError(
                    f'of the kind "{kind}", the graph has {len(own):,} and the file {len(keys.get(kind, ())):,}'
                )
            pairs |= zip(keys[kind], _in_order_of_making(own))
        for key, name in pairs.items():
            shape, stated = arrays.lazy(key).shape, symbol.nodes[symbol.variables[name]].get("__shape__", Ints, ())
            if stated and (len(stated) != len(shape) or any(0 < want != have for want, have in zip(stated, shape))):
                raise GraphError(f'"{key}" has shape {shape}, but would be "{name}", of shape {stated}')
    return {key: pairs[key] for key in arrays}


def _in_order_of_making(names: Sequence[str]) -> list[str]:
    """A graph lists layers as they run, and a file as they were made. Gluon's counters tell that within one scope."""
    scopes = [re.sub(r"\d+_(running_|moving_)?[a-z]+$", "", name) for name in names]
    members: dict[str, list[str]] = {}
    for scope, name in sorted(zip(scopes, names), key=lambda pair: _counters(pair[1]), reverse=True):
        members.setdefault(scope, []).append(name)
    return [members[scope].pop() for scope in scopes]


def _counters(name: str) -> list[tuple[int, str]]:
    """The numbers in a name, in a form that sorts as they do."""
    return [(len(digits), digits) for digits in re.findall(r"\d+", name)]


def renumbered_pairs(wanted: Collection[str], offered: Collection[str]) -> dict[str, str]:
    """Each wanted name to the offered one that differs only in a block's prefix and in Gluon's counters.

    Empty unless that pairs all of both.
    """
    ours, theirs = _stems(wanted), _stems(offered)
    return dict(zip(ours, theirs)) if list(ours.values()) == list(theirs.values()) else {}


def _stems(names: Collection[str]) -> dict[str, str]:
    """Each name less its numbers and the common prefix, sorted by that and then by the numbers."""
    letters = {name: re.sub(r"\d+", "", name) for name in names}
    prefix = _shared_prefixes(letters.values(), kept=1)[-1]
    ordered = sorted(names, key=lambda name: (letters[name], _counters(name)))
    return {name: letters[name].removeprefix(prefix) for name in ordered}


def _differing_prefixes(weights: Collection[str], keys: Collection[str]) -> tuple[str, str] | None:
    """A prefix of the graph's and one of the file's, without which every weight has a key of its layer's name."""
    for ours, theirs in itertools.product(*(_shared_prefixes(names, kept=2)[:9] for names in (weights, keys))):
        if all(theirs + name.removeprefix(ours) in keys for name in weights):
            return ours, theirs
    return None


def _shared_prefixes(names: Iterable[str], kept: int) -> list[str]:
    """What all names start with, shortest first. Each ends a word, and leaves every name `kept` words."""
    columns = zip(*(re.split(r"(?<=[_/.])", name)[:-kept] for name in names))
    shared = [column[0] for column in itertools.takewhile(lambda column: len(set(column)) == 1, columns)]
    return list(itertools.accumulate(shared, initial=""))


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
