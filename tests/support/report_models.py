"""Small models for the tests of the reports and the commands."""

import io

import numpy as np

import netfmt
from netfmt import functions as F

HOSTILE = '[red]\x1b[2J\n"<b>&amp;\\N\u202e日本語'


def from_text(text, parameters=None):
    model = netfmt.load(io.BytesIO(text.encode()))
    model.parameters.update(parameters or {})
    return model


def model_of(inputs, outputs, **contents):
    contents["networks"] = [{"name": "net", "batch_size": 2, "outputs": outputs, "names": inputs}]
    contents["executors"] = [{"name": "run", "network": "net", "data": list(inputs), "output": list(outputs)}]
    archive = io.BytesIO()
    netfmt.save(archive, contents, include_solver_state=True)
    return netfmt.load(io.BytesIO(archive.getvalue()))


def residual(blocks):
    layers, x = netfmt.Layers(seed=0), netfmt.Variable([2, 3])
    h = x
    for block in range(blocks):
        h = F.relu(h + layers.affine(F.tanh(layers.affine(h, 4, name=f"up{block}")), 3, name=f"down{block}"))
    return model_of({"x": x}, {"y": h})


def training():
    """Two affine layers, with Adam at step 3."""
    model = residual(1)
    model.proto.training_config.max_epoch = 5
    model.proto.dataset.add(name="digits", uri="digits.csv", batch_size=2)
    model.proto.monitor.add(name="error", network_name="net").monitor_variable.add(variable_name="y")
    optimizer = model.proto.optimizer.add(name="opt", network_name="net", dataset_name=["digits"])
    optimizer.solver.type = "Adam"
    optimizer.solver.adam_param.alpha, optimizer.solver.adam_param.beta1 = 0.001, 0.9
    states = model.solver_states["opt"] = {}
    for name, weight in model.parameters.items():
        optimizer.parameter_variable.add(variable_name=name, learning_rate_multiplier=1)
        states[name] = netfmt.SolverState(3, {"mean": np.ones_like(weight), "var": np.ones_like(weight)})
    return model


def looped():
    """A layer that runs five times, each time with weights of its own, as Neural Network Console writes it."""
    text = """
    network {
      name: "net" batch_size: 2
      repeat_info { id: "L" times: 5 }
      variable { name: "x" type: "Buffer" shape { dim: -1 dim: 3 } }
      variable { name: "start" type: "Buffer" repeat_id: "L" shape { dim: -1 dim: 3 } }
      variable { name: "fc{L}/affine/W" type: "Parameter" repeat_id: "L" shape { dim: 3 dim: 3 } }
      variable { name: "h" type: "Buffer" repeat_id: "L" shape { dim: -1 dim: 3 } }
      variable { name: "y" type: "Buffer" shape { dim: -1 dim: 3 } }
      function { name: "end" type: "RepeatEnd" input: "h" output: "y" repeat_param { repeat_id: "L" times: 5 } }
      function { name: "start" type: "RepeatStart" repeat_id: "L" input: "x" input: "h" output: "start"
                 repeat_param { repeat_id: "L" times: 5 } }
      function { name: "Affine" type: "Affine" repeat_id: "L" input: "start" input: "fc{L}/affine/W" output: "h"
                 affine_param { base_axis: 1 } }
    }
    executor {
      name: "run" network_name: "net"
      data_variable { variable_name: "x" } output_variable { variable_name: "y" }
      parameter_variable { variable_name: "fc{L}/affine/W" }
    }
    """
    return from_text(text, {f"fc[{index}]/affine/W": np.ones((3, 3), np.float32) for index in range(5)})


def hostile():
    """Every name is one that a terminal, DOT, Mermaid or HTML would act on."""
    model = training()
    network, executor = model.proto.network[0], model.proto.executor[0]
    rename(model, "x", HOSTILE)
    network.name = executor.name = executor.network_name = network.function[1].name = HOSTILE
    model.metadata[HOSTILE] = HOSTILE
    model.parameters[HOSTILE] = np.float32([np.nan, np.inf])
    return model


def rename(model, old, new):
    """Rename a variable of the first network, and in its executor."""
    network, executor = model.proto.network[0], model.proto.executor[0]
    next(variable for variable in network.variable if variable.name == old).name = new
    for names in (names for function in network.function for names in (function.input, function.output)):
        names[:] = [new if name == old else name for name in names]
    for entry in (*executor.data_variable, *executor.output_variable, *executor.parameter_variable):
        if entry.variable_name == old:
            entry.variable_name = new
    if old in model.parameters:
        model.parameters[new] = model.parameters.pop(old)
