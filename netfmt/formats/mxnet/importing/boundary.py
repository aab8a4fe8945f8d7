"""Where a conversion starts and ends: the inputs with their shapes, the weights, and the outputs."""

import re
from collections.abc import Collection, Sequence

from netfmt.errors import UsageError, listed, option, unknown_name
from netfmt.formats.mxnet.attributes import Bounds
from netfmt.formats.mxnet.importing.dtypes import implied_dtypes, stated_dtype
from netfmt.formats.mxnet.operators import LABEL_INPUTS
from netfmt.formats.mxnet.symbol import Node, Ref, Symbol
from netfmt.formats.options import ReadOptions
from netfmt.graph.dims import BATCH, Shape, Sizes, is_fixed, require_fixed, substitute, symbols_in
from netfmt.graph.dtypes import FLOAT32
from netfmt.graph.variable import Variable, placeholder
from netfmt.model.tensors import Tensor, Tensors

_LABEL_NAME = re.compile(r"(.*[_.])?labels?\d*([_.].*)?", re.IGNORECASE)


class Boundary:
    """The part of a symbol that the options ask for.

    Attributes:
        order: its nodes.
        inputs: in MXNet's order. A variable is one if it has been given a shape, or is no weight.
        weights: the names of the other variables, stored or not.
        shapes: those of the inputs that are known.
        dtypes: those of the inputs and the weights.
        batch_sizes: what to try for the batch in stored shapes, if the given ones fix it. They tell it on their first
            axis or, if they are time-major, their second.
        labels: the variables that only training has values for.
        dropped: the symbol's outputs that are left out, because they need those.
    """

    def __init__(self, symbol: Symbol, tensors: Tensors, options: ReadOptions, drops_outputs: bool = False) -> None:
        self.symbol = symbol
        self.tensors = tensors
        heads = [ref for name in options.outputs for ref in symbol.find(name)] or symbol.heads
        if not heads:
            raise UsageError(f"the symbol has no outputs. {option('outputs')} names some")
        cut = {self._one(name): name for name in options.inputs}
        given = {self._one(name): self._checked(name, shape) for name, shape in options.input_shapes.items()}
        self.labels = self._labels(symbol.behind(heads, cut), given | cut)
        self.dropped = self._needing_labels(heads, cut) if drops_outputs and not options.outputs else []
        self.outputs = heads = [ref for ref in heads if ref not in self.dropped]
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
        has_free_batch = not fixed_shapes or any(BATCH in symbols_in(shape) for shape in given.values())
        self.batch_sizes = () if has_free_batch else fixed_shapes[0][:2]
        stated = {ref: shape for ref in self.inputs if (shape := self._stated_shape(ref))}
        self.shapes = {ref: shape for ref, shape in (stated | given).items() if ref in self.inputs}
        known = {ref: dtype for ref in variables if (dtype := stated_dtype(symbol.nodes[ref.node])) is not None}
        known |= {ref: tensors.lazy(n).dtype.newbyteorder("=") for ref, n in self.weights.items() if n in tensors}
        dtypes = implied_dtypes(symbol, self.order, known) | known
        self.dtypes = {ref: dtypes.get(ref, FLOAT32) for ref in (*self.inputs, *self.weights)}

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

    def _checked(self, name: str, shape: Shape) -> Shape:
        dims = Variable(shape).shape
        if self.symbol.numpy_shapes:
            return dims
        if 0 in dims:
            raise UsageError(
                f'input "{name}" cannot have shape {tuple(shape)}. A size that stays free is -1, or a name'
            )
        return dims or (1,)

    def stated_sizes(self, ref: Ref) -> tuple[int | None, ...]:
        """A variable's `__shape__`, with None for each size that it leaves open."""
        node = self.symbol.nodes[ref.node]
        stated = node.get("__shape__", Bounds, ()) if node.is_variable else ()
        return tuple(size if size and size > 0 else None for size in stated)

    def _stated_shape(self, ref: Ref) -> Shape:
        """Empty unless it leaves nothing but the batch open."""
        sizes = self.stated_sizes(ref)
        return tuple(size or BATCH for size in sizes) if sizes.count(None) <= 1 else ()

    def _labels(self, order: Sequence[int], given: Collection[Ref]) -> dict[Ref, str]:
        """Those that a loss takes as its labels, or that are named so. The network's only input is never one."""
        nodes = self.symbol.nodes
        variables = [Ref(i) for i in order if nodes[i].is_variable and not self._is_weight(nodes[i].name)]
        targets: set[Ref] = set()
        data: set[Ref] = set()
        for index in reversed(order):
            node = nodes[index]
            prepares_target = Ref(index) in targets and len(node.inputs) == 1
            targets.update(node.inputs if prepares_target else node.inputs[LABEL_INPUTS.get(node.op, slice(0))])
            if node.weight_inputs or (Ref(index) in data and len(node.inputs) == 1):
                data.update(node.inputs[:1])
        labels = {
            ref: nodes[ref.node].name
            for ref in variables
            if ref not in given and (ref in targets - data or _LABEL_NAME.fullmatch(nodes[ref.node].name))
        }
        return labels if given or len(labels) < len(variables) else {}

    def _needing_labels(self, heads: Sequence[Ref], cut: Collection[Ref]) -> list[Ref]:
        """Those of `heads` that do. If all do, the error names the last values that need none."""
        nodes, order = self.symbol.nodes, self.symbol.behind(heads, cut)
        labelled, fed = {ref.node for ref in self.labels}, {ref.node for ref in cut}
        for index in order:
            sources = {ref.node for ref in nodes[index].data_inputs if ref not in cut}
            if sources & labelled:
                labelled.add(index)
            if fed.intersection(ref.node for ref in nodes[index].data_inputs) or (
                nodes[index].is_variable and not self._is_weight(nodes[index].name)
            ):
                fed.add(index)
        dropped = [ref for ref in heads if ref.node in labelled]
        if len(dropped) < len(heads):
            return dropped
        read = [ref for index in order if index in labelled for ref in nodes[index].data_inputs]
        last = [ref for ref in read if ref.node in fed - labelled and not nodes[ref.node].is_variable]
        names = list(dict.fromkeys(map(self.symbol.name_of, last)))
        ending = f"End the network earlier with {option('outputs')} {' '.join(names[:8])}, or give" if names else "Give"
        raise UsageError(
            f"every output needs the label {listed(self.labels.values())}, which only training has. "
            f"{ending} the label's shape in {option('input_shapes')}"
        )

    @property
    def missing(self) -> list[str]:
        """The weights that are needed and have no values. A fixed gamma needs none."""
        needed = {ref for index in self.order for ref in _read_inputs(self.symbol.nodes[index])} | set(self.outputs)
        return [name for ref, name in self.weights.items() if name not in self.tensors and ref in needed]

    def values(self, sizes: Sizes) -> dict[Ref, Variable]:
        """New, empty variables for the inputs and weights whose shapes are known, with `sizes` fixed."""
        values = {
            ref: placeholder(substitute(shape, sizes), self.dtypes[ref], self.inputs[ref])
            for ref, shape in self.shapes.items()
        }
        for ref, name in self.weights.items():
            dtype = self.dtypes[ref]
            if name in self.tensors:
                shape = self.tensors.lazy(name).shape or (() if self.symbol.numpy_shapes else (1,))
                values[ref] = placeholder(shape, dtype, name, name not in self.tensors.frozen and dtype.kind == "f")
            elif (stated := self._stated_shape(ref)) and is_fixed(stated):
                values[ref] = placeholder(stated, dtype, name)
        return values

    def stored(self, values: dict[Ref, Variable]) -> dict[Variable, Tensor]:
        """The array that belongs to each weight among `values`."""
        return {values[ref]: self.tensors.lazy(name) for ref, name in self.weights.items() if name in self.tensors}


def _read_inputs(node: Node) -> Sequence[Ref]:
    fixes_gamma = "BatchNorm" in node.op and node.get("fix_gamma", bool, True)
    return [*node.inputs[:1], *node.inputs[2:]] if fixes_gamma else node.data_inputs
