"""Inputs for a check: the user's own, or seeded ones that suit the network."""

import dataclasses
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from netfmt.errors import ShapeError, unknown_name
from netfmt.graph.dims import BATCH, at_batch, require_fixed
from netfmt.graph.program import Program
from netfmt.graph.variable import Variable
from netfmt.model.tensors import Array

Feed = dict[str, Array]

# Functions with an input of indices: its position, and that of the input whose `axis` it indexes, if one does.
_INDEXING = {
    "Embed": (0, 1),
    "Gather": (1, 0),
    "Take": (1, 0),
    "TakeAlong": (1, 0),
    "SoftmaxCrossEntropy": (1, 0),
    "CategoricalCrossEntropy": (1, 0),
    "TopNError": (1, 0),
    "ConfusionMatrix": (1, 0),
    "OneHot": (0, None),
    "GatherNd": (1, None),
    "ScatterNd": (1, None),
    "ScatterAdd": (1, None),
}
# Functions whose result is an index whatever their input was.
_MAKES_INDICES = ("ArgMax", "ArgMin", "TopK", "Max", "Min", "Sort", "TopKData", "SearchSorted", "NonZero", "Shape")


@dataclasses.dataclass
class Feeds:
    """One feed for each batch size in `batches`, which is empty where the batch is fixed."""

    feeds: list[Feed]
    batches: list[int]
    origin: str

    def only(self, number: int) -> "Feeds":
        return Feeds([self.feeds[number]], self.batches[number : number + 1], self.origin)

    def __str__(self) -> str:
        return f"{self.origin} inputs" + (f" at batch {' and '.join(map(str, self.batches))}" if self.batches else "")


def feeds_for(program: Program, sample: Mapping[str, ArrayLike], *, positive: bool = False) -> Feeds:
    """`positive` draws from (0, 1), for networks that take logarithms or roots of their inputs."""
    for name in sample.keys() - program.inputs.keys():
        raise unknown_name("input", name, program.inputs)
    given = {name: np.asarray(array) for name, array in sample.items()}
    sizes = [n for name, x in given.items() for dim, n in zip(program.inputs[name].shape, x.shape) if dim == BATCH]
    first = sizes[0] if sizes else 2
    batches = [first, 2 if first > 2 else 3] if program.has_variable_batch else []
    for name, x in given.items():
        if x.shape != (shape := require_fixed(at_batch(program.inputs[name].shape, first))):
            raise ShapeError(f'input "{name}" has shape {x.shape}, but the model takes {shape}')
    bounds = _index_bounds(program)
    generator = np.random.default_rng(0)

    def value(name: str, batch: int) -> Array:
        variable = program.inputs[name]
        if name in given:
            return given[name] if batch == first else _rebatched(given[name], variable, batch)
        shape, dtype = require_fixed(at_batch(variable.shape, batch)), variable.dtype
        if variable in bounds or dtype.kind != "f":
            low = int(positive and variable not in bounds)
            return np.asarray(generator.integers(low, low + bounds.get(variable, 2), shape), dtype)
        return np.asarray(generator.uniform(0.1, 0.9, shape) if positive else generator.standard_normal(shape), dtype)

    feeds = [{name: value(name, batch) for name in program.inputs} for batch in batches or [first]]
    return Feeds(feeds, batches, "your" if given else "seeded")


def _rebatched(array: Array, variable: Variable, batch: int) -> Array:
    for axis, (dim, size) in enumerate(zip(variable.shape, array.shape)):
        if dim == BATCH:
            array = array.take(np.arange(batch) % max(size, 1), axis)
    return array


def _index_bounds(program: Program) -> dict[Variable, int]:
    """For each variable that ends up as an index, a size that keeps it in range."""
    bounds: dict[Variable, int] = {}

    def limit(variable: Variable, bound: int) -> None:
        bounds[variable] = min(bounds.get(variable, bound), bound)

    for call in reversed(program.calls):
        if call.type in _INDEXING:
            indices, table = _INDEXING[call.type]
            size = 2 if table is None else call.present_inputs[table].shape[call.arguments.get("axis", 0)]
            limit(call.present_inputs[indices], max(size, 1) if isinstance(size, int) else 1)
        elif call.type not in _MAKES_INDICES and (below := [bounds[y] for y in call.outputs if y in bounds]):
            for variable in call.present_inputs:
                limit(variable, min(below))
    return bounds
