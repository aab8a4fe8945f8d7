"""From the variables that a user joined to a Network message and its weights."""

from collections.abc import Mapping

from netfmt.builders.batch import with_variable_batch
from netfmt.builders.layers.scope import Parameter
from netfmt.builders.messages import added, building, mapping_of, message_of, require
from netfmt.builders.weights import store_parameters, stored_names
from netfmt.errors import GraphError, UsageError, listed, warn
from netfmt.graph.dims import follows_batch, is_fixed
from netfmt.graph.names import UniqueNames
from netfmt.graph.program import Program, calls_behind, fix_batch, rewrite
from netfmt.graph.variable import Variable, apply, placeholder, producer, stored_tensor
from netfmt.message.float32 import dtypes_at_ends
from netfmt.message.record import record
from netfmt.model.model import Model
from netfmt.schema import messages as pb


def network(
    name: str,
    outputs: Mapping[str, Variable],
    names: Mapping[str, Variable] | None = None,
    batch_size: int | None = None,
    *,
    variable_batch_size: bool = True,
    initializers: bool | Mapping[str, tuple[str, float]] = True,
    model: Model | None = None,
) -> "pb.Network":
    """The functions and variables that lead to `outputs`.

    Args:
        name: what optimizers, monitors and executors call it.
        outputs: its results by name.
        names: names for its inputs, and for any variables in between. Those that it does not use are passed over.
        batch_size: the size at which it runs by default. By default, the first size of its first input.
        variable_batch_size: store -1 for the dimensions that follow the batch.
        initializers: whether to store the layers' initializers, from which nnabla draws where it has no weights.
            A dict adds to them: parameter names, each to a (type, multiplier) such as ("Normal", 0.01).
        model: the model to add it and its weights to. The message itself holds no weights.
    """
    with building("network", name, model):
        if batch_size is not None and message_of(pb.Network, batch_size=batch_size).batch_size < 1:
            raise UsageError("batch_size must be at least 1")
        holder = model or Model()
        program = _program(name, outputs, {} if names is None else names, holder)
        program.batch_size = int(batch_size or _default_batch_size(program))
        message = record(_with_batch(program, variable_batch_size)).network
        holder.dtypes |= dtypes_at_ends(program)
        if initializers is not False:
            _set_initializers(message, holder, {} if initializers is True else mapping_of("initializers", initializers))
    return added(model, "network", message)


def _program(name: str, outputs: Mapping[str, Variable], names: Mapping[str, Variable], model: Model) -> Program:
    """A copy of the graph whose parameters have the names under which they are now in `model`."""
    labels = _labels(outputs, names)
    calls = calls_behind(outputs.values())
    used = dict.fromkeys([*(x for call in calls for x in call.present_inputs), *outputs.values()])
    leaves = [x for x in used if not producer(x)]
    leaf_names = {x: key for key, x in names.items()}
    weights = {x: x.name or leaf_names.get(x, "") for x in leaves if _is_parameter(x, x in leaf_names)}
    fed = [x for x in leaves if x not in weights]
    if filled := [labels[x] for x in fed if stored_tensor(x) is not None]:
        warn(f"the values in {listed(filled)} are not saved, because a variable in `names` is an input")
    taken = set(weights.values())
    if clashes := [key for key in (*outputs, *(labels[x] for x in labels if x not in weights)) if key in taken]:
        raise GraphError(f"{listed(dict.fromkeys(clashes))} cannot name both a parameter and another variable")
    store_parameters(model, weights)

    stored = {x: stored_names(model)[x] for x in weights}
    stored_variables = {key: Variable.from_numpy_array(model.parameters.lazy(key), name=key) for key in stored.values()}
    unique = UniqueNames([*names, *outputs, *stored_variables])
    inputs = {leaf_names.get(x) or unique.claim(x.name or f"@{name}/input"): x for x in fed}
    copies = {x: stored_variables[key] for x, key in stored.items()} | {x: placeholder(x.shape, x.dtype) for x in fed}
    marked = {labels[y]: y for call in calls for y in call.outputs if y in labels}
    program = Program(inputs, {**outputs, **marked}, name)
    return rewrite(program, lambda call, new: apply(call.type, new, call.arguments, call.name), copies)


def _labels(outputs: Mapping[str, Variable], names: Mapping[str, Variable]) -> dict[Variable, str]:
    """One name for each variable. Its name as an output wins."""
    for argument, variables in (("outputs", outputs), ("names", names)):
        if not isinstance(variables, Mapping):
            raise UsageError(f'{argument} takes variables by name, such as {{"y": y}}, not {type(variables).__name__}')
        for key, variable in variables.items():
            if not key or not isinstance(key, str) or not isinstance(variable, Variable):
                raise UsageError(f"{argument} takes variables by name, but has {key!r}: {type(variable).__name__}")
    if not outputs:
        raise UsageError("a network needs at least one output")
    if clashes := [key for key, variable in names.items() if outputs.get(key, variable) is not variable]:
        raise UsageError(f"`outputs` and `names` give {listed(clashes)} to different variables")
    return {variable: key for key, variable in (*names.items(), *outputs.items())}


def _is_parameter(leaf: Variable, is_named: bool) -> bool:
    """Scripts for nnabla fill their inputs with data before they save, so values alone do not make a parameter."""
    return stored_tensor(leaf) is not None and (isinstance(leaf, Parameter) or leaf.need_grad or not is_named)


def _default_batch_size(program: Program) -> int:
    shapes = [x.shape for x in program.inputs.values() if x.ndim]
    return max(int(shapes[0][0]), 1) if shapes and all(map(is_fixed, shapes)) else 1


def _with_batch(program: Program, variable_batch_size: bool) -> Program:
    made = [y for call in program.calls if not call.inputs for y in call.outputs]
    if program.has_variable_batch or any(follows_batch(dim) for y in made for dim in y.shape):
        return program if variable_batch_size else fix_batch(program)
    return with_variable_batch(program) if variable_batch_size else program


def _set_initializers(message: "pb.Network", model: Model, initializers: Mapping[str, tuple[str, float]]) -> None:
    variables = {variable.name: variable for variable in message.variable}
    require("variable", initializers, variables)
    layers = [(name, x) for x, name in stored_names(model).items() if name in variables and isinstance(x, Parameter)]
    for name, given in {**{name: x.initializer for name, x in layers if x.initializer}, **initializers}.items():
        if not isinstance(given, tuple | list) or len(given) != 2:
            raise UsageError(f'the initializer of "{name}" must be a pair such as ("Normal", 0.01), not {given!r}')
        variables[name].initializer.CopyFrom(message_of(pb.Initializer, type=given[0], multiplier=given[1]))
