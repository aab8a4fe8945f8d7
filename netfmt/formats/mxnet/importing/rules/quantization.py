"""Rules for int8 graphs, which become ordinary layers between Quantize and Dequantize.

A quantized tensor travels with the two ends of its range. 0 stands for 0, and the end that is farther from it stands
for a number of levels on which MXNet's operators disagree. Each rule counts as MXNet 1.9 does on a CPU.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from netfmt import functions as F
from netfmt.errors import UnsupportedError
from netfmt.formats.mxnet.importing.book import Subgraph, converted, imports, one_of
from netfmt.formats.mxnet.symbol import Node
from netfmt.graph.build import arithmetic
from netfmt.graph.build.arithmetic import add, divide, multiply, round_to_even, truncate
from netfmt.graph.build.constants import constant, full, precomputed
from netfmt.graph.build.layout import along, concatenate, reshape, transpose, with_rank
from netfmt.graph.build.ranking import largest, smallest
from netfmt.graph.dims import require_fixed
from netfmt.graph.dtypes import FLOAT32, DType
from netfmt.graph.shapes.checks import require
from netfmt.graph.variable import Variable, cast, producer

INT8, UINT8, INT32 = np.dtype("int8"), np.dtype("uint8"), np.dtype("int32")

Levels = Mapping[DType, float]
_LEVELS: Levels = {INT8: 127.5, UINT8: 255.5, INT32: 2**31 - 1}
_WHOLE_LEVELS: Levels = {INT8: 127, UINT8: 255, INT32: 2**31 - 1}

# It stands in for a range of 0, by which nothing can be divided.
_TINY = 1e-12

_CONVOLUTION = "kernel stride dilate pad num_filter num_group no_bias layout"
_DENSE = "num_hidden no_bias flatten"
_POOLING = "kernel stride pad pool_type global_pool pooling_convention p_value count_include_pad layout"
_OWN_ARGUMENTS = ("min_calib_range", "max_calib_range", "quantized", "enable_float_output")


class Quantized(NamedTuple):
    values: Variable
    low: Variable
    high: Variable

    def step(self, levels: Levels = _LEVELS) -> Variable:
        """What one level stands for."""
        require(self.values.dtype in levels, f"it takes quantized values, not {self.values.dtype}")
        return _step(self.low, self.high, levels[self.values.dtype])

    def real(self, levels: Levels = _LEVELS) -> Variable:
        return _accumulated_from(self) or _dequantized(self.values, self.step(levels))


def _magnitude(low: Variable, high: Variable) -> Variable:
    low, high = reshape(low, (1,)), reshape(high, (1,))
    known = precomputed(lambda a, b: np.maximum(np.maximum(abs(a), abs(b)), _TINY), low, high)
    return known or F.maximum_scalar(F.maximum2(abs(low), abs(high)), _TINY)


def _step(low: Variable, high: Variable, levels: float) -> Variable:
    return reshape(arithmetic.scaled(_magnitude(low, high), 1 / levels), ())


def _dequantized(values: Variable, step: Variable, axis: int = 0, zero: int = 0) -> Variable:
    return arithmetic.dequantize(
        values, step, constant(np.full(require_fixed(step.shape), zero), dtype=values.dtype), axis
    )


def _quantized(x: Variable, dtype: DType, low: Variable, high: Variable, levels: Levels = _LEVELS) -> Quantized:
    values = arithmetic.quantize(cast(x, FLOAT32), _step(low, high, levels[dtype]), constant(0, dtype=dtype))
    return Quantized(values, reshape(low, (1,)), reshape(high, (1,)))


def _symmetric(low: Variable, high: Variable) -> tuple[Variable, Variable]:
    magnitude = _magnitude(low, high)
    return arithmetic.scaled(magnitude, -1), magnitude


def _accumulated(y: Variable, step: Variable) -> Quantized:
    """A layer's result as the int32 sums that MXNet has. Hardly any are read: see `_accumulated_from`."""
    step = with_rank(step, y.ndim)
    high = F.reshape(step * _LEVELS[INT32], (1,))
    return Quantized(cast(round_to_even(y / step), INT32), -high, high)


def _accumulated_from(x: Quantized) -> Variable | None:
    """The real values that `_accumulated` made `x` of, if it did."""

    def inputs_behind(y: Variable, *chain: str) -> list[Variable]:
        inputs = [y]
        for operator in chain:
            if not (call := producer(inputs[0])) or call.type != operator:
                return []
            inputs = call.present_inputs
        return inputs

    division = inputs_behind(x.values, "Cast", "RoundToEven", "Div2") if x.values.dtype == INT32 else []
    steps = inputs_behind(x.high, "Reshape", "MulScalar")
    return division[0] if division and steps and division[1] is steps[0] else None


