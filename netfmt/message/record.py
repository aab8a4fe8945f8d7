"""From a Program to the messages that store it."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

from netfmt.errors import UnsupportedError, UsageError, rewording
from netfmt.graph.catalogue import spec_of
from netfmt.graph.dims import BATCH, Symbolic, at_batch, depends_on_data
from netfmt.graph.names import ParameterNames, UniqueNames
from netfmt.graph.program import Program, swap
from netfmt.graph.variable import Call, Variable, apply, stored_tensor
from netfmt.message.float32 import dtypes_at_ends
from netfmt.message.selection import IMAGE_SCALE_KEY
from netfmt.message.storable import storable
from netfmt.model.model import Model
from netfmt.model.tensors import Tensors
from netfmt.schema import messages as pb


class Recording(NamedTuple):
    network: "pb.Network"
    parameters: Tensors


def record(program: Program) -> Recording:
    """Write a program down. Inputs and outputs take their keys as names; other variables keep theirs if they can."""
    return _record(storable(program))


def _record(program: Program, spell: Callable[[str], str] = str) -> Recording:
    program = _with_own_outputs(program)
    names = {variable: name for name, variable in (*program.inputs.items(), *program.outputs.items())}
    parameters = Tensors()
    parameter_names, taken = ParameterNames(), set(names.values())
    # Named parameters choose first, so that a generated name never takes theirs.
    for variable in sorted(program.parameters, key=lambda variable: not variable.name):
        # An output called "fc" rules out a parameter of that name, but not the scope of "fc/W".
        while variable not in names or names[variable] in taken:
            names[variable] = parameter_names.claim(spell(variable.name) or f"@{program.name}/constant")
    for variable in program.parameters:
        tensor = stored_tensor(variable)
        assert tensor is not None
        parameters[names[variable]] = tensor
        if not variable.need_grad:
            parameters.frozen.add(names[variable])

    network = pb.Network(name=program.name, batch_size=program.batch_size)
    variable_names, function_names = UniqueNames(names.values()), UniqueNames()
    declared: set[Variable] = set()

    def declare(variable: Variable, fallback: str, computed: bool = False) -> str:
        if variable not in names:
            names[variable] = variable_names.claim(spell(variable.name) or f"@{program.name}/{fallback}")
        if variable not in declared:
            declared.add(variable)
            entry = network.variable.add(name=names[variable])
            entry.type = "Parameter" if names[variable] in parameters else "Buffer"
            entry.shape.dim.extend(_declared_shape(variable, program.batch_size, computed))
        return names[variable]

    for variable in program.inputs.values():
        declare(variable, "input")
    for call in program.calls:
        function = network.function.add(name=function_names.claim(call.name or call.type), type=call.type)
        function.input.extend([declare(variable, "input") for variable in call.present_inputs])
        function.output.extend([declare(variable, f"{call.type}_out", computed=True) for variable in call.outputs])
        _write_arguments(function, call)
    return Recording(network, parameters)


def inference_model(program: Program, is_foreign: bool = False) -> Model:
    """A model of one network, with an executor that runs it. A foreign program is adapted to nnabla's ways."""
    stored = _with_all_inputs_used(_without_scalar_constants(storable(program, is_foreign)))
    network, parameters = _record(stored, ascii_name if is_foreign else str)
    model = Model(parameters=parameters, metadata=program.metadata)
    model.proto.network.append(network)
    executor = model.proto.executor.add(name="runtime", network_name=network.name)
    if program.metadata.get(IMAGE_SCALE_KEY) == "1":
        executor.no_image_normalization = True
    for name in stored.inputs:
        executor.data_variable.add(variable_name=name, data_name=name)
    for name in program.outputs:
        executor.output_variable.add(variable_name=name, data_name=name)
    for name in parameters:
        executor.parameter_variable.add(variable_name=name)
    model.dtypes = dtypes_at_ends(program)
    return model


def loaded_model(program: Program) -> Model:
    """`inference_model` for `load`, which has to refuse what nnabla's message cannot hold, though others may."""
    advice = ". That is a limit of nnabla, whose message `load` gives. `convert` reaches other formats without it"
    with rewording(lambda message: message + advice, UnsupportedError, UsageError):
        return inference_model(program, is_foreign=True)


def _without_scalar_constants(program: Program) -> Program:
    """nnabla's C++ runtime reads a stored tensor of rank 0 as zero, without a word. It reads one of shape (1,)."""
    scalars = [x for x in program.parameters if x.ndim == 0 and not x.need_grad]
    swapped = {x: Variable.from_numpy_array(x.d.reshape(1), name=x.name).reshape(()) for x in scalars}
    return swap(program, swapped)


def _with_all_inputs_used(program: Program) -> Program:
    """nnabla cannot feed an input that no function reads, so each such input gets a reader whose result is unused."""
    read = {variable for call in program.calls for variable in call.present_inputs}
    read |= {variable for name, variable in program.outputs.items() if name not in program.inputs}
    names = UniqueNames([*program.inputs, *program.outputs])
    idle = [x for x in program.inputs.values() if x not in read]
    readers = {names.claim(f"@{program.name}/unused"): apply("Identity", [x], {})[0] for x in idle}
    return dataclasses.replace(program, outputs=program.outputs | readers) if idle else program


def _with_own_outputs(program: Program) -> Program:
    """A variable has one name, so an output that is also an input, a parameter or another output needs a copy."""
    named = {*program.inputs.values(), *program.parameters}
    outputs = {}
    for name, variable in program.outputs.items():
        needs_copy = variable in named and program.inputs.get(name) is not variable
        outputs[name] = apply("Identity", [variable], {})[0] if needs_copy else variable
        named.add(variable)
    return dataclasses.replace(program, outputs=outputs)


def _declared_shape(variable: Variable, batch_size: int, computed: bool) -> list[int]:
    # Loaders work out computed shapes again, so a multiple of the batch can be stored at its present size.
    sized = at_batch(variable.shape, batch_size) if computed else variable.shape
    return [
        -1 if dim == BATCH else 1 if depends_on_data(dim) else int(size) for dim, size in zip(variable.shape, sized)
    ]


def _write_arguments(function: "pb.Function", call: Call) -> None:
    spec = spec_of(call.type)
    if spec.field is None:
        return
    holder: Any = getattr(function, spec.field)
    holder.SetInParent()
    for name, value in call.arguments.items():
        argument = spec.arguments[name]
        if not argument.repeated:
            setattr(holder, name, value)
            continue
        values = [-1 if isinstance(item, Symbolic) else item for item in value]
        (getattr(holder, name).dim if argument.is_shape else getattr(holder, name)).extend(values)


def ascii_name(name: str) -> str:
    """nnabla's NnpLoader fails on any other name."""
    return name if name.isascii() else name.encode("ascii", "backslashreplace").decode().replace("\\", "")
