"""Pooling, resizing, sampling, and the operators of detectors."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from netfmt.errors import UnsupportedError
from netfmt.formats.torch.members import Sizes
from netfmt.formats.torch.rules.arrays import padded
from netfmt.formats.torch.rules.layers import margins, on_images
from netfmt.formats.torch.syntax import call, per_axis, shortest, unless
from netfmt.formats.torch.writer import TorchValue, Writer, exports, only_if
from netfmt.graph.dims import Dim, Shape, always_at_least, is_fixed, size_of
from netfmt.graph.dtypes import BOOL, INT64
from netfmt.graph.operators import Window
from netfmt.graph.variable import Call

_LINEAR_MODES = {1: "linear", 2: "bilinear", 3: "trilinear"}
_PADDING_MODES = {"zero": None, "repeat": "border", "reflect": "reflection"}


def _pooled(code: Writer, x: TorchValue, reduction: str, windows: Sequence[Window], count_padding: bool) -> str:
    """`x` is (batch, channels, *space). Where PyTorch's own padding does not give these windows, it is padded first."""
    sizes, rank = x.shape[2:], len(windows)
    windows = [window.at(size) for window, size in zip(windows, sizes)]
    kernel, stride = (per_axis(tuple(getattr(w, name) for w in windows)) for name in ("kernel", "stride"))
    spans_all = all(
        w.count(n) == 1 and (w.kernel, w.padding(n), w.dilation) == (n, (0, 0), 1) for w, n in zip(windows, sizes)
    )
    if spans_all and reduction == "average":
        return f"F.adaptive_avg_pool{rank}d({x}, 1)"
    options: dict[str, Any] = {"stride": unless(stride, kernel)}
    ceil_modes = [mode for mode in (False, True) if _fits(windows, sizes, mode, count_padding)]
    if ceil_modes:
        options["padding"] = unless(per_axis(tuple(w.before for w in windows)), 0)
        options["ceil_mode"] = unless(ceil_modes[0], False)

    def pool(images: TorchValue, widths: list[tuple[Dim, Dim]], number: float, kind: str, **more: object) -> str:
        images = images if ceil_modes else padded(code, images, widths, number)
        return call(f"F.{kind}_pool{rank}d", images, kernel, **options, **more)

    widths = margins(x, windows)
    if reduction == "max":
        lowest = -math.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
        return pool(x, widths, lowest, "max", dilation=unless(per_axis(tuple(w.dilation for w in windows)), 1))
    if reduction == "sum":
        ceil_modes = ceil_modes if rank > 1 or not options.get("ceil_mode") else []
        options = options if ceil_modes else {"stride": options["stride"]}
        return pool(x, widths, 0, "avg", divisor_override=1) if rank > 1 else f"{pool(x, widths, 0, 'avg')} * {kernel}"
    if ceil_modes:
        return pool(x, widths, 0, "avg", count_include_pad=False if options["padding"] and not count_padding else None)
    mean = code.let(pool(x, widths, 0, "avg"))
    uncounted: list[tuple[Dim, Dim]] = [(0, w.overhang) for w in windows] if count_padding else widths
    if all(pair == (0, 0) for pair in uncounted):
        return str(mean)
    counted = [size + (sum(w.padding(size)) if count_padding else 0) for w, size in zip(windows, sizes)]
    ones = code.let(str(code.filled((1, 1, *counted), 1, x.dtype)), (1, 1, *counted))
    return f"{mean} / {code.let(pool(ones, uncounted, 0, 'avg'))}"


def _fits(windows: Sequence[Window], sizes: Shape, ceil_mode: bool, count_padding: bool) -> bool:
    """Whether PyTorch's pooling, which pads both ends alike and by half a kernel at most, has these windows."""
    for window, size in zip(windows, sizes):
        even = Window(window.kernel, window.stride, window.dilation, window.before, window.before)
        if window.same or not 0 <= window.before <= window.kernel // 2:
            return False
        if (even.in_ceil_mode() if ceil_mode else even).count(size) != window.count(size):
            return False
        if count_padding and window.after != window.before and (ceil_mode or window.overhang):
            return False
        if always_at_least(window.span, size + 1):  # PyTorch has a rule of its own for each rank
            return False
    return True


def _is_plain_pool(call: Call) -> bool:
    windows, dtype = call.arguments["windows"], call.outputs[0].dtype
    if call.arguments["reduction"] == "max":
        return len(windows) == 2 or (len(windows) <= 3 and dtype.kind == "f")
    return len(windows) <= 3 and dtype.kind == "f" and all(window.dilation == 1 for window in windows)


@exports("Pool")
@only_if(_is_plain_pool)
def pool(code: Writer, x: TorchValue, *, reduction: str, windows: Sequence[Window], count_padding: bool) -> str:
    return _pooled(code, x, reduction, windows, count_padding)


