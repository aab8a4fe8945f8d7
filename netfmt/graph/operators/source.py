"""A node of the source that netfmt has no form of its own for, and so can only hand on to the same format."""

from typing import Any

from netfmt.graph.operators import TensorType, Typed, defines


@defines("SourceNode")
def source_node(*inputs: Typed | None, results: tuple[TensorType, ...], **_: Any) -> list[TensorType]:
    """An ONNX `operator` with its `attributes`, which means the same in each of `opsets`.

    `reason` says why no other format can have it. If numbers for some free sizes would cure that, they are in `sizes`.
    A few nodes have `decompose` instead, which builds the results from the inputs, in floats.
    """
    return list(results)
