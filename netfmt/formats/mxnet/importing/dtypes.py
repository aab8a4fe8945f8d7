"""The dtype that MXNet gives each result, and the float32 values that stand for it."""

from collections.abc import Sequence

from netfmt import functions as F
from netfmt.formats.mxnet.records import DTYPES
from netfmt.formats.mxnet.symbol import Node
from netfmt.graph.build.arithmetic import truncate, wrapped
from netfmt.graph.variable import Variable

LOWEST = -3.4028234663852886e38  # of float32

# The input whose dtype the result has, where that is not the first.
_DTYPE_INPUT = {"Embedding": 1, "where": 1}
_FLOAT_UNLESS_TOLD = ("one_hot", "argsort")


def is_integer(dtype: str) -> bool:
    return "float" not in dtype


def as_type(x: Variable, dtype: str) -> Variable:
    """The float32 values that stand for `x` once C has cast it to `dtype`."""
    if dtype == "bool":
        return F.not_equal_scalar(x, 0)
    if dtype in ("uint8", "int8"):
        return wrapped(truncate(x), dtype)
    return truncate(x) if is_integer(dtype) else x


def result_dtype(node: Node, output: int, inputs: Sequence[str]) -> str:
    told: str = node.get("dtype", str | None) or node.get("out_dtype", str | None) or ""
    if node.op in ("shape_array", "size_array"):
        return "int64"
    if node.op == "topk":
        gives_indices = output == 1 or node.get("ret_typ", str, "indices") == "indices"
        return (told or "float32") if gives_indices else inputs[0]
    if told in DTYPES and node.op not in ("zeros_like", "ones_like"):  # which MXNet lets have any argument
        return told
    return "float32" if node.op in _FLOAT_UNLESS_TOLD else inputs[_DTYPE_INPUT.get(node.op, 0)]
