"""Folds BatchNorm, and any other scale and shift for each channel, into the weights of the layer beside it."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from netfmt.graph.dims import Shape, is_fixed, require_fixed
from netfmt.graph.passes.constants import ConstantFolder, constant_tensor, values_of, with_distinct_names
from netfmt.graph.program import Program, rewrite
from netfmt.graph.variable import Call, Variable, apply, parameter, producer, stored_tensor
from netfmt.model.tensors import Array, Tensor, array_of

_CONVOLUTIONS = ("Convolution", "PaddedConvolution", "DepthwiseConvolution")
_LAYERS = ("Affine", *_CONVOLUTIONS, "Deconvolution", "DepthwiseDeconvolution")

# Each use of a shared weight may need a copy of its own, so one with more uses, as in an unrolled loop, is left alone.
_MOST_USES = 8


@dataclass(frozen=True)
class _Scaling:
    """`x * scale + shift`, where `x` is the call's input at `position`. Both arrays broadcast against it."""

    position: int
    scale: Array
    shift: Array


def fold_into_earlier_layers(program: Program) -> Program:
    """Where nothing else reads the layer's output."""
    folding = _Folding(program)

    def replace(call: Call, inputs: list[Variable | None]) -> Sequence[Variable] | None:
        if not (scaling := folding.scaling_of(call, after_layer=inputs)):
            return None
        x = inputs[scaling.position]
        assert x is not None
        layer = producer(x)
        assert layer is not None
        vectors = _per_channel(scaling.scale, scaling.shift, x.shape, _channel_axes(layer, x))
        return vectors and folding.with_scaled_outputs(layer, *vectors)

    return with_distinct_names(rewrite(program, replace), program)


def fold_into_later_layers(program: Program) -> Program:
    """Where nothing else reads the scaled values. Padding is not shifted, so a padded layer takes scales alone."""
    folding = _Folding(program)

    def replace(call: Call, inputs: list[Variable | None]) -> Sequence[Variable] | None:
        if call.type not in ("Affine", *_CONVOLUTIONS) or not folding.is_foldable(call):
            return None
        old, new, found = call.inputs[0], inputs[0], None
        scale, shift = np.ones(()), np.zeros(())
        while old and new and folding.readers[old] == 1 and (before := producer(old)):
            if not (scaling := folding.scaling_of(before)) or not (rewritten := producer(new)):
                break
            scale, shift = scale * scaling.scale, shift + scale * scaling.shift
            old, new = before.inputs[scaling.position], rewritten.inputs[scaling.position]
            x = call.present_inputs[0]
            vectors = _per_channel(scale, shift, x.shape, _channel_axes(call, x))
            if not vectors or (shift.any() and _is_padded(call)):
                break
            found = new, *vectors
        return found and folding.with_scaled_inputs(call, *found)

    return with_distinct_names(rewrite(program, replace), program)


