"""Checks an exported model and runs it in ONNX Runtime."""

import numpy as np
import onnx

from netfmt.formats.onnx.exporting import to_onnx
from netfmt.graph.program import Program
from netfmt.graph.variable import Variable
from netfmt.runtime import Session


def checked(program, opset=None):
    model = to_onnx(program, opset)
    onnx.checker.check_model(model, full_check=True)
    return model


def exported(x, y, opset=None):
    return checked(Program({"x": x}, {"y": y}), opset)


def result(model, x):
    return Session(model).run({"x": x})["y"]


def operators(model):
    return [node.op_type for node in model.graph.node]


def dimensions(port):
    return [dim.dim_param or dim.dim_value or None for dim in port.type.tensor_type.shape.dim]


def random(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def weight(*shape, name=""):
    return Variable.from_numpy_array(random(*shape), name=name)
