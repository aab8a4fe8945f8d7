"""What the user must know about an import, gathered so that each kind is said once."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from netfmt.errors import listed, warn
from netfmt.formats.onnx.importing.dtypes import is_integer, is_wide
from netfmt.formats.onnx.importing.values import Computed, Constant, Value
from netfmt.graph.dtypes import EXACT_INTEGERS

_MULTIPLYING = {"BitShift", "CumProd", "Einsum", "Gemm", "MatMul", "Mul", "Pow", "ReduceProd", "ReduceSumSquare"}
_LOCATING = {"ArgMax", "ArgMin"}


@dataclass
class Findings:
    """What one conversion met.

    Attributes:
        exact_batches: for each MaxPool that gives indices, the largest batch at which float32 holds them.
        squeezes_batch: a Squeeze with no axes kept the batch, which ONNX drops when it is 1.
        counts_batch: a node on sizes alone runs in the network. At a fixed batch it might be folded.
    """

    dtypes: set[str] = field(default_factory=set)
    large_products: list[str] = field(default_factory=list)
    exact_batches: list[int] = field(default_factory=list)
    empty_inputs: list[str] = field(default_factory=list)
    squeezes_batch: bool = False
    counts_batch: bool = False

    def note(self, operator: str, name: str, inputs: Sequence[Value], results: Sequence[Value]) -> None:
        """Take in a node that the network computes, and mark its unbounded results."""
        self.counts_batch |= not any(isinstance(value, Computed) for value in inputs)
        for result in results:
            if not isinstance(result, Computed):
                continue
            self.dtypes.add(result.dtype.name)
            if is_wide(result.dtype) and operator not in _LOCATING:
                result.unbounded = any(map(_is_unbounded, inputs))
                if result.unbounded and operator in _MULTIPLYING:
                    self.large_products.append(name)

    def report(self, filename: str) -> None:
        if self.empty_inputs:
            warn(f"{filename}: an input with no elements is left out: {listed(self.empty_inputs)}")
        if floats := sorted({"float16", "float64"} & self.dtypes):
            warn(f"{filename}: nnabla computes in float32 what the model computes in {' and '.join(floats)}")
        if self.large_products:
            warn(
                f"{filename}: nnabla rounds integers past {EXACT_INTEGERS:,}, "
                f"which the products of {listed(self.large_products)} may reach"
            )
        if largest := min(self.exact_batches, default=0):
            warn(f"{filename}: nnabla rounds integers, so MaxPool's indices are right up to a batch of {largest:,}")
        if self.squeezes_batch:
            warn(f"{filename}: a Squeeze with no axes drops a batch of 1 in ONNX, but the archive keeps that axis")


def _is_unbounded(value: Value) -> bool:
    if isinstance(value, Constant):
        return is_integer(value.dtype) and bool((np.square(value.at_batch(1), dtype=float) > EXACT_INTEGERS).any())
    return isinstance(value, Computed) and (value.unbounded or value.dtype.kind == "f")
