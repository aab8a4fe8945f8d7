"""Affine layers and convolutions."""

from netfmt.formats.onnx.exporting.steps import flat, merged, window_attributes, windows_fit_onnx
from netfmt.formats.onnx.exporting.writer import NATIVE_IF, OnnxValue, OnnxWriter, exports
from netfmt.graph.dims import require_fixed, size_of
from netfmt.graph.operators import Window

Sizes = tuple[int, ...]


@exports("Affine")
def affine(op: OnnxWriter, x: OnnxValue, weight: OnnxValue, bias: OnnxValue | None, *, base_axis: int) -> OnnxValue:
    rows = x.reshape((*x.shape[:base_axis], size_of(x.shape[base_axis:])))
    matrix = weight.reshape((weight.shape[0], size_of(weight.shape[1:])))
    if base_axis == 1 and bias and x.dtype.kind == "f":
        y = op.Gemm(rows, matrix, flat(bias))
    else:
        y = op.MatMul(rows, matrix) + flat(bias) if bias else op.MatMul(rows, matrix)
    return y if weight.ndim == 2 else y.reshape(op.result_shape)


@exports("Convolution")
def convolution(
    op: OnnxWriter,
    x: OnnxValue,
    weight: OnnxValue,
    bias: OnnxValue | None,
    *,
    base_axis: int,
    pad: Sizes,
    stride: Sizes,
    dilation: Sizes,
    group: int,
) -> OnnxValue:
    """nnabla lets a lone window hang over the end of the padded input."""
    spans = [(size - 1) * step + 1 for size, step in zip(require_fixed(weight.shape[2:]), dilation)]
    sizes = x.shape[base_axis + 1 :]
    ends = tuple(max(p, span - n - p) if isinstance(n, int) else p for p, span, n in zip(pad, spans, sizes))
    geometry = {"pads": pad + ends, "strides": stride, "dilations": dilation, "group": group}
    return _convolved(op, "Conv", x, weight, bias, base_axis, **geometry)


NATIVE_IF["PaddedConvolution"] = lambda call, opset: windows_fit_onnx(
    call.arguments["windows"], call.present_inputs[0].shape[2:]
)


@exports("PaddedConvolution")
def padded_convolution(
    op: OnnxWriter, x: OnnxValue, weight: OnnxValue, bias: OnnxValue | None, *, windows: tuple[Window, ...], group: int
) -> OnnxValue:
    return op.Conv(x, weight, bias, group=group, **window_attributes(windows, x.shape[2:]))


@exports("Deconvolution")
def deconvolution(
    op: OnnxWriter,
    x: OnnxValue,
    weight: OnnxValue,
    bias: OnnxValue | None,
    *,
    base_axis: int,
    pad: Sizes,
    stride: Sizes,
    dilation: Sizes,
    group: int,
    output_padding: Sizes,
) -> OnnxValue:
    geometry = {"pads": pad * 2, "strides": stride, "dilations": dilation, "group": group}
    return _convolved(op, "ConvTranspose", x, weight, bias, base_axis, output_padding=output_padding, **geometry)


def _convolved(
    op: OnnxWriter,
    op_type: str,
    x: OnnxValue,
    weight: OnnxValue,
    bias: OnnxValue | None,
    base_axis: int,
    **geometry: object,
) -> OnnxValue:
    """ONNX has exactly one batch axis, and nnabla has `base_axis` of them."""
    operands = merged(x, base_axis), weight, bias and flat(bias)
    (y,) = op.several(op_type, 1, *operands, kernel_shape=require_fixed(weight.shape[2:]), **geometry)
    return y if base_axis == 1 else y.reshape(op.result_shape)
