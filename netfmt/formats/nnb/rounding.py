"""Rounds the weights of a layer so that their errors cancel on its real inputs, which are far from independent.

The weights of an output are rounded in turn, and those still to come make up for each error as far as the correlation
of their inputs allows. The bias goes first, since it is as coarse as the output.
"""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from netfmt.formats.nnb.encodings import Encoding
from netfmt.graph.dims import require_fixed
from netfmt.graph.variable import Call
from netfmt.model.tensors import Array

_MOST_ROWS = 4096
# Only so many inputs make up for each other, which keeps the work linear in the size of a layer.
_BLOCK = 512
# Added to each input's variance, as a share of the mean one. Few rows show correlations that are not there.
_LEAST_DAMPING, _DAMPING_PER_INPUT_AND_ROW = 0.02, 0.3


def rounded_weight(call: Call, samples: Array, weight: Array, bias_error: Array, encoding: Encoding) -> Array:
    """The weight of an Affine or a Convolution, on the steps of `encoding`.

    `samples` has the layer's input for some passes. `bias_error` is what rounding takes from each bias.
    """
    groups = call.arguments.get("group", 1)
    rows = _rows_of_affine(samples, weight) if call.type == "Affine" else _patches(call, samples, weight)
    # Both kinds become (groups, inputs, outputs).
    width = rows.shape[2]
    matrix = weight.reshape(1, width, -1) if call.type == "Affine" else weight.reshape(groups, -1, width).swapaxes(1, 2)
    blocks = [
        _rounded_block(
            rows[:, :, start : start + _BLOCK],
            matrix[:, start : start + _BLOCK],
            bias_error.reshape(groups, -1) * (start == 0),
            encoding,
        )
        for start in range(0, width, _BLOCK)
    ]
    rounded = np.concatenate(blocks, axis=1)
    return (rounded if call.type == "Affine" else rounded.swapaxes(1, 2)).reshape(weight.shape).astype(np.float32)


def _some(count: int) -> Array:
    return np.random.default_rng(0).choice(count, min(count, _MOST_ROWS), replace=False)


def _rows_of_affine(samples: Array, weight: Array) -> Array:
    rows = samples.reshape(-1, len(weight))
    return np.asarray(rows[None, _some(len(rows))])


def _patches(call: Call, samples: Array, weight: Array) -> Array:
    """What the kernel meets at some places, as (groups, places, inputs)."""
    pad, stride, dilation = (call.arguments[name] for name in ("pad", "stride", "dilation"))
    images = samples.reshape(-1, *require_fixed(call.present_inputs[0].shape[call.arguments["base_axis"] :]))
    images = np.pad(images, [(0, 0), (0, 0), *zip(pad, pad)])
    spans = tuple((size - 1) * gap + 1 for size, gap in zip(weight.shape[2:], dilation))
    windows = sliding_window_view(np.moveaxis(images, 1, -1), (1, *spans, 1))
    windows = windows.reshape(windows.shape[: images.ndim] + spans)
    steps = (None, *stride, None, *dilation)
    windows = windows[tuple(slice(None, None, step) for step in steps)]
    places = windows.shape[: 1 + len(spans)]
    patches = windows[np.unravel_index(_some(math.prod(places)), places)]
    return np.asarray(patches.reshape(len(patches), call.arguments["group"], -1).swapaxes(0, 1))


def _rounded_block(rows: Array, matrix: Array, bias_error: Array, encoding: Encoding) -> Array:
    groups, count, width = rows.shape
    rows = np.concatenate([np.ones((groups, count, 1)), rows], axis=2)  # the bias is the weight of an input that is 1
    products = rows.swapaxes(1, 2) @ rows / count
    energy = np.einsum("gii->g", products[:, 1:, 1:]) / width
    damping = np.where(energy > 0, energy, 1) * (_LEAST_DAMPING + _DAMPING_PER_INPUT_AND_ROW * width / count)
    products[:, 1:, 1:] += damping[:, None, None] * np.eye(width)
    # Row i of this factor says how much of the error of weight j, for each j before i, weight i should take on.
    factor = np.linalg.cholesky(np.linalg.inv(products))
    factor /= np.einsum("gii->gi", factor)[:, None, :].copy()
    errors, rounded = np.zeros((groups, 1 + width, matrix.shape[2])), np.empty(matrix.shape)
    errors[:, 0] = bias_error
    for at in range(1, 1 + width):
        wanted = matrix[:, at - 1] - (factor[:, at : at + 1, :at] @ errors[:, :at])[:, 0]
        rounded[:, at - 1] = encoding.nearest(wanted)
        errors[:, at] = wanted - rounded[:, at - 1]
    return rounded