def _calibrated(low: float | None, high: float | None) -> tuple[Variable, Variable] | None:
    return None if low is None or high is None else (constant([low]), constant([high]))


def _range_of(x: Variable) -> tuple[Variable, Variable]:
    return smallest(x, range(x.ndim), keepdims=False), largest(x, range(x.ndim), keepdims=False)


def _chosen_dtype(out_type: str, low: float | None, high: float | None) -> DType:
    one_of("out_type", out_type, "auto", "int8", "uint8")
    is_unsigned = low is not None and high is not None and low >= 0 if out_type == "auto" else out_type == "uint8"
    return UINT8 if is_unsigned else INT8


def _plain(node: Node, inputs: Sequence[Variable], operator: str = "") -> Variable:
    """What the rule of an ordinary `operator`, by default the node's own, makes of the node."""
    arguments = {name: text for name, text in node.arguments.items() if name not in _OWN_ARGUMENTS}
    plain = dataclasses.replace(node, op=operator or node.op, arguments=arguments)
    return converted(plain, inputs, training=False, numpy_shapes=False)[0]


def _with_arguments(node: Node, **arguments: str) -> Node:
    return dataclasses.replace(node, arguments=node.arguments | arguments)


def _with_ranges(inputs: Sequence[Variable]) -> list[Quantized]:
    """From some tensors, followed by the two ends of each one's range."""
    count = len(inputs) // 3
    require(count and len(inputs) == 3 * count, f"it cannot have {len(inputs)} inputs")
    return list(map(Quantized, inputs[:count], inputs[count::2], inputs[count + 1 :: 2]))


@imports("_contrib_quantize")
def quantize(x: Variable, low: Variable, high: Variable, *, out_type: str = "uint8") -> Quantized:
    one_of("out_type", out_type, "int8", "uint8")
    ends = _symmetric(low, high) if out_type == "int8" else (low, high)
    return _quantized(x, np.dtype(out_type), *ends, _WHOLE_LEVELS)


@imports("_contrib_quantize_v2")
def quantize_v2(
    x: Variable, *, out_type: str = "int8", min_calib_range: float | None = None, max_calib_range: float | None = None
) -> Quantized:
    ends = _calibrated(min_calib_range, max_calib_range)
    if x.dtype in (INT8, UINT8):
        levels = _LEVELS[x.dtype]
        return Quantized(x, *(ends or (constant([-levels if x.dtype == INT8 else 0]), constant([levels]))))
    dtype, ends = _chosen_dtype(out_type, min_calib_range, max_calib_range), ends or _range_of(x)
    return _quantized(x, dtype, *(_symmetric(*ends) if dtype == INT8 else ends))


@imports("_contrib_dequantize")
def dequantize(x: Variable, low: Variable, high: Variable, *, out_type: str = "float32") -> Variable:
    one_of("out_type", out_type, "float32")
    return Quantized(x, low, high).real()


@imports("_contrib_requantize")
def requantize(
    x: Variable,
    low: Variable,
    high: Variable,
    *,
    out_type: str = "int8",
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
) -> Quantized:
    real, dtype = Quantized(x, low, high).real(), _chosen_dtype(out_type, min_calib_range, max_calib_range)
    low, high = _symmetric(*(_calibrated(min_calib_range, max_calib_range) or _range_of(real)))
    return _quantized(real, dtype, low if dtype == INT8 else full((1,), 0), high, _WHOLE_LEVELS)


def _layer(
    node: Node,
    operator: str,
    x: Variable,
    weight: Variable,
    bias: Variable | None,
    steps: tuple[Variable, Variable],
    seven_bits: bool = False,
) -> Variable:
    """A Convolution or FullyConnected of integers, given the steps of `x` and `weight`. The bias counts in both.

    Runtimes make a signed input unsigned by adding 128. On x86 without VNNI its products with signed weights then
    overflow 16 bits, unless those have seven bits. Others are stored unsigned, which takes a wider kernel.
    """
    zero = 128 if x.dtype == INT8 and not seven_bits else 0
    if zero:
        weight = cast(cast(weight, FLOAT32) + zero, UINT8, lossless=True)
    if operator == "FullyConnected":  # so that the integers are transposed, and the rule's own transposition cancels
        weight = transpose(_dequantized(transpose(weight, (1, 0)), steps[1], 1, zero), (1, 0))
    else:
        weight = _dequantized(weight, steps[1], 0, zero)
    biases = [_dequantized(cast(bias, INT32), multiply(*steps))] if bias else []
    return _plain(node, [_dequantized(x, steps[0]), weight, *biases], operator)


