"""Finds the dimensions that follow the batch, in a graph that was built with concrete sizes.

The batch starts at the inputs and flows forward through the shape rules. Where a function cannot join it to a fixed
operand, that operand must follow the batch as well, and the demand flows back to the Constant, Broadcast or random
function that chose its size. A size that merely equals the batch size meets neither flow, and stays fixed.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from netfmt.errors import ShapeError, warn
from netfmt.graph.arguments import Arguments
from netfmt.graph.dims import BATCH, OPEN, Shape, SymbolicError, depends_on_data, follows_batch, require_fixed
from netfmt.graph.program import Program, rewrite
from netfmt.graph.variable import Call, Variable, apply, producer

Change = dict[Variable, Shape]

# Past this many operands, a function is a list of equals, such as Concatenate, and they change together or not at all.
_MOST_OPERANDS = 8


def with_variable_batch(program: Program) -> Program:
    """The program with a symbolic batch, or as it is, with a warning, if it depends on the size it was built with."""
    size = _built_size(program)
    leading = [x for x in program.inputs.values() if x.shape[:1] == (size,)]
    reason = f"no input has {size} as its first size. Write -1 in an input's shape to say where the batch is"
    # A later input may be a weight or a mask that has the batch's size by chance.
    for seeds in dict.fromkeys([tuple(leading), tuple(leading[:1])] if leading else []):
        try:
            return _Flow(program, size, seeds).replayed()
        except ShapeError as error:
            reason = str(error)
    if program.inputs:
        warn(f'network "{program.name}" is fixed at the sizes it was built with: {reason}')
    return program


def _built_size(program: Program) -> int:
    """As in nnabla, a network may be built at one batch size and saved with another as its default."""
    shapes = [x.shape for x in program.inputs.values() if x.ndim]
    leading = {shape[0] for shape in shapes}
    is_elsewhere = program.batch_size > 1 and any(program.batch_size in shape for shape in shapes)
    return int(leading.pop()) if len(leading) == 1 and not is_elsewhere else program.batch_size


def _batch_axes(shape: Shape) -> list[int]:
    return [axis for axis, dim in enumerate(shape) if follows_batch(dim)]


def _factor(shape: Shape) -> int:
    return math.prod(int(dim // BATCH) for dim in shape if follows_batch(dim))


class _Flow:
    """A shape only ever gains the batch, so each call is visited a few times at most."""

    def __init__(self, program: Program, size: int, seeds: Sequence[Variable]) -> None:
        self.program = program
        self.size = size
        self.inputs = set(program.inputs.values())
        self.shapes: Change = {x: (BATCH, *x.shape[1:]) for x in seeds}
        self.arguments: dict[Call, Arguments] = {}
        # An axis of size k*B is really (outer, B, k / outer). A later Reshape needs to know where B lies in it.
        self.outer: dict[Variable, int] = {}

    def replayed(self) -> Program:
        self._settle()
        inputs = {x: Variable(self._shape(x), x.need_grad, name=x.name) for x in self.inputs}
        for call in self.program.calls if self.size == 1 else ():
            if not call.inputs and "seed" in call.arguments and self._shape(call.outputs[0])[:1] == (1,):
                warn(f"all samples share the values of a {call.type} built at batch size 1. Build at -1 to avoid that")
        return rewrite(self.program, lambda call, new: apply(call.type, new, self.arguments[call], call.name), inputs)

    def _settle(self) -> None:
        calls = self.program.calls
        touching: dict[Variable, set[int]] = defaultdict(set)
        for position, call in enumerate(calls):
            for variable in (*call.present_inputs, *call.outputs):
                touching[variable].add(position)
        queue, queued = list(range(len(calls))), set(range(len(calls)))
        while queue:
            position = heapq.heappop(queue)
            for variable, shape in self._visit(calls[position]).items():
                if shape != self._shape(variable):
                    self.shapes[variable] = shape
                    for other in touching[variable] - queued:
                        queued.add(other)
                        heapq.heappush(queue, other)
            queued.remove(position)

    def _shape(self, variable: Variable) -> Shape:
        return self.shapes.get(variable, variable.shape)

    def _visit(self, call: Call) -> Change:
        """The shapes of a call's variables, after the least change to its inputs that lets it work."""
        try:
            return self._tried(call, {})
        except ShapeError:
            for change in self._changes(call):
                try:
                    return self._tried(call, change)
                except ShapeError:
                    continue
            raise

    def _changes(self, call: Call) -> Iterator[Change]:
        """Ways to let operands follow the batch: all of them on one axis, then each by itself."""
        free = [x for x in call.present_inputs if not _batch_axes(self._shape(x))]
        for group in [free, *([x] for x in free if 1 < len(free) <= _MOST_OPERANDS)]:
            for axis in range(max((x.ndim for x in group), default=0)):
                yield {
                    x: (*x.shape[:axis], x.shape[axis] // self.size * BATCH, *x.shape[axis + 1 :])
                    for x in group
                    if self._may_follow(x, axis)
                }

    def _may_follow(self, x: Variable, axis: int) -> bool:
        dim = x.shape[axis] if axis < x.ndim else None
        if producer(x):
            return isinstance(dim, int) and (dim == 1 if self.size == 1 else dim % self.size == 0)
        # nnabla's C++ runtime finds the batch only on an input's first axis.
        return x in self.inputs and axis == 0 and dim == self.size

    def _tried(self, call: Call, change: Change) -> Change:
        operands = [None if x is None else Variable(change.get(x, self._shape(x))) for x in call.inputs]
        x = operands[0].shape if operands and operands[0] is not None else ()
        arguments, outer = call.arguments, 1
        if call.type == "Reshape" and _batch_axes(x):
            shape, outer = self._reshaped(
                x, self.outer.get(call.present_inputs[0], 1), require_fixed(arguments["shape"])
            )
            arguments = {**arguments, "shape": shape}
        else:
            arguments = {**arguments, **self._carried(call, x)}
        results = apply(call.type, operands, arguments, call.name)
        for output, result in zip(call.outputs, results):
            is_multiple = all(
                isinstance(dim, int) or follows_batch(dim) or depends_on_data(dim) for dim in result.shape
            )
            if not is_multiple or any(
                result.shape[axis] != self._shape(output)[axis] for axis in _batch_axes(self._shape(output))
            ):
                raise SymbolicError(f"the result of {call.type}, {output.shape}, cannot follow the batch")
            self.outer[output] = outer if call.type == "Reshape" else self._inherited_outer(call, result.shape)
        self.arguments[call] = arguments
        return change | {output: result.shape for output, result in zip(call.outputs, results)}

    def _carried(self, call: Call, x: Shape) -> Arguments:
        """The arguments that spell out a size which follows the batch."""
        built = call.present_inputs[0].shape if x else ()
        if call.type == "Slice":
            stops = zip(call.arguments["stop"], x, built)
            return {"stop": tuple(OPEN if follows_batch(dim) and stop == size else stop for stop, dim, size in stops)}
        if call.type in ("Broadcast", "RandomCrop", "ImageAugmentation"):
            shape = list(self._shape(call.outputs[0]))
            for axis in _batch_axes(x):
                shape[axis] = x[axis] if call.outputs[0].shape[axis] == built[axis] else shape[axis]
            return {"shape": tuple(shape[len(shape) - len(call.arguments["shape"]) :])}
        return {"shape": self._shape(call.outputs[0])} if not call.inputs and "shape" in call.arguments else {}

    def _reshaped(self, x: Shape, outer: int, target: tuple[int, ...]) -> tuple[Shape, int]:
        """The target, with the batch on the axis that holds the same stretch of the elements, and that axis's outer."""
        start = math.prod(require_fixed(x[: _batch_axes(x)[0]])) * outer
        fits = []
        for axis, size in enumerate(target):
            before = math.prod(target[:axis])
            if before and start and start % before == 0 and size % (start // before * self.size) == 0:
                fits.append((size, axis, start // before))
        # At batch size 1 the batch fits into any axis, which is no sign that it was meant to.
        if not fits or (self.size == 1 and min(fits)[0] > _factor(x)):
            raise SymbolicError(f"Reshape of {x} to {target} does not keep the batch on one axis")
        size, axis, outer = min(fits)
        return (*target[:axis], size // self.size * BATCH, *target[axis + 1 :]), outer

    def _inherited_outer(self, call: Call, result: Shape) -> int:
        source = next((x for x in call.present_inputs if _batch_axes(self._shape(x))), None)
        if source is None:
            return 1
        copies = _factor(result) // _factor(self._shape(source)) if call.type in ("Concatenate", "Tile") else 1
        return self.outer.get(source, 1) * copies
