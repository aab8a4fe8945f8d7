"""Rules for softmax, for loss heads, and for the operators that act only in training."""

from netfmt import functions as F
from netfmt.errors import ShapeError
from netfmt.formats.mxnet.attributes import Ints
from netfmt.formats.mxnet.importing.book import imports, one_of
from netfmt.formats.mxnet.importing.dtypes import as_float, as_index, cast_to, dtype_named, lowest
from netfmt.formats.mxnet.importing.rules.indexing import pick
from netfmt.graph.build.arithmetic import less, multiply, where
from netfmt.graph.build.layout import as_matrix, positions_along, reshape
from netfmt.graph.lowering.registry import with_gradient_of
from netfmt.graph.shapes.checks import from_start, replaced
from netfmt.graph.variable import Variable, cast

_OF_THE_LOSS = "grad_scale ignore_label use_ignore normalization out_grad smooth_alpha valid_thresh"


def _tempered(x: Variable, temperature: float | None, dtype: str | None) -> Variable:
    """In the wider of the input's dtype and the result's."""
    x = as_float(cast_to(x, dtype) if dtype and dtype_named(dtype).itemsize > x.dtype.itemsize else x)
    return x if temperature in (None, 1) else x * (1 / temperature)


@imports("softmax")
def softmax(
    x: Variable,
    length: Variable | None = None,
    *,
    axis: int = -1,
    temperature: float | None = None,
    dtype: str | None = None,
    use_length: bool | None = False,
) -> Variable:
    x = _tempered(x, temperature, dtype)
    if not use_length:
        return cast_to(F.softmax(x, axis), dtype)
    if length is None:
        raise ShapeError("use_length needs a second input")
    length = reshape(as_index(length), replaced(x.shape, axis, 1))
    inside = less(positions_along(x.shape[axis], axis, x.ndim, length.dtype), length)
    return cast_to(F.softmax(where(inside, x, lowest(x.dtype)), axis) * cast(inside, x.dtype), dtype)


@imports("softmin")
def softmin(
    x: Variable,
    *,
    axis: int = -1,
    temperature: float | None = None,
    dtype: str | None = None,
    use_length: bool | None = False,
) -> Variable:
    return softmax(-x, axis=axis, temperature=temperature, dtype=dtype, use_length=use_length)


@imports("log_softmax")
def log_softmax(
    x: Variable,
    *,
    axis: int = -1,
    temperature: float | None = None,
    dtype: str | None = None,
    use_length: bool | None = False,
) -> Variable:
    one_of("use_length", use_length, False, None)
    return cast_to(F.log_softmax(_tempered(x, temperature, dtype), axis), dtype)


@imports("softmax_cross_entropy")
def softmax_cross_entropy(x: Variable, labels: Variable) -> Variable:
    """MXNet raises each probability to 1e-8 at least."""
    return reshape(-F.sum(F.log(F.maximum_scalar(pick(F.softmax(x, -1), labels), 1e-8)), 0, keepdims=True), (1,))


@imports("SoftmaxOutput", ignores=_OF_THE_LOSS)
def softmax_output(x: Variable, *, multi_output: bool = False, preserve_shape: bool = False) -> Variable:
    if multi_output or preserve_shape or x.ndim == 1:
        return F.softmax(x, 1 if multi_output else -1)
    return reshape(F.softmax(as_matrix(x, 1), 1), x.shape)


@imports("SoftmaxActivation")
def softmax_activation(x: Variable, *, mode: str = "instance") -> Variable:
    one_of("mode", mode, "instance", "channel")
    return F.softmax(x, 1 if mode == "channel" else -1)


@imports("WarpCTC", ignores="input_length label_length")
def warp_ctc(x: Variable) -> Variable:
    return F.softmax(x, -1)


@imports("LogisticRegressionOutput", ignores=_OF_THE_LOSS)
def logistic_output(x: Variable) -> Variable:
    return F.sigmoid(x)


@imports("LinearRegressionOutput", "MAERegressionOutput", "MakeLoss", "make_loss", ignores=_OF_THE_LOSS)
@imports("SVMOutput", ignores="margin regularization_coefficient use_linear")
@imports("IdentityAttachKLSparseReg", ignores="sparseness_target penalty momentum")
@imports("_copy", "_copyto", "_np_copy", "_CrossDeviceCopy", "cast_storage", ignores="stype")
def identity(x: Variable) -> Variable:
    return x


@imports("_identity_with_attr_like_rhs")
def first_of_two(x: Variable, _: Variable) -> Variable:
    return x


@imports("BlockGrad")
def block_grad(x: Variable, *, training: bool) -> Variable:
    return F.unlink(x) if training else x


@imports("_contrib_gradientmultiplier", ignores="is_int")
def gradient_multiplier(x: Variable, *, scalar: float = 1.0, training: bool) -> Variable:
    return with_gradient_of(x * scalar, x) if training else x


@imports("Dropout", limit='stays random if its mode is "always"')
def dropout(x: Variable, *, p: float = 0.5, mode: str = "training", axes: Ints = (), training: bool) -> Variable:
    one_of("mode", mode, "training", "always")
    if not p or not (training or mode == "always"):
        return x
    shared = {from_start(axis, x.ndim) for axis in axes}
    shape = [1 if axis in shared else dim for axis, dim in enumerate(x.shape)]
    if mode == "always":  # a target may switch its Dropout off for inference
        return multiply(x, (F.rand(0, 1, shape) >= p) / (1 - p))
    return multiply(x, F.dropout(F.constant(1, shape), p)) if axes else F.dropout(x, p)
