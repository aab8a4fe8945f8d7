"""Builds small ONNX models, draws inputs for them, and runs them in ONNX Runtime."""

import io
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import netfmt
from netfmt.formats.reading import Reading
from netfmt.message.selection import Selection

B = "batch"


@dataclass(frozen=True)
class Input:
    """An input of the model. Integers are drawn from `low` up to `high`, and so are floats if `whole` is set."""

    shape: tuple
    dtype: str = "float32"
    low: float = -2
    high: float = 2
    whole: bool = False

    def draw(self, batch, random, **sizes):
        values = random.uniform(self.low, self.high, [{B: batch, **sizes}.get(dim, dim) for dim in self.shape])
        return (np.floor(values) if self.whole or "float" not in self.dtype else values).astype(self.dtype)

    def declared(self, name):
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype)), self.shape)


@dataclass(frozen=True)
class Case:
    model: onnx.ModelProto
    inputs: dict

    def feed(self, batch, **sizes):
        random = np.random.default_rng(batch)
        return {name: port.draw(batch, random, **sizes) for name, port in self.inputs.items()}

    def expected(self, batch, **sizes):
        return run_in_onnx_runtime(self.model, self.feed(batch, **sizes))

    def imported(self, **options):
        shapes = {
            name: [-1 if dim == B else dim for dim in x.shape] for name, x in self.inputs.items() if B in x.shape[1:]
        }
        options.setdefault("input_shapes", shapes)
        return netfmt.load(io.BytesIO(self.model.SerializeToString()), **options)

    def program(self, **options):
        """The typed graph, with none of nnabla's limits."""
        reading = Reading.of(io.BytesIO(self.model.SerializeToString()), input_shapes=options.pop("input_shapes", None))
        return reading.changed(**options).program(Selection())


def weights(*shape, low=-1, high=1):
    return np.random.default_rng(shape).uniform(low, high, shape).astype(np.float32)


def floats(*values):
    return np.array(values, np.float32)


def node(operator, *operands, opset=18, outputs=1, **attributes):
    """One node. A tuple is the shape of a float input, None is an absent input, and anything else is a constant."""
    names = ["" if operand is None else f"in{index}" for index, operand in enumerate(operands)]
    results = [f"out{index}" for index in range(outputs)]
    graph = helper.make_graph([helper.make_node(operator, names, results, **attributes)], operator, [], [])
    return _case(graph, {name: operand for name, operand in zip(names, operands) if name}, results, opset)


def graph(nodes, opset=18, outputs="y", functions=(), **operands):
    """Nodes in ONNX's text syntax. The operands are as for `node`."""
    case = _case(onnx.parser.parse_graph(f"main () => () {{ {nodes} }}"), operands, outputs.split(), opset)
    for text in functions:
        header = f'<domain: "local", opset_import: ["": {opset}, "local": 1]>'
        case.model.functions.append(onnx.parser.parse_function(f"{header} {text}"))
    if "local." in nodes:
        case.model.opset_import.append(helper.make_opsetid("local", 1))
    return case


def _case(graph, operands, outputs, opset):
    inputs = {}
    for name, operand in operands.items():
        if isinstance(operand, tuple | Input):
            inputs[name] = operand if isinstance(operand, Input) else Input(operand)
            graph.input.append(inputs[name].declared(name))
        else:
            array = np.asarray(operand, np.float32 if isinstance(operand, float) else None)
            graph.initializer.append(numpy_helper.from_array(array, name))
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
    return Case(helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9), inputs)


def run_in_onnx_runtime(model, feed):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, feed)))


def assert_same(results, expected):
    assert list(results) == list(expected)
    for name, want in expected.items():
        assert results[name].shape == want.shape, name
        np.testing.assert_allclose(results[name].astype(float), want.astype(float), rtol=1e-4, atol=2e-5, err_msg=name)