def _rescaled_bias(x: Quantized, weight: Quantized, bias: Quantized) -> Variable:
    return multiply(cast(bias.values, FLOAT32), divide(bias.step(), multiply(x.step(), weight.step())))


@imports("_contrib_quantized_conv", ignores=_CONVOLUTION)
def quantized_convolution(*inputs: Variable, node: Node) -> Quantized:
    """On a CPU, which takes only uint8, MXNet counts 127 levels all the same, and adds the bias's integers unscaled."""
    x, weight, *biases = _with_ranges(inputs)
    steps = _step(x.low, x.high, _WHOLE_LEVELS[INT8]), weight.step(_WHOLE_LEVELS)
    bias = biases[0].values if biases else None
    if biases and x.values.dtype == INT8:
        bias = F.round(
            multiply(cast(biases[0].values, FLOAT32), divide(biases[0].step(_WHOLE_LEVELS), multiply(*steps)))
        )
    return _accumulated(_layer(node, "Convolution", x.values, weight.values, bias, steps), multiply(*steps))


@imports("_contrib_quantized_fully_connected", ignores=_DENSE)
def quantized_fully_connected(*inputs: Variable, node: Node) -> Quantized:
    x, weight, *biases = _with_ranges(inputs)
    steps = x.step(_WHOLE_LEVELS), weight.step(_WHOLE_LEVELS)
    bias = truncate(_rescaled_bias(x, weight, biases[0])) if biases else None
    return _accumulated(_layer(node, "FullyConnected", x.values, weight.values, bias, steps), multiply(*steps))


@imports("_contrib_quantized_pooling", ignores=_POOLING)
@imports("_contrib_quantized_act", ignores="act_type")
@imports("_contrib_quantized_flatten")
def within_the_range(x: Variable, low: Variable, high: Variable, *, node: Node) -> Quantized:
    operator = {"pooling": "Pooling", "act": "Activation", "flatten": "Flatten"}[node.op.rpartition("_")[2]]
    one_of("act_type", node.get("act_type", str, "relu"), "relu")
    if operator == "Flatten":
        return Quantized(_plain(node, [x], operator), low, high)
    return _quantized(_plain(node, [Quantized(x, low, high).real()], operator), x.dtype, low, high)


@imports("_contrib_quantized_embedding", ignores="input_dim output_dim dtype sparse_grad")
def quantized_embedding(indices: Variable, table: Variable, low: Variable, high: Variable, *, node: Node) -> Quantized:
    return Quantized(cast(_plain(node, [indices, table], "Embedding"), table.dtype, lossless=True), low, high)


@imports("_contrib_quantized_concat", ignores="dim")
def quantized_concat(*inputs: Variable, node: Node) -> Quantized:
    parts = _with_ranges(inputs)
    ends = concatenate([constant([0]), *(reshape(end, (1,)) for part in parts for end in part[1:])], 0)
    low, high = precomputed(np.min, ends), precomputed(np.max, ends)
    dtype = INT8 if any(part.values.dtype == INT8 for part in parts) else UINT8
    joined = _plain(node, [part.real() for part in parts], "Concat")
    return _quantized(joined, dtype, *((low, high) if low and high else _range_of(ends)))


@imports("_contrib_quantized_elemwise_add")
def quantized_add(
    *inputs: Variable, min_calib_range: float | None = None, max_calib_range: float | None = None
) -> Quantized:
    a, b = _with_ranges(inputs)
    ends = _calibrated(min_calib_range, max_calib_range)
    if not ends:
        return _accumulated(a.real() + b.real(), (_magnitude(*a[1:]) + _magnitude(*b[1:])) / _LEVELS[INT32])
    if a.values.dtype == b.values.dtype:
        return _quantized(a.real() + b.real(), a.values.dtype, *ends)
    signed, unsigned = (a, b) if a.values.dtype == INT8 else (b, a)
    return _quantized(signed.real() + _quantized(unsigned.real(), INT8, *ends).real(), INT8, *ends)


