"""Loops and branches. Each body is a method of the module."""

from netfmt.formats.torch.syntax import call
from netfmt.formats.torch.writer import TorchValue, Writer, exports
from netfmt.graph.program import Program


def _results(code: Writer, expression: str) -> list[TorchValue]:
    return code.unpack(expression, [y.dtype for y in code.call.outputs])


@exports("Scan")
def scan(code: Writer, *inputs: TorchValue, body: Program, states: int, sequences: int) -> list[TorchValue]:
    step, captured = code.module.add_method(
        "step", body, ["state"] * states + ["x"] * sequences, inputs[states + sequences :]
    )
    return _results(
        code, call("scan", step, list(inputs[:states]), list(inputs[states : states + sequences]), *captured)
    )


@exports("Loop")
def loop(code: Writer, go: TorchValue, *inputs: TorchValue, body: Program, states: int, most: int) -> list[TorchValue]:
    step, captured = code.module.add_method("step", body, ["state"] * states, inputs[states:])
    stacks = [code.filled(y.shape, 0, y.dtype) for y in code.call.outputs[states:]]
    return _results(code, call("loop", step, go, most, list(inputs[:states]), stacks, *captured))


@exports("If")
def branch(
    code: Writer, condition: TorchValue, *inputs: TorchValue, then: Program, otherwise: Program
) -> list[TorchValue]:
    when_true, captured = code.module.add_method("when_true", then, [], inputs)
    when_false, _ = code.module.add_method("when_false", otherwise, [], inputs)
    return _results(code, call("branch", condition, when_true, when_false, *captured))
