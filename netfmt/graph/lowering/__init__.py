"""Rewrites the functions and operators that a target lacks in terms of simpler ones."""

from collections.abc import Callable, Sequence

from netfmt.errors import UnsupportedError, collecting_warnings, naming, warn
from netfmt.graph.dims import SymbolicError, depends_on_data
from netfmt.graph.dtypes import EXACT_INTEGERS, is_wide_integer
from netfmt.graph.lowering import (  # noqa: F401 - importing a family adds its rules
    arrays,
    control,
    detection,
    einsum,
    elementwise,
    indexing,
    layers,
    losses,
    normalization,
    operators,
    quantization,
    random,
    resizing,
    sampling,
    signals,
    source,
    training_only,
)
from netfmt.graph.lowering.layers import CHANNEL_LAST, channel_first
from netfmt.graph.lowering.registry import DECOMPOSITIONS
from netfmt.graph.program import Program, rewrite
from netfmt.graph.variable import Call, Variable, cast

__all__ = ["DECOMPOSITIONS", "layers_of", "lower", "refusal"]


def lower(program: Program, is_native: Callable[[Call], bool], training: bool = False) -> Program:
    """An equal program in which every call is native, as far as that can be done.

    The other calls stay, and `refusal` says why. With `training`, gradients are equal too. A decomposition that needs
    a number for a free size raises SymbolicError, for `with_sizes_free`. Each pass is linear, and there are as many as
    decompositions nest: a handful, whatever the graph.
    """
    changed = True

    def replace(call: Call, inputs: list[Variable | None]) -> Sequence[Variable] | None:
        nonlocal changed
        if is_native(call):
            return None
        try:
            outputs = _decompose(call, inputs, training)
        except UnsupportedError:
            return None
        except SymbolicError as error:
            if depends_on_data(*error.sizes):
                return None
            raise
        changed |= outputs is not None
        return outputs

    while changed:
        changed = False
        program = rewrite(program, replace)
    return program


def refusal(call: Call, training: bool = False) -> str:
    """Why `lower` left a call as it is. Empty if its function has no decomposition."""
    try:
        with collecting_warnings():
            _decompose(call, call.inputs, training)
    except (UnsupportedError, SymbolicError) as error:
        return str(error)
    return ""


def layers_of(program: Program) -> dict[Call, tuple[str, str]]:
    """The type and the name under which a refusal lists each call. An unnamed one is a part of a later layer."""
    names: dict[Variable, str] = {}
    found = {}
    for call in reversed(program.calls):
        name = call.name or call.outputs[0].name or next((names[y] for y in call.outputs if y in names), "")
        names |= dict.fromkeys(call.present_inputs, name)
        found[call] = call.shown_type, name
    return found


def _decompose(call: Call, inputs: Sequence[Variable | None], training: bool) -> Sequence[Variable] | None:
    if call.arguments.get("channel_last") and call.type in CHANNEL_LAST:
        return channel_first(call, inputs)
    if call.type not in DECOMPOSITIONS:
        return None
    with naming(call.label, SymbolicError):
        result = DECOMPOSITIONS[call.type](*inputs, arguments=call.arguments, training=training)
    outputs = [result] if isinstance(result, Variable) else list(result)
    if inputs and inputs[0] and is_wide_integer(inputs[0].dtype) and outputs[0].dtype.kind == "f":
        warn(f"{call.label} is computed in float32, which rounds integers past {EXACT_INTEGERS:,}")
    return [cast(new, old.dtype, lossless=True) for new, old in zip(outputs, call.outputs)]