class _Folding:
    """What one pass knows of a program, and the parameters that it has made."""

    def __init__(self, program: Program) -> None:
        self.readers = Counter(x for call in program.calls for x in call.present_inputs)
        self.readers.update(program.outputs.values())
        self._inputs = set(program.inputs.values())
        self._folder = ConstantFolder()
        self._made: dict[Hashable, Variable | None] = {}

    def _is_constant(self, x: Variable | None) -> bool:
        return x is None or (constant_tensor(x) is not None and x not in self._inputs)

    def is_foldable(self, layer: Call | None) -> bool:
        """float16 is left alone, since its folded weights could overflow and would be rounded again."""
        return (
            layer is not None
            and layer.type in _LAYERS
            and layer.outputs[0].dtype in (np.float32, np.float64)
            and all(map(self._is_constant, layer.inputs[1:]))
            and stored_tensor(layer.present_inputs[1]) is not None
            and self.readers[layer.present_inputs[1]] <= _MOST_USES
        )

    def scaling_of(self, call: Call, after_layer: Sequence[Variable | None] = ()) -> _Scaling | None:
        """What a call does, if it only scales and shifts. Given its new inputs, it must be a layer's one reader."""
        varying = [at for at, x in enumerate(call.inputs) if not self._is_constant(x)]
        if len(varying) != 1 or (call.type, position := varying[0]) not in _SCALINGS:
            return None
        x = call.inputs[position]
        if after_layer and not (x and self.readers[x] == 1 and self.is_foldable(producer(after_layer[position] or x))):
            return None
        others = [other for at, other in enumerate(call.inputs) if at != position]
        is_per_channel = all(sum(dim != 1 for dim in other.shape) <= 1 for other in others if other)
        if not x or x.shape != call.outputs[0].shape or x.dtype.kind != "f" or not is_per_channel:
            return None
        if call.type == "BatchNormalization" and (call.arguments["batch_stat"] or None in others[2:]):
            return None
        operands: list[object] = [_float64(other) if other else None for other in others] or [call.arguments["val"]]
        if call.type == "BatchNormalization":
            operands.append(call.arguments["eps"])
        with np.errstate(all="ignore"):
            scale, shift = (np.asarray(part, np.float64) for part in _SCALINGS[call.type, position](*operands))
            is_finite = np.isfinite(scale.astype(x.dtype)).all() and np.isfinite(shift.astype(x.dtype)).all()
        return _Scaling(position, scale, shift) if is_finite else None

    def with_scaled_outputs(self, layer: Call, scale: Array, shift: Array) -> Sequence[Variable] | None:
        x, weight, bias = layer.inputs
        assert weight is not None
        key = (layer.type, repr(layer.arguments), weight, scale.tobytes())
        offsets = shift if bias is None else _float64(bias).ravel() * scale + shift
        if (scale != 1).any():
            factors = _output_factors(layer, require_fixed(weight.shape), scale)
            weight = self._scaled_weight(key, weight, factors)
        if weight and (bias or shift.any()):
            bias = self._bias((*key, bias, shift.tobytes()), layer, np.asarray, offsets)
            if bias is None:
                return None
        return apply(layer.type, [x, weight, bias], layer.arguments, layer.name) if weight else None

    def with_scaled_inputs(
        self, layer: Call, x: Variable | None, scale: Array, shift: Array
    ) -> Sequence[Variable] | None:
        _, weight, bias = layer.inputs
        assert weight is not None
        key = (layer.type, repr(layer.arguments), weight, scale.tobytes())
        factors, offsets = (_input_factors(layer, require_fixed(weight.shape), part) for part in (scale, shift))
        before = _float64(bias).ravel() if bias else 0
        summed = (0,) if layer.type == "Affine" else tuple(range(1, weight.ndim))
        if shift.any():
            bias_key, source = (*key, bias, shift.tobytes()), stored_tensor(weight)
            bias = self._bias(bias_key, layer, lambda array: (array * offsets).sum(summed).ravel() + before, source)
            if bias is None:
                return None
        if (scale != 1).any():
            weight = self._scaled_weight(key, weight, factors)
        return apply(layer.type, [x, weight, bias], layer.arguments, layer.name) if weight else None

    def _scaled_weight(self, key: Hashable, weight: Variable, factors: Array) -> Variable | None:
        return self._parameter(
            key, lambda array: array * factors, stored_tensor(weight), weight, weight.shape, weight.name
        )

    def _bias(
        self, key: Hashable, layer: Call, compute: Callable[[Array], Array], source: Tensor | None
    ) -> Variable | None:
        weight, bias, y = layer.present_inputs[1], layer.inputs[2], layer.outputs[0]
        name = bias.name if bias and bias.name else weight.name and f"{weight.name}_bias"
        return self._parameter(key, compute, source, weight, tuple(y.shape[at] for at in _channel_axes(layer, y)), name)

    def _parameter(
        self,
        key: Hashable,
        compute: Callable[[Array], Array],
        source: Tensor | None,
        like: Variable,
        shape: Shape,
        name: str,
    ) -> Variable | None:
        """Made once for each `key`, so that layers which shared their weights and their scaling still do."""
        assert source is not None
        if key not in self._made:
            tensor = self._folder.fold(compute, [source], require_fixed(shape), like.dtype)
            self._made[key] = None if tensor is None else parameter(tensor, name, like.need_grad)
        return self._made[key]


