"""Pairs the layers and values of two graphs by how they are wired, whatever their names and order."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable

from netfmt.model.outline import GraphOutline, Layer


class IndexedGraph:
    """One graph, indexed. `is_given` tells the names that a person chose from those that a program made up."""

    def __init__(self, graph: GraphOutline, is_given: Callable[[str], bool]) -> None:
        self.graph = graph
        self.layers = graph.layers
        self.makers = {name: at for at, layer in enumerate(self.layers) for name in layer.outputs if name}
        self.users: dict[str, list[int]] = defaultdict(list)
        for at, layer in enumerate(self.layers):
            for name in layer.inputs:
                self.users[name].append(at)
        leaves = [name for name in (*graph.inputs, *graph.weights, *self.users) if name not in self.makers]
        self.ends = dict.fromkeys(name for name in (*leaves, *graph.outputs) if name)
        self.landmarks = {name for name in self.ends if is_given(name)}
        self.weights = self.landmarks & set(graph.weights)

    def weights_of(self, at: int) -> tuple[str, ...] | None:
        return tuple(name for name in self.layers[at].inputs if name in self.weights) or None

    def sinks(self) -> dict[int, int]:
        """For each layer whose results no other uses, a hash of all that leads up to it."""
        history: dict[str, Hashable] = {name: name for name in self.landmarks if name not in self.makers}
        hashes = {}
        for at, layer in enumerate(self.layers):
            digest = hash((_kind(layer), *map(history.get, layer.inputs)))
            history |= {name: (digest, port) for port, name in enumerate(layer.outputs) if name}
            if not any(name and name in self.users for name in layer.outputs):
                hashes[at] = digest
        return hashes


def _kind(layer: Layer) -> Hashable:
    return layer.type, repr(sorted(layer.arguments.items()))


class Matching:
    """`layers` maps positions in `a` to positions in `b`, and `values` maps names. Takes linear time.

    A path back from an output leads to one layer only, so equal graphs are paired exactly. Where they differ, pairs
    spread from the surest evidence to the weakest, which keeps one edit from showing as many.
    """

    def __init__(self, a: IndexedGraph, b: IndexedGraph) -> None:
        self.a, self.b = a, b
        self.layers: dict[int, int] = {}
        self.values: dict[str, str] = {"": ""}
        self._paired_layers: set[int] = set()
        self._paired_values: set[str] = {""}
        self._fresh: deque[int] = deque()
        for name in a.landmarks & b.landmarks:
            if name not in a.makers and name not in b.makers:
                self._pair_values(name, name)
        self._pair_unique(IndexedGraph.weights_of)
        outputs = [(name, name) for name in a.graph.outputs if name in a.landmarks and name in b.landmarks]
        self._pair_makers(outputs)
        self._pair_equal(a.sinks(), b.sinks())
        self._pair_makers(zip(a.graph.outputs, b.graph.outputs))
        self._pair_forwards(_kind)
        self._pair_unique(lambda side, at: (side.layers[at].name, _kind(side.layers[at])))
        self._pair_forwards(lambda layer: None)
        self._pair_unique(lambda side, at: (side.layers[at].name, side.layers[at].type))
        self._pair_leaves()

    def _pair_values(self, x: str, y: str) -> None:
        if x not in self.values and y not in self._paired_values:
            self.values[x] = y
            self._paired_values.add(y)

    def _pair(self, i: int, j: int) -> None:
        if i not in self.layers and j not in self._paired_layers:
            self.layers[i] = j
            self._paired_layers.add(j)
            self._fresh.append(i)
            for x, y in zip(self.a.layers[i].outputs, self.b.layers[j].outputs):
                self._pair_values(x, y)

    def _pair_makers(self, values: Iterable[tuple[str, str]] = ()) -> None:
        """Pair the layers of one type that compute these values, then those that feed each new pair, and so on."""
        pending = deque(values)
        while pending or self._fresh:
            if not pending:
                i = self._fresh.popleft()
                pending += zip(self.a.layers[i].inputs, self.b.layers[self.layers[i]].inputs)
                continue
            x, y = pending.popleft()
            if x in self.a.makers and y in self.b.makers:
                i, j = self.a.makers[x], self.b.makers[y]
                if self.a.layers[i].type == self.b.layers[j].type:
                    self._pair(i, j)

    def _unpaired(self) -> tuple[list[int], list[int]]:
        return (
            [i for i in range(len(self.a.layers)) if i not in self.layers],
            [j for j in range(len(self.b.layers)) if j not in self._paired_layers],
        )

    def _pair_unique(self, key_of: Callable[[IndexedGraph, int], Hashable]) -> None:
        """Pair layers with a key that no other has."""
        left, right = (
            _grouped((key_of(side, at), at) for at in free) for side, free in zip((self.a, self.b), self._unpaired())
        )
        for key, group in left.items():
            if key is not None and len(group) == len(right[key]) == 1:
                self._pair(group[0], right[key][0])

    def _pair_equal(self, left: dict[int, int], right: dict[int, int]) -> None:
        candidates = _grouped((key, j) for j, key in right.items() if j not in self._paired_layers)
        for i, key in left.items():
            if i not in self.layers and candidates[key]:
                self._pair(i, candidates[key].popleft())

    def _pair_forwards(self, kind_of: Callable[[Layer], Hashable]) -> None:
        """Pair layers of one kind whose inputs are paired."""
        self._pair_makers()
        left, right = self._unpaired()
        candidates = _grouped(((kind_of(self.b.layers[j]), *self.b.layers[j].inputs), j) for j in right)
        for i in left:
            layer = self.a.layers[i]
            if counterparts := candidates[(kind_of(layer), *map(self.values.get, layer.inputs))]:
                self._pair(i, counterparts.popleft())

    def _pair_leaves(self) -> None:
        """Pair the inputs and weights that paired layers take in the same place, and last those with one name."""
        self._pair_makers()
        for i, j in self.layers.items():
            for x, y in zip(self.a.layers[i].inputs, self.b.layers[j].inputs):
                if x not in self.a.makers and y not in self.b.makers:
                    self._pair_values(x, y)
        for name in self.a.ends:
            if name in self.b.ends:
                self._pair_values(name, name)


def _grouped(pairs: Iterable[tuple[Hashable, int]]) -> dict[Hashable, deque[int]]:
    groups: dict[Hashable, deque[int]] = defaultdict(deque)
    for key, position in pairs:
        groups[key].append(position)
    return groups
