"""Walks a program through the rules, into the methods and members of one nn.Module."""

import keyword
from collections.abc import Collection, Sequence

import numpy as np

from netfmt.errors import Refusals, UnsupportedError, naming, warn
from netfmt.formats.torch import rules  # noqa: F401 - importing the rules registers them
from netfmt.formats.torch.helpers import HELPERS
from netfmt.formats.torch.members import Layout, Members, stored_values
from netfmt.formats.torch.method import Method
from netfmt.formats.torch.names import Names, is_generated
from netfmt.formats.torch.patterns import restore_layers
from netfmt.formats.torch.recurrent_weights import RecurrentWeights, calls_to_write, operands, recurrent_weights
from netfmt.formats.torch.syntax import Snippet, literal
from netfmt.formats.torch.training import TrainingSetUp
from netfmt.formats.torch.writer import CONDITIONS, TorchValue, Writer, exports
from netfmt.graph.dims import SymbolicError, depends_on_data
from netfmt.graph.dtypes import INDEX_INPUTS, INT64, MOVES, PREDICATES, DType
from netfmt.graph.lowering import layers_of, lower, refusal
from netfmt.graph.names import UniqueNames
from netfmt.graph.program import Program
from netfmt.graph.variable import Call, Variable, stored_tensor

_RESERVED = frozenset([*keyword.kwlist, *HELPERS, "self", "torch", "nn", "l", "min", "max", "tuple"])
# PyTorch stores these dtypes, but has next to no arithmetic for them.
_UNSIGNED = (np.dtype(np.uint16), np.dtype(np.uint32), np.dtype(np.uint64))
_CONVERSIONS = ("Cast", "Quantize", "Dequantize")
_EXACT_MODULO_2_64 = MOVES | {"Add2", "Sub2", "Mul2", "AddScalar", "MulScalar", "Sum", "Equal", "NotEqual", "BitShift"}


def is_native(call: Call) -> bool:
    if call.type not in exports or call.arguments.get("channel_last"):
        return False
    condition = CONDITIONS.get(exports[call.type].function)
    return condition is None or condition(call)


def lowered(program: Program) -> Program:
    """In functions that have rules. One whose gradient or side effect cannot be kept takes its inference form."""
    program = lower(restore_layers(program), is_native, training=True)
    untrained = {call.type: refusal(call, training=True) for call in program.calls if not is_native(call)}
    if not untrained:
        return program
    program = lower(program, is_native)
    left = {call.type for call in program.calls if not is_native(call)}
    for function_type, reason in untrained.items():
        if function_type not in left:
            warn(f"{function_type} is written in its inference form, also for train(): {reason}")
    return program


