"""Changes to a model that stays in nnabla's own form."""

import dataclasses
from collections.abc import Callable, Collection, Mapping, MutableSequence
from typing import Any

import numpy as np

from netfmt.errors import GraphError, UsageError, collecting_warnings, listed, warn
from netfmt.graph.dims import OPEN
from netfmt.graph.wiring import free_inputs, loose_outputs
from netfmt.message.loops import unroll
from netfmt.message.parameters import drawn_values, require_shape, stored_name
from netfmt.message.record import inference_model
from netfmt.message.selection import Selection, chosen
from netfmt.message.trace import require_batch_size, trace
from netfmt.model.model import Model
from netfmt.model.tensors import Array, LazyTensor, Tensor, Tensors, array_of
from netfmt.schema import messages as pb


def selected(model: Model, selection: Selection) -> Model:
    """A copy of the model with only what `selection` asks for."""
    if selection.inputs or selection.outputs or selection.input_shapes:
        cut = inference_model(trace(model, dataclasses.replace(selection, batch_size=None)))
        with collecting_warnings():
            cut.proto.executor[0].no_image_normalization |= chosen(model.proto, selection)[1].no_image_normalization
        is_picked = selection.executor is not None or selection.network is not None
        _carry_training(model, cut, not is_picked, keeps_inputs=not (selection.inputs or selection.input_shapes))
        cut.metadata, cut.members = model.metadata, model.members
        return selected(cut, Selection(batch_size=selection.batch_size))
    model = model.copy()
    if selection.executor is not None or selection.network is not None:
        network, executor = chosen(model.proto, selection)
        _keep(model.proto.executor, lambda other: other.name == executor.name)
        if executor.generator_variable and not model.proto.executor:
            model.proto.executor.append(_executor_for(network, executor))
        if model.proto.optimizer or model.proto.monitor or model.solver_states:
            warn(f'only network "{network.name}" is kept, so the training set-up is dropped')
        _drop_training(model, {network.name})
    if selection.batch_size:
        if not model.proto.network:
            raise UsageError("the model holds weights but no network, so it has no batch size")
        for network in model.proto.network:
            _set_batch_size(network, selection.batch_size)
    if selection.init:
        for network in model.proto.network:
            flat = unroll(network)
            weights = [name for name, variable in flat.variables.items() if variable.type == "Parameter"]
            missing = [name for name in weights if not stored_name(flat, name, model.parameters)]
            model.parameters.absorb(Tensors(drawn_values(flat, missing)))
        require_weights(model, "They have no initializer either")
    return model


def _carry_training(model: Model, cut: Model, is_wanted: bool, keeps_inputs: bool) -> None:
    """What still applies to a cut model: the users of other networks, and those whose losses it still computes."""
    name, kept = cut.proto.network[0].name, {variable.name for variable in cut.proto.network[0].variable}
    flat = unroll(next(network for network in model.proto.network if network.name == name))
    dropped = []
    for section, watched in (("optimizer", "loss_variable"), ("monitor", "monitor_variable")):
        for user in getattr(model.proto, section):
            still_computes = keeps_inputs and all(entry.variable_name in kept for entry in getattr(user, watched))
            if not is_wanted or (user.network_name == name and not still_computes):
                dropped.append(user.name)
                continue
            copy = getattr(cut.proto, section).add()
            copy.CopyFrom(user)
            if user.network_name == name:
                _keep(copy.data_variable, lambda entry: entry.variable_name in kept)
                copy.ClearField("generator_variable")  # they are functions now
            if user.network_name == name and section == "optimizer":
                rates = {entry.variable_name: entry.learning_rate_multiplier for entry in user.parameter_variable}
                copy.ClearField("parameter_variable")
                for weight in cut.parameters.keys() & flat.variables.keys():
                    rate = rates.get(weight, rates.get(flat.variables[weight].name, 0))
                    copy.parameter_variable.add(variable_name=weight, learning_rate_multiplier=rate)
                copy.parameter_variable.sort(key=lambda entry: entry.variable_name)
    users: list[pb.Optimizer | pb.Monitor] = [*cut.proto.optimizer, *cut.proto.monitor]
    needed = {user.network_name for user in users} - {name}
    cut.proto.network.extend(network for network in model.proto.network if network.name in needed)
    datasets = {dataset for user in users for dataset in user.dataset_name}
    cut.proto.dataset.extend(dataset for dataset in model.proto.dataset if dataset.name in datasets)
    for config in ("global_config", "training_config"):
        if users and model.proto.HasField(config):
            getattr(cut.proto, config).CopyFrom(getattr(model.proto, config))
    for weight, tensor in model.parameters.lazy_items() if needed else ():
        if weight not in cut.parameters:
            cut.parameters[weight] = tensor
            cut.parameters.frozen |= {weight} & model.parameters.frozen
    for optimizer in cut.proto.optimizer:
        if states := model.solver_states.get(optimizer.name):
            cut.solver_states[optimizer.name] = {key: state for key, state in states.items() if key in cut.parameters}
    if dropped := list(dict.fromkeys([*dropped, *model.solver_states.keys() - cut.solver_states.keys()])):
        warn(f"the cut network has no use for {listed(dropped)}, so that training set-up is dropped")


