"""Finds the layers of a file that was exported at one size which go on using that size at another."""

import onnx

from netfmt.errors import listed, warn
from netfmt.formats.onnx.cutting import shape_of
from netfmt.formats.onnx.file import OnnxFile, name_of
from netfmt.graph.program import Program


def warn_of_held_sizes(file: OnnxFile, program: Program) -> None:
    """`file` is as it was saved, and `program` has the caller's input shapes."""
    graph = file.proto.graph
    variables = {y.name: y for call in program.calls for y in call.outputs} | program.inputs

    def is_resized(name: str, saved: tuple[int | str, ...]) -> bool:
        shape = variables[name].shape if name in variables else ()
        return any(isinstance(was, int) and was != now for was, now in zip(saved[1:], shape[1:]))

    if not any(is_resized(port.name, shape_of(port.type) or ()) for port in graph.input):
        return
    shapes = {name: shape_of(value_type) or () for name, value_type in file.inferred_types().items()}
    constants = {*file.weights, *(node.output[0] for node in graph.node if node.op_type == "Constant")}

    def holds_size(node: onnx.NodeProto) -> bool:
        x, y = node.input[0], node.output[0]
        if node.op_type == "Resize":
            return not constants.isdisjoint(node.input[3:])
        if node.op_type in ("AveragePool", "MaxPool", "LpPool"):
            return any(each.name == "kernel_shape" and tuple(each.ints) == shapes[x][2:] for each in node.attribute)
        # The -1 that was meant for the batch takes up the other sizes.
        kept_batch = node.op_type == "Reshape" and node.input[-1] in constants and shapes[x][:1] == shapes[y][:1]
        return kept_batch and y in variables and variables[x].shape[:1] != variables[y].shape[:1]

    known = (node for node in graph.node if node.input and {node.input[0], node.output[0]} <= shapes.keys())
    if held := [name_of(x) for x in known if is_resized(x.input[0], shapes[x.input[0]]) and holds_size(x)]:
        warn(
            f"{file.name}: {listed(held)} kept the sizes that it was exported at, so the outputs may not be what was "
            "meant at others. Export it again with dynamic axes"
        )