class Translation:
    """The module for a program. `forward` is its first method."""

    def __init__(self, program: Program, set_up: TrainingSetUp) -> None:
        self.program = program = lowered(program)
        self.set_up = set_up
        self.names = Names(program)
        self.members = Members({x for x in program.parameters if set_up.is_trainable(x) and _fill_value(x) is None})
        self.methods: list[Method] = []
        self._refusals = Refusals()
        for name, x in (*program.inputs.items(), *((x.name, x) for x in program.parameters)):
            if x.dtype.kind not in "biuf" or x.dtype.itemsize > 8:
                raise UnsupportedError(f'cannot convert to PyTorch: "{name}" holds {x.dtype} values')
        self._write("forward", program, {}, as_tuple=len(program.outputs) != 1)
        self._refusals.raise_any("convert to PyTorch")

    def add_method(
        self, name: str, body: Program, roles: Sequence[str], captured: Sequence[TorchValue]
    ) -> tuple[Snippet, list[TorchValue]]:
        """A method for the body of a loop or a branch, and those of the `captured` values that it takes as arguments.

        They are the body's last inputs, and `roles` name the others. It reaches the weights among them through `self`.
        """
        body, name = lowered(body), self.members.names.claim(name)
        inputs = list(body.inputs.values())[len(body.inputs) - len(captured) :]
        names = UniqueNames()
        roles = [*roles, *["shared"] * len(captured)]
        body = Program(dict(zip(map(names.claim, roles), body.inputs.values(), strict=True)), body.outputs)
        self._write(name, body, {x: value for x, value in zip(inputs, captured) if value.weight}, as_tuple=True)
        return Snippet(f"self.{name}"), [value for value in captured if not value.weight]

    def _write(self, name: str, program: Program, weights: dict[Variable, TorchValue], as_tuple: bool) -> None:
        self.methods.append(method := Method(name, _RESERVED))
        code = Writer(self, method)
        values = code.values
        values |= {x: code.weight(value.weight, value.dtype) for x, value in weights.items() if value.weight}
        values |= {x: self._parameter(code, x) for x in program.parameters}
        arguments = {name: x for name, x in program.inputs.items() if x not in weights}
        for input_name, x in arguments.items():
            values[x] = TorchValue(method.argument(self.names.value(input_name, "x")), x.shape, x.dtype)
        for x in arguments.values():
            code.note_sizes(values[x], x.shape)
        recurrent = recurrent_weights(program, self.members.trainable)
        calls = calls_to_write(program, recurrent)
        differentiable = _on_gradient_paths(program, {*self.members.trainable, *program.inputs.values()})
        layers = layers_of(program)
        for call in calls:
            code.call = call
            try:
                results = self._results(code, recurrent.get(call), call.outputs[0] in differentiable)
            except UnsupportedError as error:
                self._refusals.add(*layers[call], error)
                results = [code.let("None", y.shape, y.dtype) for y in call.outputs]
            for y, value in zip(call.outputs, results):
                values[y] = value
                code.note_sizes(value, y.shape)
                if isinstance(value.source, str) and (label := self.names.label(y.name)):
                    method.labels.setdefault(value.source, label)
        computed = _reached_from(program, arguments.values())
        outputs = []
        for output_name, y in program.outputs.items():
            value = code.value_of(y)
            if y not in computed and value.number is None:  # the caller must not get a view of a weight
                value = code.let(f"{value}.clone()", y.shape, y.dtype)
            outputs.append(Snippet(text := str(value)))
            if name == "forward" and (label := self.names.label(output_name)):
                method.names.setdefault(text, label)
        method.finish(literal(tuple(outputs) if as_tuple else outputs[0]))

    def _parameter(self, code: Writer, x: Variable) -> TorchValue:
        """nnabla computes in float32 with an array of integers too, but some of its functions heed the stored dtype."""
        tensor = stored_tensor(x)
        assert tensor is not None
        is_table = tensor.dtype.kind in "biu" and x not in self.members.trainable
        dtype: DType = tensor.dtype.newbyteorder("=") if is_table else x.dtype
        if (number := _fill_value(x)) is not None and dtype not in _UNSIGNED:
            return code.filled(x.shape, number, dtype)
        return code.weight(Layout(x), dtype)

    def _results(self, code: Writer, recurrent: RecurrentWeights | None, differentiable: bool) -> list[TorchValue]:
        call = code.call
        if not is_native(call):
            raise UnsupportedError(refusal(call) or "netfmt has no PyTorch form for it")
        inputs = [x and code.value_of(x) for x in operands(call, [call] if recurrent else [])]
        is_widened = call.type not in _CONVERSIONS and any(x and x.dtype in _UNSIGNED for x in inputs)
        if is_widened:
            if call.type not in _EXACT_MODULO_2_64 and any(x and x.dtype == np.uint64 for x in inputs):
                raise UnsupportedError("PyTorch cannot compute it on uint64")
            inputs = [code.let(f"{x}.long()", x.shape, INT64) if x and x.dtype in _UNSIGNED else x for x in inputs]
        arguments = {name: value for name, value in call.arguments.items() if name != "channel_last"}
        context = {"differentiable": differentiable, "set_up": self.set_up, "stored": recurrent}
        try:
            with naming(call.label, SymbolicError):
                result = exports[call.type](code, *inputs, arguments=arguments, **context)
        except SymbolicError as error:
            if depends_on_data(*error.sizes):
                raise UnsupportedError(str(error)) from None
            raise
        results = (
            [code.let(result)] if isinstance(result, str) else [result] if isinstance(result, TorchValue) else result
        )
        if is_widened:
            pairs = zip(results, call.outputs)
            return [code.let(f"{x}.to({literal(y.dtype)})", y.shape, y.dtype) for x, y in pairs]
        return list(results)


def _fill_value(x: Variable) -> float | None:
    """The one value of a constant. Exporters store the zeros of an initial state as they do weights, but unnamed."""
    if x.size == 0 or (x.ndim and not is_generated(x.name)) or (x.need_grad and (x.ndim != 3 or not x.name)):
        return None
    values = stored_values(x)
    number: float = values.flat[0].item()
    return number if (number == 0 or not x.need_grad) and (values == number).all() else None


def _reached_from(program: Program, starts: Collection[Variable]) -> set[Variable]:
    reached = set(starts)
    for call in program.calls:
        if call.type not in MOVES | {"Cast"} or reached.intersection(call.present_inputs):
            reached.update(call.outputs)
    return reached


def _on_gradient_paths(program: Program, leaves: Collection[Variable]) -> set[Variable]:
    """The results of calls through which a gradient can flow from an output to one of `leaves`. Unlink's are too."""

    def floats(call: Call) -> list[Variable]:
        indices = INDEX_INPUTS.get(call.type, (1,) if call.type in ("Take", "TakeAlong") else ())
        found = [x for at, x in enumerate(call.inputs) if x is not None and x.dtype.kind == "f" and at not in indices]
        return [] if call.type in PREDICATES else found

    forward, stopped = set(leaves), set[Variable]()
    for call in program.calls:
        if forward.intersection(floats(call)):
            (stopped if call.type == "Unlink" else forward).update(call.outputs)
    backward = set(program.outputs.values())
    for call in reversed(program.calls):
        if call.type != "Unlink" and backward.intersection(call.outputs):
            backward.update(floats(call))
    return (forward | stopped) & backward
