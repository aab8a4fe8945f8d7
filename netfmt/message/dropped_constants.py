"""nnabla's save() keeps no values for a constant made by `from_numpy_array`. It leaves a buffer that nothing fills."""

import re
from collections.abc import Iterator

from netfmt.errors import ShapeError
from netfmt.model.model import Model
from netfmt.schema import messages as pb

# What save() calls a variable that the script gave no name.
_UNNAMED = re.compile(r"@.+_in(_\d+)?")


def dropped_constants(model: Model) -> dict[str, str]:
    """Each such buffer, with words by which to find it in the script: 'shape (1, 3), read by Mul2 "@net/Mul2"'."""
    found = {}
    for network, variable in _unfilled_buffers(model):
        reader = next(function for function in network.function if variable.name in function.input)
        shape = tuple(max(network.batch_size, 1) if dim < 0 else dim for dim in variable.shape.dim)
        found[variable.name] = f'shape {shape}, read by {reader.type} "{reader.name}"'
    return found


def restore_constants(model: Model) -> None:
    """Make a frozen weight of each dropped constant whose values were put among the model's weights."""
    for network, variable in list(_unfilled_buffers(model)):
        if variable.name not in model.parameters:
            continue
        shape, declared = model.parameters.lazy(variable.name).shape, tuple(variable.shape.dim)
        if len(shape) != len(declared) or any(dim not in (-1, size) for dim, size in zip(declared, shape)):
            raise ShapeError(f'constant "{variable.name}" is given with shape {shape}, but the graph has {declared}')
        variable.type = "Parameter"
        variable.shape.dim[:] = shape
        model.parameters.frozen.add(variable.name)
        for executor in model.proto.executor:
            if executor.network_name == network.name:
                executor.parameter_variable.add(variable_name=variable.name)


def _unfilled_buffers(model: Model) -> Iterator[tuple["pb.Network", "pb.Variable"]]:
    """A network's users say what its inputs are. In a file that has none, the inputs are those with names."""
    users: list[pb.Executor | pb.Optimizer | pb.Monitor] = [
        *model.proto.executor,
        *model.proto.optimizer,
        *model.proto.monitor,
    ]
    for network in model.proto.network:
        own = [user for user in users if user.network_name == network.name]
        read = {name for function in network.function for name in function.input}
        read -= {name for function in network.function for name in function.output}
        leaves = [x for x in network.variable if x.type != "Parameter" and x.name in read]
        filled = {entry.variable_name for user in own for entry in user.data_variable}
        if not users:
            filled = {x.name for x in leaves if not _UNNAMED.fullmatch(x.name)}
        if filled:
            filled |= {entry.variable_name for user in own for entry in user.generator_variable}
            yield from ((network, x) for x in leaves if x.name not in filled)
