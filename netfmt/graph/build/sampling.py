"""Reading (batch, channels, *space) data at computed places, which count in pixels from the centre of the first."""

from collections.abc import Sequence

import numpy as np

from netfmt import functions as F
from netfmt.graph.build.arithmetic import add, divide, less, multiply
from netfmt.graph.build.constants import size_as_value
from netfmt.graph.build.layout import reshape, split, stack, transpose
from netfmt.graph.build.windows import taps
from netfmt.graph.dims import size_of
from netfmt.graph.dtypes import FLOAT32
from netfmt.graph.operators import Window
from netfmt.graph.shapes.checks import at_least, expect, rank
from netfmt.graph.variable import Variable, cast


def sample_at(x: Variable, places: Sequence[Variable], padding_mode: str = "zero") -> Variable:
    """Linear interpolation. `places` has a (batch, *points) for each spatial axis, with as many axes of points."""
    grid = [divide(at * 2 + 1, size_as_value(size)) - 1 for at, size in zip(places, x.shape[2:], strict=True)]
    return F.warp_by_grid(x, stack(grid[::-1], -1), "linear", padding_mode)


def deformable_convolution(
    x: Variable,
    weight: Variable,
    offset: Variable,
    mask: Variable | None,
    bias: Variable | None,
    windows: Sequence[Window],
    group: int = 1,
    offset_group: int = 1,
    sharp_edges: bool = False,
) -> Variable:
    """Samples what each tap of the kernel reads, and weighs the samples in a 1 x 1 convolution.

    `offset` has the channels (offset group, tap, y or x), and `mask` (offset group, tap), at the size of the result.
    Samples fade to 0 over the pixel around the image. With `sharp_edges` they are 0 at once before the first pixel,
    and the last pixel's value holds for the width of a pixel.
    """
    rank("x", x.shape, 4)
    at_least(1, offset_group=offset_group)
    (batch, channels), sizes = x.shape[:2], x.shape[2:]
    counts = tuple(window.count(size) for window, size in zip(windows, sizes, strict=True))
    kernel = [window.kernel for window in windows]
    images, tap_count, points = batch * offset_group, size_of(kernel), size_of(counts)
    expect((batch, 2 * offset_group * tap_count, *counts), offset=offset.shape)
    expect((batch, offset_group * tap_count, *counts), mask=mask.shape if mask else None)
    rows, columns = (transpose(taps(window, size), (1, 0)) for window, size in zip(windows, sizes))
    regular = reshape(rows, (kernel[0], 1, 1, counts[0], 1)), reshape(columns, (kernel[1], 1, 1, counts[1]))
    dtype = np.promote_types(x.dtype, FLOAT32)  # float16 is too coarse for places
    moves = split(reshape(cast(offset, dtype), (images, *kernel, 2, *counts)), 3, [1, 1])
    places = [reshape(add(move, start), (images, tap_count, points)) for move, start in zip(moves, regular)]
    factors = [reshape(mask, (images, tap_count, points))] if mask else []
    if sharp_edges:
        factors += [(at >= 0) * less(at, size_as_value(size)) for at, size in zip(places, sizes)]
    parted = reshape(cast(x, dtype), (images, channels // offset_group, *sizes))
    samples = cast(sample_at(parted, places, "repeat" if sharp_edges else "zero"), x.dtype)
    if factors:
        factor = F.mul_n(*factors) if factors[1:] else factors[0]
        samples = multiply(samples, reshape(factor, (images, 1, tap_count, points)))
    filters = reshape(weight, (weight.shape[0], size_of(weight.shape[1:]), 1, 1))
    return F.convolution(reshape(samples, (batch, channels * tap_count, *counts)), filters, bias, group=group)