def _nnabla_windows(
    sizes: Shape, counts: Shape, kernel: Sizes, stride: Sizes, pad: Sizes, ignore_border: bool
) -> list[Window]:
    windows = []
    for size, count, k, s, p in zip(sizes[-len(kernel) :], counts[-len(kernel) :], kernel, stride, pad):
        if p >= k:
            raise UnsupportedError("the padding is as wide as the kernel, so a window holds no input")
        window = Window(k, s, 1, p, p, overhang=0 if ignore_border else k - 1 - p)
        if window.count(size) != count:  # nnabla lets a lone window hang over the end
            window = dataclasses.replace(window, overhang=int(k - size - 2 * p))
        windows.append(window)
    return windows


@exports("MaxPooling", "AveragePooling", "SumPooling", limit="the padding must be narrower than the kernel")
def pooling(
    code: Writer,
    x: TorchValue,
    *,
    kernel: Sizes,
    stride: Sizes,
    pad: Sizes,
    ignore_border: bool,
    including_pad: bool = False,
) -> TorchValue:
    windows = _nnabla_windows(x.shape, code.shape, kernel, stride, pad, ignore_border)
    reduction = code.call.type.removesuffix("Pooling").lower()
    return on_images(code, x, len(kernel), lambda images: _pooled(code, images, reduction, windows, including_pad))


@exports("MaxPoolingBackward", limit="the padding must be narrower than the kernel")
def max_pooling_backward(
    code: Writer, dy: TorchValue, x: TorchValue, *, kernel: Sizes, stride: Sizes, pad: Sizes, ignore_border: bool
) -> TorchValue:
    windows = _nnabla_windows(x.shape, dy.shape, kernel, stride, pad, ignore_border)

    def spread(images: TorchValue) -> str:
        sides = code.sizes([side for pair in reversed(margins(images, windows)) for side in pair])
        gradient = code.reshape(dy, (*images.shape[:2], *dy.shape[-len(kernel) :]))
        return call("max_pool_gradient", gradient, images, kernel, stride, sides)

    return on_images(code, x, len(kernel), spread)


@exports("GlobalAveragePooling")
def global_average_pooling(code: Writer, x: TorchValue) -> str:
    images = x if x.ndim == 4 else code.reshape(x, (*x.shape[:2], size_of(x.shape[2:]), 1))
    return f"F.adaptive_avg_pool2d({images}, 1)"


@exports("Unpooling")
def unpooling(code: Writer, x: TorchValue, *, kernel: Sizes) -> TorchValue:
    kernel = (1,) * (x.ndim - 2 - len(kernel)) + kernel if x.ndim <= 5 else kernel
    return on_images(code, x, len(kernel), lambda images: call("F.interpolate", images, scale_factor=per_axis(kernel)))


