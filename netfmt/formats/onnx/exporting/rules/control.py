"""Loops and branches. A body reads what it captures straight from the graph around it."""

from collections.abc import Sequence

from netfmt.formats.onnx.exporting.writer import OnnxValue, OnnxWriter, Subgraph, exports
from netfmt.graph.dims import size_of
from netfmt.graph.dtypes import BOOL, INT64
from netfmt.graph.program import Program


def _written(op: OnnxWriter, body: Program, inputs: Sequence[OnnxValue]) -> list[OnnxValue]:
    from netfmt.formats.onnx.exporting.translation import write_calls  # which imports the rules

    return write_calls(op, body, inputs)


def _node(op: OnnxWriter, op_type: str, *operands: object, **attributes: object) -> Sequence[OnnxValue]:
    dtypes = [y.dtype for y in op.call.outputs]
    return op.several(op_type, len(dtypes), *operands, dtypes=dtypes, **attributes)


@exports("Scan")
def scan(op: OnnxWriter, *inputs: OnnxValue, body: Program, states: int, sequences: int) -> Sequence[OnnxValue]:
    own, captured = inputs[: states + sequences], inputs[states + sequences :]
    ports = [(x.dtype, x.shape) for x in body.inputs.values()][: len(own)]
    step = op.subgraph(ports, lambda *given: _written(op, body, [*given, *captured]))
    return _node(op, "Scan", *own, body=step, num_scan_inputs=sequences)


@exports("Loop")
def loop(
    op: OnnxWriter, go: OnnxValue, *inputs: OnnxValue, body: Program, states: int, most: int
) -> Sequence[OnnxValue]:
    """After no step at all, a runtime cannot tell the shape of a slice, so the results are padded as vectors."""
    own, captured = inputs[:states], inputs[states:]
    ports = [(INT64, ()), (BOOL, ()), *((x.dtype, x.shape) for x in own)]
    step = op.subgraph(ports, lambda _count, _go, *given: _written(op, body, [*given, *captured]))
    results = list(_node(op, "Loop", op.constant(most), go, *own, body=step))
    for at, y in enumerate(op.call.outputs[states:], states):
        values = op.Reshape(results[at], [-1])
        zeros = op.Expand(op.constant(0, y.dtype), op.constant([size_of(y.shape)]) - op.Shape(values))
        results[at] = op.Concat(values, zeros, axis=0).reshape(y.shape)
    return results


@exports("If")
def if_(
    op: OnnxWriter, condition: OnnxValue, *inputs: OnnxValue, then: Program, otherwise: Program
) -> Sequence[OnnxValue]:
    def branch(body: Program) -> Subgraph:
        return op.subgraph([], lambda: _written(op, body, inputs))

    return _node(op, "If", condition, then_branch=branch(then), else_branch=branch(otherwise))