@imports("_contrib_quantized_elemwise_mul")
def quantized_multiply(
    *inputs: Variable,
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
    enable_float_output: bool = False,
) -> Quantized | Variable:
    a, b = _with_ranges(inputs)
    if enable_float_output:
        return a.real() * b.real()
    if ends := _calibrated(min_calib_range, max_calib_range):  # MXNet does not round here
        return Quantized(cast(divide(a.real() * b.real(), _step(*ends, _LEVELS[INT8])), INT8), *ends)
    step = multiply(a.step(_WHOLE_LEVELS), b.step(_WHOLE_LEVELS))
    return _accumulated(a.real(_WHOLE_LEVELS) * b.real(_WHOLE_LEVELS), step)


@imports("_contrib_quantized_batch_norm", ignores="eps momentum fix_gamma use_global_stats output_mean_var axis")
def quantized_batch_norm(*inputs: Variable, min_calib_range: float, max_calib_range: float, node: Node) -> Quantized:
    """MXNet makes the input signed first, and takes no notice of fix_gamma."""
    values, *weights, low, high = inputs
    x = Quantized(values, low, high)
    x = x if values.dtype == INT8 else _quantized(x.real(), INT8, low, high)
    y = _plain(_with_arguments(node, fix_gamma="False"), [x.real(), *weights], "BatchNorm")
    return _quantized(y, INT8, constant([min_calib_range]), constant([max_calib_range]))


def _operators(subgraphs: Sequence[Subgraph], first: str) -> list[Node]:
    """The chain of nodes that oneDNN runs as one."""
    nodes = [node for subgraph in subgraphs for node in subgraph.symbol.nodes if not node.is_variable]
    require(nodes and nodes[0].op == first, f"its subgraph does not start with {first}")
    return nodes


def _with_batch_norm(
    node: Node, weight: Variable, bias: Variable | None, statistics: Sequence[Variable]
) -> tuple[Variable, Variable]:
    gamma, beta, mean, variance = statistics
    factor = (1 if node.get("fix_gamma", bool, True) else gamma) / (variance + node.get("eps", float, 1e-3)) ** 0.5
    return weight * along(factor, 0, weight.ndim), beta + factor * (bias - mean if bias else -mean)


def _quantized_weights(
    weight: Variable, bias: Variable | None, input_step: Variable, per_channel: bool, seven_bits: bool = False
) -> tuple[Variable, Variable | None, Variable]:
    """The integers of the weight and the bias, and the weight's step, which grows where the bias would overflow."""
    magnitude = largest(abs(weight), range(per_channel, weight.ndim), keepdims=False)
    factor = _LEVELS[INT8] / F.maximum_scalar(magnitude, _TINY)
    if bias and per_channel:
        factor = F.minimum2(factor, divide(input_step * 2**30, F.maximum_scalar(abs(bias), _TINY)))
    factor = factor * 0.5 if seven_bits else factor
    integers = arithmetic.clip(round_to_even(weight * along(factor, 0, weight.ndim)), -128, 127)
    return cast(integers, INT8), bias and round_to_even(multiply(bias, divide(factor, input_step))), 1 / factor


def _is_never_negative(node: Node) -> bool:
    kind = node.get("act_type", str, "leaky") if node.op in ("Activation", "LeakyReLU") else node.op
    is_flat = kind == "leaky" and node.get("slope", float, 0.25) == 0
    return is_flat or kind in ("relu", "sigmoid", "softrelu", "clip", "square", "sqrt", "exp", "abs")


def _whole_step(step: Variable, dtype: DType) -> Variable:
    """What a step is taken for where the result is int32."""
    return step * (_LEVELS[dtype] / _WHOLE_LEVELS[dtype])