def freeze_weights(model: Model, names: Collection[str]) -> None:
    """In the optimizers too, where a rate of 0 stops nnabla's trainer. That rejects any state of such a weight."""
    flats = {network.name: unroll(network) for network in model.proto.network}
    stopped = []
    for optimizer in model.proto.optimizer:
        # An entry for a loop's weights names them all.
        members: dict[str, set[str]] = {}
        if flat := flats.get(optimizer.network_name):
            for name, variable in flat.variables.items():
                members.setdefault(variable.name, set()).add(stored_name(flat, name, model.parameters) or name)
        for entry in optimizer.parameter_variable:
            weights = members.get(entry.variable_name, {entry.variable_name})
            if weights.issubset(names):
                stopped.append(entry)
            elif not weights.isdisjoint(names):
                raise UsageError(f'optimizer "{optimizer.name}" has one rate for {listed(sorted(weights))}')
    for entry in stopped:
        entry.learning_rate_multiplier = 0
    model.parameters.frozen.update(names)
    for name, states in model.solver_states.items():
        model.solver_states[name] = {key: state for key, state in states.items() if key not in names}


def deployed(model: Model) -> Model:
    """A copy with only what its executors need: no training networks, set-up or solver state."""
    model = model.copy()
    run = {executor.network_name for executor in model.proto.executor}
    _drop_training(model, run or {network.name for network in model.proto.network})
    return model


def require_weights(model: Model, advice: str = "Give their file too") -> list[str]:
    """Refuse a model whose networks lack a weight, or have one of another shape. Returns the weights left unused."""
    needed = _needed_weights(model)
    if missing := [name for name in needed if name not in model.parameters]:
        unused = [name for name in model.parameters if name not in needed]
        advice = f"Unused: {listed(unused)}. See --rename and --strip-prefix" if unused else advice
        raise GraphError(f"the model has no values for the weights {listed(missing)}. {advice}")
    for name, declared in needed.items():
        require_shape(name, model.parameters.lazy(name), declared)
    return [name for name in model.parameters if name not in needed]


def renamed_tensors(tensors: Tensors, names: Mapping[str, str]) -> Tensors:
    renamed = Tensors({names.get(name, name): tensor for name, tensor in tensors.lazy_items()})
    renamed.frozen = {names.get(name, name) for name in tensors.frozen}
    return renamed


