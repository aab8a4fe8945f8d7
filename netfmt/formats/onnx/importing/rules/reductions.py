"""Reductions and running totals."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netfmt import functions as F
from netfmt.formats.onnx.importing.node import imports, only
from netfmt.formats.onnx.importing.rules.arithmetic import as_floats
from netfmt.graph.build.layout import reshape, squeeze
from netfmt.graph.build.ranking import largest, smallest
from netfmt.graph.dtypes import BOOL, FLOAT32
from netfmt.graph.shapes.checks import from_start
from netfmt.graph.variable import Variable, cast

Reduction = Callable[[Variable, Sequence[int], bool], Variable]


def _log_sum_exp(x: Variable, axes: Sequence[int], keepdims: bool) -> Variable:
    values = as_floats(x)
    peak = F.reset_inf(largest(values, axes, keepdims=True), 0)
    y = F.log(F.sum(F.exp(values - peak), axes, keep_dims=True)) + peak
    return y if keepdims else squeeze(y, axes)


_REDUCTIONS: dict[str, Reduction] = {
    "ReduceL1": lambda x, *over: F.sum(F.abs(x), *over),
    "ReduceL2": lambda x, *over: as_floats(F.sum(x * x, *over)) ** 0.5,
    "ReduceLogSum": lambda x, *over: F.log(as_floats(F.sum(x, *over))),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": largest,
    "ReduceMean": F.mean,
    "ReduceMin": smallest,
    "ReduceProd": F.prod,
    "ReduceSum": F.sum,
    "ReduceSumSquare": lambda x, *over: F.sum(x * x, *over),
}


def _reduce(
    reduction: Reduction, x: Variable, *, axes: Any = (), keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Variable:
    chosen = sorted({from_start(int(axis), x.ndim) for axis in np.ravel(axes)})
    values = cast(x, FLOAT32) if x.dtype == BOOL else x
    if not chosen and (noop_with_empty_axes or not x.ndim):  # the steps before and after the reduction still apply
        return cast(reduction(reshape(values, (*x.shape, 1)), [x.ndim], False), x.dtype)
    return cast(reduction(values, chosen or range(x.ndim), bool(keepdims)), x.dtype)


for _operator, _reduction in _REDUCTIONS.items():
    imports(_operator)(functools.partial(_reduce, _reduction))


@imports("CumSum")
def cumsum(x: Variable, *, axis: Any, exclusive: int = 0, reverse: int = 0) -> Variable:
    return F.cumsum(x, only(axis), bool(exclusive), bool(reverse))


@imports("CumProd")
def cumprod(x: Variable, *, axis: Any, exclusive: int = 0, reverse: int = 0) -> Variable:
    return F.cumprod(x, only(axis), bool(exclusive), bool(reverse))
