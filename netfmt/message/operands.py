"""A file leaves absent inputs out, which shifts the later ones. This puts them back in their places."""

from collections.abc import Mapping, Sequence
from typing import Any

from netfmt.errors import ShapeError
from netfmt.graph.catalogue import FunctionSpec
from netfmt.graph.variable import Variable


def aligned(spec: FunctionSpec, inputs: Sequence[Variable], arguments: Mapping[str, Any]) -> list[Variable | None]:
    """One entry for each input that the function declares, None where it is absent."""
    if spec.inputs and spec.inputs[0].variadic:
        return list(inputs)
    absent = _absent(spec.type, inputs, arguments)
    remaining = iter(inputs)
    placed = [None if port.name in absent else next(remaining, None) for port in spec.inputs]
    if next(remaining, None) is not None:
        raise ShapeError(f"{spec.type} has {len(inputs)} inputs, which is too many")
    return placed


def _absent(function_type: str, inputs: Sequence[Variable], arguments: Mapping[str, Any]) -> set[str]:
    if "no_bias" in arguments:
        return {name for name, flag in (("beta", "no_bias"), ("gamma", "no_scale")) if arguments[flag]}
    if function_type in ("RNN", "GRU", "LSTM") and arguments["num_layers"] == 1:
        return {"weight"}
    if function_type == "DeformableConvolution" and len(inputs) == 4 and inputs[3].ndim == 1:
        return {"mask"}
    if function_type == "FusedConvolution":
        # A bias and batch normalization exclude each other.
        if len(inputs) >= 6:
            return {"bias"}
        has_bias = len(inputs) > 2 and inputs[2].ndim == 1
        return {"beta", "gamma", "mean", "variance"} | (set() if has_bias else {"bias"})
    return set()