def renamed(model: Model, names: Mapping[str, str]) -> Model:
    """A copy with some weights renamed, in its networks and solver state too."""
    model = model.copy()
    model.parameters = renamed_tensors(model.parameters, names)
    for optimizer, states in model.solver_states.items():
        model.solver_states[optimizer] = {names.get(name, name): state for name, state in states.items()}
    for network in model.proto.network:
        declared = {variable.name for variable in network.variable}
        if looped := [name for name in unroll(network).variables if name in names and name not in declared]:
            raise UsageError(f"{listed(looped)} cannot be renamed: a loop makes these names")
        for variable in network.variable:
            variable.name = names.get(variable.name, variable.name)
        if len({variable.name for variable in network.variable}) < len(declared):
            raise UsageError(f'after renaming, two variables of network "{network.name}" would have one name')
        for function in network.function:
            function.input[:] = [names.get(name, name) for name in function.input]
    for user in (*model.proto.optimizer, *model.proto.monitor, *model.proto.executor):
        for field, entries in user.ListFields():
            for entry in entries if field.name.endswith("_variable") else ():
                entry.variable_name = names.get(entry.variable_name, entry.variable_name)
    return model


def cast(model: Model, dtype: str) -> Model:
    """A copy whose floating-point weights have another precision. Each is converted when it is read."""
    model = model.copy()
    for name, tensor in model.parameters.lazy_items():
        model.parameters[name] = cast_floats(name, tensor, dtype)
    return model


def cast_floats(name: str, tensor: Tensor, dtype: str) -> Tensor:
    if dtype not in ("float16", "float32"):
        raise UsageError(f'weights can be cast to "float16" or "float32", not "{dtype}"')
    if tensor.dtype.kind != "f" or tensor.dtype == dtype:
        return tensor

    def read() -> Array:
        try:
            with np.errstate(over="raise"):
                return array_of(tensor).astype(dtype)
        except FloatingPointError:
            raise UsageError(f'weight "{name}" has values too large for {dtype}') from None

    return LazyTensor(tensor.shape, np.dtype(dtype), read)


def _needed_weights(model: Model) -> dict[str, tuple[int, ...]]:
    """The declared shape of each weight, under the key that stores it."""
    needed = {}
    for flat in map(unroll, model.proto.network):
        for name, variable in flat.variables.items():
            if variable.type == "Parameter":
                needed[stored_name(flat, name, model.parameters) or name] = tuple(variable.shape.dim)
    return needed


def _executor_for(network: "pb.Network", stand_in: "pb.Executor") -> "pb.Executor":
    """Keeps the generators of a training network once its optimizer is gone."""
    flat, generated = unroll(network), {entry.variable_name for entry in stand_in.generator_variable}
    executor = pb.Executor(name="runtime", network_name=network.name, generator_variable=stand_in.generator_variable)
    for name in free_inputs(flat.nodes, ()):
        if name not in generated and name in flat.variables and flat.variables[name].type != "Parameter":
            executor.data_variable.add(variable_name=name, data_name=name)
    for name in loose_outputs(flat.nodes):
        executor.output_variable.add(variable_name=name, data_name=name)
    return executor


def _drop_training(model: Model, networks: Collection[str]) -> None:
    needed_before = _needed_weights(model)
    _keep(model.proto.network, lambda network: network.name in networks)
    for field in ("training_config", "dataset", "optimizer", "monitor"):
        model.proto.ClearField(field)
    model.solver_states = {}
    for name in (needed_before.keys() - _needed_weights(model).keys()) & model.parameters.keys():
        del model.parameters[name]


def _keep(entries: MutableSequence[Any], wanted: Callable[[Any], bool]) -> None:
    for position in reversed(range(len(entries))):
        if not wanted(entries[position]):
            del entries[position]


def _set_batch_size(network: "pb.Network", batch_size: int) -> None:
    require_batch_size(network, batch_size, {})
    shapes = {variable.name: variable.shape.dim for variable in network.variable}
    for function in network.function:
        if function.type == "Slice" and function.input:
            # A Slice that keeps the whole batch is stored with the old size as its stop.
            bounds, shape = function.slice_param, shapes.get(function.input[0], ())
            for axis, (dim, *cut) in enumerate(zip(shape, bounds.start, bounds.stop, bounds.step)):
                if len(bounds.stop) == len(shape) and (dim, *cut) == (-1, 0, network.batch_size, 1):
                    bounds.stop[axis] = OPEN
    network.batch_size = batch_size