@imports("_sg_mkldnn_conv", ignores="with_bn with_act with_relu with_postsum_act with_postsum_relu")
def fused_convolution(
    *inputs: Variable,
    with_sum: bool = False,
    quantized: bool = False,
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
    subgraphs: Sequence[Subgraph],
) -> Quantized | Variable:
    """A Convolution, then perhaps BatchNorm, a sum and an activation. Its weights are stored as floats."""
    convolution, *rest = _operators(subgraphs, "Convolution")
    x, weight, *others = inputs
    bias = None if convolution.get("no_bias", bool, False) else others.pop(0)
    if rest and rest[0].op == "BatchNorm":
        (weight, bias), others = _with_batch_norm(rest.pop(0), weight, bias, others[:4]), others[4:]
        convolution = _with_arguments(convolution, no_bias="False")
    summand, ends = others.pop(0) if with_sum else None, _calibrated(min_calib_range, max_calib_range)
    require(len(others) == (2 + 2 * with_sum if quantized else 0), f"it cannot have {len(inputs)} inputs")
    if not quantized:
        return _chained(_plain(convolution, [x, weight, *filter(None, [bias])]), rest, summand)
    input_step = Quantized(x, *others[:2]).step()
    seven_bits = x.dtype == INT8  # as in oneDNN without VNNI
    weight, bias, weight_step = _quantized_weights(weight, bias, input_step, ends is not None, seven_bits)
    dtype = UINT8 if rest and _is_never_negative(rest[-1]) else INT8
    sum_dtype, summand = (summand.dtype, Quantized(summand, *others[2:]).real()) if summand else (dtype, None)
    if not with_sum:  # MXNet leaves the clipping to the range of the result
        rest = [node for node in rest if node.op != "clip"]
    if ends:
        y = _chained(
            _layer(convolution, "Convolution", x, weight, bias, (input_step, weight_step), seven_bits), rest, summand
        )
        if sum_dtype == dtype:
            return _quantized(y, dtype, *ends)
        # The result is written over the summand, and saturates as that one's dtype does.
        written = _quantized(y, sum_dtype, *ends, {sum_dtype: _LEVELS[dtype]})
        return written._replace(values=cast(written.values, dtype))
    steps = _whole_step(input_step, x.dtype), _whole_step(weight_step, INT8)
    summand = summand and _whole_step(_whole_step(summand, x.dtype), INT8)
    y = _chained(_layer(convolution, "Convolution", x, weight, bias, steps, seven_bits), rest, summand)
    return _accumulated(y, multiply(*steps) * (0.5 if seven_bits else 1))


def _chained(y: Variable, nodes: Sequence[Node], summand: Variable | None = None) -> Variable:
    for node in nodes:
        if len(node.inputs) > 1 and not (summand and node.op in ("elemwise_add", "_npi_add")):
            raise UnsupportedError(f"its subgraph has a {node.op} that MXNet 1.9 does not fuse")
        y = add(y, summand) if summand and len(node.inputs) > 1 else _plain(node, [y])
    return y


@imports("_sg_mkldnn_fully_connected", ignores="with_eltwise with_relu")
def fused_fully_connected(
    *inputs: Variable,
    quantized: bool = False,
    enable_float_output: bool = False,
    channel_wise_quantize: bool | None = None,
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
    subgraphs: Sequence[Subgraph],
) -> Quantized | Variable:
    """A FullyConnected, then perhaps an activation."""
    dense, *rest = _operators(subgraphs, "FullyConnected")
    if not quantized:
        return _chained(_plain(dense, inputs), rest)
    if channel_wise_quantize:
        values, floats, *float_biases, low, high = inputs
        x = Quantized(values, low, high)
        weight, bias, step = _quantized_weights(floats, next(iter(float_biases), None), x.step(), per_channel=True)
    else:
        x, stored, *biases = _with_ranges(inputs)
        weight, bias, step = (
            stored.values,
            F.round(_rescaled_bias(x, stored, biases[0])) if biases else None,
            stored.step(),
        )
    ends = _calibrated(min_calib_range, max_calib_range)
    steps = (x.step(), step) if ends or enable_float_output else (x.step(_WHOLE_LEVELS), _whole_step(step, INT8))
    y = _chained(_layer(dense, "FullyConnected", x.values, weight, bias, steps), rest)
    if enable_float_output:
        return y
    dtype = UINT8 if rest and _is_never_negative(rest[-1]) else INT8
    return _quantized(y, dtype, *ends) if ends else _accumulated(y, multiply(*steps))


@imports("_sg_mkldnn_selfatt_qk", "_sg_mkldnn_selfatt_valatt", ignores="heads")
def fused_attention(
    *inputs: Variable,
    quantized: bool = False,
    enable_float_output: bool = False,
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
    node: Node,
) -> Quantized | Variable:
    operator = node.op.replace("_sg_mkldnn_", "_contrib_interleaved_matmul_")
    if not quantized:
        return _plain(node, inputs, operator)
    operands, ends = _with_ranges(inputs), _calibrated(min_calib_range, max_calib_range)
    levels = _LEVELS if ends or enable_float_output else _WHOLE_LEVELS
    y = _plain(node, [x.real(levels) for x in operands], operator)
    if enable_float_output:
        return y
    return _quantized(y, INT8, *ends) if ends else _accumulated(y, operands[0].step(levels) * operands[-1].step(levels))
