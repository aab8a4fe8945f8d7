"""Random numbers. They have nnabla's distributions, and come from the runtime's generator."""

import numpy as np

from netfmt.errors import warn
from netfmt.formats.onnx.exporting.steps import filled
from netfmt.formats.onnx.exporting.writer import OnnxValue, OnnxWriter, exports
from netfmt.graph.dims import Shape, is_fixed, size_of


def _drawn(op: OnnxWriter, op_type: str, shape: Shape, seed: int) -> OnnxValue:
    """From the standard distribution. A negative scale in an attribute would abort ONNX Runtime."""
    warn("the network draws random numbers, so its outputs change from run to run and differ from the source's")
    attributes = {} if seed == -1 else {"seed": float(seed)}
    if shape and is_fixed(shape):
        return op.several(op_type, 1, shape=shape, **attributes)[0]
    return op.several(f"{op_type}Like", 1, filled(op, shape, 0), **attributes)[0]


@exports("Rand")
def rand(op: OnnxWriter, *, low: float, high: float, shape: Shape, seed: int) -> OnnxValue:
    return _drawn(op, "RandomUniform", shape, seed) * (high - low) + low


@exports("Randn")
def randn(op: OnnxWriter, *, mu: float, sigma: float, shape: Shape, seed: int) -> OnnxValue:
    return _drawn(op, "RandomNormal", shape, seed) * sigma + mu


@exports("Randint")
def randint(op: OnnxWriter, *, low: int, high: int, shape: Shape, seed: int) -> OnnxValue:
    return op.Min(op.Floor(_drawn(op, "RandomUniform", shape, seed) * (high - low)) + low, high - 1)


@exports("RandBinomial")
def rand_binomial(op: OnnxWriter, *, n: int, p: float, shape: Shape, seed: int) -> OnnxValue:
    trials = _drawn(op, "RandomUniform", (*shape, n), seed) < p
    return op.ReduceSum(trials.astype(np.float32), axes=[len(shape)], keepdims=0)


@exports("RandomChoice")
def random_choice(
    op: OnnxWriter, x: OnnxValue, weights: OnnxValue, *, shape: Shape, replace: bool, seed: int
) -> OnnxValue:
    count, rows = size_of(shape), x.shape[:-1]
    if replace:
        totals = op.Unsqueeze(op.CumSum(weights.astype(np.float32), x.ndim - 1), axes=[-2])
        marks = _drawn(op, "RandomUniform", (*rows, count, 1), seed) * op.ReduceMax(totals, axes=[-1])
        picks = op.ArgMax((totals > marks).astype(np.float32), axis=-1, keepdims=0)
    else:  # each entry arrives after an exponential time with its weight as the rate, and the first ones win
        times = -op.Log(_drawn(op, "RandomUniform", x.shape, seed)) / weights.astype(np.float32)
        picks = op.several("TopK", 2, times, [count], axis=-1, largest=0)[1]
    return op.GatherElements(x, picks, axis=-1).reshape(op.result_shape)
