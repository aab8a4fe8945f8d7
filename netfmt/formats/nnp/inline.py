"""Moves tensors into and out of protobuf messages, which hold float32 only."""

from collections.abc import Iterator, Sequence

import numpy as np
from google.protobuf.message import EncodeError, Message

from netfmt.errors import FormatError, UnsupportedError, listed, warn
from netfmt.io import raw
from netfmt.model.model import SolverState, States
from netfmt.model.tensors import Array, LazyTensor, Tensor, Tensors, array_of
from netfmt.schema import messages as pb
from netfmt.schema import wire

FLOAT32 = np.dtype("<f4")
PARAMETER_FIELD = 200
DATA_FIELD = 100


def take_parameters(proto: "pb.NNablaProtoBuf", label: str) -> Tensors:
    """Remove the parameters from a message."""
    tensors = Tensors()
    for parameter in proto.parameter:
        add_parameter(tensors, parameter, values_of(parameter, f'{label}: "{parameter.variable_name}"'))
    proto.ClearField("parameter")
    return tensors


def add_parameter(tensors: Tensors, parameter: "pb.Parameter", tensor: Tensor) -> None:
    tensors[parameter.variable_name] = tensor
    (tensors.frozen.discard if parameter.need_grad else tensors.frozen.add)(parameter.variable_name)


def take_states(optimizer: "pb.Optimizer", label: str) -> States:
    """Remove the solver state from an optimizer. A map has no order, so the names are sorted."""
    states = {
        name: SolverState(
            state.t,
            {key: values_of(entry, f'{label}: "{name}/{key}"') for key, entry in sorted(state.state_parameter.items())},
        )
        for name, state in sorted(optimizer.solver.states.items())
    }
    if states:
        optimizer.solver.ClearField("states")
    return states


def values_of(message: "pb.Parameter | pb.SolverStateParameter", label: str) -> Array:
    shape = tuple(message.shape.dim)
    require_fit(label, shape, 4 * len(message.data))
    # Through the wire format: the list itself would give one Python float at a time.
    encoded = message.SerializeToString()
    start = next((field.value for field in wire.split(encoded) if field.number == DATA_FIELD), 0)
    return np.frombuffer(encoded, FLOAT32, len(message.data), start).reshape(shape).copy()


def require_fit(label: str, shape: Sequence[int], size: int) -> None:
    if raw.checked_size(label, shape, FLOAT32) != size:
        raise FormatError(f"{label} has {size // 4:,} values, which do not fit its shape {tuple(shape)}")


def parameter_pieces(parameters: Tensors) -> Iterator[raw.Piece]:
    """The `parameter` fields of a root message, with no tensor read until it is written."""
    for name, tensor in parameters.lazy_items():
        before = pb.Parameter(variable_name=name, shape=pb.Shape(dim=tensor.shape)).SerializeToString()
        before += wire.opening(DATA_FIELD, 4 * tensor.size) if tensor.size else b""
        after = pb.Parameter(need_grad=name not in parameters.frozen).SerializeToString()
        yield wire.opening(PARAMETER_FIELD, len(before) + 4 * tensor.size + len(after)) + before
        yield _as_float32(tensor)
        yield after


def put_states(solver: "pb.Solver", states: States) -> None:
    for name, state in states.items():
        if state.t >= 1 << 32:
            raise UnsupportedError(f'protobuf cannot hold the step count {state.t:,} of "{name}". Store it as HDF5')
        solver.states[name].t = int(state.t)
        for key, tensor in state.tensors.lazy_items():
            entry = solver.states[name].state_parameter[key]
            entry.shape.CopyFrom(pb.Shape(dim=tensor.shape))
            entry.MergeFromString(wire.sized(DATA_FIELD, bytes(raw.bytes_of(_as_float32(tensor)))))


def serialized(message: Message) -> bytes:
    try:
        return message.SerializeToString(deterministic=True)
    except (EncodeError, ValueError) as error:
        raise UnsupportedError("a protobuf message holds 2 GiB at most. Store these tensors as HDF5") from error


def warn_of_narrowing(tensors: Sequence[tuple[str, Tensor]]) -> None:
    if changed := {name: tensor.dtype.name for name, tensor in tensors if raw.stored_dtype(tensor) != FLOAT32}:
        dtypes = ", ".join(sorted(set(changed.values())))
        warn(f"protobuf and text hold float32 only, so {listed(changed)} changed from {dtypes}. HDF5 keeps the dtype")


def _as_float32(tensor: Tensor) -> LazyTensor:
    def read() -> Array:
        with np.errstate(over="ignore"):
            return array_of(tensor).astype(FLOAT32, copy=False)

    return LazyTensor(tensor.shape, FLOAT32, read)
