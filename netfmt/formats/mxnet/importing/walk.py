"""One pass over a symbol that converts every node it can, and keeps what went wrong with the others."""

from collections.abc import Mapping, Sequence

from netfmt.errors import GraphError, NetfmtError, ShapeError, UnsupportedError, UnsupportedNode, UsageError
from netfmt.formats.mxnet.attributes import Ints
from netfmt.formats.mxnet.importing.book import converted, imports
from netfmt.formats.mxnet.importing.dtypes import result_dtype
from netfmt.formats.mxnet.importing.weights import usual_weight_shapes, weight_shapes
from netfmt.formats.mxnet.symbol import Node, Ref, Symbol
from netfmt.graph.dims import Dim, data_size, follows_batch, is_fixed
from netfmt.graph.variable import Variable, producer

_FILLED = ("_zeros", "_ones", "_full")
# Operators whose inputs' axes do not correspond.
_UNALIGNED = ("dot", "take", "gather_nd")


class Walk:
    """Converts the nodes at `order`, given the `values` and `dtypes` that are known. The rest are passed over.

    Recurrent layers start from zeros whose batch size, or more, is left at 0. Each such size gets a symbol of its own,
    until a node joins it with a known size. Then the nodes that waited for it are converted again.
    """

    def __init__(
        self,
        symbol: Symbol,
        order: Sequence[int],
        values: Mapping[Ref, Variable],
        dtypes: Mapping[Ref, str],
        training: bool = False,
    ) -> None:
        self.symbol = symbol
        self.values = dict(values)
        self.dtypes = dict(dtypes)
        self.refused: list[UnsupportedNode] = []
        self.faults: list[NetfmtError] = []
        self._given = set(values)
        self._training = training
        self._waiting: dict[Dim, set[int]] = {}
        self._open_sizes: dict[tuple[int, int], Dim] = {}
        self._settled: dict[Dim, Dim] = {}
        for index in order:
            if not symbol.nodes[index].is_variable:
                self._attempt(index)
        if all(Ref(index) in self.values for index in order if not symbol.nodes[index].is_variable):
            for index in sorted({min(waiting) for waiting in self._waiting.values()}):
                self._refuse(symbol.nodes[index], "nothing tells the size that its shape leaves at 0")

    def _attempt(self, index: int) -> None:
        node = self.symbol.nodes[index]
        try:
            if node.op not in imports:
                raise UnsupportedError("there is no rule for this operator")
            self._check_weights(node)
            if all(ref in self.values for ref in node.data_inputs):
                self._settle_sizes(index)
                self._convert(index)
        except UnsupportedError as error:
            self._refuse(node, str(error))
        except NetfmtError as error:
            kind = GraphError if isinstance(error, UsageError) else type(error)
            self.faults.append(kind(f'{node.op} "{node.name}": {error}'))
        except (ArithmeticError, IndexError, ValueError) as error:
            shapes = [self.values[ref].shape for ref in node.inputs if ref in self.values]
            self.faults.append(
                ShapeError(f'{node.op} "{node.name}": its arguments do not fit inputs {shapes}: {error}')
            )

    def _refuse(self, node: Node, reason: str) -> None:
        self.refused.append(UnsupportedNode(node.op, node.name, reason))

    def _check_weights(self, node: Node) -> None:
        """Compare each weight with the shape that it needs. One with no values takes that shape."""
        if not node.weight_inputs or (x := self.values.get(node.inputs[0])) is None:
            return
        for ref, shape in zip(node.weight_inputs, usual_weight_shapes(node, x.shape)):
            if ref not in self.values and self.symbol.nodes[ref.node].is_variable:
                self.values[ref] = Variable(shape)
        for ref, shape in zip(node.weight_inputs, weight_shapes(node, x.shape)):
            if ref in self.values and self.values[ref].shape != shape:
                raise ShapeError(
                    f'"{self.symbol.name_of(ref)}" has shape {self.values[ref].shape}, '
                    f"but an input of shape {x.shape} needs {shape}. Check the input shapes"
                )

    def _settle_sizes(self, index: int) -> None:
        node = self.symbol.nodes[index]
        for size, waiting in list(self._waiting.items()):
            if not any(ref.node in waiting for ref in node.data_inputs):
                continue
            if (told := self._told_by(node, size)) is None:
                waiting.add(index)
                continue
            self._settled[size] = told
            for earlier in sorted(self._waiting.pop(size)):
                self._convert(earlier)

    def _told_by(self, node: Node, size: Dim) -> Dim | None:
        """What another input has on the axis where one has `size`. A 1 that could be broadcast tells nothing."""
        shapes = [self.values[ref].shape for ref in node.data_inputs if ref not in node.weight_inputs]
        for shape in shapes if node.op not in _UNALIGNED else ():
            for dim in (peer[shape.index(size)] for peer in shapes if size in shape and len(peer) == len(shape)):
                if follows_batch(dim) or (isinstance(dim, int) and (dim > 1 or not node.op.startswith("broadcast"))):
                    return dim
        return None

    def _open_size(self, index: int, axis: int) -> Dim:
        size = self._open_sizes.setdefault((index, axis), data_size())
        if size not in self._settled:
            self._waiting.setdefault(size, {index})
        return self._settled.get(size, size)

    def _convert(self, index: int) -> None:
        node = self.symbol.nodes[index]
        inputs = [self.values[ref] for ref in node.data_inputs]
        dtypes = [self.dtypes.get(ref, "float32") for ref in node.data_inputs] or ["float32"]
        context: dict[str, object] = {"training": self._training, "element": dtypes[0]}
        if node.op in _FILLED:
            sizes = enumerate(node.get("shape", Ints, ()))
            context["shape"] = tuple(size or self._open_size(index, axis) for axis, size in sizes)
        results = converted(node, inputs, **context)
        for ref, name in self.symbol.outputs[index].items():
            if ref.output >= len(results):
                raise UnsupportedError(f"its output {ref.output} is not available")
            if ref in self._given:
                continue
            result = self.values[ref] = results[ref.output]
            if is_fixed(result.shape) and not result.size:
                raise ShapeError(f"its result is empty, of shape {result.shape}")
            self.dtypes[ref] = result_dtype(node, ref.output, dtypes)
            if not result.name and (call := producer(result)):
                result.name, call.name = name, call.name or node.name
