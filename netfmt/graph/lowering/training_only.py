"""Functions that exist for training: those that are random, and those that only change gradients."""

from netfmt import functions as F
from netfmt.errors import UnsupportedError, warn
from netfmt.graph.build.arithmetic import add, sum_over
from netfmt.graph.build.constants import positions, size_as_value
from netfmt.graph.build.indexing import take
from netfmt.graph.build.layout import slice_axis
from netfmt.graph.dims import Shape
from netfmt.graph.lowering.registry import decomposes, refuse_training
from netfmt.graph.variable import Variable

_RANDOM = "it is random"


@decomposes("Dropout", ignores="p seed", limit="left out, with a warning")
def dropout(x: Variable, *, training: bool) -> Variable:
    refuse_training(training, _RANDOM)
    warn("Dropout is left out, as is usual for inference. nnabla itself would drop values at random")
    return x


@decomposes("RandomFlip", ignores="axes base_axis seed", limit="left out, with a warning")
@decomposes("RandomShift", ignores="shifts border_mode constant_value base_axis seed", limit="left out, with a warning")
@decomposes(
    "RandomErase",
    ignores="prob area_ratios aspect_ratios replacements n share base_axis seed channel_last ste_fine_grained",
    limit="left out, with a warning",
)
def random_change(x: Variable, *, training: bool) -> Variable:
    refuse_training(training, _RANDOM)
    warn("random flips, shifts and erasures are left out, as is usual for inference")
    return x


@decomposes("RandomCrop", ignores="base_axis seed", limit="crops the centre, with a warning")
def random_crop(x: Variable, *, shape: Shape, training: bool) -> Variable:
    refuse_training(training, _RANDOM)
    warn("RandomCrop takes the centre, as is usual for inference")
    return _centre(x, shape)


@decomposes(
    "ImageAugmentation",
    ignores="pad angle aspect_ratio distortion flip_lr flip_ud brightness brightness_each contrast contrast_center "
    "contrast_each noise seed",
    limit="crops the centre, with a warning; the range of scales must include 1",
)
def image_augmentation(x: Variable, *, shape: Shape, min_scale: float, max_scale: float, training: bool) -> Variable:
    refuse_training(training, _RANDOM)
    if not min_scale <= 1 <= max_scale:
        raise UnsupportedError("it always rescales the image, so it cannot be left out")
    centre = _centre(x, shape)
    warn("ImageAugmentation only takes the centre of the image, as is usual for inference")
    return centre


def _centre(x: Variable, shape: Shape) -> Variable:
    for axis, size in enumerate(shape, x.ndim - len(shape)):
        if spare := x.shape[axis] - size:
            if isinstance(spare, int) and spare < 0:
                raise UnsupportedError("its output is larger than its input")
            if isinstance(spare, int):
                x = slice_axis(x, axis, spare // 2, spare // 2 + size)
            else:
                x = take(x, add(positions(size), size_as_value(spare // 2)), axis, from_end=False)
    return x


@decomposes("Unlink")
@decomposes("ClipGradByValue")
@decomposes("ClipGradByNorm", ignores="clip_norm axes")
@decomposes("TopKGrad", ignores="k abs base_axis")
def gradient_filter(x: Variable, *bounds: Variable, training: bool) -> Variable:
    refuse_training(training, "it changes the gradient that passes through it")
    return x


@decomposes("Sink", ignores="one_input_grad", limit="gives 0, with a warning")
def sink(*inputs: Variable, training: bool) -> Variable:
    refuse_training(training, "it makes up the gradients of its inputs")
    warn("Sink has no value, so it gives 0. To get what flows into it, name those variables as the outputs")
    return F.constant(0, ())


@decomposes("Assign", limit="gives the new value and stores nothing, with a warning")
def assign(destination: Variable, source: Variable, *, training: bool) -> Variable:
    refuse_training(training, "it overwrites a variable")
    warn("Assign gives its new value, but does not overwrite its destination")
    return source


@decomposes("VATNoise")
def vat_noise(x: Variable, w: Variable, *, base_axis: int, eps: float, training: bool) -> Variable:
    refuse_training(training, "it stores its gradient in a variable")
    return x * eps / (sum_over(x * x, range(base_axis, x.ndim)) + 1e-8) ** 0.5
