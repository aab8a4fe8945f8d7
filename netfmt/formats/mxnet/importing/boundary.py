"""Where a conversion starts and ends: the inputs with their shapes, the weights, and the outputs."""

from collections.abc import Sequence

from netfmt.errors import UsageError, listed, unknown_name
from netfmt.formats.mxnet.attributes import Bounds
from netfmt.formats.mxnet.records import DTYPES
from netfmt.formats.mxnet.symbol import Node, Ref, Symbol
from netfmt.formats.options import ReadOptions
from netfmt.graph.dims import BATCH, Shape, at_batch, is_fixed, require_fixed
from netfmt.graph.variable import Variable
from netfmt.model.tensors import Tensors


class Boundary:
    """The part of a symbol that the options ask for.

    Attributes:
        order: its nodes.
        inputs: in MXNet's order. A variable is one if it has been given a shape, or is no weight.
        weights: the names of the other variables, stored or not.
        shapes: those of the inputs that are known.
        batch_sizes: what to try for a batch that those leave open, where None keeps it variable.
            A given shape tells it on its first axis or, if it is time-major, its second.
    """

    def __init__(self, symbol: Symbol, tensors: Tensors, options: ReadOptions) -> None:
        self.symbol = symbol
        self.tensors = tensors
        heads = [ref for name in options.outputs for ref in symbol.find(name)] or symbol.heads
        if not heads:
            raise UsageError("the symbol has no outputs. --outputs names some")
        self.outputs = heads
        cut = {self._one(name): name for name in options.inputs}
        given = {self._one(name): _checked(name, shape) for name, shape in options.input_shapes.items()}
        self.order = symbol.behind(heads, cut)
        used = {*heads, *(ref for index in self.order for ref in symbol.nodes[index].data_inputs)}
        if idle := [name for ref, name in cut.items() if ref not in used]:
            raise UsageError(f"the outputs do not depend on {listed(idle)}")
        variables = {Ref(index): symbol.nodes[index].name for index in self.order if symbol.nodes[index].is_variable}
        self.inputs = cut | {ref: name for ref, name in variables.items() if ref in given or not self._is_weight(name)}
        if not self.inputs:  # some training scripts save their last batch among the weights
            self.inputs = {ref: name for ref, name in variables.items() if name == "data"}
        self.weights = {ref: name for ref, name in variables.items() if ref not in self.inputs}
        fixed_shapes = [require_fixed(shape) for ref, shape in given.items() if ref in self.inputs and is_fixed(shape)]
        has_free_batch = not fixed_shapes or any(BATCH in shape for shape in given.values())
        self.batch_sizes = (None, 1) if has_free_batch else fixed_shapes[0][:2]
        stated = {ref: _stated_shape(symbol.nodes[ref.node]) for ref in self.inputs}
        self.shapes = {ref: shape for ref, shape in (stated | given).items() if shape and ref in self.inputs}

    def _one(self, name: str) -> Ref:
        try:
            first, *others = self.symbol.find(name)
        except UsageError:
            if any(node.name == name for node in self.symbol.nodes):
                raise
            inputs = [name for name in self.symbol.variables if not self._is_weight(name)]
            raise unknown_name("input", name, inputs) from None
        if others:
            raise UsageError(f'"{name}" has several outputs: {listed(map(self.symbol.name_of, [first, *others]))}')
        return first

    def _is_weight(self, name: str) -> bool:
        return name in self.tensors or name in self.symbol.weights

    @property
    def missing(self) -> list[str]:
        """The weights that are needed and have no values. A fixed gamma needs none."""
        needed = {ref for index in self.order for ref in _read_inputs(self.symbol.nodes[index])} | set(self.outputs)
        return [name for ref, name in self.weights.items() if name not in self.tensors and ref in needed]

    def dtypes(self) -> dict[Ref, str]:
        codes = {ref: self.symbol.nodes[ref.node].get("__dtype__", int, 0) for ref in self.inputs}
        dtypes = {ref: DTYPES[code] for ref, code in codes.items() if 0 <= code < len(DTYPES)}
        return dtypes | {ref: self.tensors.lazy(n).dtype.name for ref, n in self.weights.items() if n in self.tensors}

    def values(self, batch_size: int | None) -> dict[Ref, Variable]:
        """New, empty variables for the inputs and weights whose shapes are known."""
        shapes = {ref: at_batch(shape, batch_size) if batch_size else shape for ref, shape in self.shapes.items()}
        values = {ref: Variable(shape, name=self.inputs[ref]) for ref, shape in shapes.items()}
        for ref, name in self.weights.items():
            if name in self.tensors:
                values[ref] = Variable(
                    self.tensors.lazy(name).shape or (1,), name not in self.tensors.frozen, name=name
                )
            elif (shape := _stated_shape(self.symbol.nodes[ref.node])) and is_fixed(shape):
                values[ref] = Variable(shape, name=name)
        return values


def _read_inputs(node: Node) -> Sequence[Ref]:
    fixes_gamma = "BatchNorm" in node.op and node.get("fix_gamma", bool, True)
    return [*node.inputs[:1], *node.inputs[2:]] if fixes_gamma else node.data_inputs


def _checked(name: str, shape: Shape) -> Shape:
    dims = Variable(shape).shape or (1,)
    if 0 in dims:
        raise UsageError(f'input "{name}" cannot have shape {tuple(shape)}. Give every size, or -1 for the batch alone')
    return dims


def _stated_shape(node: Node) -> Shape | None:
    """A variable's `__shape__`, if it leaves nothing but the batch open."""
    stated = node.get("__shape__", Bounds, ()) if node.is_variable else ()
    shape = tuple(size if size and size > 0 else BATCH for size in stated)
    return shape if shape and shape.count(BATCH) <= 1 else None
