"""A node that was kept as the source has it, on its way to another format."""

from collections.abc import Callable, Sequence

from netfmt.errors import UnsupportedError
from netfmt.graph.dims import Shape, SymbolicError, is_fixed
from netfmt.graph.lowering.registry import decomposes
from netfmt.graph.operators import source  # noqa: F401 - defines the operator
from netfmt.graph.variable import Variable


@decomposes("SourceNode", ignores="attributes opsets results")
def source_node(
    *inputs: Variable | None,
    operator: str,
    reason: str,
    sizes: Shape,
    decompose: Callable[..., Sequence[Variable]] | None = None,
) -> Sequence[Variable]:
    if decompose:
        return decompose(*inputs)
    if not is_fixed(sizes):
        raise SymbolicError(reason, sizes)
    raise UnsupportedError(f"this {operator} converts only to ONNX, because {reason}")
