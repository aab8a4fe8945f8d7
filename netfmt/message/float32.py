"""Erases dtypes, for a target that computes in float32 alone. Integers and bools keep their behaviour."""

from collections.abc import Callable, Sequence

import numpy as np

from netfmt import functions as F
from netfmt.errors import UnsupportedError, listed, warn
from netfmt.graph.build.arithmetic import remainder, truncate, wrapped
from netfmt.graph.build.constants import as_float32, known_values
from netfmt.graph.dtypes import (
    BOOL,
    EXACT_INTEGERS,
    FLOAT32,
    INDEX_INPUTS,
    INTEGER_ARITHMETIC,
    PREDICATES,
    DType,
    gives_indices,
    is_integer,
    is_wide_integer,
)
from netfmt.graph.lowering import lower
from netfmt.graph.program import Program, rewrite, swap
from netfmt.graph.variable import Call, Variable, apply, cast, parameter, placeholder, stored_tensor
from netfmt.model.tensors import LazyTensor, array_of

_FRACTIONAL = ("Div2", "Pow2", "Mean")
_RANKINGS = ("ArgMax", "ArgMin", "TopK")
_POSITIONS = {"ArgMax": 0, "ArgMin": 0, "TopK": 1, "Suppress": 0}  # which output holds them


def lower_to_float32(
    program: Program, is_native: Callable[[Call], bool], target: str, training: bool = False
) -> Program:
    """`lower`, with every variable float32. Warns of what that can lose. `target` reads like "nnabla"."""
    if any(map(_needs_dtypes, program.calls)):
        program = lower(program, lambda call: not _needs_dtypes(call), training)
    if not _is_float32(program):
        _warn_of_rounding(program, target)
    return _erase_dtypes(lower(_erase_dtypes(program), is_native, training))


def _needs_dtypes(call: Call) -> bool:
    """A zero point's dtype tells its range, and the body of a loop has dtypes of its own."""
    return call.type == "Quantize" or any(isinstance(value, Program) for value in call.arguments.values())


def dtypes_at_ends(program: Program) -> dict[str, str]:
    """The dtype of each input and output that is not float32, as `Model.dtypes` has them."""
    return {name: x.dtype.name for name, x in (program.inputs | program.outputs).items() if x.dtype != FLOAT32}


def with_typed_ends(program: Program, dtypes: dict[str, str]) -> Program:
    """A float32 program that takes and gives the `dtypes` which its inputs and outputs stand for."""
    if not dtypes.keys() & {*program.inputs, *program.outputs}:
        return program
    known = {name: _numeric(name, dtype) for name, dtype in dtypes.items()}
    inputs = {name: placeholder(x.shape, known.get(name, x.dtype), x.name) for name, x in program.inputs.items()}
    floats = {x: cast(inputs[name], FLOAT32, lossless=True) for name, x in program.inputs.items()}
    typed = swap(program, floats)
    typed.inputs = inputs
    typed.outputs = {name: cast(y, known.get(name, y.dtype), lossless=True) for name, y in typed.outputs.items()}
    return typed


def _numeric(name: str, dtype: str) -> DType:
    if dtype not in np.sctypeDict or np.dtype(dtype).kind not in "biuf":
        raise UnsupportedError(f'"{name}" holds {dtype} values, which netfmt cannot compute with')
    return np.dtype(dtype)


def _variables(program: Program) -> list[Variable]:
    return [*program.inputs.values(), *program.parameters, *(y for call in program.calls for y in call.outputs)]


def _is_float32(program: Program) -> bool:
    return all(x.dtype == FLOAT32 for x in _variables(program))


def _erase_dtypes(program: Program) -> Program:
    if _is_float32(program):
        return program
    inputs = {x: Variable(x.shape, x.need_grad, name=x.name) for x in program.inputs.values() if x.dtype != FLOAT32}
    weights = {x: _float32_parameter(x) for x in program.parameters if x.dtype != FLOAT32}
    return rewrite(program, _in_float32, inputs | weights)


def _float32_parameter(x: Variable) -> Variable:
    tensor = stored_tensor(x)
    assert tensor is not None
    lazy = LazyTensor(tensor.shape, FLOAT32, lambda: as_float32(array_of(tensor)))
    return parameter(
        lazy if isinstance(tensor, LazyTensor) and x.dtype.kind == "f" else lazy.read(), x.name, x.need_grad
    )