def _float64(x: Variable) -> Array:
    tensor = constant_tensor(x)
    assert tensor is not None
    return values_of(x, array_of(tensor)).astype(np.float64)


def _batch_norm(
    beta: Array | None, gamma: Array | None, mean: Array, variance: Array, eps: float
) -> tuple[ArrayLike, ArrayLike]:
    scale = (1 if gamma is None else gamma) / np.sqrt(variance + eps)
    return scale, (0 if beta is None else beta) - mean * scale


# By a function and the position of its varying input: the scale and the shift, from its other operands.
_SCALINGS: dict[tuple[str, int], Callable[..., tuple[ArrayLike, ArrayLike]]] = {
    ("BatchNormalization", 0): _batch_norm,
    **dict.fromkeys([("Mul2", 0), ("Mul2", 1), ("MulScalar", 0)], lambda factor: (factor, 0)),
    **dict.fromkeys([("Add2", 0), ("Add2", 1), ("BcAdd2", 0), ("BcAdd2", 1), ("AddScalar", 0)], lambda term: (1, term)),
    **dict.fromkeys([("Sub2", 1), ("RSubScalar", 0)], lambda total: (-1, total)),
    ("Sub2", 0): lambda term: (1, -term),
    ("Div2", 0): lambda divisor: (1 / divisor, 0),
}


def _channel_axes(layer: Call, x: Variable) -> range:
    """Those of the layer's input or output."""
    first = x.ndim - 1 if layer.arguments.get("channel_last") else layer.arguments.get("base_axis", 1)
    return range(first, x.ndim if layer.type == "Affine" else first + 1)


def _per_channel(scale: Array, shift: Array, shape: Shape, axes: range) -> tuple[Array, Array] | None:
    """Both as a value for each channel, or None if either varies along another axis."""
    wanted = [dim if axis in axes else 1 for axis, dim in enumerate(shape)]
    if not is_fixed(wanted) or any(a not in (1, b) for part in (scale, shift) for a, b in zip(part.shape, wanted)):
        return None
    return np.broadcast_to(scale, require_fixed(wanted)).ravel(), np.broadcast_to(shift, require_fixed(wanted)).ravel()


def _is_padded(layer: Call) -> bool:
    """nnabla also lets a lone window hang over the end of a small input."""
    if layer.type == "Affine":
        return False
    if layer.type == "PaddedConvolution" or any(layer.arguments["pad"]):
        return True
    x, weight = layer.present_inputs[:2]
    dilation, is_last = layer.arguments["dilation"], bool(layer.arguments.get("channel_last"))
    sizes, kernel = (v.shape[v.ndim - len(dilation) - is_last : v.ndim - is_last] for v in (x, weight))
    return any(isinstance(size, int) and size <= (k - 1) * step for size, k, step in zip(sizes, kernel, dilation))


def _output_factors(layer: Call, shape: tuple[int, ...], values: Array) -> Array:
    """A value for each output channel, laid out to broadcast against the weight."""
    if layer.type == "Affine":
        return values.reshape(shape[1:])
    if layer.type in _CONVOLUTIONS:
        return values.reshape(-1, *[1] * (len(shape) - 1))
    return _by_group(layer, shape, values)


def _input_factors(layer: Call, shape: tuple[int, ...], values: Array) -> Array:
    """A value for each input channel, laid out to broadcast against the weight."""
    return values.reshape(-1, *[1] * (len(shape) - 1)) if layer.type == "Affine" else _by_group(layer, shape, values)


def _by_group(layer: Call, shape: tuple[int, ...], values: Array) -> Array:
    """For the channels on a weight's second axis, which counts within a group. A depthwise weight has no such axis."""
    groups = layer.arguments.get("group", len(values))
    rows = np.repeat(values.reshape(groups, -1), shape[0] // groups, axis=0)
    ones = [1] * (len(shape) - 2)
    return rows.reshape(shape[0], *([*ones, -1] if layer.arguments.get("channel_last") else [-1, *ones]))