def _interpolated(
    code: Writer, x: TorchValue, spatial: int, mode: str, corners: bool, scales: Sequence[float] = ()
) -> TorchValue:
    old, new = x.shape[-spatial:], code.shape[-spatial:]
    factors = tuple(after // before if before != 0 else 0 for before, after in zip(old, new))
    if not scales and is_fixed(factors) and all(a * factor == b for a, factor, b in zip(old, factors, new)):
        scales = [int(factor) for factor in factors]
    target = {"scale_factor": per_axis(tuple(scales))} if scales else {"size": code.sizes(new)}  # type: ignore[arg-type]
    options = {"mode": unless(mode, "nearest"), "align_corners": unless(corners, False)}
    return on_images(code, x, spatial, lambda images: call("F.interpolate", images, **target, **options))


def _interpolate_mode(call: Call) -> str:
    """PyTorch's name for it, or nothing if PyTorch reads other places."""
    given, sizes = call.arguments, call.arguments["output_size"]
    if given["mode"] == "linear":
        is_known = given["align_corners"] or (given["half_pixel"] and 1 not in sizes)
        return _LINEAR_MODES[len(sizes)] if is_known else ""
    if given["half_pixel_for_nn"]:
        return "nearest-exact"
    return "" if given["align_corners"] or given["half_pixel"] else "nearest"


@exports("Interpolate", ignores="half_pixel half_pixel_for_nn")
@only_if(lambda call: bool(_interpolate_mode(call)))
def interpolate(code: Writer, x: TorchValue, *, output_size: Shape, mode: str, align_corners: bool) -> TorchValue:
    return _interpolated(code, x, len(output_size), _interpolate_mode(code.call), align_corners and mode == "linear")


def _resize_mode(call: Call) -> str:
    """As above. Whole nearest scales are left to the decomposition, which finds that they only repeat elements."""
    (x,), given = call.present_inputs, call.arguments
    old, new, scales, coordinates = x.shape, given["shape"], given["scales"], given["coordinates"]
    if not 3 <= x.ndim <= 5 or x.dtype.kind != "f" or old[:2] != new[:2] or set(scales[:2]) - {1} or given["antialias"]:
        return ""
    for size, count, scale in zip(old[2:], new[2:], scales[2:]):
        # PyTorch works the sizes out in float64, and copies an axis that keeps its size.
        is_exact = math.floor(size * scale) == count if isinstance(size, int) else scale * 64 % 1 == 0
        if not is_exact or (size == count and scale != 1):
            return ""
    if given["mode"] == "nearest":
        is_free = not is_fixed((*old[2:], *new[2:]))
        return "nearest" if is_free and (coordinates, given["nearest_mode"]) == ("asymmetric", "floor") else ""
    if coordinates not in ("half_pixel", "align_corners") and (coordinates != "pytorch_half_pixel" or 1 in new[2:]):
        return ""
    if given["mode"] == "linear":
        return _LINEAR_MODES[x.ndim - 2]
    return "bicubic" if (x.ndim, given["cubic_coeff_a"], bool(given["exclude_outside"])) == (4, -0.75, False) else ""


@exports("Resize", ignores="shape mode nearest_mode cubic_coeff_a exclude_outside antialias roi extrapolation_value")
@only_if(lambda call: bool(_resize_mode(call)))
def resize(code: Writer, x: TorchValue, *, scales: Sequence[float], coordinates: str) -> TorchValue:
    return _interpolated(code, x, x.ndim - 2, _resize_mode(code.call), coordinates == "align_corners", scales[2:])


@exports("AffineGrid")
@only_if(lambda call: 1 not in call.arguments["size"])
def affine_grid(code: Writer, theta: TorchValue, *, size: Shape, align_corners: bool) -> str:
    return call("F.affine_grid", theta, code.sizes((theta.shape[0], 1, *size)), align_corners=align_corners)


@exports("WarpByGrid", ignores="mode")
@only_if(lambda call: call.arguments["mode"] == "linear")  # PyTorch's nearest rounds halves to even, and nnabla's up
def warp_by_grid(code: Writer, x: TorchValue, grid: TorchValue, *, padding_mode: str, align_corners: bool) -> str:
    return call("F.grid_sample", x, grid, padding_mode=_PADDING_MODES[padding_mode], align_corners=align_corners)


@exports("RoiAlign")
def roi_align(
    code: Writer,
    x: TorchValue,
    regions: TorchValue,
    *,
    output_size: Sizes,
    spatial_scale: Sequence[float],
    sampling_ratio: int,
) -> str:
    return call("roi_align", x, regions, output_size, tuple(map(shortest, spatial_scale)), max(sampling_ratio, 0))


@exports("RoiPool")
def roi_pool(code: Writer, x: TorchValue, regions: TorchValue, *, size: Sizes, scale: float) -> str:
    return call("roi_pool", x, regions, tuple(size), shortest(scale))


@exports("Survivors")
def survivors(
    code: Writer, boxes: TorchValue, alive: TorchValue, classes: TorchValue | None, *, iou_threshold: float, most: Dim
) -> TorchValue:
    operands = boxes, code.truth(alive), classes and classes.before("cast")
    return code.let(
        call("surviving_boxes", *operands, shortest(iou_threshold), code.size(most)), dtype=BOOL, name="kept"
    )


@exports("Suppress")
def suppress(
    code: Writer,
    boxes: TorchValue,
    scores: TorchValue,
    *,
    most: Dim,
    iou_threshold: float,
    score_threshold: float | None,
    centred: bool,
) -> TorchValue:
    lowest = -math.inf if score_threshold is None else shortest(score_threshold)
    return _selected(
        code, boxes, scores, f"{scores} > {code.scalar(lowest, scores.dtype)}", iou_threshold, most, centred
    )


@exports("ONNXNonMaxSuppression", limit="equal scores may change places")
def onnx_non_max_suppression(
    code: Writer,
    boxes: TorchValue,
    scores: TorchValue,
    *,
    center_point_box: int,
    max_output_boxes_per_class: int,
    iou_threshold: float,
    score_threshold: float,
) -> TorchValue:
    """nnabla keeps a score that equals the threshold, and ONNX does not."""
    alive = f"{scores} >= {code.scalar(score_threshold)}"
    return _selected(code, boxes, scores, alive, iou_threshold, max_output_boxes_per_class, bool(center_point_box))


def _selected(
    code: Writer, boxes: TorchValue, scores: TorchValue, alive: str, iou: float, most: Dim, centred: bool
) -> TorchValue:
    corners = code.let(f"{'corners_of_centred' if centred else 'ordered_corners'}({boxes})", boxes.shape, boxes.dtype)
    mask = code.let(alive, scores.shape, BOOL)
    return code.let(
        call("select_boxes", corners, scores, mask, shortest(iou), code.size(most)), dtype=INT64, name="kept"
    )


@exports("NmsDetection2d")
def nms_detection2d(code: Writer, x: TorchValue, *, thresh: float, nms: float, nms_per_class: bool) -> str:
    return call("suppress_detections", x, shortest(thresh), shortest(nms), per_class=nms_per_class)