def _in_float32(call: Call, inputs: list[Variable | None]) -> Sequence[Variable] | None:
    operands, dtype = [x for x in inputs if x is not None], call.outputs[0].dtype
    if call.type == "Cast":
        return (
            operands if call.arguments["lossless"] else [_as_if_cast(operands[0], call.present_inputs[0].dtype, dtype)]
        )
    if all(y.dtype == FLOAT32 for y in call.outputs):
        return None
    if call.type == "Mod2" and is_integer(dtype) and not call.arguments["fmod"]:
        outputs = [remainder(*operands)]
    elif call.type == "BitShift":
        power = 2 ** operands[1]
        outputs = [operands[0] * power if call.arguments["direction"] == "LEFT" else F.floor(operands[0] / power)]
    else:
        arguments = call.arguments | ({"dtype": FLOAT32} if call.type in ("Size", "Range") else {})
        outputs = [cast(y, FLOAT32, lossless=True) for y in apply(call.type, inputs, arguments, call.name)]
    if is_integer(dtype) and call.type in INTEGER_ARITHMETIC:
        whole = truncate(outputs[0]) if call.type in _FRACTIONAL else outputs[0]
        return [whole if is_wide_integer(dtype) else wrapped(whole, dtype)]
    return outputs


def _as_if_cast(x: Variable, source: DType, target: DType) -> Variable:
    if target == BOOL:
        return F.not_equal_scalar(x, 0)
    if not is_integer(target):
        return x
    whole = truncate(x) if source.kind == "f" else x
    return whole if is_wide_integer(target) else wrapped(whole, target)


def _warn_of_rounding(program: Program, target: str) -> None:
    if floats := sorted({x.dtype.name for x in _variables(program) if x.dtype.kind == "f"} - {"float32"}):
        warn(f"{target} computes in float32 what the model computes in {' and '.join(floats)}")
    if inputs := _inputs_at_risk(program):
        warn(
            f"{target} computes in float32, which rounds integers past {EXACT_INTEGERS:,}. The model computes with "
            f"wide integers from the input {listed(inputs)}, so keep those and their results below that"
        )


def _needs_every_digit(call: Call, varying: int) -> bool:
    """`varying` is how many of its operands come from inputs."""
    if call.type == "Cast":
        dtype = call.outputs[0].dtype
        return dtype == np.float64 or (is_integer(dtype) and dtype.itemsize <= 2)
    if call.type in PREDICATES:
        bounds = [call.arguments.get("val"), *map(known_values, call.present_inputs)]
        return varying > 1 or any(np.any(np.abs(bound) >= EXACT_INTEGERS) for bound in bounds if bound is not None)
    return call.type in INTEGER_ARITHMETIC or call.type in _RANKINGS


def _inputs_at_risk(program: Program) -> list[str]:
    """The inputs whose values reach a call that needs every digit of wide integers, or an output as such."""
    origins = {
        x: frozenset([name]) for name, x in program.inputs.items() if x.dtype.kind == "f" or x.dtype.itemsize > 2
    }
    at_risk: set[str] = set()
    for call in program.calls:
        indices = INDEX_INPUTS.get(call.type, (1,) if call.type in ("Take", "TakeAlong") else ())
        operands = [x for at, x in enumerate(call.inputs) if x is not None and x in origins and at not in indices]
        names = frozenset[str]().union(*(origins[x] for x in operands))
        if any(is_wide_integer(x.dtype) for x in operands) and _needs_every_digit(call, len(operands)):
            at_risk |= names
        for at, y in enumerate(call.outputs):
            is_position = _POSITIONS.get(call.type) == at or gives_indices(call.type, at, call.arguments)
            if names and not is_position and call.type not in PREDICATES and y.dtype != BOOL:
                origins[y] = names
    wide_inputs = {name for name, x in program.inputs.items() if is_wide_integer(x.dtype)}
    for y in program.outputs.values():
        if is_wide_integer(y.dtype):
            at_risk |= origins.get(y, frozenset()) & wide_inputs
    return [name for name in program.inputs if name in at_risk]
